"""Gauss-Newton over a window of frames for foot locking. Each contact's position is an unknown too."""

from dataclasses import replace
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import kinematics, series, so3
from rigflow.models import weights
from rigflow.models.lifter import HumanLifter
from rigflow.motion import body
from rigflow.motion.canonical import PARTS, Motion
from rigflow.solve.block_banded import solve_narrow_blocks
from rigflow.solve.gauss_newton import Kinematics
from rigflow.solve.series_loss import SeriesLoss

World = tuple[Tensor, Tensor]  # rotations (frames, joints, 3, 3) and positions

_KNEES, _ANKLES = ([leg[index] for leg in body.LEGS] for index in (1, 2))
# For the correction of a joint's position: its std in metres, and its time constant in seconds.
_TRACKING = {
    "Hips": (0.02, 0.14),
    "Head": (0.03, 0.14),
    "Leg": (0.04, 0.14),
    "Foot": (0.015, 0.05),
    "ToeBase": (0.015, 0.05),
    "ForeArm": (0.04, 0.08),
    "Hand": (0.02, 0.05),
}
_KEYS = [name.removeprefix("Left").removeprefix("Right") for name in body.NAMES]
_STDS, _SECONDS = torch.tensor([_TRACKING.get(key, (torch.inf, 0)) for key in _KEYS], dtype=torch.float64).T
_IS_TRUNK, _FOOT_OUTPUTS = torch.tensor([key in ("Hips", "Head") for key in _KEYS]), 3 * len(_ANKLES)
_MAX_JITTER, _JITTER_SECONDS = 1.5, 0.1  # m/s^2 of a planted point; more than this shortens the time constants
_UPPERS, _LOWERS, _ENDS = map(list, zip(*body.LIMBS, strict=True))
_DESCENDANTS = kinematics.build_descendant_matrix(body.PARENTS).double()
_TRUNK_STIFFENING = 8
_CONTACT_STD = 2e-7  # metres per frame
_FOOT_STD, _JOINT_STD, _JOINT_EASE_SECONDS = 0.2, 0.25, 0.1  # radians of a foot's world rotation, and of a limb's joint
_MIN_FLEXION, _FLEXION_STD = 0.15, 0.015  # radians; a limb becomes no straighter than this, unless it was
_KNEE_TOLERANCE, _MAX_KNEE_GAIN = 1.12, 1e4
_MAX_STEP_RADIANS, _TOLERANCE_METRES = 0.4, 3e-5
_MAX_ITERATIONS, _REWEIGHTING_ITERATIONS = 24, 12


def measure_flexion(world: Tensor, positions: Tensor) -> Tensor:
    """Return the signed angle (frames, LIMBS) by which each limb is bent about its hinge."""
    upper, lower = positions[:, _LOWERS] - positions[:, _UPPERS], positions[:, _ENDS] - positions[:, _LOWERS]
    hinges = so3.rotate(world[:, _LOWERS], body.HINGES.to(world))
    return torch.atan2((torch.linalg.cross(upper, lower) * hinges).sum(-1), (upper * lower).sum(-1))


def measure_knee_accelerations(world: Tensor, positions: Tensor) -> Tensor:
    """Return (frames - 2, 6): the second differences of both knees' positions, flexions and unsigned angles."""
    thighs, shins = so3.unit(positions[:, body.LEGS].diff(dim=2)).unbind(2)
    unsigned = 2 * torch.atan2((thighs - shins).norm(dim=-1), (thighs + shins).norm(dim=-1))
    angles = torch.cat([measure_flexion(world, positions)[:, 2:], unsigned], 1)
    return torch.cat([positions[:, _KNEES].diff(2, 0).norm(dim=-1), angles.diff(2, 0).abs()], 1)


