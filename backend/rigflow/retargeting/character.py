"""A rig prepared for retargeting, as the source or as the target."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.mapping.binding import Binding, BoneMap
from rigflow.mapping.rig_motion import RigMotion
from rigflow.mapping.soles import Soles, find_soles
from rigflow.mapping.take import prepare_take
from rigflow.mapping.volume import Volume, fit_volume
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.motion.mesh import SkinnedMesh
from rigflow.retargeting.frames import refine_frames

_MAX_SOLE_THICKNESS = 0.08  # metres; a rig whose foot joints stay higher is not standing on the floor


@dataclass(frozen=True, eq=False)
class Character:
    binding: Binding  # with the frames of `refine_frames`
    reference: Clip  # one frame: the rest pose, or the mean pose if the rest pose has no human shape
    mesh: SkinnedMesh | None
    object_count: int  # the first bones, which are scene nodes above the skeleton, and are not animated

    @property
    def has_legs(self) -> bool:
        return self.binding.bones[body.FEET[0]] >= 0

    @cached_property
    def reference_world(self) -> tuple[Tensor, Tensor]:
        """The world rotations (bones, 3, 3) and positions of `reference`, in the clip's axes and units."""
        rotations, positions = self.reference.world()
        return rotations[0], positions[0]

    @cached_property
    def volume(self) -> Volume:
        return fit_volume(self.binding, self.reference, self.mesh)

    @cached_property
    def soles(self) -> Soles:
        """Where neither a mesh nor the rest pose shows the floor, the rig's own frames do if it stands in them."""
        rig, calibration = self.binding.rig, self.binding.calibration
        soles = find_soles(self.binding, self.mesh)
        if self.mesh is not None or (soles.is_measured and calibration.has_valid_rest):
            return soles
        toes = calibration.offsets[body.TOES]
        feet = [calibration.bones[foot] for foot in body.FEET[:2]]
        ankle_heights = rig.positions[:, feet] @ calibration.upright[1] * calibration.metres
        thickness = float((ankle_heights.quantile(0.2, 0) + toes[:, 1].clamp(max=0)).min())
        if not -0.005 < thickness < _MAX_SOLE_THICKNESS:
            return soles
        offsets = torch.zeros(3, 2, 3)
        offsets[..., 1] = toes[:, 1].clamp(max=0) - thickness
        offsets[1:, :, 1] -= toes[:, 1]
        return Soles(offsets.flatten(0, 1), True)

    def make_motion(self, clip: Clip) -> RigMotion:
        return RigMotion(clip, self.binding)


def prepare_target_character(
    clip: Clip, bone_map: BoneMap | None, mesh: SkinnedMesh | None, object_count: int = 0
) -> Character:
    """Return the character of any clip of a rig. With a valid rest pose, its motion shows only its hinges."""
    take = prepare_take(clip, bone_map)
    take.binding.require_unambiguous()
    character = prepare_character(take.gap_filled_clip, take.binding, mesh, object_count)
    calibration = replace(character.binding.calibration, has_rolled_trunk=False)  # new motion has no such rolls
    return replace(character, binding=replace(character.binding, calibration=calibration))


def prepare_character(
    clip: Clip, binding: Binding, mesh: SkinnedMesh | None, object_count: int = 0, use_motion: bool = False
) -> Character:
    """`clip` has no gaps, and `binding` is its own. `use_motion` is that of `refine_frames`."""
    rig, skeleton = binding.rig, clip.skeleton
    rotations, translations = skeleton.rest_rotations.copy(), skeleton.rest_translations.copy()
    if mesh is None:  # position channels replace a BVH file's offsets
        is_inner = ~np.isin(np.arange(len(rotations)), rig.ancestors(binding.bones[0]))
        translations[is_inner] = rig.offsets.numpy()[is_inner]
        if not binding.calibration.has_valid_rest:
            rotations = so3.to_wxyz(so3.project(rig.local.mean(0))).numpy()
    reference = clip.with_motion(rotations[None], translations[None], clip.fps)
    return Character(refine_frames(binding, reference, use_motion and mesh is None), reference, mesh, object_count)
