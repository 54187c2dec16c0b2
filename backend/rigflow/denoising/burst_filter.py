"""A low-pass filter for noise that comes in bursts, as with motion blur, unsynchronised sensors or compression.

Such noise follows the movement, so the prior takes part of it for detail. It still removes some from most joints,
which it does on no clean take. Steady noise needs no filter: there, the detail that the prior keeps is real.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import series, so3
from rigflow.motion.canonical import Motion

# For each measure of the median joint, the values at which the filter begins and at which it applies in full.
_LEVELS = 0.002, 0.004  # the mean second difference of the correction, in radians
_BURSTINESS = 1.2, 1.3  # its root mean square over its mean, which is 1.1 for steady noise
_CORRELATIONS = -0.1, -0.3  # of adjacent observed accelerations: -0.67 for white noise, and 0 for snappy keys
_LEVEL_FRAMES = 30
_CURVATURE_WEIGHT = 0.3  # a cut-off of 7 Hz at 30 fps


def filter_bursts(observed: Motion, cleaned: Motion, correction: Tensor, missing: Tensor) -> Motion:
    """Return the windows `cleaned`, low-passed where their `correction` (batch, frames, PARTS, 3) shows bursts."""
    sizes = so3.length(_compute_accelerations((correction * ~missing[..., None])[:, :, :-1]))
    accelerations = _compute_accelerations(observed.rotations[..., :2, :].flatten(-2))
    products = [(accelerations * other).sum(-1) for other in (accelerations, series.shift(accelerations, 1))]
    mean, mean_square, energy, covariance = (
        series.blur(values, _LEVEL_FRAMES) for values in (sizes, sizes.square(), *products)
    )
    measures = mean, mean_square.sqrt() / mean, covariance / energy
    weight = ones = torch.ones_like(mean[..., 0])
    for values, (start, full) in zip(measures, (_LEVELS, _BURSTINESS, _CORRELATIONS), strict=True):
        median = values.where(energy > 1e-9, torch.nan).nanmedian(2).values
        weight = weight * ((median - start) / (full - start)).clamp(0, 1).nan_to_num()
    if weight.is_cpu and not weight.any():  # on a GPU this would synchronise
        return cleaned
    channels = cleaned.channels().flatten(2)
    smoothed = series.smooth(channels, ones, 0 * ones, _CURVATURE_WEIGHT * ones)
    return cleaned.with_channels(channels.lerp(smoothed, weight[..., None]).unflatten(2, (-1, 6)))


def _compute_accelerations(values: Tensor) -> Tensor:
    return pad(values.diff(n=2, dim=1), (0, 0, 0, 0, 1, 1))
