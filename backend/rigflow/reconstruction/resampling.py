"""Downsampling of points to about the priors' frame rate, and upsampling of the fitted result."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.errors import RigFlowError
from rigflow.geometry import series, so3
from rigflow.solve.skeleton_fit import Fit


def validate_rate(fps: float) -> float:
    if not 1 <= fps <= 10_000:
        raise RigFlowError(f"the rate is {fps:g} fps; give the real rate, such as 30")
    return fps


def downsample_points(positions: Tensor, weight: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Return the weighted mean of each `stride` frames, and their mean weight."""
    padding = -len(positions) % stride
    positions = pad(positions, (0, 0, 0, 0, 0, padding)).unflatten(0, (-1, stride))
    weight = pad(weight, (0, 0, 0, padding)).unflatten(0, (-1, stride))
    return (weight[..., None] * positions).sum(1) / (weight.sum(1)[..., None] + 1e-12), weight.mean(1)


def upsample_values(values: Tensor, frames: int, stride: int) -> Tensor:
    times = (torch.arange(frames, dtype=torch.float64) - (stride - 1) / 2) / stride
    return values if stride == 1 else series.interpolate(values, times)


def upsample_fit(fit: Fit, frames: int, stride: int) -> Fit:
    rotations = so3.from_rows(upsample_values(fit.rotations[..., :2, :], frames, stride))
    return replace(fit, rotations=rotations, root=upsample_values(fit.root, frames, stride))
