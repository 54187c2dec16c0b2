"""The pose of a take on another rig: each bone's world rotation, through the canonical body's frames."""

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.mapping.rig_motion import RigMotion
from rigflow.mapping.surface import HEAD
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.retargeting.character import Character
from rigflow.retargeting.fingers import transfer_fingers
from rigflow.retargeting.roots import find_root_bones

_CHEST = body.SPINE[2]


def transfer_rotations(source: Character, motion: RigMotion, target: Character) -> Clip:
    """Return `target` with the rotations of `motion`, a take of `source`. Its root stays at the reference pose's."""
    calibration, reference = target.binding.calibration, target.reference_world[0]
    joint_world, bone_world = motion.pose.world[0], motion.bone_world[0]
    # For each of the target's bones, a canonical world rotation and that rotation's frame in the bone.
    posed = {
        bone: (joint_world[:, j], calibration.frames[j]) for j, bone in enumerate(target.binding.bones) if bone >= 0
    }
    hips = target.binding.bones[0]
    trunk = reference[hips] @ calibration.frames[0]
    pelvis = find_root_bones(target).pelvis
    posed[pelvis] = joint_world[:, 0], reference[pelvis].T @ trunk

    for first, last in ((0, _CHEST), (_CHEST, HEAD)):
        bones, fractions = _measure_chain(target, first, last)
        keys, key_fractions = _read_chain(source, joint_world, bone_world, first, last)
        for bone, position in zip(bones, np.interp(fractions, key_fractions, range(len(keys))), strict=True):
            if bone not in (bones[0], bones[-1]):
                index = min(int(position), len(keys) - 2)
                posed[bone] = so3.slerp(keys[index], keys[index + 1], position - index), reference[bone].T @ trunk

    clip = target.reference.repeat_frames(len(joint_world))
    local, world, changed = so3.from_wxyz(torch.from_numpy(clip.rotations[0])), {-1: torch.eye(3)}, {}
    for bone in target.binding.chain:
        parent = clip.skeleton.parents[bone]
        if bone in posed:
            world[bone] = calibration.upright.T @ posed[bone][0] @ posed[bone][1].T
            changed[bone] = world[parent].mT @ world[bone]
        else:
            world[bone] = world[parent] @ local[bone]
    return transfer_fingers(motion.clip, source.binding, clip.with_bones(changed), target.binding)


def _measure_chain(character: Character, first: int, last: int) -> tuple[list[int], np.ndarray]:
    """Return the bones from joint `first` to `last`, and where each one's middle is: 0 for the first, 1 the last."""
    rig, bones = character.binding.rig, character.binding.calibration.bones
    start, end = bones[first], bones[last]
    chain = [start, *(rig.between(start, end) if start != end else ()), end]
    lengths = character.reference_world[1][chain].diff(dim=0).norm(dim=1).numpy()[1:] + 1e-9
    padding = lengths.mean(keepdims=True) if len(lengths) else np.ones(1)
    lengths = np.concatenate([padding, lengths, padding])
    middles = lengths.cumsum() - lengths / 2 - lengths[0] / 2
    return chain, middles / middles[-1]


def _read_chain(
    source: Character, joint_world: Tensor, bone_world: Tensor, first: int, last: int
) -> tuple[list[Tensor], list[float]]:
    """Return the canonical world rotations of the bones of `_measure_chain`, and their fractions."""
    binding, reference = source.binding, source.reference_world[0]
    trunk, keys, fractions = reference[binding.bones[0]] @ binding.calibration.frames[0], [], []
    for bone, fraction in zip(*_measure_chain(source, first, last), strict=True):
        if is_joint := bone in binding.bones:
            keys.append(joint_world[:, binding.bones.index(bone)])
        elif not binding.calibration.has_rolled_trunk:
            keys.append(binding.calibration.upright @ bone_world[:, bone] @ (reference[bone].T @ trunk))
        if is_joint or not binding.calibration.has_rolled_trunk:
            fractions.append(fraction)
    return keys, fractions
