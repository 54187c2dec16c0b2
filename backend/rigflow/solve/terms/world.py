"""Terms of the whole-take solver on points and orientations in the world."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.solve.take_solver import Residuals, TakeState
from rigflow.solve.terms.position import PositionTerm


@dataclass(frozen=True, eq=False)
class Points:
    """Points that joints carry."""

    joints: Sequence[int]
    offsets: Tensor | None = None  # (points, 3) or (frames, points, 3) in each joint's frame; by default 0

    def select_frames(self, frames: slice) -> "Points":
        return self if self.offsets is None or self.offsets.ndim < 3 else replace(self, offsets=self.offsets[frames])

    def compute_positions(self, rotations: Tensor, positions: Tensor) -> Tensor:
        """Return (frames, points, 3), given the joints' world pose."""
        origins = positions[:, self.joints]
        return origins if self.offsets is None else origins + so3.rotate(rotations[:, self.joints], self.offsets)


@dataclass(frozen=True, eq=False)
class PointTerm:
    """`loss` on the positions of `points`, or on their vectors from `origins`. Any `PositionTerm` without `joints`
    serves: a target, a floor, a contact's velocity, or the acceleration of a change.
    """

    points: Points
    loss: PositionTerm
    origins: Points | None = None

    def __call__(self, state: TakeState) -> Residuals:
        loss = self.loss.select_frames(state.frames)
        positions, jacobian = self._linearise(self.points, state)
        if self.origins is not None:
            origin_positions, origin_jacobian = self._linearise(self.origins, state)
            positions, jacobian = positions - origin_positions, jacobian - origin_jacobian
        residuals, weights = loss.reweight(positions)
        scale = weights.sqrt().flatten(1)
        jacobians = [
            coefficient / loss.std * scale[..., None] * jacobian[first : first + len(scale)]
            for first, coefficient in enumerate(series.make_difference_stencil(loss.order))
        ]
        return Residuals(scale * residuals.flatten(1), jacobians)

    def compute_vectors(self, rotations: Tensor, positions: Tensor) -> Tensor:
        """Return what `loss` applies to, given the joints' world pose over the whole take."""
        origins = 0 if self.origins is None else self.origins.compute_positions(rotations, positions)
        return self.points.compute_positions(rotations, positions) - origins

    def _linearise(self, points: Points, state: TakeState) -> tuple[Tensor, Tensor]:
        positions = points.select_frames(state.frames).compute_positions(state.rotations, state.positions)
        axes = torch.eye(3)[slice(*self.loss.axes)]
        joints = torch.tensor(points.joints).repeat_interleave(len(axes))
        directions = axes.repeat(len(positions), len(points.joints), 1)
        return positions, state.compute_jacobian(joints, directions, positions.repeat_interleave(len(axes), 1))


@dataclass(frozen=True, eq=False)
class OrientationTerm:
    """The sum of weight * (angle / std)^2 / 2 between the world rotations of `joints` and `target`."""

    joints: Sequence[int]
    target: Tensor  # (frames, joints, 3, 3)
    weight: Tensor  # (frames, joints)
    std: float  # radians

    def __call__(self, state: TakeState) -> Residuals:
        rotvecs = so3.log(state.rotations[:, self.joints] @ self.target[state.frames].mT)
        scale = (self.weight[state.frames].sqrt() / self.std).repeat_interleave(3, 1)
        directions = scale[..., None] * torch.eye(3).repeat(len(self.joints), 1)
        jacobian = state.compute_jacobian(torch.tensor(self.joints).repeat_interleave(3), directions)
        return Residuals(scale * rotvecs.flatten(1), [jacobian])
