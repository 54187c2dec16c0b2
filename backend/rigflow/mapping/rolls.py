"""Trunk bone rolls that move no joint, as left by solvers that aim bones at points.

The canonical body gets frames that follow from the joints' positions, and the rolls are restored afterwards.
"""

import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.motion import body

_NECK, _CHEST = body.NAMES.index("Neck"), body.SPINE[2]
_AIMED_JOINTS = [*body.SPINE, _NECK, *body.CLAVICLES]
_CHILDREN = [body.PARENTS.index(joint) for joint in _AIMED_JOINTS]
_HIP_JOINTS, _SHOULDERS = [leg[0] for leg in body.LEGS], [arm[0] for arm in body.ARMS]
_MAX_NATURAL_ROLL = 0.7  # radians
_TRUNK_JOINTS = [0, *body.SPINE]


def compute_unrolling(world: Tensor, positions: Tensor, rest_positions: Tensor, present: Tensor) -> Tensor:
    """Return (frames, joints, 3, 3): the rotation in each bone's local frame that removes its roll.

    `world` and `positions` are the canonical joints' in each frame, and `rest_positions` theirs in the rest pose.
    """
    unrolling = torch.eye(3).repeat(len(world), body.COUNT, 1, 1)
    hips = _compute_pelvis_frame(positions) @ _compute_pelvis_frame(rest_positions).mT
    unrolling[:, 0] = world[:, 0].mT @ hips
    # Each bone's left axis should lie between the hips' and the line of the shoulders.
    shoulder_line = so3.unit(positions[:, _SHOULDERS[0]] - positions[:, _SHOULDERS[1]])
    for order, (joint, child) in enumerate(zip(_AIMED_JOINTS, _CHILDREN, strict=True)):
        while not present[child] and child in body.PARENTS:
            child = body.PARENTS.index(child)
        direction = so3.rotate(world[:, joint].mT, positions[:, child] - positions[:, joint])
        if not present[joint]:
            unrolling[:, joint] = unrolling[:, body.PARENTS[joint]]
        elif direction.norm(dim=-1).median() > 1e-6 * rest_positions.abs().max():
            if joint in body.CLAVICLES:
                reference = world[:, _CHEST] @ unrolling[:, _CHEST]
            else:
                left = hips[..., 0].lerp(shoulder_line, min((order + 1) / 3, 1))
                reference = _build_frame(left, so3.rotate(world[:, joint], direction))
            axis = so3.unit(direction)
            unrolling[:, joint] = so3.exp(so3.twist(world[:, joint].mT @ reference, axis)[:, None] * axis)
    return unrolling


def is_rolled(unrolling: Tensor) -> bool:
    """Return whether a trunk bone's roll exceeds _MAX_NATURAL_ROLL on more than a third of the frames."""
    return bool(
        (so3.angle(unrolling[:, _TRUNK_JOINTS], torch.eye(3)) > _MAX_NATURAL_ROLL).float().mean(0).max() > 1 / 3
    )


def _compute_pelvis_frame(positions: Tensor) -> Tensor:
    left, right = positions[..., _HIP_JOINTS, :].unbind(-2)
    upper_point = 0.8 * positions[..., 0, :] + 0.2 * positions[..., body.SPINE[1], :] + 0.02 * positions[..., _CHEST, :]
    return _build_frame(left - right, upper_point - 0.51 * (left + right))


def _build_frame(left: Tensor, up: Tensor) -> Tensor:
    return so3.from_rows(torch.stack([left, up], -2)).mT
