"""The in-betweener's flow on one window, and what makes variations differ."""

from itertools import pairwise

import torch
from torch import Tensor

from rigflow.editing.inbetweens.timeline import Timeline
from rigflow.editing.seams import compute_ease
from rigflow.geometry import series
from rigflow.models.gap_encoding import FOOT_POINTS, POINTS, GapEncoding
from rigflow.models.inbetweener import Inbetweener, make_source
from rigflow.motion import body
from rigflow.motion.canonical import PARTS, Motion

_FLOW_TIMES, _GUIDED_TIME = (0, 0.12, 0.28, 0.5), 0.6
# A small network's samples vary too little, so a variation is further from the estimate, and has slow random offsets.
_VARIATION_GAIN, _OFFSET_SECONDS = 1.3, 0.35
_OFFSET_STDS = {"Hips": 0.03, "Spine1": 0.04, "Head": 0.09, "Arm": 0.1, "ForeArm": 0.03, "Hand": 0.08, "Root": 0.015}
_ARM_SWING_RATIO, _MAX_SWINGING_HAND_HEIGHT = 0.25, 0.3  # of the feet's separation; metres above the hips


def sample_flow(
    model: Inbetweener, gaps: GapEncoding, estimate: Tensor, noise: Tensor, is_variation: bool
) -> tuple[Tensor, Tensor]:
    """Integrate the flow from white `noise` (1, samples, POINTS, 3). Return residuals and contact logits."""
    points, residuals = make_source(gaps.times, noise), estimate
    for t, next_t in pairwise(_FLOW_TIMES):
        points = points.lerp(residuals[:, :, : len(POINTS)], (next_t - t) / (1 - t))
        residuals, logits = model(gaps, points, points.new_full((1,), next_t))
        residuals = estimate.lerp(residuals, _VARIATION_GAIN if is_variation else 1)
    return residuals, logits


def vary_motion(motion: Motion, timeline: Timeline, seed: int) -> Motion:
    """Return `motion` with slow random offsets in its gaps, which are smaller in short ones."""
    names = [name.removeprefix("Left").removeprefix("Right") for name in (*body.NAMES, "Root")]
    stds = torch.tensor([_OFFSET_STDS.get(name, 0) for name in names])[:, None].repeat(1, 3)
    stds[-1, 1] = 0
    times = torch.arange(len(motion.root)) / (2 * _OFFSET_SECONDS * timeline.fps)
    noise = torch.randn(int(times[-1]) + 3, PARTS, 3, generator=torch.Generator().manual_seed(seed))
    return motion.apply_tangent(
        series.interpolate(noise, times) * stds * timeline.compute_taper(_OFFSET_SECONDS)[:, None, None]
    )


def follow_points(model: Inbetweener, gaps: GapEncoding, target: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
    """Generate a body for the positions `target` (1, samples, POINTS, 3), whose feet were corrected from `predicted`.

    Each lowered hand swings against the correction of its foot.
    """
    points = gaps.to_residuals(target)
    left_foot, right_foot = (points - gaps.to_residuals(predicted))[:, :, FOOT_POINTS][:, :, :2, 2].unbind(2)
    ratios = _ARM_SWING_RATIO * compute_ease(
        2 - 2 * (target[:, :, -2:, 1] - target[:, :, :1, 1]) / _MAX_SWINGING_HAND_HEIGHT
    )
    points[:, :, -2:, 2] += ratios * torch.stack([right_foot - left_foot, left_foot - right_foot], 2)
    return model(gaps, _GUIDED_TIME * points, points.new_full((1,), _GUIDED_TIME))
