"""Permanent discontinuities: cuts between two takes, and steps in the root position."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from rigflow.geometry import series, so3
from rigflow.motion.canonical import Motion

_MIN_LEAP_METRES, _LEAP_NOISE_RATIO = 0.3, 8
_MAX_EXCURSION_SECONDS, _CLUSTER_SECONDS = 2.0, 0.15
_ISOLATION_SECONDS, _MIN_SEGMENT_SECONDS = 0.7, 0.4
_MIN_MEAN_ANGLE, _MIN_HIPS_ANGLE = 0.12, 0.7


@dataclass(frozen=True, eq=False)
class RootLeaps:
    steps: Tensor  # (frames, 3), the leap into each frame, if it is never reversed
    excursions: Tensor  # (frames,) bool: between a leap and its return, where the root position is invalid


def find_root_leaps(root: Tensor, fps: float) -> RootLeaps:
    velocities = series.compute_differences(root[None])[0]
    deviations = velocities - series.running_median(velocities, 4)
    deviations[0] = 0
    magnitudes = deviations.norm(dim=1)
    threshold = max(_MIN_LEAP_METRES, _LEAP_NOISE_RATIO * float(magnitudes.median()))
    steps, excursions = deviations * (magnitudes > threshold)[:, None], torch.zeros(len(root), dtype=torch.bool)
    clusters = series.find_spans(magnitudes > threshold, max_gap=round(_CLUSTER_SECONDS * fps))
    for index, first in enumerate(clusters):
        for last in clusters[index:]:
            span = slice(first.start, last.stop)
            if not steps[first].any() or span.stop - span.start > _MAX_EXCURSION_SECONDS * fps:
                break
            # The body keeps moving during the excursion, so the return need not be exact.
            if steps[span].sum(0).norm() < 0.5 * min(steps[part].norm(dim=1).max() for part in (first, last)):
                steps[span], excursions[span.start : span.stop - 1] = 0, True
    return RootLeaps(steps, excursions)


def find_cuts(motion: Motion, root_steps: Tensor, fps: float) -> Tensor:
    """Return (frames,) bool: the first frames of new takes. The pose jumps there, and at no time nearby."""
    angles = (motion.rotations.diff(dim=0).flatten(-2).norm(dim=-1) / 8**0.5).clamp(max=1).asin() * 2
    animated = angles[:, angles.amax(0) > 1e-4]
    if not animated.shape[1]:
        return torch.zeros(len(motion.root), dtype=torch.bool)
    median, hips, radius = animated.median(1).values, angles[:, 0], max(round(_ISOLATION_SECONDS * fps), 1)
    is_body_jump = (median > 2.5 * _compute_neighbour_max(median, 1)) & (
        median > 1.6 * _compute_neighbour_max(median, radius)
    )
    is_hips_jump = hips > (2.5 * _compute_neighbour_max(hips, radius)).clamp(min=_MIN_HIPS_ANGLE)
    comes_with_step = root_steps[1:].any(1) & (median > 1.5 * _compute_neighbour_max(median, 1))
    cuts = pad((is_body_jump & (animated.mean(1) > _MIN_MEAN_ANGLE)) | is_hips_jump | comes_with_step, (1, 0))
    margin = max(round(_MIN_SEGMENT_SECONDS * fps), 4)
    cuts[:margin] = cuts[-margin:] = False
    return cuts


def is_closed_loop(motion: Motion) -> bool:
    """Return whether the last frame equals the first, apart from the root's translation and heading."""
    first, last = motion.rotations[0], motion.rotations[-1]
    same_tilt = (first[0, 1] - last[0, 1]).norm() < 2e-3
    return len(motion.root) > 6 and bool(same_tilt and so3.angle(first[1:], last[1:]).max() < 2e-3)


def _compute_neighbour_max(values: Tensor, radius: int) -> Tensor:
    """Return the largest value within `radius` frames of each frame, the frame itself excluded."""
    pooled = max_pool1d(pad(values, (radius, radius))[None], radius, 1)[0]
    return pooled[: len(values)].maximum(pooled[radius + 1 :])
