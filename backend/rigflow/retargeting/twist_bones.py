"""Twist bones, which spread a limb's roll along it. They may be links of the limb's chain or branches from it."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import kinematics, so3
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.retargeting.character import Character

_TWIST_NAME = re.compile(r"twist|roll|捩", re.IGNORECASE)
_MAX_OFF_AXIS = 0.2  # of the segment's length
_MAX_TWIST = 2.8  # radians


def distribute_twist(clip: Clip, character: Character) -> Clip:
    """Return `clip` with each limb's roll spread over its twist bones. No joint moves, nor a hand or a foot."""
    segments = [(limb, index) for limb in body.LIMBS for index in range(2) if character.binding.bones[limb[0]] >= 0]
    found = [(limb, index, bones) for limb, index in segments if (bones := _find_twist_bones(character, limb, index))]
    if not found:
        return clip
    local, parents = character.make_motion(clip).pose.rotations, clip.skeleton.parents
    world, rest = clip.world()[0], character.make_motion(character.reference).pose.rotations
    changed = set()
    for limb, index, bones in found:
        proximal, distal = (_measure_twist(local, rest, joint) for joint in limb[index : index + 2])
        for bone, (fraction, axis) in bones.items():
            # The upper segment's roll starts at 0 at the trunk. The lower one's ends with the hand's or the foot's.
            angles = (fraction - 1) * proximal + index * fraction * distal
            world[:, bone] = world[:, bone] @ so3.exp(angles[:, None] * axis)
            changed |= {bone, *character.binding.rig.children[bone]}
    rotations = kinematics.to_local(world, parents)
    result = clip.with_bones({bone: rotations[:, bone] for bone in changed})
    return replace(result, rotations=so3.align_signs(torch.from_numpy(result.rotations)).numpy())


def _measure_twist(local: Tensor, rest: Tensor, joint: int) -> Tensor:
    """Return a joint's roll (frames,) from the reference pose. It fades to 0 where a large swing makes it singular."""
    axis, rotations = body.LIMB_AXES[joint], local[:, joint] @ rest[0, joint].T
    rest_axis = rest[0, joint] @ axis
    angles = torch.from_numpy(np.unwrap(so3.twist(rotations, rest_axis).numpy()))
    angles = angles - 2 * torch.pi * (angles.median() / (2 * torch.pi)).round()
    fade = (2 * (1 + so3.rotate(rotations, rest_axis) @ rest_axis)).clamp(0, 1)
    return angles.clamp(-_MAX_TWIST, _MAX_TWIST) * fade


def _find_twist_bones(character: Character, limb: list[int], index: int) -> dict[int, tuple[float, Tensor]]:
    """Return, for each bone that shares a segment's roll, its fraction of the segment and its local roll axis."""
    rig, (rotations, heads) = character.binding.rig, character.reference_world
    start, end = (character.binding.bones[joint] for joint in limb[index : index + 2])
    segment = heads[end] - heads[start]
    fractions = ((heads - heads[start]) @ segment / segment.square().sum()).clamp(0, 1)
    is_on_axis = (heads - heads[start] - fractions[:, None] * segment).norm(dim=1) < _MAX_OFF_AXIS * segment.norm()
    chain = [start, *rig.between(start, end), end]
    bones = {
        bone: (float(fractions[bone]), so3.unit(segment) @ rotations[bone])
        for bone, name in enumerate(rig.skeleton.names)
        if start in rig.ancestors(bone) and end not in rig.ancestors(bone) and bone not in chain
        if is_on_axis[bone] and _TWIST_NAME.search(name)
    }
    if bones or len(chain) > 2:
        for bone, child in pairwise(chain):
            # A link rolls about the line to the next one, which therefore stays in place.
            fraction = float(fractions[[bone, child]].mean()) if len(chain) > 2 else 1.0 - index
            if (link := heads[child] - heads[bone]) @ so3.unit(segment) > 0.9 * link.norm():
                bones[bone] = fraction, so3.unit(link) @ rotations[bone]
    return bones
