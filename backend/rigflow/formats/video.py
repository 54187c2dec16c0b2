"""Everyone's keypoints in an image or a video."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.detections import NOBODY_MESSAGE, Detections
from rigflow.formats.person_search import open_people_finder
from rigflow.formats.pose_detector import import_mediapipe
from rigflow.formats.pose_model import load_pose_model
from rigflow.formats.video_frames import Frame, estimate_rate, read_frame, read_image, read_video
from rigflow.progress import Progress, scale_progress

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")
# For the chest, the belly, the thighs and the shins: the landmarks at their two ends, and the range between those.
_COLOUR_REGIONS = (((11, 23), 0.1, 0.45), ((11, 23), 0.45, 0.8), ((23, 25), 0.3, 0.9), ((25, 27), 0.1, 0.6))


def read(
    path: Path, model_location: str | Path | None, is_online: bool, is_still: bool, progress: Progress
) -> Detections:
    """If `is_still`, a video's frames are unrelated images."""
    import_mediapipe()
    image = read_image(path) if path.suffix.lower() in IMAGE_SUFFIXES else None
    if not (image or read_frame(path, None)):
        raise RigFlowError("it is not a video with any frame; save it as H.264 in an .mp4")
    model = load_pose_model(model_location, is_online, scale_progress(progress, 0, 0.05))
    rows, seconds = [], list[float]()
    frames = (frame for frame in [image]) if image else read_video(path)
    with open_people_finder(model) as finder, closing(frames), closing(_prefetch_frames(frames)) as prefetched:
        for frame in prefetched:
            if is_still:
                finder.reset()
            bodies = finder.find_bodies(frame.image)
            progress(0.05 + 0.95 * frame.fraction, "Finding people")
            scale = [frame.size[0] / frame.image.shape[1], frame.size[1] / frame.image.shape[0], 1]
            rows += [(len(seconds), body * scale, _sample_colours(frame.image, body)) for body in bodies]
            seconds.append(frame.seconds)
    if not rows:
        raise RigFlowError(NOBODY_MESSAGE)

    def load_image(index: int) -> Frame | None:
        return image or read_frame(path, seconds[index])

    indices, values, colours = map(np.array, zip(*rows, strict=True))
    detections = Detections(values, indices, len(seconds), size=frame.size, colours=colours, load_image=load_image)
    if len(seconds) == 1:
        return detections
    fps, is_constant = estimate_rate(times := np.array(seconds) - seconds[0])
    if is_constant or is_still:
        return replace(detections, fps=fps)
    return replace(
        detections, fps=fps, times=times, note=f"its frame rate varies, so it was resampled to {fps:.4g} fps"
    )


def _prefetch_frames(frames: Iterator[Frame]) -> Generator[Frame, None, None]:
    """Yield `frames`, and decode the next one meanwhile."""
    with ThreadPoolExecutor(1) as executor:
        pending = executor.submit(next, frames, None)
        while frame := pending.result():
            pending = executor.submit(next, frames, None)
            yield frame


def _sample_colours(image: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Return the median RGB of each of _COLOUR_REGIONS, from 0 to 1. A right landmark follows the left one."""
    colours = []
    for index, ((start, end), low, high) in enumerate(_COLOUR_REGIONS):
        fractions = np.linspace(low, high, 6)[:, None, None]
        sides = (1 - fractions) * body[start : start + 2, :2] + fractions * body[end : end + 2, :2]
        points = sides if index > 1 else np.array([[0.75, 0.25], [0.5, 0.5], [0.25, 0.75]]) @ sides
        x, y = points.reshape(-1, 2).clip(0, np.array(image.shape[1::-1]) - 1).astype(int).T
        colours.append(np.median(image[y, x], 0) / 255)
    return np.array(colours, np.float32)
