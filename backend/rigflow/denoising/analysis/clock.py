"""Clock jitter: frames sampled early or late, which displaces every part along its trajectory by the same time."""

import numpy as np
import torch
from torch import Tensor

from rigflow.denoising.analysis.noise import compute_velocities
from rigflow.geometry import series
from rigflow.motion.canonical import Motion

_MIN_FRAMES = 16
_MIN_ALIGNMENT = 0.42  # the median cosine between the body's velocity and its fourth difference
_MIN_WHITENESS = 0.45  # of the jitter that the fourth difference implies to the second's; keyed easing has far less
_MIN_SECONDS, _MAX_SECONDS = 2.5e-3, 0.03  # a larger estimate is another fault, such as lossy compression
_SMOOTHING_SECONDS, _VARIANCE_SECONDS = 0.02, 0.15
_TREND_SECONDS = 0.1  # slower changes of pace are the performer's
_ORDER, _ROUNDS = 2, 5
_INFLATION = 10.0  # of the variances, because the channels are not independent


def measure_clock_jitter(motion: Motion, fps: float) -> float:
    """Return the standard deviation of the frames' timing errors in seconds, or 0 if they have none."""
    if len(motion.root) < _MIN_FRAMES:
        return 0.0
    velocities = compute_velocities(motion).flatten(1)
    mean = series.gaussian_filter(0.5 * (velocities[2:-1] + velocities[1:-2]), max(0.03 * fps, 0.8))
    second, fourth = velocities.diff(dim=0)[1:-1], velocities.diff(n=3, dim=0)
    # Normalise each channel, so that many must agree and a noisy limb or a pop is not mistaken for clock jitter.
    scale = fourth.abs().median(0).values + 1e-5
    bounded = [(values / (values.abs().median(0).values + 1e-5)).clamp(-2, 2) for values in (fourth, mean)]
    moving = bounded[1].norm(dim=1) >= bounded[1].norm(dim=1).median()
    alignment = torch.cosine_similarity(bounded[0], bounded[1]).abs()[moving].median()

    def measure_frames(differences: Tensor, gain: float) -> float:
        along = (differences * mean / scale**2).sum(1).abs() / ((mean / scale).square().sum(1) + 1e-9)
        return float(along[moving].median()) / 0.6745 / gain

    jitter = measure_frames(fourth, 70**0.5)
    is_white = jitter > _MIN_WHITENESS * measure_frames(second, 6**0.5)
    return (
        jitter / fps if alignment > _MIN_ALIGNMENT and is_white and _MIN_SECONDS < jitter / fps < _MAX_SECONDS else 0.0
    )


def remove_clock_jitter(motion: Motion, seconds: float, fps: float) -> Motion:
    """Estimate the timing errors that make all parts smoothest, and move each frame back along its trajectory."""
    if not seconds or len(motion.root) < _MIN_FRAMES:
        return motion
    channels = motion.channels().flatten(1)
    observed = torch.cat([channels, motion.positions.flatten(1)], 1).double()  # positions are smoother than rotations
    corrected, delays = observed, torch.zeros(len(observed), 1)
    for round_index in range(_ROUNDS):
        sigma = max(_SMOOTHING_SECONDS * fps, 0.5) * (2 if round_index == 0 else 1)
        velocities = series.gaussian_filter(torch.gradient(corrected, dim=0, edge_order=2)[0], sigma)
        linear = observed - 0.5 * delays**2 * torch.gradient(velocities, dim=0)[0]
        variances = series.gaussian_filter(corrected.diff(n=_ORDER, dim=0).square(), _VARIANCE_SECONDS * fps) + 1e-9
        delays = _solve_delays(linear, velocities, 1 / (_INFLATION * variances), seconds * fps)[:, None]
        delays = delays - series.gaussian_filter(delays, _TREND_SECONDS * fps)
        corrected = linear - delays * velocities
    return motion.with_channels(corrected[:, : channels.shape[1]].float().unflatten(1, (-1, 6)))


def _solve_delays(values: Tensor, velocities: Tensor, weights: Tensor, prior_frames: float) -> Tensor:
    """Minimise sum(weights * difference(values - delays * velocities)^2) + sum(delays^2) / prior_frames^2."""
    from scipy.linalg import solveh_banded

    count, targets = len(weights), values.diff(n=_ORDER, dim=0)
    stencil = series.make_difference_stencil(_ORDER)
    taps = [coefficient * velocities[k : k + count] for k, coefficient in enumerate(stencil)]
    bands, right_hand_side = np.zeros((_ORDER + 1, len(values))), np.zeros(len(values))
    bands[0] = prior_frames**-2
    for k, tap in enumerate(taps):
        weighted = weights * tap
        right_hand_side[k : k + count] += (weighted * targets).sum(1).numpy()
        for offset, other in enumerate(taps[k:]):
            bands[offset, k : k + count] += (weighted * other).sum(1).numpy()
    return torch.from_numpy(solveh_banded(bands, right_hand_side, lower=True))
