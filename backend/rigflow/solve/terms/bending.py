"""Knees and elbows do not hyperextend. A single image leaves the direction of a bend ambiguous."""

import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.mapping.rig_pose import Pose
from rigflow.solve.dflow import Term, Trial
from rigflow.solve.take_solver import Residuals, TakeState, TakeTerm

_STEEPNESS = 10.0  # per radian
_MIN_FLEXION, _MAX_FLEXION, _FLEXION_STD = 0.1, 2.6, 0.02  # radians


def compute_hyperextension(rotations: Tensor, hinges: Tensor) -> Tensor:
    """Return the sine of each joint's backward bend about its axis in `hinges` (joints, 3), or 0."""
    return (-(so3.vee(rotations) * hinges).sum(-1)).relu()


def make_bending_term(hinges: Tensor, weight: float) -> Term:
    """The paper's exponential penalty, flat at a straight limb. `hinges` must be on the flow's device."""

    def compute_loss(trial: Trial) -> Tensor:
        exponent = _STEEPNESS * compute_hyperextension(trial.motion.rotations, hinges)
        return weight * (exponent.expm1() - exponent).flatten(1).sum(1)

    return compute_loss


def make_flexion_term(pose: Pose) -> TakeTerm:
    """Keep each hinge of a take between _MIN_FLEXION and _MAX_FLEXION, or no further outside than it is in `pose`."""
    uppers, lowers, _ = pose.template.hinge_chains
    hinges = pose.template.hinges[lowers]

    def measure_flexion(rotations: Tensor) -> Tensor:
        angles = so3.twist(rotations[:, uppers].mT @ rotations[:, lowers], hinges)
        return (angles + torch.pi / 2) % (2 * torch.pi) - torch.pi / 2

    original = measure_flexion(pose.world[0])

    def compute_residuals(state: TakeState) -> Residuals:
        flexion, axes = measure_flexion(state.rotations), so3.rotate(state.rotations[:, lowers], hinges)
        lower_margin = flexion - original[state.frames].clamp(max=_MIN_FLEXION)
        upper_margin = original[state.frames].clamp(min=_MAX_FLEXION) - flexion
        axes = axes * torch.where(lower_margin < upper_margin, 1, -1)[..., None] / _FLEXION_STD
        jacobian = state.compute_jacobian(torch.tensor(lowers), axes, origins=torch.tensor(uppers))
        return Residuals(lower_margin.minimum(upper_margin) / _FLEXION_STD, [jacobian], is_lower_bound=True)

    return compute_residuals
