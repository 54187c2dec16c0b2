"""Simulated detections of whole windows: a camera that may move, and detector errors that persist over time."""

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.motion.skeleton_template import SkeletonTemplate
from rigflow.training.random_tensors import draw_normal

_X, _Y, _Z = torch.eye(3)


class _Sampler:
    """Draws tensors that broadcast against (windows, frames, points)."""

    def __init__(self, rng: np.random.Generator, window_count: int, frame_count: int) -> None:
        self.rng, self.window_count, self.frame_count = rng, window_count, frame_count

    def draw_uniform(self, low: float, high: float, frames: int = 1, points: int = 1) -> Tensor:
        return low + (high - low) * torch.from_numpy(self.rng.random((self.window_count, frames, points), np.float32))

    def draw_log_uniform(self, low: float, high: float) -> Tensor:
        return self.draw_uniform(np.log(low), np.log(high)).exp()

    def draw_bernoulli(self, probability: float | Tensor, frames: int = 1, points: int = 1) -> Tensor:
        return self.draw_uniform(0, 1, frames, points) < probability

    def draw_process(self, period: int, *shape: int) -> Tensor:
        """Return smooth noise (windows, frames, *shape) of about unit variance, with knots `period` frames apart."""
        knots = draw_normal(self.rng, self.frame_count // period + 3, self.window_count, *shape)
        basis = series.interpolate(torch.eye(len(knots)), torch.arange(self.frame_count) / period + self.rng.random())
        return (basis @ knots.flatten(1)).view(-1, self.window_count, *shape).transpose(0, 1)

    def draw_spans(self, probability: float | Tensor, max_frames: int, points: int = 1) -> Tensor:
        """Return a mask with, at `probability` for each window and point, one span of 2 to `max_frames` frames."""
        half_length = self.draw_uniform(0, np.log(max_frames / 2), 1, points).exp()
        offsets = torch.arange(self.frame_count)[:, None] - self.draw_uniform(0, self.frame_count, 1, points)
        return self.draw_bernoulli(probability, 1, points) & (offsets.abs() < half_length)


def project_windows(
    points: Tensor, template: SkeletonTemplate, layouts: Tensor, rng: np.random.Generator
) -> tuple[Tensor, ...]:
    """As `project_points`, for `points` (windows, frames, points, 3). The keypoints are rays (x / -z, y / -z)."""
    sampler, size = _Sampler(rng, *points.shape[:2]), template.size
    centroid = points[:, :, template.index(*template.core)].mean(2)
    camera, distance = _draw_camera(centroid, size, sampler)
    points = (points - centroid[:, :, None]) @ camera.mT
    errors, confidence = _draw_detector_errors(points, template, sampler)
    lateral_offset = 0.05 * sampler.draw_process(20, 1, 2)
    rays = (points[..., :2] + errors + lateral_offset) / (distance[..., None] - points[..., 2:]).clamp(min=0.2 * size)
    focal_error = draw_normal(rng, len(points), 1, 1) * torch.where(sampler.draw_bernoulli(0.15), 0.6, 0.2)
    # Swaps that `undo_swaps` would miss.
    orders = template.swaps[torch.from_numpy(rng.integers(len(template.swaps) - 1, size=len(points)))][:, None, :, None]
    rays = torch.where(sampler.draw_spans(0.04, 10)[..., None], rays.gather(2, orders.expand_as(rays)), rays)
    layout = layouts[torch.from_numpy(rng.integers(len(layouts), size=len(points)))][:, None]
    confidence = confidence * (layout & ~_draw_missing(points, size, sampler))
    return rays * focal_error.exp()[..., None], confidence, points, camera[..., 1]


def _draw_camera(centroid: Tensor, size: float, sampler: _Sampler) -> tuple[Tensor, Tensor]:
    """Return the rotations (windows, frames, 3, 3) and distances of a camera that looks at `centroid`."""
    count, rng = len(centroid), sampler.rng
    pitch = torch.where(
        sampler.draw_bernoulli(0.1), sampler.draw_uniform(-0.4, 1), 0.15 + 0.18 * draw_normal(rng, count, 1, 1)
    )
    direction = (so3.exp(pitch * _X) @ so3.exp(sampler.draw_uniform(0, 2 * np.pi) * _Y))[..., 2, :]
    path = centroid - centroid.mean(1, keepdim=True)
    path = path - sampler.draw_bernoulli(0.2) * series.blur(path, 10)  # a camera that follows the body
    is_moving = sampler.draw_bernoulli(0.3)
    distance = size * sampler.draw_uniform(0.2, 1.8).exp() + (path * direction).sum(2, keepdim=True).amax(1, True)
    drift = is_moving * sampler.draw_uniform(0, 0.3) * sampler.draw_process(90, 3) * torch.tensor([1, 0.2, 1])
    offset = distance * (direction + drift) - path
    x, y, z = so3.unit(offset).split(1, 2)
    roll = draw_normal(rng, count, 1, 1) * torch.where(sampler.draw_bernoulli(0.05), 0.2, 0.03)
    roll = roll + is_moving * sampler.draw_uniform(0, 0.04) * sampler.draw_process(15, 1)
    rotations = so3.exp(roll * _Z) @ so3.exp(y.clamp(-1, 1).asin() * _X) @ so3.exp(-torch.atan2(x, z) * _Y)
    return rotations, offset.norm(dim=2, keepdim=True).clamp(min=size)


def _draw_detector_errors(points: Tensor, template: SkeletonTemplate, sampler: _Sampler) -> tuple[Tensor, Tensor]:
    """Return lateral errors in metres (windows, frames, points, 2), and the confidences that accompany them."""
    _, frame_count, point_count, _ = points.shape
    has_confidence = sampler.draw_bernoulli(0.55)
    # Points behind the body are detected worse.
    difficulty = sampler.draw_process(12, point_count) - 3 * points[..., 2].clamp(-0.3, 0.1)
    quality = 1 - 0.8 * (2.5 * (difficulty - sampler.draw_uniform(0.8, 2.8))).sigmoid() * has_confidence
    jitter = sampler.draw_uniform(0.85, 1.12, 1, point_count) + sampler.draw_uniform(
        -0.04, 0.04, frame_count, point_count
    )
    confidence = torch.where(has_confidence, quality * jitter, 1)
    white_std = torch.where(
        has_confidence, sampler.draw_log_uniform(0.0015, 0.01), sampler.draw_log_uniform(0.003, 0.018)
    )
    slow_std = sampler.draw_log_uniform(0.002, 0.009) * (has_confidence | sampler.draw_bernoulli(0.3))
    slow = 0.7 * sampler.draw_process(5, point_count, 2) + sampler.draw_process(40, point_count, 2)
    errors = white_std[..., None] * draw_normal(sampler.rng, *slow.shape) + slow_std[..., None] * slow
    is_outlier = sampler.draw_spans(0.03 * (slow_std > 0), 30, point_count)
    outliers = 0.05 * is_outlier[..., None] * sampler.draw_process(30, point_count, 2)
    confidence = confidence * torch.where(is_outlier & has_confidence, sampler.draw_uniform(0.3, 1, 1, point_count), 1)
    return template.size * (errors / quality[..., None] ** 0.8 + outliers), confidence


def _draw_missing(points: Tensor, size: float, sampler: _Sampler) -> Tensor:
    """Return (windows, frames, points) bool: dropouts, occlusions, a body partly out of frame, and empty frames."""
    count, frame_count, point_count, _ = points.shape
    is_missing = sampler.draw_bernoulli(sampler.draw_uniform(-0.08, 0.12), frame_count, point_count)
    is_missing |= sampler.draw_spans(sampler.draw_uniform(-0.2, 0.25), 60, point_count)
    occluder = points[torch.arange(count), :, torch.from_numpy(sampler.rng.integers(point_count, size=count)), None]
    is_near = (points - occluder)[..., :2].norm(dim=3) < size * sampler.draw_uniform(0.05, 0.25)
    is_missing |= sampler.draw_spans(0.15, 90) & is_near
    is_missing |= sampler.draw_bernoulli(0.04) & (points[..., 1] < size * sampler.draw_uniform(-0.45, 0))
    return is_missing | sampler.draw_spans(0.05, 40)
