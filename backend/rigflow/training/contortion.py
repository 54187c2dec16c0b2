"""Positive and negative examples for the pose prior's critic, shape (batch, joints, 3, 3)."""

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import kinematics, so3
from rigflow.motion import body
from rigflow.training.random_tensors import to_float_tensor

_ROTATION_PROBABILITY, _ROLL_PROBABILITY = 0.04, 0.04  # for each joint
_MIN_RADIANS = 0.7


def perturb_poses(poses: Tensor, rng: np.random.Generator) -> Tensor:
    """Return rare but valid poses: with limbs from other poses, exaggeration, noise, and redistributed limb twist."""
    poses, count = poses.clone(), len(poses)
    for limb in body.LIMBS:
        rows = torch.from_numpy(np.flatnonzero(rng.random(count) < 0.4))
        poses[rows[:, None], limb] = poses[rows.roll(1)[:, None], limb]
    exaggerated = so3.log(poses) * to_float_tensor(np.maximum(rng.uniform(0.4, 1.3, (count, 1, 1)), 1))
    noise = to_float_tensor(rng.normal(size=(count, body.COUNT, 3)) * rng.uniform(0, 0.15, (count, 1, 1)))
    roll = to_float_tensor(rng.normal(size=(count, body.COUNT, 1)) * rng.uniform(0, 0.3, (count, 1, 1)))
    return kinematics.rotate_bones(so3.exp(exaggerated + noise), so3.exp(roll * body.LIMB_AXES), body.PARENTS)


def contort_poses(poses: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return `poses` with some joints rotated and some limb bones rolled in place, and a mask of the changed joints."""
    rotations = draw_contortions(len(poses), body.COUNT, rng, _ROTATION_PROBABILITY)
    rolls = so3.exp(_draw_angles((len(poses), body.COUNT, 1), rng, _ROLL_PROBABILITY) * body.LIMB_AXES)
    contorted = kinematics.rotate_bones(poses @ rotations, rolls, body.PARENTS)
    is_outlier = so3.angle(contorted, poses) > 0.9 * _MIN_RADIANS
    is_outlier[:, body.SPINE] = is_outlier[:, body.SPINE].any(1, keepdim=True)
    return contorted, is_outlier


def draw_contortions(count: int, joint_count: int, rng: np.random.Generator, probability: float) -> Tensor:
    """Return rotations (count, joint_count, 3, 3), each large with `probability`, and otherwise the identity."""
    # Half of the rotations are near a joint's own axes, as in a hyperextended knee or a head that faces backwards.
    shape, directions = (count, joint_count, 1), rng.normal(size=(count, joint_count, 3))
    axes = so3.unit(to_float_tensor(np.where(rng.random(shape) < 0.5, directions, directions**5)))
    return so3.exp(_draw_angles(shape, rng, probability) * axes)


def _draw_angles(shape: tuple[int, ...], rng: np.random.Generator, probability: float) -> Tensor:
    magnitude = np.minimum(rng.uniform(_MIN_RADIANS, 3.4, shape), np.pi)
    signs = rng.choice([-1, 0, 1], shape, p=[probability / 2, 1 - probability, probability / 2])
    return to_float_tensor(magnitude * signs)
