"""The skin of a rig in one pose, as points that its joints carry: for the floor, for balance, and for collisions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.geometry.capsules import DIRECTIONS
from rigflow.mapping.rig_pose import RigPose
from rigflow.mapping.soles import SOLE_JOINTS
from rigflow.mapping.volume import CAPSULE_PARTS, TRUNK_CAPSULES, Volume
from rigflow.motion import body
from rigflow.motion.mesh import SkinnedMesh
from rigflow.retargeting.character import Character, prepare_character
from rigflow.solve.terms.collision import DeepestCollisionTerm
from rigflow.solve.terms.posing import HeightTerm
from rigflow.solve.terms.world import Points

_MIN_TAKE_SAMPLES = 4
_MAX_END_METRES = 0.3  # from a joint to a finger or an end bone; a farther bone is a prop
_END_JOINTS = body.get_joint_indices("Head", "LeftHand", "RightHand") + body.FEET
_CORNERS = DIRECTIONS[(DIRECTIONS != 0).all(1)].sign()
_SHAPE_ERROR_METRES = 0.03  # by which real poses penetrate a body of default girth
MARGIN_METRES = 1e-3  # so that rounding does not move a pose that only touches


class Spheres(NamedTuple):
    joints: Tensor
    offsets: Tensor
    radii: Tensor
    heights: Tensor  # of their centres, in the rig's pose
    head_count: int  # the first ones are the heads of bones


@dataclass(frozen=True, eq=False)
class PoseSkin:
    """With `is_kept`, whatever penetration the pose already has is allowed."""

    rig_pose: RigPose
    mesh: SkinnedMesh | None
    is_kept: bool

    @property
    def has_take(self) -> bool:
        """Whether the rig was bound to more frames than this one."""
        return len(self.rig_pose.binding.rig.positions) >= _MIN_TAKE_SAMPLES

    @cached_property
    def character(self) -> Character:
        return prepare_character(self.rig_pose.frame, self.rig_pose.binding, self.mesh, use_motion=self.has_take)

    @cached_property
    def bone_soles(self) -> tuple[list[int], Tensor]:
        """The bone and the offset of each of SOLE_JOINTS' points."""
        return self.character.soles.convert_to_bones(self.character.binding)

    @cached_property
    def sole_offsets(self) -> Tensor:
        return self._convert_to_joints(SOLE_JOINTS, *self.bone_soles)

    @cached_property
    def sole_positions(self) -> Tensor:
        return self._compute_positions(torch.tensor(SOLE_JOINTS), self.sole_offsets)

    @cached_property
    def soles(self) -> Points:
        """The two heels, and then the two balls."""
        return Points(body.FEET, self.sole_offsets[: len(body.FEET)])

    @cached_property
    def volume(self) -> Volume:
        return replace(self.character, binding=self.rig_pose.binding).volume

    @cached_property
    def sphere_offsets(self) -> Tensor:
        return self._convert_to_joints(self.volume.sphere_joints, self.volume.sphere_bones, self.volume.sphere_offsets)

    @cached_property
    def spheres(self) -> Spheres:
        """They cover the body but for its soles."""
        binding, volume, trunk = (
            self.rig_pose.binding,
            self.volume,
            self.volume.capsules[torch.arange(TRUNK_CAPSULES + 1)],
        )
        joint_by_bone = {bone: joint for joint, bone in enumerate(binding.bones) if bone >= 0}
        for bone, parent in enumerate(binding.rig.skeleton.parents):
            if joint_by_bone.get(parent) in _END_JOINTS:
                joint_by_bone.setdefault(bone, joint_by_bone[parent])
        joints = torch.tensor(list(joint_by_bone.values()))
        offsets = self._convert_to_joints(joints.tolist(), list(joint_by_bone), torch.zeros(len(joints), 3))
        is_near, sphere_joints = offsets.norm(dim=1) < _MAX_END_METRES, torch.tensor(volume.sphere_joints)
        is_above_ankle = ~torch.isin(sphere_joints, torch.tensor(body.FEET))  # a foot's own points ignore its toes
        parts = (
            (joints[is_near], offsets[is_near], torch.zeros(int(is_near.sum()))),
            (sphere_joints[is_above_ankle], self.sphere_offsets[is_above_ankle], volume.sphere_radii[is_above_ankle]),
            (
                torch.tensor(volume.capsule_joints[: TRUNK_CAPSULES + 1]).repeat_interleave(len(_CORNERS)),
                (trunk.centres[:, None] + trunk.cores[:, None] * _CORNERS).flatten(0, 1),
                trunk.radii.repeat_interleave(len(_CORNERS)),
            ),
        )
        joints, offsets, radii = map(torch.cat, zip(*parts, strict=True))
        return Spheres(joints, offsets, radii, self._compute_positions(joints, offsets)[:, 1], len(parts[0][0]))

    @cached_property
    def collision_term(self) -> DeepestCollisionTerm:
        volume, present = self.volume, self.rig_pose.binding.calibration.present
        is_absent = ~present[CAPSULE_PARTS] & body.make_joint_mask(body.LOWER_BODY)[CAPSULE_PARTS]
        min_distances = volume.min_distances.where(~is_absent[:, None], -torch.inf)
        joints = [joint for joint in volume.sphere_slices if present[joint]]
        if self.is_kept:
            rotations, positions = (tensor[None] for tensor in self.rig_pose.pose.world)
            centres = volume.compute_centres(
                rotations, positions, self.sphere_offsets[None], list(volume.sphere_slices)
            )
            margins = volume.compute_distances(rotations, positions, centres)[0] - volume.sphere_radii - min_distances
            for spheres in volume.sphere_slices.values():
                min_distances[:, spheres] += margins[:, spheres].amin(1, keepdim=True).clamp(max=0)
        elif self.mesh is None:
            min_distances -= _SHAPE_ERROR_METRES
        volume = replace(volume, min_distances=min_distances - MARGIN_METRES)
        return DeepestCollisionTerm(volume, self.sphere_offsets[None], joints, 1.0)

    def make_floor_term(self, sole_height: float, other_height: float) -> HeightTerm:
        spheres = self.spheres
        heights = torch.cat([torch.full((len(SOLE_JOINTS),), sole_height), other_height + spheres.radii])
        if self.is_kept:
            heights = heights.minimum(torch.cat([self.sole_positions[:, 1], spheres.heights]))
        joints = torch.cat([torch.tensor(SOLE_JOINTS), spheres.joints])
        return HeightTerm(joints, torch.cat([self.sole_offsets, spheres.offsets]), heights - MARGIN_METRES)

    def _compute_positions(self, joints: Tensor, offsets: Tensor) -> Tensor:
        rotations, positions = self.rig_pose.pose.world
        return positions[joints] + so3.rotate(rotations[joints], offsets)

    def _convert_to_joints(self, joints: list[int], bones: list[int], offsets: Tensor) -> Tensor:
        """Return the offsets in the frames of `joints` of points that are at `offsets` in the frames of `bones`."""
        (bone_rotations, heads), (rotations, positions) = self.rig_pose.bone_world, self.rig_pose.pose.world
        points = self.rig_pose.position_to_body(heads[bones] + so3.rotate(bone_rotations[bones], offsets))
        return so3.rotate(rotations[joints].mT, points - positions[joints])
