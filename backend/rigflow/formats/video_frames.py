"""Upright RGB frames of videos and images, with their true timestamps."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from rigflow.errors import RigFlowError
from rigflow.extras import require_extra
from rigflow_protocol.armature import MAX_FRAMES

_MAX_SIDE = 1920  # pixels; the detector sees a crop of 256
_CONTAINER_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts"}  # a playlist would open other files and URLs
_MAX_JITTER, _RATE_QUANTILE = 0.3, 0.25  # in frame periods; of the steps, where the rate varies


class Frame(NamedTuple):
    image: np.ndarray  # (height, width, 3), which may be smaller than `size`
    size: tuple[int, int]  # the width and the height as displayed
    seconds: float = 0
    fraction: float = 1  # of the video that is read


def read_image(path: Path) -> Frame:
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return Frame(np.asarray(upright.convert("RGB")), upright.size)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise RigFlowError("it is not an image that Pillow can read; save it as PNG or JPEG") from error


def read_video(path: Path, start_seconds: float | None = None) -> Generator[Frame, None, None]:
    """Yield the frames in order of time, from the first or from the one at `start_seconds`."""
    with require_extra("video", "Images and videos"):
        import av
    last_seconds = -np.inf
    try:
        with path.open("rb") as file, av.open(file, "r", container_options=_CONTAINER_OPTIONS) as container:
            if not (stream := container.streams.best("video")):
                raise RigFlowError("it has no video stream; give a video")
            if stream.frames > MAX_FRAMES:
                raise RigFlowError(f"it has more than {MAX_FRAMES:,} frames; split it")
            stream.cctx.thread_type, period = "AUTO", 1 / float(stream.guessed_rate or 30)
            duration, aspect = (container.duration or 0) / av.time_base, float(stream.sample_aspect_ratio or 1)
            if start_seconds is not None:
                container.seek(int(start_seconds * av.time_base))
            for frame in container.decode(stream):
                has_time = frame.time is not None and frame.time > last_seconds
                last_seconds = frame.time if has_time else max(last_seconds + period, 0)
                if start_seconds is None or last_seconds >= start_seconds:
                    yield Frame(
                        *_convert_frame(frame, aspect), last_seconds, min(last_seconds / (duration or np.inf), 1)
                    )
    except av.FFmpegError as error:
        cause = "is not a video that FFmpeg can read" if last_seconds < 0 else f"is damaged after {last_seconds:.1f} s"
        raise RigFlowError(f"it {cause}; save it as H.264 in an .mp4") from error


def read_frame(path: Path, seconds: float | None) -> Frame | None:
    with closing(read_video(path, seconds)) as frames:
        return next(frames, None)


def _convert_frame(frame: Any, pixel_aspect: float) -> tuple[np.ndarray, tuple[int, int]]:
    width, height, quarter_turns = round(frame.width * pixel_aspect), frame.height, round(frame.rotation / 90)
    scale = min(_MAX_SIDE / max(width, height), 1)
    image = frame.to_ndarray(width=round(scale * width), height=round(scale * height), format="rgb24")
    return np.ascontiguousarray(np.rot90(image, quarter_turns)), (height, width) if quarter_turns % 2 else (
        width,
        height,
    )


def estimate_rate(times: np.ndarray) -> tuple[float, bool]:
    """Return the frame rate of increasing `times`, and whether it is constant. If not, it is the highest that lasts."""
    steps = np.diff(times)
    is_constant = bool(np.abs(times - np.linspace(times[0], times[-1], len(times))).max() < _MAX_JITTER * steps.mean())
    fastest = np.quantile(steps, _RATE_QUANTILE, method="lower")
    fps = 1 / float((steps if is_constant else steps[np.abs(steps / fastest - 1) < _MAX_JITTER]).mean())
    standard = min(round(fps) or 1, (round(fps) or 1) / 1.001, key=lambda rate: abs(rate - fps))
    tolerance = 1e-3 / (times[-1] - times[0]) if is_constant else 0.01  # timestamps may be whole milliseconds
    standard = round(fps) if abs(round(fps) / fps - 1) <= tolerance else standard
    return standard if abs(standard / fps - 1) <= tolerance else fps, is_constant
