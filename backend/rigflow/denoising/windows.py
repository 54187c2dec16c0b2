"""Splitting of takes into batches of overlapping windows, and seamless blending of the results."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import series
from rigflow.geometry.heading import make_yaw_rotation
from rigflow.models.devices import is_out_of_memory
from rigflow.models.motion_prior import Hints
from rigflow.motion import body
from rigflow.motion.canonical import PARTS, Motion
from rigflow.parallel import get_batch_size, map_parallel
from rigflow.progress import Progress

LENGTH, OVERLAP, _LENGTH_STEP = 256, 48, 16
_ROOT_BLEND_FRAMES = 120  # frames over which a difference in root position between windows is distributed
BATCH = 4  # windows, on one core
_COLUMNS = [6 * PARTS, 3, len(body.SUPPORTS)]


class Cleaned(NamedTuple):
    motion: Motion
    contact: Tensor  # (..., frames, SUPPORTS), the probability that a point is planted since the previous frame


@dataclass(frozen=True, eq=False)
class Segment:
    """Frames of one take with no cut between them."""

    motion: Motion
    hints: Hints

    def __len__(self) -> int:
        return len(self.motion.root)

    def __getitem__(self, frames: slice) -> "Segment":
        return Segment(self.motion[frames], self.hints.map(lambda values: values[frames]))


class _Window(NamedTuple):
    segment: Segment
    start: int
    length: int  # which may extend past the segment's end


Cleaner = Callable[[Motion, Hints, Progress], Cleaned]  # cleans each window of a batch independently


def clean_windows(
    clean: Cleaner, segments: Sequence[Segment], device: torch.device, progress: Progress, batch: int = BATCH
) -> list[Cleaned]:
    """Clean `segments` in batches of `batch` * LENGTH frames. Several get rounded lengths, to share batches."""
    windows = [_split_into_windows(segment, _LENGTH_STEP if len(segments) > 1 else 1) for segment in segments]
    by_length = defaultdict(list)
    for window in chain.from_iterable(windows):
        by_length[window.length].append(window)
    batches = []
    for length, group in by_length.items():
        count = math.ceil(len(group) / get_batch_size(device, batch * LENGTH // length))
        batches += [group[index::count] for index in range(count)]
    outputs = map_parallel(partial(_clean_batch, clean, device), batches, progress, device)
    results = dict(zip(chain.from_iterable(batches), chain.from_iterable(outputs), strict=True))
    return [
        _blend_windows(segment_windows, [results[window] for window in segment_windows]) for segment_windows in windows
    ]


def _split_into_windows(segment: Segment, length_step: int) -> list[_Window]:
    count = max(math.ceil((len(segment) - OVERLAP) / (LENGTH - OVERLAP)), 1)
    length = length_step * math.ceil((len(segment) + (count - 1) * OVERLAP) / count / length_step)
    return [_Window(segment, round(start), length) for start in np.linspace(0, max(len(segment) - length, 0), count)]


def _blend_windows(windows: list[_Window], results: list[Tensor]) -> Cleaned:
    motion, frame_count = windows[0].segment.motion, len(windows[0].segment)
    indices = torch.arange(length := min(windows[0].length, frame_count))
    # Taper the blend weight to 0 over OVERLAP frames at each end, where context is missing.
    weight = (0.5 * math.pi * ((indices.minimum(indices.flip(0)) + 0.5) / OVERLAP).clamp(max=1)).sin()[:, None] ** 4
    sums, total_weight = torch.zeros(frame_count, sum(_COLUMNS)), torch.zeros(frame_count, 1)
    for window, result in zip(windows, results, strict=True):
        sums[window.start : window.start + length] += weight * result[:length]
        total_weight[window.start : window.start + length] += weight
    channels, translation_steps, contact = (sums / total_weight).split(_COLUMNS, 1)
    # Two windows may plant a foot at different positions. Their velocities agree, so integrate those; blending
    # positions would slide the foot from one to the other.
    blend, ones = motion.with_channels(channels.unflatten(1, (PARTS, 6))), torch.ones(frame_count)
    translation = series.smooth(blend.root, ones / _ROOT_BLEND_FRAMES**2, ones, 0 * ones, translation_steps)
    return Cleaned(replace(blend, root=motion.root + translation), contact)


def _clean_batch(clean: Cleaner, device: torch.device, windows: list[_Window], progress: Progress) -> Tensor:
    """Return each window's channels with the root's correction, that correction's differences, and the contacts."""
    motions, hints = zip(*map(_cut_window, windows), strict=True)
    # Each window starts at the origin and faces +Z, so that the result is invariant to position and heading.
    batch = Motion.stack(motions)
    batch = replace(batch, root=batch.root - batch.root[:, :1])
    heading = _compute_heading(batch)
    try:
        stacked = hints[0].map(lambda *values: torch.stack(values).to(device), *hints[1:])
        result, contact = clean(_rotate_windows(batch, heading.mT).to(device), stacked, progress)
    except RuntimeError as error:
        if len(windows) == 1 or not is_out_of_memory(error):
            raise
    else:
        result = _rotate_windows(result.to(batch.root.device), heading)
        translation = result.root - batch.root
        return torch.cat(
            [
                replace(result, root=translation).channels().flatten(2),
                series.compute_differences(translation),
                contact.cpu(),
            ],
            2,
        )
    half = (len(windows) + 1) // 2
    return torch.cat(
        map_parallel(partial(_clean_batch, clean, device), [windows[:half], windows[half:]], progress, device)
    )


def _cut_window(window: _Window) -> tuple[Motion, Hints]:
    """Return the window's motion and hints. Past the segment's end, the last frame is repeated and marked missing."""
    frames = torch.arange(window.start, window.start + window.length)
    source = frames.clamp(max=len(window.segment) - 1)
    hints = window.segment.hints.map(lambda values: values[source])
    return window.segment.motion[source], replace(hints, missing=hints.missing | (frames > source)[:, None])


def _compute_heading(windows: Motion) -> Tensor:
    """Return the rotation about Y that takes +X to the hips' mean left direction, shape (batch, 3, 3)."""
    x, _, z = windows.rotations[:, :, 0, :, 0].mean(1).unbind(1)
    return make_yaw_rotation(torch.atan2(-z, x))


def _rotate_windows(windows: Motion, rotation: Tensor) -> Motion:
    hips = rotation[:, None, None] @ windows.rotations[:, :, :1]
    return replace(
        windows, rotations=torch.cat([hips, windows.rotations[:, :, 1:]], 2), root=windows.root @ rotation.mT
    )
