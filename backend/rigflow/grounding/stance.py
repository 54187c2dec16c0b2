"""Which points bear the body's weight, and how fast the body moves over them. Neither depends on the root's path."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rigflow.geometry import series
from rigflow.geometry.heading import HORIZONTAL
from rigflow.grounding.supports import HANDS, HEAD, SOLE_COUNT, Supports
from rigflow.motion.mass import GRAVITY

_LOAD_SECONDS, _DRIFT_SECONDS, _FLIGHT_LOAD = 0.035, 0.6, 0.15
_SOLE_HEIGHT, _JOINT_HEIGHT, _MAX_SOLE_OFFSET, _RAISED_WEIGHT = 0.035, 0.07, 0.04, 0.05
# For each iteration: the time constant of the body's velocity in seconds, and the loss scale of a point's in m/s.
_SCHEDULE = ((0.3, 3.0), (0.25, 1.2), (0.2, 0.6), (0.12, 0.4), (0.07, 0.3), (0.05, 0.25))
_VERTICAL_SPEED, _RELATIVE_SPEED = 0.2, 0.08  # tolerated: in m/s, and as a fraction of the body's speed
_MIN_SEATED_OFFSET, _MAX_SEATED_HEIGHT, _SEATED_SECONDS = 0.1, 0.72, 0.4
_GRIP_SMOOTHING_SECONDS, _SWING_SECONDS, _MIN_GRIP_SECONDS, _MIN_SWING_SPEED = 0.1, 0.3, 1.5, 0.1


@dataclass(frozen=True, eq=False)
class Stance:
    weights: Tensor  # (frames, points), from 0 to 1: how certain it is that a point rests on something
    stillness: Tensor  # (frames, points): the same, without regard to the points' heights
    velocity: Tensor  # (frames, 3), horizontal: of the centre of mass over those points
    load: Tensor  # (frames,), the vertical ground reaction in body weights
    is_seated: Tensor  # (frames,) bool: the centre of mass stays outside the feet, so something else bears it
    is_hanging: Tensor  # (frames,) bool: a hand bears the body, and may swing with a rope


def estimate_stance(supports: Supports) -> Stance:
    """Alternate between the weights and the velocity, with a robust loss whose scale shrinks."""
    fps, differentiate = supports.fps, supports.differentiate
    centre_velocity, velocities = differentiate(supports.centre), differentiate(supports.points)
    load = 1 + differentiate(series.low_pass(centre_velocity[:, 1], _LOAD_SECONDS * fps)) / GRAVITY
    is_seated, is_grip = _find_seated_frames(supports), _find_grips(supports, velocities)
    prior = torch.where(is_grip.any(1, keepdim=True), is_grip, _weigh_by_height(supports, is_seated))
    prior *= ((load - 0.25) / 0.4).clamp(1e-3, 1)[:, None]

    observed = (centre_velocity[:, None] - velocities) * HORIZONTAL
    vertical, noise_speed = velocities[..., 1:2], 10 * supports.noise
    weights = prior / (1 + (vertical[..., 0] / (2 * _VERTICAL_SPEED + noise_speed)).square()).square()
    for seconds, loss_scale in _SCHEDULE:
        velocity = average_over_points(observed, weights, seconds * fps, load < _FLIGHT_LOAD if seconds < 0.1 else None)
        drift = average_over_points(vertical, weights, _DRIFT_SECONDS * fps)
        tolerance = noise_speed + _RELATIVE_SPEED * velocity.norm(dim=1, keepdim=True)
        squares = ((observed - velocity[:, None]).norm(dim=-1) / (loss_scale + tolerance)).square()
        squares += ((vertical[..., 0] - drift) / (_VERTICAL_SPEED + tolerance)).square()
        stillness = 1 / (1 + squares).square()
        weights = prior * stillness
    return Stance(weights, stillness, velocity, load.clamp(min=0), is_seated, is_grip.any(1))


def _weigh_by_height(supports: Supports, is_seated: Tensor) -> Tensor:
    """Return (frames, points): 1 for the lowest point. A raised foot keeps some weight, as it may be on a step."""
    heights = supports.heights
    # A rig's soles are never quite level. Each point's lowest heights above the others reveal its offset.
    soles = heights[:, :SOLE_COUNT]
    soles -= (soles - soles.amin(1, keepdim=True)).quantile(0.15, 0).clamp(max=_MAX_SOLE_OFFSET)
    above = heights - heights.amin(1, keepdim=True)
    weights = (-(above / _JOINT_HEIGHT).square()).exp()
    is_low = 1 / (1 + (above[:, :SOLE_COUNT] / (_SOLE_HEIGHT + 2 * supports.noise)) ** 4)
    weights[:, :SOLE_COUNT] = _RAISED_WEIGHT + (1 - _RAISED_WEIGHT) * is_low
    weights[is_seated, :SOLE_COUNT] *= 0.5
    weights[is_seated, SOLE_COUNT] = 1
    return weights


def _find_seated_frames(supports: Supports) -> Tensor:
    """Return (frames,) bool: the hips are low, and the centre of mass stays behind both feet."""
    behind = ((supports.points[:, :2] - supports.centre[:, None]) * (supports.forward * HORIZONTAL)[:, None]).sum(-1)
    hips_height = supports.points[:, SOLE_COUNT, 1] - supports.points[:, :2, 1].amin(1)
    is_seated = (behind.amin(1) > _MIN_SEATED_OFFSET) & (hips_height < _MAX_SEATED_HEIGHT)
    return series.gaussian_filter(is_seated.float(), _SEATED_SECONDS * supports.fps) > 0.8


def _find_grips(supports: Supports, velocities: Tensor) -> Tensor:
    """Return (frames, points) bool: a hand above the head keeps its height better than either foot, and those swing."""
    fps, is_grip = supports.fps, torch.zeros(velocities.shape[:2], dtype=torch.bool)
    vertical_speeds = series.gaussian_filter(velocities[..., 1], _GRIP_SMOOTHING_SECONDS * fps).abs()
    sole_speeds = series.gaussian_filter(velocities[:, :SOLE_COUNT].norm(dim=-1).amin(1), _SWING_SECONDS * fps)
    for hand in HANDS:
        is_candidate = (supports.points[:, hand, 1] > supports.points[:, HEAD, 1]) & (sole_speeds > _MIN_SWING_SPEED)
        for span in series.find_spans(is_candidate):
            if span.stop - span.start > _MIN_GRIP_SECONDS * fps:
                speeds = vertical_speeds[span]
                is_grip[span, hand] = speeds[:, hand].sum() < speeds[:, :SOLE_COUNT].amin(1).sum()
    return is_grip


def average_over_points(values: Tensor, weights: Tensor, frames: float, in_flight: Tensor | None = None) -> Tensor:
    """Return the weighted mean of `values` (frames, points, n) over the points, with a time constant of `frames`.

    Given `in_flight` (frames,), the result is constant there, and continues the push that precedes a take-off.
    """
    total = weights.sum(1) + 1e-6
    mean = (weights[..., None] * values).sum(1) / total[:, None]
    ones = torch.ones_like(total)
    if in_flight is None:
        return series.smooth(mean, total, frames**2 * ones, 0 * ones)
    return series.smooth(mean, total, frames**2 * (0.05 + 10 * in_flight), frames**4 * ones)
