"""The bones above the hips. A root bone stays on the floor and carries the horizontal translation."""

import re
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from rigflow.geometry import so3
from rigflow.geometry.heading import HORIZONTAL
from rigflow.mapping.rig_motion import RigMotion
from rigflow.motion.clip import Clip
from rigflow.retargeting.character import Character

_MIN_ROOT_DEPTH = 0.6  # metres below the hips
_MAX_ROOT_DISTANCE = 0.7  # horizontal metres; a root that the hips leave further behind does not carry their motion
_ROOT_NAME = re.compile(r"root|reference|master|全ての親", re.IGNORECASE)


class RootBones(NamedTuple):
    root: int  # on the floor, or -1
    pelvis: int  # the hips, or their topmost ancestor that moves rigidly with them, such as 3ds Max's Bip01


def find_root_bones(character: Character) -> RootBones:
    rig, calibration = character.binding.rig, character.binding.calibration
    pelvis, *ancestors = rig.ancestors(calibration.bones[0])
    distances = calibration.metres * (rig.positions - rig.positions[:, [pelvis]]).norm(dim=-1).median(0).values
    heights = calibration.metres * (rig.positions @ calibration.upright[1]).abs().amax(0)
    for bone in (bone for bone in ancestors if bone >= character.object_count):
        if distances[bone] > _MIN_ROOT_DEPTH or (heights[bone] < 0.01 and _ROOT_NAME.search(rig.skeleton.names[bone])):
            return RootBones(bone, pelvis)
        pelvis = bone
    return RootBones(-1, pelvis)


def read_root_path(source: Character, motion: RigMotion) -> Tensor | None:
    """Return the canonical path (frames, 3) of the source's root bone, if it has one that stays under the hips."""
    calibration, root = source.binding.calibration, find_root_bones(source).root
    if root < 0:
        return None
    path = motion.bone_world[1][:, root] @ calibration.upright.T * calibration.metres
    return path if ((path - motion.pose.root) * HORIZONTAL).norm(dim=1).max() < _MAX_ROOT_DISTANCE else None


def move_root(clip: Clip, target: Character, path: Tensor) -> Clip:
    """Return `clip` with its root bone on the floor below `path` (frames, 3), in canonical space. The hips stay."""
    calibration, (root, pelvis) = target.binding.calibration, find_root_bones(target)
    if root < 0:
        return clip
    rotations, heads = target.reference_world
    shift = path @ calibration.upright / calibration.metres - heads[root]
    shift = shift - (shift @ calibration.upright[1])[:, None] * calibration.upright[1]
    parent, translations = clip.skeleton.parents[root], clip.translations.copy()
    translations[:, root] += (shift @ rotations[parent] if parent >= 0 else shift).numpy()
    translations[:, pelvis] -= so3.rotate(rotations[root].T, shift).numpy()
    return replace(clip, translations=translations)
