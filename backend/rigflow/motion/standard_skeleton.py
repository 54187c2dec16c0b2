"""The skeleton that RigFlow generates: Y up, in centimetres, with Mixamo's names."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import kinematics, so3
from rigflow.motion import body, hand
from rigflow.motion.canonical import Motion
from rigflow.motion.clip import Clip, Skeleton


@dataclass(frozen=True, eq=False)
class Fingers:
    """The left and the right hand, each as the canonical hand. Their wrists are the body's."""

    poses: Tensor  # (frames, 2, joints, 3, 3)
    offsets: Tensor  # (2, joints, 3)


def make_standard_clip(motion: Motion, fps: float, fingers: Fingers | None = None) -> Clip:
    offsets = torch.cat([body.OFFSETS[:1], motion.offsets[1:]])
    return make_skeleton_clip(body.NAMES, body.PARENTS, offsets, motion.rotations, motion.root, fps, fingers)


def make_skeleton_clip(
    names: tuple[str, ...],
    parents: tuple[int, ...],
    offsets: Tensor,
    rotations: Tensor,
    root: Tensor,
    fps: float,
    fingers: Fingers | None = None,
) -> Clip:
    """Return a clip of any skeleton template. `offsets` and `root` are in metres. `fingers` need a person's."""
    for side, hand_names in enumerate(hand.SIDE_NAMES):
        if fingers:
            names += hand_names[1:]
            parents += tuple(names.index(hand_names[parent]) for parent in hand.PARENTS[1:])
            offsets = torch.cat([offsets, fingers.offsets[side, 1:] * (body.FLIP if side else 1)])
            rotations = torch.cat([rotations, hand.mirror_to_side(fingers.poses[:, side, 1:], side)], 1)
    order = kinematics.sort_depth_first(parents)
    rest = 100 * offsets[order].numpy()
    identity = np.tile(np.array([1, 0, 0, 0], np.float32), (len(order), 1))
    translations = np.tile(rest, (len(root), 1, 1))
    translations[:, 0] = 100 * root.numpy()
    sorted_parents = (-1, *(order.index(parents[joint]) for joint in order[1:]))
    skeleton = Skeleton(tuple(names[joint] for joint in order), sorted_parents, identity, rest)
    return Clip(skeleton, so3.align_signs(so3.to_wxyz(rotations[:, order])).numpy(), translations, fps)


def make_standard_motion(rotations: Tensor, root: Tensor) -> Motion:
    offsets = body.OFFSETS.clone()
    offsets[0] = 0
    return Motion(rotations, root, offsets, torch.ones(body.COUNT, dtype=torch.bool))
