"""Inverse kinematics: the most likely pose that satisfies some pins, under a Gaussian prior about a given pose."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.mapping.rig_pose import Pose
from rigflow.solve.constraint_loads import solve_loads
from rigflow.solve.gauss_newton import Kinematics, NormalEquations
from rigflow.solve.pose_limits import Limit, LinearisedLimits
from rigflow.solve.terms.position import PositionTerm

PIN_FORCE, TARGET_FORCE = 5000.0, 400.0
_METRES_PER_RADIAN = 0.2  # converts an orientation's residual to a length
_MAX_STEP_RADIANS, _TOLERANCE_RADIANS, _BUCKLING_RADIANS = 0.6, 0.015, 0.4


@dataclass(frozen=True, eq=False)
class Pin:
    """A constraint on a joint's world position, its world rotation, or both, or on where one of its axes points.

    Its Lagrange multiplier is at most `force`, in log likelihood per metre. So an unreachable target does not dislocate
    a limb, and of two incompatible pins the stronger is satisfied.
    """

    joint: int
    position: Tensor | None = None
    rotation: Tensor | None = None
    force: float = PIN_FORCE
    aim: tuple[Tensor, Tensor] | None = None  # a unit axis in the joint's frame, and a point in the world
    offset: Tensor | None = None  # in the joint's frame, of the point that `position` applies to


@dataclass
class WarmStart:
    """The pins' loads at the end of one solve, from which the next one estimates the geometric stiffness."""

    loads: Tensor | None = None


def pin_joint(pose: Pose, joint: int, position: bool, rotation: bool) -> Pin:
    """Return a pin on the joint's current position, rotation, or both."""
    rotations, positions = pose.world
    return Pin(joint, positions[joint] if position else None, rotations[joint] if rotation else None)


class LinearisedPins:
    """The pins at one pose: first each position, then each rotation and aim. Loads are multipliers, shape (pins, 3)."""

    def __init__(self, pose: Pose, pins: Sequence[Pin]) -> None:
        (rotations, positions), descendants = pose.world, pose.template.descendants
        self.pose, self.kinematics = pose, Kinematics(rotations[None], positions[None], descendants)
        offsets, points = [], [positions[:0]]
        for pin in pins:
            if pin.position is not None:
                point = (
                    positions[pin.joint]
                    if pin.offset is None
                    else positions[pin.joint] + rotations[pin.joint] @ pin.offset
                )
                offsets.append((pin, pin.position - point))
                points.append(point[None])
        rotated, aimed = [pin for pin in pins if pin.rotation is not None], [pin for pin in pins if pin.aim]
        deltas = [pin.rotation @ rotations[pin.joint].T for pin in pins if pin.rotation is not None]
        angles = list(zip(rotated, _METRES_PER_RADIAN * so3.log(torch.stack(deltas)), strict=True)) if deltas else []
        if aimed:
            rotvecs, projections = _linearise_aims(pose, aimed)
            angles += zip(aimed, _METRES_PER_RADIAN * rotvecs, strict=True)
        joints, count = [pin.joint for pin, _ in offsets + angles], len(offsets)
        mask = descendants[joints]
        jacobians = [
            self.kinematics.compute_point_jacobian(mask[:count], torch.cat(points)[None]),
            _METRES_PER_RADIAN * self.kinematics.compute_rotation_jacobian(mask[count:]),
        ]
        if aimed:
            jacobians[1][0, -len(aimed) :] = projections @ jacobians[1][0, -len(aimed) :]
        self.jacobian = torch.cat(jacobians, 1).flatten(0, 2).double()  # (3 pins, step)
        self.residuals = torch.cat([torch.zeros(0), *(values for _, values in offsets + angles)]).view(-1, 3).double()
        self.max_loads = np.array([pin.force for pin, _ in offsets + angles])
        self._is_loaded = (mask.T * (torch.arange(len(joints)) < count)).double()  # (joints, pins), of each bone

    def compute_buckling_torque(self, loads: Tensor) -> Tensor:
        """A straight limb under compression could bend either way. Return the torque that it would have if bent."""
        template, positions = self.pose.template, self.pose.world[1]
        upper, lower, end = template.hinge_chains
        rotations, hinges, axes = self.pose.rotations[lower], template.hinges[lower], so3.unit(template.offsets[end])
        bends = torch.atan2((so3.vee(rotations) * hinges).sum(1), (so3.rotate(rotations, axes) * axes).sum(1))
        compression = ((self._is_loaded[end] @ loads) * (positions[upper] - positions[end])).sum(1).clamp(min=0)
        torque = loads.new_zeros(len(positions) + 1, 3)
        torque[lower] = (0.25 * compression * (_BUCKLING_RADIANS - bends).clamp(min=0))[:, None] * hinges
        return torque.flatten()

    def compute_geometric_stiffness(self, loads: Tensor) -> Tensor:
        """Return the Hessian that the Jacobian omits: a loaded bone resists rotation by its load times its length."""
        descendants = self.kinematics.descendants
        jacobian = self.kinematics.compute_rotation_jacobian(descendants - torch.eye(len(descendants)))[0]
        stiffness = (self._is_loaded @ loads).norm(dim=1) * self.pose.offsets.norm(dim=1)
        weighted = (jacobian * stiffness.sqrt()[:, None, None]).flatten(0, 1)
        return weighted.T @ weighted


