"""Terms on a single pose, in metres: heights, balance, and the direction in which a limb bends."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.motion import body
from rigflow.motion.mass import compute_centre_of_mass
from rigflow.motion.support import compute_support, measure_hull_margins
from rigflow.solve.take_solver import Residuals, TakeState
from rigflow.solve.terms.world import Points

# For each limb, in its upper bone's frame, where its elbow or knee points.
BEND_DIRECTIONS = torch.linalg.cross(body.LIMB_AXES[[limb[0] for limb in body.LIMBS]], body.HINGES)
_MAX_ROWS, _RANGE_METRES = 20, 0.1  # only this many points, the lowest within this distance, have a residual
_AXES = torch.eye(3)
_HORIZONTAL_AXES = _AXES[::2].repeat_interleave(body.COUNT, 0)[None]
_ALL_JOINTS_TWICE = torch.arange(body.COUNT).repeat(2)
_POLE_METRES = 0.2  # converts an angle to a length
_STRAIGHT_LIMB_METRES = 0.02  # added to a middle joint's offset, so that a straight limb has a direction


@dataclass(frozen=True, eq=False)
class HeightTerm:
    """The heights of points above `heights`."""

    joints: Tensor  # (points,)
    offsets: Tensor  # (points, 3), in each joint's frame
    heights: Tensor  # (points,)
    range_metres: float = _RANGE_METRES

    def __call__(self, state: TakeState) -> Residuals:
        points = state.positions[0, self.joints] + so3.rotate(state.rotations[0, self.joints], self.offsets)
        margins, rows = (points[:, 1] - self.heights).topk(min(_MAX_ROWS, len(points)), largest=False)
        rows = rows[: (count := int((margins < self.range_metres).sum()))]
        jacobian = state.compute_jacobian(self.joints[rows], _AXES[1].expand(1, count, 3), points[None, rows])
        return Residuals(margins[None, :count], [jacobian], is_lower_bound=True)


@dataclass(frozen=True, eq=False)
class BalanceTerm:
    """The distances by which the centre of mass is inside each side of its support, plus `allowance`."""

    soles: Points  # the two heels, then the two balls
    floor_height: float
    can_support: np.ndarray  # (2,) bool, for each foot
    hands: list[int]  # joints that extend the support
    allowance: float = 0

    def __call__(self, state: TakeState) -> Residuals:
        margins, normals = map(torch.from_numpy, self.measure_margins(state.rotations, state.positions))
        jacobian = state.compute_jacobian(_ALL_JOINTS_TWICE, _HORIZONTAL_AXES, state.positions.repeat(1, 2, 1))
        jacobian = -normals @ compute_centre_of_mass(jacobian.view(2, body.COUNT, -1))
        return Residuals(margins[None], [jacobian[None]], is_lower_bound=True)

    def measure_margins(self, rotations: Tensor, positions: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return the margins, and their outward normals (margins, 2), for a world pose of one frame."""
        soles = self.soles.compute_positions(rotations, positions)[0].numpy()
        points, radius = compute_support(soles, self.floor_height, self.can_support)
        points = np.concatenate([points, positions[0].numpy()[self.hands, ::2]])
        margins, normals = measure_hull_margins(points, compute_centre_of_mass(positions[0]).numpy()[::2])
        return (margins + radius + self.allowance).astype(np.float32), normals.astype(np.float32)


@dataclass(frozen=True, eq=False)
class PoleTerm:
    """The angle, about the axis between a limb's ends, from the direction of `pole` to that of its middle joint."""

    limb: int  # an index of body.LIMBS
    pole: Tensor

    def __call__(self, state: TakeState) -> Residuals:
        joints = body.LIMBS[self.limb]
        upper, lower, end = state.positions[0, joints]
        outward = state.rotations[0, joints[0]] @ BEND_DIRECTIONS[self.limb]
        axis = so3.unit(end - upper)
        directions = torch.stack([self.pole, lower + _STRAIGHT_LIMB_METRES * outward]) - upper
        target, current = torch.linalg.cross(axis[None], directions)
        angle = torch.atan2(torch.linalg.cross(target, current) @ axis, target @ current)
        # The limb's plane rotates with its upper bone.
        jacobian = state.compute_jacobian(torch.tensor(joints[:1]), _POLE_METRES * axis[None, None])
        return Residuals(_POLE_METRES * angle.view(1, 1), [jacobian])
