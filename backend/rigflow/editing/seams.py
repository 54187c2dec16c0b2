"""Concatenation of clips, and removal of the discontinuity between two of them, on every bone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.motion.clip import Clip

_FIT_SECONDS = 0.07  # the velocity at each side of a seam is fitted over this duration
_CORNER_SECONDS = 0.14  # a step in velocity is distributed over this duration at each side
_FILTER_SECONDS, _FILTER_RADIUS_SECONDS = 0.02, 0.12


def concatenate_clips(clips: Sequence[Clip]) -> Clip:
    """Return the frames of `clips`, which share a skeleton and a rate, with the other fields of the first."""
    rotations = so3.align_signs(torch.from_numpy(np.concatenate([clip.rotations for clip in clips]))).numpy()
    return replace(clips[0], rotations=rotations, translations=np.concatenate([clip.translations for clip in clips]))


def to_channels(clip: Clip) -> Tensor:
    """Return filterable channels (frames, bones, 7): a quaternion without sign flips, then the translation."""
    return torch.cat([so3.align_signs(torch.tensor(clip.rotations)), torch.tensor(clip.translations)], -1)


def from_channels(clip: Clip, channels: Tensor) -> Clip:
    """Return `clip` with the motion of `channels`. A quaternion that is of unit length but for rounding stays exact."""
    norms = channels[..., :4].norm(dim=-1, keepdim=True)
    rotations = channels[..., :4] / torch.where((norms - 1).abs() > 1e-6, norms, 1)
    return replace(clip, rotations=rotations.numpy(), translations=channels[..., 4:].contiguous().numpy())


def compute_ease(fraction: Tensor) -> Tensor:
    """Return the quintic step from 0 to 1, whose first two derivatives are continuous."""
    x = fraction.clamp(0, 1)
    return x**3 * (10 + x * (6 * x - 15))


def interpolate_clips(first: Clip, second: Clip, weights: Tensor) -> Clip:
    """Return `first` where `weights` (frames,) is 0, and `second` where it is 1."""
    start, end = to_channels(first), to_channels(second)
    # One sign for all frames, so that a bone does not switch to the other arc as the two pass 180 degrees apart.
    end[..., :4] *= torch.where((start * end)[..., :4].sum((0, 2), keepdim=True) < 0, -1, 1)
    return from_channels(first, start.lerp(end, weights[:, None, None]))


def blend_poses(left: Clip, right: Clip, radius: int) -> Clip:
    """Concatenate two clips, where left[-1] and right[0] become one frame.

    The difference between those two poses is distributed over up to `radius` frames at each side.
    """
    before, after = min(radius, len(left) - 1), min(radius, len(right) - 1)
    rotation_gap = so3.log(_get_rotations(left[-1]).mT @ _get_rotations(right[0]))
    translation_gap = right.translations[0] - left.translations[-1]
    joined, start = concatenate_clips([left, right[1:]]), len(left) - 1 - before
    frames = torch.arange(before + after + 1)
    weights = (compute_ease(frames / max(before + after, 1)) - (frames > before).float())[:, None, None]
    window = joined[start : start + len(frames)]
    rotations = _get_rotations(window) @ so3.exp(weights * rotation_gap)
    window = replace(window, translations=window.translations + weights.numpy() * translation_gap)
    return concatenate_clips([joined.with_frames(start, window.with_bones(dict(enumerate(rotations.unbind(1)))))])


def smooth_seam(clip: Clip, frame: int) -> Clip:
    """Remove the steps in velocity and acceleration at `frame`. The first and last frame of `clip` do not change."""
    radius = min(max(round(_CORNER_SECONDS * clip.fps), 2), frame, len(clip) - 1 - frame)
    if radius < 2:
        return clip
    window = clip[frame - radius : frame + radius + 1]
    original = to_channels(window)
    offsets = (original - original[radius]).flatten(1).double()
    times = torch.arange(min(max(round(_FIT_SECONDS * clip.fps), 2), radius) + 1).double()
    slope_weights = torch.linalg.pinv(torch.linalg.vander(times, N=3))[1]  # of the least-squares parabola, at 0
    velocity_step = slope_weights @ (offsets[radius:][: len(times)] + offsets[: radius + 1].flip(0)[: len(times)])
    distances = torch.arange(-radius, radius + 1).abs()
    correction = velocity_step.float() * (radius - distances[:, None]) ** 3 / (6 * radius**2)
    weights = compute_ease(1 - distances / min(_FILTER_RADIUS_SECONDS * clip.fps + 1, radius))
    rounded = from_channels(window, original + correction.view_as(original))
    return clip.with_frames(frame - radius, filter_frames(rounded, weights, _FILTER_SECONDS))


def filter_frames(clip: Clip, weights: Tensor, seconds: float) -> Clip:
    """Mix `clip` with its low-pass filtered version, whose time constant is `seconds`, by `weights` (frames,)."""
    channels = to_channels(clip)
    offsets = (channels - channels[0]).flatten(1)  # a constant channel stays exactly 0
    correction = series.low_pass(offsets, seconds * clip.fps) - offsets
    return from_channels(clip, channels + (weights[:, None] * correction).view_as(channels))


def _get_rotations(clip: Clip) -> Tensor:
    return so3.from_wxyz(torch.tensor(clip.rotations))
