"""Conversion of a clip's fingers to poses of the canonical hand, and of changed poses back to the clip's bones."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor

from rigflow.mapping.hand_binding import HandBinding
from rigflow.mapping.rig_statistics import RigStatistics
from rigflow.motion import hand
from rigflow.motion.clip import Clip


def to_hand(clip: Clip, binding: HandBinding) -> Tensor:
    """Return poses (frames, joints, 3, 3) of a `clip` without gaps. The wrist and absent joints are unrotated."""
    poses, frames = torch.eye(3).repeat(len(clip), hand.COUNT, 1, 1), binding.frames
    for joint, segment in enumerate(binding.segments):
        if segment:
            poses[:, joint] = frames[hand.PARENTS[joint]].T @ _compose_rotations(clip, segment) @ frames[joint]
    return hand.mirror_to_side(poses, binding.side)


def from_hand(clip: Clip, binding: HandBinding, poses: Tensor, joint_mask: Tensor | None = None) -> Clip:
    """Return `clip` with the present finger joints in `poses`, or only those in `joint_mask` (joints,).

    The wrist and metacarpals are unchanged, and so are values that differ only by rounding.
    """
    poses, frames, changed = hand.mirror_to_side(poses, binding.side), binding.frames, {}
    for joint, segment in enumerate(binding.segments):
        if segment and (joint_mask is None or joint_mask[joint]):
            rotations = frames[hand.PARENTS[joint]] @ poses[:, joint] @ frames[joint].T
            changed[segment[-1]] = _compose_rotations(clip, segment[:-1]).mT @ rotations if segment[1:] else rotations
    return clip.with_bones(changed)


def find_missing_joints(binding: HandBinding, missing_rotations: np.ndarray) -> Tensor:
    """Return the mask (frames, joints) of joints that depend on one of `missing_rotations` (frames, bones)."""
    return torch.from_numpy(np.stack([missing_rotations[:, segment].any(1) for segment in binding.segments], 1))


def find_animated_joints(binding: HandBinding, rig: RigStatistics) -> Tensor:
    """Return the mask (joints,) of finger joints whose own bone is animated."""
    return torch.tensor([bool(segment) and bool(rig.has_rotation[segment[-1]]) for segment in binding.segments])


def _compose_rotations(clip: Clip, bones: list[int]) -> Tensor:
    return reduce(torch.matmul, map(clip.local, bones))
