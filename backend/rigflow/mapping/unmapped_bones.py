"""Smoothing for bones that the priors do not model: extra bones in a chain, metacarpals, tails."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, max_pool1d

from rigflow.geometry import series, so3

_TYPICAL_ACCELERATION = 5.0  # radians per second squared
_SPIKE_RATIO, _NOISY_BODY_RADIANS = 6, 0.01


def smooth_bone(local: Tensor, error: Tensor, fps: float) -> Tensor:
    """Smooth the rotations `local` (frames, 3, 3) by their `error` (frames,), in radians. Zero error keeps them."""
    return so3.from_rows(_smooth_by_error(local[:, :2].flatten(1), error, fps).unflatten(1, (2, 3)))


def despike_bone(local: Tensor, fps: float) -> Tensor:
    """Smooth rotations by their own deviation. Fingers move fast, so they need a larger deviation than a neck."""
    return smooth_bone(local, _measure_deviation(local[:, :2].flatten(1), fps) / 6, fps)


def despike_offset(translations: Tensor, body_correction: Tensor, fps: float) -> Tensor:
    """Smooth the `translations` (frames, 3) of a stretching bone, where they spike or the body itself was noisy.

    `body_correction` (frames,) is how far its bones were rotated, in radians. Keyed squash and stretch is preserved.
    """
    size, deviation, radius = (
        translations.norm(dim=1).median() + 1e-12,
        _measure_deviation(translations, fps),
        round(0.15 * fps),
    )
    steps = series.compute_differences(translations[None])[0].norm(dim=1)
    max_step = max_pool1d(steps[None], 2 * radius + 1, 1, radius)[0]
    is_spike = (deviation < 1.3 * max_step) & (deviation > _SPIKE_RATIO * steps.quantile(0.75))
    return _smooth_by_error(
        translations, deviation / size * (body_correction / _NOISY_BODY_RADIANS).clamp(max=1).maximum(is_spike), fps
    )


def _measure_deviation(values: Tensor, fps: float) -> Tensor:
    """Return each frame's deviation from the running median of `values`, plus the median of those deviations."""
    deviation = (values - series.running_median(values, round(0.15 * fps))).norm(dim=1)
    return deviation + deviation.median()


def _smooth_by_error(values: Tensor, error: Tensor, fps: float) -> Tensor:
    variance = avg_pool1d(error.square()[None], 3, 1, 1)[0] + 1e-12
    curvature = torch.ones_like(error)
    return series.smooth(values, (_TYPICAL_ACCELERATION / fps**2) ** 2 / variance, 0.02 * curvature, curvature)
