"""A Blender armature whose evaluated pose differs from its keys: constraints, drivers, or bones that do not inherit.

The body is read from the deforming bones. `handles` finds what each control drives, and `control_solver` moves them.
"""

import numpy as np
import torch
from torch import Tensor

from rigflow.armature.keyed_rig import BLENDER_UP_AXIS, split_matrices
from rigflow.geometry import kinematics, so3
from rigflow.motion.clip import Clip, Skeleton
from rigflow_protocol.armature import Armature
from rigflow_protocol.deforming_bones import find_skeleton_parents


def build_evaluated_clip(armature: Armature, matrices: Tensor, fps: float) -> tuple[Clip, list[int]]:
    """Return a clip of the deforming bones as an anatomical skeleton, and their indices in `armature`.

    `matrices` is every bone's world matrix, (frames, bones, 4, 4).
    """
    parent_by_bone = find_skeleton_parents(armature)
    bones = [0]
    for bone in bones:
        bones += [child for child, parent in parent_by_bone.items() if parent == bone]
    parents = [-1, *(bones.index(parent_by_bone[bone]) for bone in bones[1:])]

    def to_local(world: Tensor) -> tuple[np.ndarray, np.ndarray]:
        rotations, positions = split_matrices(world)
        offsets = so3.rotate(
            kinematics.get_parent_rotations(rotations, parents).mT, positions - positions[..., parents, :]
        )
        offsets[..., 0, :] = positions[..., 0, :]
        return so3.to_wxyz(kinematics.to_local(rotations, parents)).numpy(), offsets.numpy()

    rest = torch.from_numpy(armature.rest[bones])
    rest[0] = torch.eye(4)
    skeleton = Skeleton(
        tuple(armature.names[bone] for bone in bones), tuple(parents), *to_local(matrices[0, 0] @ rest), BLENDER_UP_AXIS
    )
    rotations, translations = to_local(matrices[:, bones])
    return Clip(skeleton, so3.align_signs(torch.from_numpy(rotations)).numpy(), translations, fps), bones
