"""Simulated detections: projection through a random camera, with a detector's noise, occlusions and swaps."""

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.motion.skeleton_template import SkeletonTemplate
from rigflow.training.random_tensors import draw_normal

_X, _Y, _Z = torch.eye(3)


def project_points(
    points: Tensor, template: SkeletonTemplate, layouts: Tensor, rng: np.random.Generator
) -> tuple[Tensor, ...]:
    """Project world `points` (batch, points, 3). `layouts` (kinds, points) bool marks what each detector reports.

    Return the keypoints (batch, points, 2), their confidence (batch, points), which is zero where one is missing, and
    the ground truth in the camera's axes: the points (batch, points, 3) and the up direction (batch, 3).
    """
    count = len(points)

    def draw_uniform(low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.from_numpy(rng.random((count, *shape), np.float32))

    def draw_bernoulli(probability: float | Tensor, *shape: int) -> Tensor:
        return draw_uniform(0, 1, *shape) < probability

    pitch = torch.where(draw_bernoulli(0.12, 1), draw_uniform(-0.5, 1.2, 1), 0.14 + 0.18 * draw_normal(rng, count, 1))
    roll = draw_normal(rng, count, 1) * torch.where(draw_bernoulli(0.06, 1), 0.3, 0.04)
    camera = so3.exp(roll * _Z) @ so3.exp(pitch * _X) @ so3.exp(draw_uniform(0, 2 * np.pi, 1) * _Y)
    points = (points - points[:, template.index(*template.core)].mean(1, keepdim=True)) @ camera.mT
    size = template.size
    distance = size * draw_uniform(0.2, 2, 1, 1).exp()
    # With unknown intrinsics, the body lies off the camera's axis.
    lateral_offset = 0.08 * distance * draw_normal(rng, count, 1, 2)
    positions = (points[..., :2] + lateral_offset) * distance / (distance - points[..., 2:]).clamp(min=0.2 * size)

    # Some detectors give no confidence. In the others it falls as the error grows, each on its own scale.
    point_count = len(template.points)
    has_confidence, is_weak = draw_bernoulli(0.6, 1), draw_bernoulli(draw_uniform(0, 0.3, 1), point_count)
    confidence = torch.where(
        is_weak, draw_uniform(0.1, 0.7, point_count), draw_uniform(0.85, 1, point_count)
    ) * draw_uniform(0.65, 1.15, 1)
    min_log_noise = torch.where(has_confidence, np.log(0.006), np.log(0.003))
    noise = (
        size
        * (min_log_noise + (np.log(0.016) - min_log_noise) * draw_uniform(0, 1, 1)).exp()
        * torch.where(is_weak & has_confidence, confidence**-0.7, 1)
    )
    is_outlier = draw_bernoulli(torch.where(is_weak & has_confidence, 0.06, 0.003), point_count)
    positions = positions + torch.where(is_outlier, 0.1 * size, noise)[..., None] * draw_normal(
        rng, count, point_count, 2
    )
    swaps = template.swaps[torch.from_numpy(rng.integers(len(template.swaps) - 1, size=count)) * draw_bernoulli(0.015)]
    positions = positions.gather(1, swaps[..., None].expand_as(positions))

    is_missing = draw_bernoulli(draw_uniform(-0.08, 0.14, 1), point_count)
    occluder = positions[torch.arange(count), torch.from_numpy(rng.integers(point_count, size=count))][:, None]
    is_missing |= draw_bernoulli(0.1, 1) & ((positions - occluder).norm(dim=2) < size * draw_uniform(0.05, 0.25, 1))
    is_missing |= draw_bernoulli(0.06, 1) & (
        positions[..., 1] - lateral_offset[..., 1] < size * draw_uniform(-0.45, 0.05, 1)
    )  # out of frame
    confidence = torch.where(has_confidence, confidence.clamp(max=1), 1) * (
        layouts[torch.from_numpy(rng.integers(len(layouts), size=count))] & ~is_missing
    )
    return positions, confidence, points, camera[..., 1]
