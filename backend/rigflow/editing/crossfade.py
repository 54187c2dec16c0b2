"""The first estimate of a transition: two takes crossfaded on every bone, along a path that their stance feet set."""

import numpy as np
import torch
from torch import Tensor

from rigflow.editing.placement import make_placement, measure_headings, move_clip
from rigflow.editing.seams import compute_ease, concatenate_clips, interpolate_clips, smooth_seam
from rigflow.geometry import series, so3
from rigflow.geometry.heading import HORIZONTAL
from rigflow.mapping.binding import Binding
from rigflow.mapping.conversion import to_body
from rigflow.motion import body
from rigflow.motion.clip import Clip

_FLOOR_SECONDS, _MAX_FLOOR_ERROR = 0.5, 0.04  # a smaller difference between two floors is the capture's noise
_STANCE_SPEED, _FLIGHT_SPEED, _SMOOTHING_SECONDS = 0.05, 1.0, 0.06  # m/s
_STEPPING_FOOT_BIAS = 0.2  # m/s; of two feet that are equally still, one stays and the other steps


def crossfade_takes(left: Clip, right: Clip, binding: Binding, cut: tuple[int, int], radius: int) -> tuple[Clip, range]:
    """Return `left` continued by `right`, and the frames of the crossfade, which is centred on the frames `cut`."""
    offsets = np.arange(-min(radius, cut[0] - 1), min(radius, len(right) - 2 - cut[1]) + 1)
    centre, fps = -int(offsets[0]), left.fps
    first, second = (_select_frames(clip, frame + offsets) for clip, frame in zip((left, right), cut, strict=True))
    headings = [measure_headings(to_body(clip[centre], binding))[0] for clip in (first, second)]
    floor_step = _measure_floor(left, binding, cut[0]) - _measure_floor(right, binding, cut[1])
    lift = torch.tensor([0, floor_step * (abs(floor_step) > _MAX_FLOOR_ERROR), 0.0])
    alignment = make_placement(headings[0] - headings[1], lift)
    second = move_clip(second, binding, alignment)

    # Velocities are blended, and not positions: those would drag the body from one take's path to the other's.
    weights = compute_ease(torch.linspace(0, 1, len(offsets)))
    positions = torch.stack([to_body(clip, binding).positions for clip in (first, second)])
    steps = (
        positions[0].diff(dim=0).lerp(positions[1].diff(dim=0), ((weights[1:] + weights[:-1]) / 2)[:, None, None])
        * HORIZONTAL
    )
    translations = (torch.cat([positions[0, :1, 0], steps[:, 0]]).cumsum(0) - positions[:, :, 0]) * HORIZONTAL
    moved = [_translate_clip(clip, binding, values) for clip, values in zip((first, second), translations, strict=True)]
    blended = interpolate_clips(moved[0], moved[1], weights)

    blended_positions = to_body(blended, binding).positions
    correction = _compute_stance_correction(blended_positions[:, body.FEET], steps[:, body.FEET], fps)
    lowest = positions[..., 1].amin(2)
    height_errors = lowest[0].lerp(lowest[1], weights) - blended_positions[..., 1].amin(1)
    correction[:, 1] = _smooth_between_zeros(height_errors[:, None], fps)[:, 0]
    placement = make_placement(torch.zeros(()), translations[1, -1] + correction[-1]) @ alignment
    start, remainder = cut[0] - centre, move_clip(right[cut[1] + int(offsets[-1]) + 1 :], binding, placement)
    joined = concatenate_clips([left[:start], _translate_clip(blended, binding, correction), remainder])
    return joined, range(start, start + len(offsets))


def _select_frames(clip: Clip, frames: np.ndarray) -> Clip:
    """Return consecutive `frames` of `clip`. Beyond its ends, it eases into a hold."""
    selected = clip[frames.clip(0, len(clip) - 1)]
    for end in np.flatnonzero((frames == 0) | (frames == len(clip) - 1)).tolist():
        selected = smooth_seam(selected, end)
    return selected


def _measure_floor(clip: Clip, binding: Binding, frame: int) -> float:
    radius = round(_FLOOR_SECONDS * clip.fps)
    return float(to_body(clip[max(frame - radius, 0) : frame + radius + 1], binding).positions[..., 1].min())


def _translate_clip(clip: Clip, binding: Binding, translations: Tensor) -> Clip:
    return move_clip(clip, binding, make_placement(torch.zeros(len(clip)), translations))


def _compute_stance_correction(feet: Tensor, expected_steps: Tensor, fps: float) -> Tensor:
    """Return the translations (frames, 3) that give the stance foot of `feet` (frames, FEET, 3) its expected steps."""
    errors = expected_steps - feet.diff(dim=0) * HORIZONTAL
    distances = so3.length(errors).sum(0).view(2, 2).sum(0)
    speeds = so3.length(expected_steps) * fps + _STEPPING_FOOT_BIAS * (torch.arange(2) == distances.argmax()).repeat(2)
    weights = (-speeds / _STANCE_SPEED).softmax(1) * (-(speeds.amin(1, keepdim=True) / _FLIGHT_SPEED).square()).exp()
    steps = (series.gaussian_filter(weights, _SMOOTHING_SECONDS * fps)[..., None] * errors).sum(1)
    return torch.cat([torch.zeros(1, 3), steps.cumsum(0)])


def _smooth_between_zeros(values: Tensor, fps: float) -> Tensor:
    """Low-pass filter `values` (frames, channels), but for their first and last two frames, which are about 0."""
    weights = torch.ones(len(values)).index_fill(0, torch.tensor([0, 1, len(values) - 2, len(values) - 1]), 1e9)
    return series.low_pass(values, _SMOOTHING_SECONDS * fps, weights)
