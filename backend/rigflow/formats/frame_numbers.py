"""Frame indices from the labels that files give their frames: numbers, image names or timestamps."""

import math
import re
from collections.abc import Sequence

import numpy as np

_MAX_SPARSITY = 100  # frames spanned per frame present; sparser numbers are identifiers, not frame numbers
_SUFFIX_WITH_DIGIT = re.compile(r"\.(?:mp4|m4v|jp2|h5)$", re.IGNORECASE)
_DECIMAL = re.compile(r"-?\d{1,12}[.,]\d+(?:e-\d+)?", re.IGNORECASE)
_MIN_EPOCH_MILLISECONDS = 10**11
_MIN_EVEN_STEP, _MIN_UNEVEN_STEP = 15, 8  # a smaller constant step is every Nth frame of a video


def parse_frame_numbers(labels: Sequence[object]) -> tuple[np.ndarray, float | None]:
    """Return frame indices from 0, and the frame rate if the labels are timestamps.

    The last number in each label is used or, if that is neither a frame number nor a timestamp, their sort order.
    """
    names = [_SUFFIX_WITH_DIGIT.sub("", str(label)) for label in labels]
    keys = _make_sort_keys(set(names))
    ordered = sorted(keys, key=keys.__getitem__)
    numbers = [int(keys[name][-2]) for name in ordered if len(keys[name]) > 1]
    frames, fps = np.arange(len(ordered)), None
    if len(numbers) == len(ordered) > 1:
        offsets = np.array([number - numbers[0] for number in numbers], float)
        if (steps := np.diff(offsets)).min() > 0:
            if _are_timestamps(numbers[0], steps):
                offsets, fps = convert_timestamps(offsets / 1000 ** math.ceil(math.log(np.median(steps) + 1, 1000)))
            frames, fps = (offsets.astype(int), fps) if offsets[-1] <= _MAX_SPARSITY * len(frames) else (frames, None)
    frame_by_name = dict(zip(ordered, frames, strict=True))
    return np.array([frame_by_name[name] for name in names]), fps


def convert_timestamps(seconds: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the frame index of each of the increasing `seconds`, and the frame rate."""
    steps = np.diff(seconds)
    period = steps[steps < 1.5 * np.median(steps)].mean()
    frames = np.r_[0, np.maximum(np.round(steps / period), 1).cumsum()]
    duration = float(seconds[-1] - seconds[0])
    fps = float(frames[-1]) / duration
    # Timestamps are rounded, usually to milliseconds, so prefer a whole rate that fits them as well.
    return frames, round(fps) if abs(round(fps) - fps) * duration <= 1e-3 * fps else fps


def describe_timestamps(fps: float | None) -> str:
    """Return a note on the frame rate that `parse_frame_numbers` returned, or ""."""
    return f"the numbers of the frames were read as timestamps, at {fps:.4g} fps" if fps else ""


def _make_sort_keys(names: set[str]) -> dict[str, list]:
    """Split each name into text and numbers in turn. Decimal numbers are seconds, and become microseconds."""
    if all(_DECIMAL.fullmatch(name) or (name.isdecimal() and len(name) < 13) for name in names):
        values = {name: float(name.replace(",", ".")) for name in names}
        scale = 1 if all(value.is_integer() for value in values.values()) else 10**6
        return {name: ["", round(scale * value), ""] for name, value in values.items()}
    return {
        name: [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,20})", name))]
        for name in names
    }


def _are_timestamps(first: int, steps: np.ndarray) -> bool:
    median = np.median(steps)
    if first >= _MIN_EPOCH_MILLISECONDS:
        return bool(median >= 4)
    is_regular = np.abs(steps - median) <= 0.25 * median
    min_step = _MIN_UNEVEN_STEP if np.ptp(np.r_[median, steps[is_regular]]) else _MIN_EVEN_STEP
    return bool(len(steps) >= 3 and is_regular.mean() >= 0.8 and median >= min_step)
