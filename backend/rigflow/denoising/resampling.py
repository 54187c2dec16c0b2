"""Resampling from any frame rate to about the model's, and back with the high-frequency detail restored."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from rigflow.denoising.windows import Cleaned, Segment
from rigflow.geometry import series
from rigflow.mapping.take import MIN_FRAMES

Restore = Callable[[Cleaned], Cleaned]

MODEL_FPS = 30
_MIN_FPS = 18
_SPIKE_THRESHOLD = 0.15  # about radians, or metres
_NOISE_OVERSUBTRACTION = 4  # residual noise is more visible than lost detail
_CHANNEL_VARIANCE = 4  # of two rows of a rotation, for unit variance about each axis


def compute_stride(fps: float, frames: int) -> int:
    """Return the number of take frames per model frame."""
    return max(min(int(fps / MODEL_FPS + 0.45), frames // MIN_FRAMES), 1)


def resample_for_model(segment: Segment, fps: float) -> tuple[Segment, Restore]:
    """Return `segment` resampled by an integer factor to about MODEL_FPS, and a function that restores the rate."""
    if fps < _MIN_FPS:
        return _upsample(segment, min(round(MODEL_FPS / fps), 4))
    factor = compute_stride(fps, len(segment))
    return (segment, lambda cleaned: cleaned) if factor == 1 else _downsample(segment, factor)


def _upsample(segment: Segment, factor: int) -> tuple[Segment, Restore]:
    times = torch.arange((len(segment) - 1) * factor + 1, dtype=torch.float64) / factor
    fine = segment.motion.with_channels(series.interpolate(segment.motion.channels(), times))
    hints = segment.hints.map(lambda values: values[times.floor().long()].maximum(values[times.ceil().long()]))
    return Segment(fine, hints), lambda cleaned: Cleaned(cleaned.motion[::factor], cleaned.contact[::factor])


def _downsample(segment: Segment, factor: int) -> tuple[Segment, Restore]:
    motion, frame_count = segment.motion, len(segment)
    channels, count = _remove_spikes(motion.channels(), factor // 2), frame_count // factor
    first = (frame_count - count * factor) // 2

    def group_frames(values: Tensor) -> Tensor:
        return values[first : first + count * factor].unflatten(0, (count, factor))

    coarse = motion.with_channels(group_frames(channels).mean(1))
    hints = segment.hints.map(lambda values: group_frames(values).amax(1))
    noise = torch.zeros(()) if hints.noise is None else hints.noise

    def restore(cleaned: Cleaned) -> Cleaned:
        before, after = (_undo_averaging(version.channels(), factor) for version in (coarse, cleaned.motion))
        times = (torch.arange(frame_count, dtype=torch.float64) - first - (factor - 1) / 2) / factor
        detail = channels - series.interpolate(before, times)
        energy = group_frames(detail).square().sum(-1).mean(1)
        detail_weight = _estimate_signal_fraction(energy, before - after, _CHANNEL_VARIANCE * noise**2, factor)
        detail_weight = series.interpolate(detail_weight, times).clamp(0, 1) * ~segment.hints.missing
        result = motion.with_channels(series.interpolate(after, times) + detail_weight[..., None] * detail)
        return Cleaned(result, cleaned.contact[times.round().long().clamp(0, count - 1)])

    return Segment(coarse, hints if hints.noise is None else replace(hints, noise=noise / factor**0.5)), restore


def _undo_averaging(channels: Tensor, factor: int) -> Tensor:
    """Deconvolve the box filter: a mean of `factor` frames exceeds its midpoint by a multiple of the curvature."""
    curvature = channels.diff(n=2, dim=0)
    return channels - (1 - factor**-2) / 24 * torch.cat([curvature[:1], curvature, curvature[-1:]])


def _remove_spikes(channels: Tensor, radius: int) -> Tensor:
    """Median-filter spikes. No limb leaves and returns within one model frame, and averaging would hide the pop."""
    median = series.running_median(channels, radius)
    return torch.where((channels - median).norm(dim=-1, keepdim=True) > _SPIKE_THRESHOLD, median, channels)


def _estimate_signal_fraction(energy: Tensor, removed: Tensor, measured: Tensor, factor: int) -> Tensor:
    """Return the fraction of the detail's `energy`, shape (frames, PARTS), that noise does not explain.

    The noise's energy is the larger of the `measured` one and that which the model's correction implies.
    """

    def compute_local_mean(values: Tensor) -> Tensor:
        return avg_pool1d(values.T, 7, 1, 3, count_include_pad=False).T

    # White noise has 6 times its variance in its second differences, and averaging had divided it by the factor.
    noise = removed.diff(n=2, dim=0).square().sum(-1) * factor / 6
    noise = compute_local_mean(torch.cat([noise[:1], noise, noise[-1:]])).maximum(measured * (measured > 4 * 0.002**2))
    return (1 - _NOISE_OVERSUBTRACTION * noise / (compute_local_mean(energy) + 1e-10)).clamp(0, 1)