class LimbProblem:
    """Minimises the correction and its acceleration, with planted points still and no knee above its limits.

    `offsets` (frames, joints, 3) are the rig's own, `free_mask` (PARTS, 3) selects the unknowns, and `knee_limits` (6,)
    bounds `measure_knee_accelerations` on the frames where `motion` is within it. The loss is a `SeriesLoss` on these
    outputs: the positions of some joints, the feet's world rotations, and the unknowns.
    """

    def __init__(
        self, motion: Motion, offsets: Tensor, planted: Tensor, free_mask: Tensor, knee_limits: Tensor, fps: float
    ) -> None:
        self.rotations, self.root, self.offsets = motion.rotations.double(), motion.root.double(), offsets.double()
        self.free_joints = (free_mask[:-1].any(1) | body.make_joint_mask([0])).nonzero()[:, 0]  # never empty
        self.columns = free_mask.flatten().nonzero()[:, 0]
        # The unknowns' indices in a step of only the free joints and the root.
        self.free_columns = torch.cat([free_mask[self.free_joints], free_mask[-1:]]).flatten().nonzero()[:, 0]
        self.original = self._compute_world(self.rotations, self.root)
        is_still = planted[1:] & planted[:-1]
        self.contact_starts = (torch.arange(len(planted))[:, None] * ~pad(is_still, (0, 0, 1, 0))).cummax(0).values
        accelerations = measure_knee_accelerations(*self.original)
        self.knee_limits = accelerations.maximum(knee_limits)
        self.knee_gains = torch.zeros_like(accelerations)  # of the result's acceleration, relative to the correction's

        # Each unknown's sign along its limb's hinge, or 0, and that limb's flexion.
        hinges, flexion = torch.zeros(PARTS, 3).double(), self.root.new_zeros(len(planted), PARTS)
        hinges[_LOWERS], flexion[:, _LOWERS] = body.HINGES.double(), measure_flexion(*self.original)
        self.hinges, self.flexion = hinges.flatten()[self.columns], flexion[:, self.columns // 3]
        self.points, self.loss = self._make_loss(planted, is_still, fps)
        masks = pad(_DESCENDANTS[[*self.points.tolist(), *_ANKLES]], (0, 1), value=1)
        self.masks = masks[:, self.columns // 3].repeat_interleave(3, 0)  # 1 where an unknown affects an output
        self.prior = _compute_prior_precision(tuple(self.columns.tolist()))

    def solve(self, correction: Tensor, fixed_count: int) -> Tensor:
        """Return a tangent (frames, PARTS, 3), starting from `correction`, whose first `fixed_count` frames stay."""
        step = correction[:, [*self.free_joints.tolist(), -1]].double()
        original = self.rotations[:, self.free_joints]
        deltas, translation = so3.exp(step[:, :-1]), step[:, -1].clone()
        for iteration in range(_MAX_ITERATIONS + 1):
            world = self._compute_world(
                self.rotations.index_copy(1, self.free_joints, original @ deltas), self.root + translation
            )
            tangent = torch.cat([so3.log(deltas), translation[:, None]], 1)
            is_settled = iteration >= _REWEIGHTING_ITERATIONS or not (iteration > 1 and self._raise_knee_gains(world))
            is_locked = iteration != 1 and is_settled and self._measure_slide(world[1]) < _TOLERANCE_METRES
            if is_locked or iteration == _MAX_ITERATIONS:
                break
            blocks, gradient = self._build_equations(world, tangent.flatten(1)[:, self.free_columns])
            diagonal = blocks[0].diagonal(0, 1, 2)
            diagonal += 3.0 ** (iteration - _REWEIGHTING_ITERATIONS) / _JOINT_STD**2 * 30
            diagonal[:fixed_count] += 1e6 / _CONTACT_STD**2
            solution = solve_narrow_blocks(blocks, gradient)
            scale = min(1, _MAX_STEP_RADIANS / float(solution.abs().max() + 1e-9))
            step.zero_().flatten(1).index_copy_(1, self.free_columns, -scale * solution)
            deltas, translation = deltas @ so3.exp(step[:, :-1]), translation + step[:, -1]
        result = torch.zeros_like(correction)
        result[:, [*self.free_joints.tolist(), -1]] = tangent.float()
        return result

    def _compute_world(self, rotations: Tensor, root: Tensor) -> World:
        world, positions = kinematics.forward(rotations, self.offsets, body.PARENTS)
        return world, positions + root[:, None]

    def _measure_slide(self, positions: Tensor) -> float:
        """Return the largest distance of a planted point from where its contact began."""
        points = positions[:, body.SUPPORTS]
        return float(so3.length(points - points.take_along_dim(self.contact_starts[..., None], 0)).max())

    def _raise_knee_gains(self, world: World) -> bool:
        """Raise the gains around the frames on which a knee exceeds its limit, and return whether there are any."""
        ratios = measure_knee_accelerations(*world) / self.knee_limits
        if not ((ratios > _KNEE_TOLERANCE) & (self.knee_gains < _MAX_KNEE_GAIN)).any():
            return False
        factors = series.running_max(ratios, 1).clamp(1, 2) ** 4
        self.knee_gains = ((self.knee_gains + 1) * factors - 1).clamp(max=_MAX_KNEE_GAIN)
        position_gains, angle_gains = self.root.new_zeros(2, len(ratios), PARTS)
        position_gains[:, _KNEES] = self.knee_gains[:, :2]
        angle_gains[:, _KNEES] = self.knee_gains[:, 2:4].maximum(self.knee_gains[:, 4:])
        gains = _join_outputs(position_gains[:, self.points], 0, angle_gains[:, self.columns // 3])
        self.loss = replace(self.loss, acceleration=gains * self.loss.ease)
        return True

    def _make_loss(self, planted: Tensor, is_still: Tensor, fps: float) -> tuple[Tensor, SeriesLoss]:
        """Return the joints whose positions are outputs, and the loss."""
        positions, parts = self.original[1], self.columns // 3
        is_moved = _DESCENDANTS[:, parts[(parts > 0) & (parts < body.COUNT)]].any(1)
        is_tracked = _IS_TRUNK | (is_moved & _STDS.isfinite())
        still_weights = self.root.new_zeros(len(is_still), body.COUNT)
        still_weights[:, body.SUPPORTS] = is_still.double() / _CONTACT_STD**2
        points = (is_tracked | still_weights.any(0)).nonzero()[:, 0]
        # Cancelling jitter takes a jittery correction. At full stiffness the pose would distort to make that cheaper.
        jitter = (positions[:, body.SUPPORTS].diff(2, 0).square().sum(-1) * planted[1:-1]).amax(1)
        jitter = series.gaussian_filter(jitter, _JITTER_SECONDS * fps)[:, None]
        stiffness = 1 / (fps**-4 + jitter / _MAX_JITTER**2)  # (frames - 2, 1), to multiply by seconds^4
        trunk_stiffness = (_TRUNK_STIFFENING * stiffness).clamp(max=fps**4)  # the limbs absorb jitter
        precisions = is_tracked * _STDS**-2
        point_ease = torch.where(_IS_TRUNK, trunk_stiffness, stiffness) * _SECONDS**4 * precisions
        is_limb = torch.isin(parts, torch.tensor(_UPPERS + _LOWERS))
        ease = _join_outputs(point_ease[:, points], 0, is_limb * stiffness * _JOINT_EASE_SECONDS**4 / _JOINT_STD**2)
        return points, SeriesLoss(
            torch.cat([positions[:, points].flatten(1), pad(self.flexion * self.hinges, (_FOOT_OUTPUTS, 0))], 1),
            _join_outputs(precisions[None, points], _FOOT_STD**-2, 0 * self.flexion[:1])[0],
            ease,
            _join_outputs(still_weights[:, points], 0, 0 * self.flexion[1:]),
            torch.zeros_like(ease),
        )

    def _build_equations(self, world: World, unknowns: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the bands of the Gauss-Newton Hessian, and the gradient."""
        rotations, positions = world
        points, row_count = positions[:, self.points], len(self.masks)
        free = Kinematics(rotations[:, self.free_joints], positions[:, self.free_joints], _DESCENDANTS)
        axes, moments = free.twists.index_select(2, self.free_columns).split(3, 1)
        point_rows = (so3.hat(-points).flatten(1, 2) @ axes).unflatten(1, (-1, 3)).add_(moments[:, None])
        jacobian = torch.cat([point_rows.flatten(1, 2), axes, axes], 1).mul_(self.masks)
        foot_rotations = so3.log(rotations[:, _ANKLES] @ self.original[0][:, _ANKLES].mT)
        changes = (points - self.original[1][:, self.points]).flatten(1), foot_rotations.flatten(1), unknowns
        gradient = self.loss.compute_gradient(torch.cat(changes, 1))
        gradient = (gradient[:, None, :row_count] @ jacobian)[:, 0] + gradient[:, row_count:] + unknowns @ self.prior
        blocks = []
        for offset, band in enumerate(self.loss.bands):
            blocks.append(jacobian.mT @ jacobian.roll(-offset, 0).mul_(band[:, :row_count, None]))
            blocks[-1].diagonal(0, 1, 2).add_(band[:, row_count:])

        # A limb's flexion has a lower bound, whose weight decays with its margin as in `PositionTerm.reweight`.
        margins = ((self.flexion - _MIN_FLEXION).relu() + unknowns * self.hinges) / _FLEXION_STD
        bound_weights = self.hinges.abs() / (_FLEXION_STD * (1 + margins.relu().square())) ** 2
        blocks[0].add_(self.prior).diagonal(0, 1, 2).add_(bound_weights)
        return blocks, gradient + margins.clamp(max=0) * self.hinges / _FLEXION_STD


def _join_outputs(point_weights: Tensor, foot_weight: float, unknown_weights: Tensor) -> Tensor:
    """Return (frames, outputs), from weights (frames, points) and (frames, unknowns)."""
    point_weights = pad(point_weights.repeat_interleave(3, 1), (0, _FOOT_OUTPUTS), value=foot_weight)
    return torch.cat([point_weights, unknown_weights], 1)


@cache
def _compute_prior_precision(columns: tuple[int, ...]) -> Tensor:
    """Return the Gaussian pose prior's marginal precision of the step's `columns`. It is 0 for a translation."""
    whitening = weights.load(HumanLifter, torch.device("cpu")).gaussian.whitening[0].double()
    rotations = [column for column in columns if column < len(whitening)]
    precision = (whitening.T @ whitening).inverse()[rotations][:, rotations].inverse()
    return pad(precision, (0, len(columns) - len(rotations)) * 2)
