"""Keypoint tracks as rays, both as measured and after temporal repair."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from rigflow.geometry import series
from rigflow.motion.skeleton_template import SkeletonTemplate
from rigflow.reconstruction import camera
from rigflow.reconstruction.resampling import downsample_points
from rigflow.reconstruction.track_repair import estimate_noise, smooth_tracks, undo_swaps

_SINGLE_IMAGE_NOISE = 0.015  # a default, because one image gives no estimate of detector noise
_SHORT_GAP_SECONDS = 0.1


@dataclass(frozen=True, eq=False)
class Tracks:
    rays: Tensor  # (frames, points, 2)
    confidence: Tensor  # (frames, points)
    noise: float = _SINGLE_IMAGE_NOISE  # metres


def repair_tracks(template: SkeletonTemplate, tracks: Tracks, fps: float, stride: int) -> tuple[Tracks, Tracks]:
    """Return `tracks` at the priors' rate, and a smoothed copy with short gaps interpolated."""
    valid_mask = tracks.confidence > 0
    has_points = valid_mask.any(1)
    size = torch.zeros(len(has_points)).masked_scatter(has_points, camera.measure_extents(tracks.rays, valid_mask))
    metres_per_unit = (
        template.size
        / interpolate_tracks(size[:, None], has_points, fps).clamp(min=0.1 * float(size[has_points].median()))
    )[:, None]
    positions, confidence = undo_swaps(template, tracks.rays * metres_per_unit, tracks.confidence, fps)
    confidence = confidence / confidence[confidence > 0].median().clamp(min=0.5)
    noise = estimate_noise(positions, confidence > 0)
    smoothed, robust_weight = smooth_tracks(positions, confidence.square(), noise, fps)
    radius = round(_SHORT_GAP_SECONDS * fps)
    pooled = max_pool1d(pad((confidence * robust_weight).T, (radius, radius)), radius + 1, 1).T
    smoothed_confidence = pooled[: len(has_points)].minimum(pooled[radius:])
    rays, confidence = downsample_points(positions / metres_per_unit, confidence * robust_weight, stride)
    smoothed, smoothed_confidence = downsample_points(
        smoothed / metres_per_unit, smoothed_confidence * (smoothed_confidence > 0.1), stride
    )
    noise /= stride**0.5
    return Tracks(rays, confidence.clamp(max=1.2), noise), Tracks(smoothed, smoothed_confidence.clamp(max=1), noise / 2)


def interpolate_tracks(values: Tensor, known: Tensor, frames: float) -> Tensor:
    """Return `values` (frames, channels) smoothed over about `frames` frames, and linear where not `known`."""
    weight = known + 1e-12
    return series.smooth(values * known[:, None], weight, torch.full_like(weight, frames**2), torch.zeros_like(weight))
