"""Joining two takes: the choice of the cut, and of the transition's duration."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rigflow.editing.crossfade import crossfade_takes
from rigflow.editing.features import (
    compute_features,
    compute_finger_features,
    compute_velocities,
    measure_accelerations,
)
from rigflow.editing.transitions import refine_transition
from rigflow.geometry import so3
from rigflow.mapping.binding import Binding
from rigflow.mapping.conversion import to_body
from rigflow.models.context import Context
from rigflow.motion.clip import Clip

_DISTANCE_COST = 0.025  # metres of pose difference that are worth one second of distance from the preferred frame
_HOLD_COST = 0.5  # metres of pose difference for each metre that the joints would cover while a take's end is held
_MAX_CANDIDATES = 600  # frames of each take
_MIN_SECONDS, _MAX_SECONDS, _SECONDS_PER_METRE = 0.4, 2.0, 2.0  # of the transition, by the difference at the cut
# Factors of that duration and low-pass time constants, tried until the transition accelerates less than the takes do.
_ATTEMPTS = ((1.0, 0.015), (0.7, 0.025), (1.5, 0.025), (2.2, 0.035), (1.0, 0.05))
_MAX_EXCESS = 0.95


@dataclass(frozen=True)
class Cut:
    """The frames to search for the end of the left clip and the start of the right one, and the preferred ones."""

    left_frames: range
    right_frames: range
    preferred: tuple[int, int]


def measure_acceleration_limits(positions: list[Tensor], fps: float) -> Tensor:
    """Return the 99th percentiles, over the frames of all `positions`, of the joints' mean and largest acceleration."""
    statistics = torch.cat([_summarise_accelerations(values, fps) for values in positions])
    return torch.from_numpy(np.quantile(statistics.numpy(), 0.99, axis=0)).float()


def join_pair(
    left: Clip, right: Clip, binding: Binding, cut: Cut, limits: Tensor, seconds: float | None, context: Context
) -> tuple[Clip, range]:
    """Return the joined clip and the frames of its transition, which lasts `seconds`, or as long as it needs."""
    fps, base_seconds = left.fps, _MIN_SECONDS + _SECONDS_PER_METRE * _choose_cut(left, right, binding, cut, 0)[2]
    candidates = []
    for index, (factor, filter_seconds) in enumerate(_ATTEMPTS):
        radius = max(round((seconds or min(factor * base_seconds, _MAX_SECONDS)) * fps / 2), 2)
        left_frame, right_frame, _ = _choose_cut(left, right, binding, cut, radius)
        blended, frames = crossfade_takes(left, right, binding, (left_frame, right_frame), radius)
        step_context = context.scale_progress(index / len(_ATTEMPTS), (index + 1) / len(_ATTEMPTS))
        joined = refine_transition(blended, binding, frames, filter_seconds, step_context)
        positions = to_body(joined[max(frames.start - 2, 0) : frames.stop + 2], binding).positions
        excess = float((_summarise_accelerations(positions, fps) / limits).max())
        candidates.append((excess, index, joined, frames))
        if excess <= _MAX_EXCESS:
            break
    return min(candidates)[2:]


def _summarise_accelerations(positions: Tensor, fps: float) -> Tensor:
    accelerations = measure_accelerations(positions, fps)
    return torch.stack([accelerations.mean(1), accelerations.amax(1)], 1)


def _choose_cut(left: Clip, right: Clip, binding: Binding, cut: Cut, radius: int) -> tuple[int, int, float]:
    """Return a frame of each clip at which the poses and velocities agree best, and their distance in metres.

    A crossfade needs `radius` frames at each side. Where a take has too few, its end is held, which suits a still one.
    """
    sides = []
    for clip, frames, preferred in zip((left, right), (cut.left_frames, cut.right_frames), cut.preferred, strict=True):
        start = max(frames.start - radius - 2, 0)
        motion = to_body(clip[start : frames.stop + radius + 2], binding)
        indices = torch.arange(frames.start, frames.stop, len(frames) // _MAX_CANDIDATES + 1)
        end_speeds = so3.length(compute_velocities(motion.positions, clip.fps)[[0, -1]]).mean(1)
        held_counts = torch.stack([radius - indices, indices + radius - len(clip) + 1], 1).relu().float()
        costs = _DISTANCE_COST * (indices - preferred).abs() + _HOLD_COST * held_counts @ end_speeds
        fingers = compute_finger_features(clip[indices.numpy()], binding)
        features = torch.cat([compute_features(motion, clip.fps)[indices - start], fingers], 1)
        sides.append((indices, features, costs / clip.fps))
    (left_indices, left_features, left_costs), (right_indices, right_features, right_costs) = sides
    gaps = torch.cdist(left_features, right_features)
    row, column = divmod(int((gaps + left_costs[:, None] + right_costs).argmin()), len(right_indices))
    return int(left_indices[row]), int(right_indices[column]), float(gaps[row, column])
