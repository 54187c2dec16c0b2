"""Rigid transforms of a whole character.

A placement is a matrix (..., 4, 4) in the canonical world: a rotation about Y, then a translation in metres.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import kinematics, so3
from rigflow.geometry.heading import make_yaw_rotation, measure_yaw
from rigflow.mapping.binding import Binding
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.clip import Clip

_ROUNDING_METRES = 2e-6


def make_placement(yaw: Tensor, target: Tensor, pivot: Tensor | None = None) -> Tensor:
    """Return the placement that rotates by `yaw` about `pivot`, by default the origin, and moves that to `target`."""
    rotation = make_yaw_rotation(yaw)
    return kinematics.make_rigid_transforms(rotation, target if pivot is None else target - so3.rotate(rotation, pivot))


def measure_headings(motion: Motion) -> Tensor:
    """Return the trunk's yaw (frames,), without wraps. The pelvis and the chest twist in opposite directions."""
    trunk = motion.world()[0][:, [0, body.SPINE[-1]]].sum(1)
    return torch.from_numpy(np.unwrap(measure_yaw(trunk).numpy())).float()


def list_carriers(binding: Binding, below: int = -1) -> list[int]:
    """Return the bones that move the character: one at or above the hips, then the props and IK targets beside it.

    The bone `below` and its ancestors are excluded.
    """
    rig = binding.rig
    excluded = rig.ancestors(below)
    chain = [bone for bone in reversed(rig.ancestors(binding.bones[0])) if bone not in excluded]
    carriers = [next((b for mask in (rig.has_translation, rig.has_rotation) for b in chain if mask[b]), chain[-1])]
    for bone in np.flatnonzero(rig.has_translation).tolist():
        if bone not in excluded and not set(rig.ancestors(bone)) & set(carriers):
            carriers.append(bone)
    return carriers


def compute_world_transforms(clip: Clip, binding: Binding, bone: int) -> Tensor:
    """Return the transforms (frames, 4, 4) of `bone` in the canonical world, in float64. Bone -1 is the world."""
    calibration = binding.calibration
    world = kinematics.make_rigid_transforms(calibration.upright, torch.zeros(3)).double().expand(len(clip), 4, 4)
    for ancestor in reversed(binding.rig.ancestors(bone)):
        translations = torch.tensor(clip.translations[:, ancestor]).double() * calibration.metres
        rotations = so3.from_wxyz(torch.tensor(clip.rotations[:, ancestor]).double())
        world = world @ kinematics.make_rigid_transforms(rotations, translations)
    return world


def set_world_transforms(clip: Clip, binding: Binding, transforms: Mapping[int, Tensor]) -> Clip:
    """Return `clip` with new world `transforms` by bone. Values that differ only by rounding stay."""
    for bone in sorted(transforms):
        local = compute_world_transforms(clip, binding, clip.skeleton.parents[bone]).inverse() @ transforms[bone]
        translations, new = clip.translations.copy(), local[:, :3, 3].numpy() / binding.calibration.metres
        if np.abs(new - translations[:, bone]).max() * binding.calibration.metres > _ROUNDING_METRES:
            translations[:, bone] = new
        clip = replace(clip.with_bones({bone: local[:, :3, :3]}), translations=translations)
    return clip


def move_clip(clip: Clip, binding: Binding, placement: Tensor, below: int = -1) -> Clip:
    """Apply `placement`, (4, 4) or (frames, 4, 4), to the bones of `list_carriers`."""
    carriers = list_carriers(binding, below)
    moved = {bone: placement.double() @ compute_world_transforms(clip, binding, bone) for bone in carriers}
    return set_world_transforms(clip, binding, moved)
