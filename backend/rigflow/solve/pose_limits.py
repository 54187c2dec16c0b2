"""Terms of the whole-take solver as constraints on a single pose, each with a bounded load."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from rigflow.solve.gauss_newton import Kinematics
from rigflow.solve.take_solver import TakeState, TakeTerm


@dataclass(frozen=True, eq=False)
class Limit:
    """The rows of `term`, in metres, are at least 0. With a negative `min_force`, they are also at most 0.

    Forces bound each row's Lagrange multiplier, as for a `Pin`. A row yields by its load times `std` squared.
    """

    term: TakeTerm
    max_force: float
    min_force: float = 0
    std: float = 1e-3
    max_step: float = 0  # radians or metres, by which the pose may move before the term is linearised again


class PoseState(TakeState):
    """The state of a take of one frame, whose unknowns are a whole step."""

    def __init__(self, kinematics: Kinematics) -> None:
        self.frames, self.rotations, self.positions = slice(0, 1), kinematics.rotations, kinematics.positions
        self._twists, self._masks = kinematics.twists, _expand_masks(kinematics.descendants)


class LinearisedLimits:
    """The rows of all the limits, kept up to date through the iterations of one solve."""

    def __init__(self, limits: Sequence[Limit]) -> None:
        self._limits = limits
        self._linearisations: dict[Limit, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}  # tangent, values, Jacobian

    def update(self, kinematics: Kinematics, tangent: np.ndarray) -> None:
        state, residuals, jacobians = PoseState(kinematics), [np.zeros(0)], [np.zeros((0, len(tangent)))]
        for limit in self._limits:
            previous = self._linearisations.get(limit)
            if previous is None or np.abs(tangent - previous[0]).max() > limit.max_step:
                rows = limit.term(state)
                self._linearisations[limit] = tangent.copy(), rows.values.numpy()[0], rows.jacobians[0].numpy()[0]
            origin, values, jacobian = self._linearisations[limit]
            residuals.append(jacobian @ (origin - tangent) - values)
            jacobians.append(jacobian)
        self.residuals, self.jacobian = np.concatenate(residuals), np.concatenate(jacobians)
        parameters = np.array([(each.min_force, each.max_force, each.std**2) for each in self._limits]).reshape(-1, 3)
        parameters = parameters.repeat([len(each) for each in residuals[1:]], 0)
        self.load_ranges, self.variances = parameters[:, :2], parameters[:, 2]


@cache
def _expand_masks(descendants: Tensor) -> Tensor:
    return pad(descendants, (0, 1), value=1).repeat_interleave(3, 1)
