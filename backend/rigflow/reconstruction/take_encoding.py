"""The temporal lifter on a take of any length, in overlapping windows that are cross-faded."""

import math

import torch
from torch import Tensor

from rigflow.models.lifter import HumanLifter
from rigflow.models.point_estimate import PointEstimate
from rigflow.parallel import get_batch_size, map_parallel
from rigflow.progress import Progress

_MAX_LENGTH, _OVERLAP = 160, 32  # frames


def encode_take(lifter: HumanLifter, rays: Tensor, confidence: Tensor, progress: Progress) -> PointEstimate:
    """Encode `rays` (sides, frames, points, 2) at about 30 fps. The result is (sides, frames, ...), on the CPU."""
    device, (side_count, frame_count) = lifter.token_identity.device, rays.shape[:2]
    count = max(math.ceil((frame_count - _OVERLAP) / (_MAX_LENGTH - _OVERLAP)), 1)
    offsets = torch.arange(math.ceil((frame_count + (count - 1) * _OVERLAP) / count))
    windows = torch.linspace(0, frame_count - len(offsets), count).round().long()[:, None] + offsets
    weight = ((offsets.minimum(offsets.flip(0)) + 0.5) / _OVERLAP).clamp(max=1).square().expand_as(windows)
    weight = weight / torch.zeros(frame_count).index_add(0, windows.flatten(), weight.flatten())[windows]

    def encode_windows(indices: Tensor, progress: Progress) -> list[Tensor]:
        progress(0, "Lifting")
        window_rays, window_confidence = (
            part[:, windows[indices]].flatten(0, 1).to(device) for part in (rays, confidence)
        )
        estimate = lifter.estimate_windows(window_rays, window_confidence)
        return [part.float().cpu().unflatten(0, (side_count, -1)) for part in vars(estimate).values()]

    def blend_windows(batches: tuple[Tensor, ...]) -> Tensor:
        values = torch.cat(batches, 1)
        values *= weight.reshape(-1, *[1] * (values.ndim - 2))
        return values.new_zeros(side_count, frame_count, *values.shape[2:]).index_add_(1, windows.flatten(), values)

    results = map_parallel(encode_windows, torch.arange(count).split(get_batch_size(device, 1)), progress, device)
    return PointEstimate(*map(blend_windows, zip(*results, strict=True)))
