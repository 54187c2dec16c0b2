"""A detector's output for all bodies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.frame_numbers import describe_timestamps, parse_frame_numbers
from rigflow.formats.video_frames import Frame

NOBODY_MESSAGE = "there is nobody in it; check that the detector found the body"


@dataclass(frozen=True, eq=False)
class Detections:
    values: np.ndarray  # (rows, points, 3): x, y and confidence. A row is one body in one frame
    frames: np.ndarray  # (rows,), from 0
    frame_count: int  # including the frames with no detection
    names: list[str] | None = None
    identities: np.ndarray | None = None  # (rows,), if the detector itself identifies the bodies
    size: tuple[float, float] | None = None
    fps: float | None = None
    note: str = ""  # a message for the user
    is_normalised: bool = False  # x and y are fractions of the image's width and height
    times: np.ndarray | None = None  # (frame_count,) in seconds, if the frames are not evenly spaced at `fps`
    colours: np.ndarray | None = None  # (rows, body parts, 3), RGB from 0 to 1
    load_image: Callable[[int], Frame | None] | None = None  # by the frame's index
    hands: np.ndarray | None = None  # (rows, 42, 3), if they are not among `values`


def make_detections(rows: list[tuple[Any, np.ndarray]], empty_labels: list[Any]) -> Detections:
    """Return the detections of `rows`: (image name or number, body). `empty_labels` may list images with no body."""
    if not rows:
        raise RigFlowError(NOBODY_MESSAGE)
    frames, fps = parse_frame_numbers([label for label, _ in rows] + empty_labels)
    values = np.array([body for _, body in rows], float)
    return Detections(values, frames[: len(rows)], int(frames.max()) + 1, fps=fps, note=describe_timestamps(fps))
