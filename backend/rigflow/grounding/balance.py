"""The direction of gravity, from balance: on average, the ground's reaction passes through the centre of mass."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.grounding.stance import Stance
from rigflow.grounding.supports import SOLE_COUNT, Supports
from rigflow.motion.mass import GRAVITY

_MIN_HIPS_HEIGHT = 0.45  # metres; a lower body has a wide base, and so no need to balance
_PRESSURE_HEIGHT, _AVERAGING_SECONDS = 0.1, 0.4
_CERTAIN_SUPPORT = 0.6  # the mean weight of the point that bears most
_UNCERTAIN_NOISE = 0.015  # metres
_UNCERTAIN_SPEED = 1.5  # m/s; a runner's stance is too brief to locate the pressure well


@dataclass(frozen=True, eq=False)
class Balance:
    gradients: Tensor  # (frames, 2): of a floor that is perpendicular to gravity, along X and Z
    weights: Tensor  # (frames,), from 0 to 1
    forward: Tensor  # (frames, 2), the heading. A rig's joints bias the gradient mostly in this direction

    @property
    def mean_gradient(self) -> Tensor:
        return self.weights @ self.gradients / (self.weights.sum() + 1e-6)


def measure_balance(supports: Supports, stance: Stance) -> Balance:
    # Both feet of a standing body bear weight, even if one is a little higher than the other.
    above = supports.heights - supports.heights.amin(1, keepdim=True)
    pressure = stance.stillness * (-(above / _PRESSURE_HEIGHT).square()).exp() + 1e-9
    lever = supports.centre - (pressure[..., None] * supports.points).sum(1) / pressure.sum(1, keepdim=True)
    is_upright = (above[:, SOLE_COUNT] > _MIN_HIPS_HEIGHT) & (above[:, :SOLE_COUNT].amin(1) < 0.1) & ~stance.is_seated
    is_upright &= ~stance.is_hanging
    load = stance.load * (pressure.sum(1) > 0.05)
    lean = load[:, None] * lever / lever[:, 1:2].clamp(min=0.3) - supports.differentiate(stance.velocity) / GRAVITY
    sums = torch.cat([-lean[:, ::2], load[:, None]], 1) * is_upright[:, None]
    sums = series.gaussian_filter(sums, _AVERAGING_SECONDS * supports.fps)
    weights = sums[:, 2].clamp(max=1) ** 2 / (1 + (stance.velocity.norm(dim=1) / _UNCERTAIN_SPEED) ** 4)
    weights /= 1 + (supports.noise / _UNCERTAIN_NOISE) ** 2
    support = series.gaussian_filter(stance.weights.amax(1), _AVERAGING_SECONDS * supports.fps)
    weights *= (support / _CERTAIN_SUPPORT).clamp(max=1).square()
    return Balance(sums[:, :2] / sums[:, 2:].clamp(min=0.2), weights, so3.unit(supports.forward[:, ::2]))
