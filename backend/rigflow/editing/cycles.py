"""Closed loops: clips whose last frame is their first, moved by one placement."""

import numpy as np
import torch
from torch import Tensor

from rigflow.denoising.analysis.cuts import is_closed_loop
from rigflow.editing.features import measure_accelerations
from rigflow.editing.placement import make_placement, move_clip
from rigflow.editing.seams import concatenate_clips, to_channels
from rigflow.geometry.heading import HORIZONTAL, measure_yaw
from rigflow.mapping.binding import Binding
from rigflow.mapping.conversion import to_body
from rigflow.motion.canonical import Motion
from rigflow.motion.clip import Clip

_CLOSURE_TOLERANCE = 1e-4  # of a quaternion's components, or metres
_MAX_STEP_ERROR = 0.35  # of the step between two frames


def measure_travel(motion: Motion) -> Tensor:
    """Return the placement that takes the hips from their first frame to their last."""
    yaw = measure_yaw(motion.rotations[-1, 0] @ motion.rotations[0, 0].T)
    return make_placement(yaw, motion.root[-1], motion.root[0])


def extend_cycle(cycle: Clip, binding: Binding, travel: Tensor, margin: int) -> Clip:
    """Return the closed `cycle` with `margin` frames of its repetitions before and after it."""
    period = len(cycle) - 1
    frames = torch.arange(-margin, period + margin + 1)
    repetitions = frames // period
    first, last = int(repetitions[0]), int(repetitions[-1])
    placements = torch.stack([travel.double().matrix_power(power) for power in range(first, last + 1)])
    return concatenate_clips([move_clip(cycle[(frames % period).numpy()], binding, placements[repetitions - first])])


def extend_if_closed(clip: Clip, binding: Binding, seconds: float) -> tuple[Clip, int]:
    """Return `clip` with `seconds` of context at each end if it is a closed loop, and that margin in frames, or 0."""
    motion, margin = to_body(clip, binding), max(round(seconds * clip.fps), 1)
    if not is_closed_loop(motion):
        return clip, 0
    return extend_cycle(clip, binding, measure_travel(motion), margin), margin


def is_seamless(clip: Clip, binding: Binding) -> bool:
    """Return whether `clip` is a closed loop on every bone, with no more acceleration at its seam than elsewhere."""
    extended, margin = extend_if_closed(clip, binding, 0)
    if not margin:
        return False
    ends = to_channels(concatenate_clips([extended[-2], clip[-1]])).diff(dim=0)
    accelerations = measure_accelerations(to_body(extended, binding).positions, clip.fps).mean(1)
    tolerances = torch.tensor([_CLOSURE_TOLERANCE] * 4 + [_CLOSURE_TOLERANCE / binding.calibration.metres] * 3)
    is_closed = (ends.abs() < tolerances).all()
    return bool(is_closed and accelerations[0] <= accelerations[1:-1].max())


def complete_cycle(clip: Clip, binding: Binding) -> Clip | None:
    """Return `clip` with its first pose appended, if it is a loop that omits that repeat, as many games' loops do."""
    motion = to_body(clip[np.array([-2, -1, 0, 1])], binding)
    steps = (motion.positions - motion.root[:, None]).diff(dim=0)
    expected = (steps[0] + steps[2]) / 2
    if not (steps[1] - expected).norm() < _MAX_STEP_ERROR * expected.norm():
        return None
    translation = motion.root[1] - motion.root[2] + (motion.root.diff(dim=0)[[0, 2]]).mean(0)
    return concatenate_clips(
        [clip, move_clip(clip[0], binding, make_placement(torch.zeros(()), translation * HORIZONTAL))]
    )
