"""The floor while cleaning: one that moves, as in a lift or a boat, is kept, and the body stays above it."""

from dataclasses import replace

import torch
from torch import Tensor

from rigflow.geometry import series
from rigflow.motion import body
from rigflow.motion.canonical import Motion

_SAMPLE_RATE = 10
_MIN_SPEED, _MIN_RANGE, _MIN_SECONDS = 0.03, 0.12, 1.5
_MAX_ACCELERATION = 2.0  # m/s^2; repeated jumps have more
_SPIKE_SECONDS, _FLOOR_SECONDS, _FLOOR_PERCENTILE = 0.07, 6.0, 5
_PENETRATION_TOLERANCE, _LIFT_SECONDS = 0.01, 0.1


def estimate_floor_height(motion: Motion, fps: float) -> Tensor:
    """Return the floor's vertical displacement in metres, shape (frames,). It is 0 throughout for a fixed floor.

    The floor moves where even the slower foot moves only vertically for seconds, and the hips move with it.
    """
    stride, frame_count = max(round(fps / _SAMPLE_RATE), 1), len(motion.root)
    rate, heights = fps / stride, torch.zeros(frame_count)
    if frame_count < max(_MIN_SECONDS * fps, 3 * stride) or not motion.present[body.FEET[0]]:
        return heights
    positions = series.gaussian_filter(motion[::stride].positions[:, [0, *body.FEET[:2]]], 0.1 * rate)
    velocities = rate * series.compute_differences(positions[None, :, 1:])[0]
    slower = velocities.take_along_dim(velocities.norm(dim=-1).argmin(1)[:, None, None], 1)[:, 0]
    median_velocities = series.running_median(slower, round(0.4 * rate))  # the window is longer than any jump
    floor_speed = torch.zeros(len(median_velocities))
    for span in series.find_spans(median_velocities[:, 1].abs() > _MIN_SPEED, max_gap=round(rate)):
        feet = positions[span, 1:, 1].mean(1)
        if (
            span.stop - span.start >= _MIN_SECONDS * rate
            and feet.max() - feet.min() > _MIN_RANGE
            and feet.diff(n=2).abs().quantile(0.9) * rate**2 < _MAX_ACCELERATION
            and (positions[span, 0, 1] - feet).std() < 0.35 * feet.std()
            and median_velocities[span, ::2].norm(dim=1).median() < 0.5 * median_velocities[span, 1].abs().median()
        ):
            padded_span = slice(max(span.start - round(rate), 0), span.stop + round(rate))
            floor_speed[padded_span] = slower[padded_span, 1]
    if not floor_speed.any():
        return heights
    return series.interpolate(floor_speed.cumsum(0) / rate, torch.arange(frame_count, dtype=torch.float64) / stride)


def keep_above_floor(observed: Motion, cleaned: Motion, fps: float) -> Motion:
    """Revert a lowering of the root as far as it takes the body below the floor that `observed` stood on nearby.

    A repaired limb is left to the solver's floor term: raising the body for it would move every other joint.
    """
    from scipy.ndimage import percentile_filter

    lowest, cleaned_lowest = (motion.positions[:, motion.present, 1].amin(1) for motion in (observed, cleaned))
    lowest = series.running_median(lowest, round(_SPIKE_SECONDS * fps))
    floor = torch.from_numpy(
        percentile_filter(lowest.numpy(), _FLOOR_PERCENTILE, round(_FLOOR_SECONDS * fps), mode="reflect")
    )
    depths = (floor.minimum(lowest) - cleaned_lowest - _PENETRATION_TOLERANCE).relu()
    lowering = series.gaussian_filter((observed.root - cleaned.root)[:, 1], _SPIKE_SECONDS * fps)
    depths = depths.minimum(lowering.relu())
    if not depths.any():
        return cleaned
    root = cleaned.root.clone()
    root[:, 1] += compute_envelope(depths[:, None], _LIFT_SECONDS * fps)[:, 0]
    return replace(cleaned, root=root)


def compute_envelope(values: Tensor, frames: float) -> Tensor:
    """Return a smooth upper bound of the non-negative `values` (frames, n), which falls to 0 within a few `frames`."""
    radius = max(round(2 * frames), 1)
    return series.gaussian_filter(series.running_max(values, radius), radius / 2).maximum(values)