def solve_ik(
    origin: Pose,
    mean: Tensor,
    precision: Tensor,
    start: Tensor,
    free: Tensor,
    pins: Sequence[Pin],
    iterations: int,
    terms: Sequence[PositionTerm] = (),
    limits: Sequence[Limit] = (),
    warm_start: WarmStart | None = None,
) -> Tensor:
    """Return a tangent vector at `origin`, by Gauss-Newton from `start`. Only the indices in `free` change."""
    tangent, bounds, warm_start = start.double(), LinearisedLimits(limits), warm_start or WarmStart()
    for _ in range(iterations if len(free) else 0):
        linearised = LinearisedPins(origin.apply_step(tangent.float()), pins)
        bounds.update(linearised.kinematics, tangent.numpy())
        equations = NormalEquations([precision[None].clone()], (precision @ (tangent - mean))[None])
        for term in terms:
            equations.add_term(term, linearised.kinematics)
        hessian, force = equations.blocks[0][0], -equations.gradient[0]
        if (loads := warm_start.loads) is None or loads.shape != linearised.residuals.shape:
            _, loads = _solve_constrained(linearised, bounds, hessian, force, free)
        hessian = hessian + linearised.compute_geometric_stiffness(loads)
        force = force + linearised.compute_buckling_torque(loads)
        step, warm_start.loads = _solve_constrained(linearised, bounds, hessian, force, free)
        step_size = float(step.abs().max())
        tangent[free] += step * min(1, _MAX_STEP_RADIANS / (step_size + 1e-9))
        if step_size < _TOLERANCE_RADIANS:
            break
    return tangent.float()


def satisfies_pins(pose: Pose, pins: Sequence[Pin], metres: float) -> bool:
    return bool((LinearisedPins(pose, pins).residuals.norm(dim=1) < metres).all())


def _linearise_aims(pose: Pose, pins: Sequence[Pin]) -> tuple[Tensor, Tensor]:
    """Return the rotation vector that aims each pin's axis, and the projection that removes a roll about that axis."""
    joints, (rotations, positions) = [pin.joint for pin in pins], pose.world
    axes, points = map(torch.stack, zip(*(pin.aim for pin in pins if pin.aim), strict=True))
    axes, directions = so3.rotate(rotations[joints], axes), points - positions[joints]
    normals = torch.linalg.cross(axes, directions)
    sines = so3.length(normals)
    angles = torch.atan2(sines, (axes * directions).sum(1))
    return normals * (angles / sines)[:, None], torch.eye(3) - axes[:, :, None] * axes[:, None]


def _solve_constrained(
    pins: LinearisedPins, limits: LinearisedLimits, hessian: Tensor, force: Tensor, free: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the step of the `free` indices, and the pins' loads."""
    jacobian, count = np.concatenate([pins.jacobian.numpy(), limits.jacobian]), len(pins.jacobian)
    vectors = torch.from_numpy(np.concatenate([force.numpy()[None], jacobian])[:, free.numpy()])
    factor = torch.linalg.cholesky(hessian[free][:, free])
    whitened = torch.linalg.solve_triangular(factor, vectors.T, upper=False).numpy()
    unconstrained, response = whitened[:, 0], whitened[:, 1:]
    compliance = response.T @ response + np.diag(np.concatenate([np.zeros(count), limits.variances]))
    residuals = np.concatenate([pins.residuals.numpy().ravel(), limits.residuals]) - unconstrained @ response
    loads = solve_loads(compliance, residuals, pins.max_loads, limits.load_ranges)
    step = torch.linalg.solve_triangular(
        factor.T, torch.from_numpy(unconstrained + response @ loads)[:, None], upper=True
    )
    return step[:, 0], torch.from_numpy(loads[:count].reshape(-1, 3))
