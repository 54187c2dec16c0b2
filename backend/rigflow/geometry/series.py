"""Linear operations along time. Series are (..., frames, channels) unless a function specifies otherwise."""

import math
from functools import lru_cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry.pentadiagonal import solve_pentadiagonal

Array = TypeVar("Array", Tensor, np.ndarray)


def smooth(values: Tensor, weight: Tensor, slope: Tensor, curvature: Tensor, step: Tensor | None = None) -> Tensor:
    """Return the series x that minimises, summed over the frames t,

        weight[t] |x[t] - values[t]|^2 + slope[t] |x[t] - x[t-1] - step[t]|^2
        + curvature[t] |x[t-1] - 2 x[t] + x[t+1]|^2.

    The coefficients are (..., frames) and positive. Constant ones give a zero-phase Butterworth filter; a weight near
    0 interpolates a frame with a spline. The cost is linear in the frame count, and every argument is differentiable.
    """
    # The equations need float64, which MPS lacks.
    device = values.device if values.is_cuda else torch.device("cpu")
    weight, slope, curvature = (coefficient.to(device).double() for coefficient in (weight, slope, curvature))
    frames = torch.arange(values.shape[-2], device=device)
    slope, curvature = slope * (frames > 0), curvature * ((frames > 0) & (frames < len(frames) - 1))
    next_slope, next_curvature, previous_curvature = slope.roll(-1, -1), curvature.roll(-1, -1), curvature.roll(1, -1)
    diagonal = weight + slope + next_slope + previous_curvature + 4 * curvature + next_curvature
    bands = torch.stack(
        torch.broadcast_tensors(diagonal, -next_slope - 2 * (curvature + next_curvature), next_curvature), -1
    )
    rhs = weight[..., None] * values.to(device)
    if step is not None:
        step_gradient = slope[..., None] * step.to(device)
        rhs = rhs + step_gradient - step_gradient.roll(-1, -2)
    return solve_pentadiagonal(bands, rhs).to(values.dtype).to(values.device)


def low_pass(values: Tensor, time_constant: float, weight: Tensor | float = 1) -> Tensor:
    """Filter `values` along axis 0, with `time_constant` in frames. A linear trend is kept at the ends."""
    ones = torch.ones(len(values))
    return smooth(values.reshape(len(values), -1), weight * ones, 0 * ones, time_constant**4 * ones).reshape(
        values.shape
    )


def blur(values: Tensor, frames: float) -> Tensor:
    """Apply a Gaussian blur, whose std is `frames`, along axis 1 of a batch of short windows."""
    return (_make_gaussian_kernel(values.shape[1], frames, values.dtype, values.device) @ values.flatten(2)).reshape(
        values.shape
    )


@lru_cache(maxsize=256)
def _make_gaussian_kernel(length: int, sigma: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    indices = torch.arange(length, dtype=dtype, device=device)
    return (-0.5 * ((indices[:, None] - indices) / sigma).square().clamp(max=60)).softmax(-1)


def running_median(values: Tensor, radius: int) -> Tensor:
    """Return the median along axis 0 over `radius` frames in each direction, repeating the end frames."""
    from scipy.ndimage import median_filter

    channels = values.reshape(len(values), -1).numpy().T  # SciPy's fast algorithm is for one dimension only
    medians = [torch.from_numpy(median_filter(channel, 2 * radius + 1, mode="nearest")) for channel in channels]
    return torch.stack(medians, 1).view(values.shape)


def running_max(values: Tensor, radius: int) -> Tensor:
    """Return the maximum of (frames, channels) along axis 0, over `radius` frames in each direction."""
    return torch.max_pool1d(values.T, 2 * radius + 1, 1, radius).T


def block_median(values: Tensor, block_length: int, frame_count: int) -> Tensor:
    """Return the medians of (any length, channels) in half-overlapping blocks, interpolated to `frame_count` rows."""
    length = min(max(block_length, 2), len(values))
    starts = torch.linspace(0, len(values) - length, 2 * round(len(values) / length) - 1).round().long()
    medians = values.unfold(0, length, 1)[starts].median(-1).values
    return torch.nn.functional.interpolate(medians.T[None], frame_count, mode="linear")[0].T


def gaussian_filter(values: Tensor, sigma: float) -> Tensor:
    """Blur along axis 0 of a series of any length, on the CPU. The ends repeat."""
    from scipy.ndimage import gaussian_filter1d

    return torch.from_numpy(gaussian_filter1d(values.numpy(), sigma, axis=0, mode="nearest"))


def smoothstep(fractions: Array) -> Array:
    """Return the cubic step from 0 to 1, which has no slope at either end, and is constant beyond them."""
    x = fractions.clip(0, 1)
    return x * x * (3 - 2 * x)


def compute_differences(values: Tensor) -> Tensor:
    """Return the backward differences along axis 1. The first frame repeats the second's."""
    differences = values.diff(dim=1)
    return torch.cat([differences[:, :1], differences], 1)


def make_difference_stencil(order: int) -> list[int]:
    """Return the coefficients of the `order`-th forward difference."""
    return [(-1) ** (order - index) * math.comb(order, index) for index in range(order + 1)]


def shift(values: Tensor, offset: int) -> Tensor:
    """Return values[:, t + offset] for each frame t, repeating the first or last frame beyond the ends."""
    frames = torch.arange(offset, offset + values.shape[1], device=values.device)
    return values.index_select(1, frames.clamp(0, values.shape[1] - 1))


def find_spans(mask: Tensor, max_gap: int = 0) -> list[slice]:
    """Return the ranges in which `mask` (frames,) is true, merged across gaps of up to `max_gap` frames."""
    starts, stops = pad(mask, (1, 1)).diff().nonzero().view(-1, 2).T
    is_separate = starts[1:] - stops[:-1] > max_gap
    starts, stops = torch.cat([starts[:1], starts[1:][is_separate]]), torch.cat([stops[:-1][is_separate], stops[-1:]])
    return [slice(*bounds) for bounds in zip(starts.tolist(), stops.tolist(), strict=True)]


def find_known_neighbours(known: Tensor) -> tuple[Tensor, Tensor]:
    """Return, along the last axis, the indices of the nearest `known` entries at or before and at or after each entry.

    Where there is none, they are -1 and the length.
    """
    indices = torch.arange(length := known.shape[-1], device=known.device).expand_as(known)
    following = indices.where(known, length).flip(-1).cummin(-1).values.flip(-1)
    return indices.where(known, -1).cummax(-1).values, following


def interpolate(values: Tensor, times: Tensor) -> Tensor:
    """Return Catmull-Rom samples along axis 0 at `times`, in fractional frames. Integer frames are exact."""
    values = torch.cat([3 * values[:1] - 2 * values[1:2], 2 * values[:1] - values[1:2], values])
    values = torch.cat([values, 2 * values[-1:] - values[-2:-1], 3 * values[-1:] - 2 * values[-2:-1]])
    base_frames = times.floor()
    u = (times - base_frames).to(values).reshape(-1, *[1] * (values.ndim - 1))
    a, b, c, d = (values[base_frames.long() + k] for k in range(1, 5))
    return b + 0.5 * u * (c - a + u * (2 * a - 5 * b + 4 * c - d + u * (3 * (b - c) + d - a)))
