"""Anatomical joint limits, with a margin for yoga, acrobatics and the ways in which rigs distribute twist."""

import math

import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.motion import body

_MAX_HYPEREXTENSION, _MAX_LATERAL_BEND = math.sin(math.radians(35)), math.sin(math.radians(55))
_MAX_TWIST_DEGREES = {"Arm": 135, "UpLeg": 110, "Leg": 100, "Foot": 100}
_MAX_ANGLE_DEGREES = {"Shoulder": 90, "Foot": 110, "ToeBase": 130}
_MAX_WRIST_SWING, _MAX_NECK_ANGLE, _MAX_SPINE_TWIST = math.radians(125), math.radians(125), math.radians(100)
_NECK = body.get_joint_indices("Neck", "Head")


def exceeds_joint_limits(poses: Tensor) -> Tensor:
    """Return (..., joints) bool for rotations (..., joints, 3, 3)."""
    exceeded = torch.zeros(poses.shape[:-2], dtype=torch.bool)
    for side in body.SIDES:
        for name, degrees in _MAX_TWIST_DEGREES.items():
            (joint,) = body.get_joint_indices(side + name)
            exceeded[..., joint] |= so3.twist(poses[..., joint, :, :], body.LIMB_AXES[joint]).abs() > math.radians(
                degrees
            )
        for name, degrees in _MAX_ANGLE_DEGREES.items():
            (joint,) = body.get_joint_indices(side + name)
            exceeded[..., joint] |= so3.angle(poses[..., joint, :, :], torch.eye(3)) > math.radians(degrees)
    for (_, lower, end), hinge in zip(body.LIMBS, body.HINGES, strict=True):
        bone_axis = body.LIMB_AXES[lower]
        direction = poses[..., lower, :, :] @ bone_axis
        exceeded[..., lower] |= direction @ torch.linalg.cross(bone_axis, hinge) > _MAX_HYPEREXTENSION
        exceeded[..., lower] |= (direction @ hinge).abs() > _MAX_LATERAL_BEND
        exceeded[..., end] |= poses[..., end, :, :] @ bone_axis @ bone_axis < math.cos(_MAX_WRIST_SWING)
    neck, head = poses[..., _NECK, :, :].unbind(-3)
    exceeded[..., _NECK] |= (so3.angle(neck.mT, head) > _MAX_NECK_ANGLE)[..., None]
    low, middle, chest = poses[..., body.SPINE, :, :].unbind(-3)
    exceeded[..., body.SPINE] |= (so3.twist(low @ middle @ chest, torch.eye(3)[1]).abs() > _MAX_SPINE_TWIST)[..., None]
    return exceeded
