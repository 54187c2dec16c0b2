"""The terms of the PoseD-Flow paper. Each is one mean over the whole batch."""

from torch import Tensor

from rigflow.geometry import so3
from rigflow.solve.dflow import Term


def make_position_term(positions: Tensor, weight: Tensor | float) -> Term:
    """The mean of weight * squared distance, in metres; `weight` broadcasts against (..., frames, joints)."""
    return lambda trial: (weight * (trial.motion.positions - positions).square().sum(-1)).mean()


def make_angular_speed_term(weight: float) -> Term:
    """The mean geodesic angle between each joint's rotations on consecutive frames, without the root."""
    return lambda trial: (
        weight * so3.angle(trial.motion.rotations[:, 1:, 1:], trial.motion.rotations[:, :-1, 1:]).mean()
    )


def compute_trajectory_loss(path: Tensor) -> Tensor:
    """Return L_traj: the mean over the ODE's states (..., joints, 3, 3) of sum_k (3 - tr R_k)."""
    return (3 - so3.trace(path)).sum(-1).mean()
