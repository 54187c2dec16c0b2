"""World-space terms on joint positions. D-Flow, the skeleton fit and inverse kinematics all accept them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from rigflow.geometry.constants import select_indices
from rigflow.motion import body
from rigflow.solve.dflow import Trial

_FLOOR_RADIUS = 45  # frames


@dataclass(frozen=True, eq=False)
class PositionTerm:
    """The sum of weight * rho(|r| / std), where r is the `order`-th difference in time of positions - target.

    rho(x) is x^2 / 2 or, if `is_robust`, the pseudo-Huber loss sqrt(1 + x^2) - 1.
    """

    weight: Tensor | float  # broadcasts against (..., frames - order, joints)
    std: float  # metres
    target: Tensor | float = 0  # broadcasts against (..., frames, joints, axes)
    joints: Sequence[int] | None = None  # by default, all
    axes: tuple[int, int] = (0, 3)  # start and stop
    order: int = 0
    is_robust: bool = False
    is_lower_bound: bool = False  # only negative residuals count

    def __call__(self, trial: Trial) -> Tensor:
        """Return the loss of each window."""
        squares = self._clamp(self._compute_residuals(trial.motion.positions)).square().sum(-1)
        return (self.weight * ((1 + squares).sqrt() - 1 if self.is_robust else squares / 2)).flatten(1).sum(1)

    def select_frames(self, frames: slice) -> "PositionTerm":
        """Return the term for the `frames` of one take. A weight or a target without a frame axis is kept."""
        weight, target = torch.as_tensor(self.weight), torch.as_tensor(self.target)
        return replace(
            self,
            weight=weight[frames.start : frames.stop - self.order] if weight.ndim == 2 else weight,
            target=target[frames] if target.ndim == 3 else target,
        )

    def reweight(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return r / std and its IRLS weights, both (..., frames - order, joints, axes).

        A satisfied bound keeps a weight that decays with its margin, or Gauss-Newton would oscillate across it.
        """
        residuals = self._clamp(unclamped := self._compute_residuals(positions))
        squares = residuals.square().sum(-1)
        weights = self.weight * ((1 + squares).rsqrt() if self.is_robust else torch.ones_like(squares))
        return residuals, weights[..., None] / (1 + (unclamped - residuals).square())

    def _compute_residuals(self, positions: Tensor) -> Tensor:
        selected = positions if self.joints is None else select_indices(positions, self.joints, -2)
        return (selected[..., slice(*self.axes)] - self.target).diff(self.order, -3) / self.std

    def _clamp(self, residuals: Tensor) -> Tensor:
        return residuals.clamp(max=0) if self.is_lower_bound else residuals


def make_contact_term(weight: Tensor, std: float) -> PositionTerm:
    """Penalise foot sliding. `weight` (..., frames, SUPPORTS) applies to the displacement into each frame."""
    return PositionTerm(weight[..., 1:, :], std, joints=body.SUPPORTS, order=1, is_robust=True)


def make_floor_term(heights: Tensor | float, weight: float, std: float) -> PositionTerm:
    """Penalise floor penetration. `heights` broadcasts against (..., frames, 1, 1), and -inf means no floor."""
    return PositionTerm(weight, std, heights, axes=(1, 2), is_robust=True, is_lower_bound=True)


def make_smoothness_term(positions: Tensor, std: float) -> PositionTerm:
    """Penalise the acceleration of the change from `positions`, so that planting a foot does not make a knee pop."""
    return PositionTerm(1, std, positions, order=2)


def estimate_floor_heights(positions: Tensor, planted: Tensor) -> Tensor:
    """Return the body's minimum height during nearby contacts, shape (batch, frames, 1, 1).

    There is a floor only between two contacts, and the lower one counts, so stairs and drops are unconstrained.
    """
    lowest = torch.where(planted.any(2), positions[..., 1].amin(2), torch.inf)
    before, after = (
        -max_pool1d(pad(-lowest, sides, value=-torch.inf), _FLOOR_RADIUS + 1, 1)
        for sides in ((_FLOOR_RADIUS, 0), (0, _FLOOR_RADIUS))
    )
    return torch.where(before.maximum(after).isfinite(), before.minimum(after), -torch.inf)[..., None, None]
