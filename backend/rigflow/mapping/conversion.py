"""Conversion of a clip's motion to the canonical body, and of corrections back to the clip's bones."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rigflow.geometry import kinematics, so3
from rigflow.mapping.binding import Binding
from rigflow.mapping.rolls import compute_unrolling
from rigflow.mapping.unmapped_bones import despike_offset, smooth_bone
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.clip import Clip

_ROUNDING_METRES = 2e-5
_CHUNK_FRAMES = 2048  # few enough to fit in the CPU cache


def to_body(clip: Clip, binding: Binding) -> Motion:
    rotations, root = torch.empty(len(clip), body.COUNT, 3, 3), torch.empty(len(clip), 3)
    for start in range(0, len(clip), _CHUNK_FRAMES):
        frames = slice(start, start + _CHUNK_FRAMES)
        rotations[frames], root[frames] = _convert_chunk(clip[frames], binding)
    return Motion(rotations, root, binding.calibration.offsets, binding.calibration.present)


def _convert_chunk(clip: Clip, binding: Binding) -> tuple[Tensor, Tensor]:
    calibration = binding.calibration
    _, world, positions = compute_chain_pose(clip, binding)
    indices = [binding.chain.index(bone) for bone in calibration.bones]
    frames = compute_frames(binding, world, positions)
    rotations = kinematics.to_local(calibration.upright @ world[:, indices] @ frames, body.PARENTS)
    return rotations, positions[:, indices[0]] @ calibration.upright.T * calibration.metres


def compute_frames(binding: Binding, world: Tensor, positions: Tensor) -> Tensor:
    """Return each joint's frame in its bone, from the chain's pose. On a rolled trunk it varies over time."""
    calibration = binding.calibration
    if not calibration.has_rolled_trunk:
        return calibration.frames
    indices = [binding.chain.index(bone) for bone in calibration.bones]
    pose = world[:, indices] @ calibration.frames, positions[:, indices]
    return calibration.frames @ compute_unrolling(*pose, calibration.rest_positions, calibration.present)


def compute_joint_positions(clip: Clip, binding: Binding) -> Tensor:
    """Return the rig's positions (frames, joints, 3) of the canonical joints. An absent joint is at its parent."""
    calibration = binding.calibration
    indices = [binding.chain.index(bone) for bone in calibration.bones]
    return compute_chain_pose(clip, binding)[2][:, indices] @ calibration.upright.T * calibration.metres


def find_missing_parts(
    binding: Binding, missing_rotations: NDArray[np.bool_], missing_translations: NDArray[np.bool_]
) -> Tensor:
    """Return the mask (frames, PARTS) of parts that depend on a missing value. Both inputs are (frames, bones)."""
    rig, bones = binding.rig, binding.calibration.bones
    hips_ancestors = rig.ancestors(bones[0])
    segments = [
        [b for b in rig.ancestors(bone) if b not in rig.ancestors(bones[parent])]
        for bone, parent in zip(bones[1:], body.PARENTS[1:], strict=True)
    ]
    columns = [missing_rotations[:, segment].any(1) for segment in (hips_ancestors, *segments)]
    return torch.from_numpy(np.stack([*columns, missing_translations[:, hips_ancestors].any(1)], 1))


def from_body(clip: Clip, binding: Binding, motion: Motion) -> Clip:
    """Return `clip` with its body following `motion`. Bones outside the body, and unanimated bones, are unchanged."""
    rig, calibration, chain, parents = binding.rig, binding.calibration, binding.chain, clip.skeleton.parents
    local, world, positions = compute_chain_pose(clip, binding)
    target_world = calibration.upright.T @ motion.world()[0] @ compute_frames(binding, world, positions).mT
    targets = {bone: target_world[:, joint] for joint, bone in enumerate(binding.bones) if bone >= 0}
    hips_ancestors = rig.ancestors(binding.bones[0])

    # The global rotation and translation may be on the hips, on one of their ancestors, or on the object.
    hips = chain.index(hips_ancestors[0])
    root_rotation_bone = next((bone for bone in hips_ancestors if rig.has_rotation[bone]), hips_ancestors[0])
    targets[root_rotation_bone] = (
        targets[hips_ancestors[0]] @ world[:, hips].mT @ world[:, chain.index(root_rotation_bone)]
    )

    changed: dict[int, Tensor] = {}
    new_world = {-1: torch.eye(3)}
    for bone, values in zip(chain, local.unbind(1), strict=True):
        if rig.has_rotation[bone] and bone in targets:
            changed[bone] = new_world[parents[bone]].mT @ targets[bone]
        elif rig.has_rotation[bone] and bone not in hips_ancestors:
            # A bone between two joints, such as a second neck bone, has about the same error as they had.
            ancestor = next(b for b in rig.ancestors(bone) if b in targets)
            descendant = min(b for b in targets if bone in rig.ancestors(b))
            old_relative = world[:, chain.index(ancestor)].mT @ world[:, chain.index(descendant)]
            changed[bone] = smooth_bone(
                values, so3.angle(old_relative, targets[ancestor].mT @ targets[descendant]), clip.fps
            )
        new_world[bone] = new_world[parents[bone]] @ changed.get(bone, values)

    result, translations = clip.with_bones(changed), clip.translations.copy()
    if changed and (
        stretching_bones := [bone for bone in chain if rig.has_translation[bone] and bone not in hips_ancestors]
    ):
        angles = torch.stack([so3.angle(new, local[:, chain.index(bone)]) for bone, new in changed.items()])
        for bone in stretching_bones:
            values = torch.from_numpy(translations[:, bone])
            translations[:, bone] = despike_offset(values, angles.median(0).values, clip.fps).numpy()
    # A take that is animated in place has no root motion bone, and stays in place.
    if binding.has_root_motion:
        root_motion_bone = binding.root_motion_bone
        current_root = sum(
            so3.rotate(new_world[parents[bone]], torch.from_numpy(translations[:, bone])) for bone in hips_ancestors
        )
        translation = motion.root @ calibration.upright / calibration.metres - current_root
        translation = translation * (translation.norm(dim=-1, keepdim=True) * calibration.metres > _ROUNDING_METRES)
        translations[:, root_motion_bone] += so3.rotate(new_world[parents[root_motion_bone]].mT, translation).numpy()
    return replace(result, translations=translations)


def compute_chain_pose(clip: Clip, binding: Binding) -> tuple[Tensor, Tensor, Tensor]:
    """Return the local rotations, world rotations and positions of `binding.chain` only, which skips fingers."""
    chain = binding.chain
    parents = [chain.index(parent) if (parent := clip.skeleton.parents[bone]) >= 0 else -1 for bone in chain]
    local = so3.from_wxyz(torch.from_numpy(clip.rotations[:, chain]))
    return local, *kinematics.forward(local, torch.from_numpy(clip.translations[:, chain]), parents)
