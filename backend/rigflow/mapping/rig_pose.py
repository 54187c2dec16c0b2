"""Exact conversion of one frame of a rig to a pose of the canonical body, and of other poses back to the rig."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.geometry import kinematics, so3
from rigflow.mapping.binding import Binding
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.motion.skeleton_template import HUMAN, SkeletonTemplate


@dataclass(frozen=True, eq=False)
class Pose:
    """A pose, or one for each frame. Tangents are flat: each joint's rotation vector, then the root's translation."""

    rotations: Tensor  # (..., joints, 3, 3)
    root: Tensor  # (..., 3)
    offsets: Tensor  # (..., joints, 3)
    template: SkeletonTemplate = HUMAN

    def __getitem__(self, frames: int | slice | Tensor) -> "Pose":
        pose = Pose(self.rotations[frames], self.root[frames], self.offsets[frames], self.template)
        if "world" in vars(self):  # forward kinematics is the main cost of a long take
            vars(pose)["world"] = self.world[0][frames], self.world[1][frames]
        return pose

    def translate(self, translation: Tensor) -> "Pose":
        pose = replace(self, root=self.root + translation)
        if "world" in vars(self):
            vars(pose)["world"] = self.world[0], self.world[1] + translation[..., None, :]
        return pose

    def apply_step(self, tangent: Tensor) -> "Pose":
        rotations = self.rotations @ so3.exp(tangent[..., :-3].unflatten(-1, (-1, 3)))
        return replace(self, rotations=rotations, root=self.root + tangent[..., -3:])

    def compute_tangent(self, other: "Pose") -> Tensor:
        return torch.cat([so3.log(self.rotations.mT @ other.rotations).flatten(-2), other.root - self.root], -1)

    @cached_property
    def world(self) -> tuple[Tensor, Tensor]:
        rotations, positions = kinematics.forward(self.rotations, self.offsets, self.template.parents)
        return rotations, positions + self.root[..., None, :]


def make_pose(world: Tensor, positions: Tensor) -> Pose:
    """Return the pose of the canonical body with these `world` rotations and exactly these `positions`."""
    parents = body.PARENT_OR_SELF
    offsets = so3.rotate(world[..., parents, :, :].mT, positions - positions[..., parents, :])
    return Pose(kinematics.to_local(world, body.PARENTS), positions[..., 0, :], offsets)


class RigPose:
    """Bones between joints keep their rotations, and so are rigid parts of their parent joint."""

    def __init__(self, frame: Clip, binding: Binding, root_motion_bone: int | None = None) -> None:
        """`root_motion_bone` receives the root's translation, and defaults to the binding's."""
        self.frame, self.binding, self._calibration = frame, binding, binding.calibration
        self.root_motion_bone = binding.root_motion_bone if root_motion_bone is None else root_motion_bone
        self._joints = [joint for joint, bone in enumerate(binding.bones) if bone >= 0]
        self.bones = [binding.bones[joint] for joint in self._joints]

        rotations, positions = (tensor[0] for tensor in frame.world())
        self.bone_world = rotations, positions
        bones, calibration = list(self._calibration.bones), self._calibration
        world, body_positions = (
            self.rotation_to_body(rotations[bones], slice(None)),
            self.position_to_body(positions[bones]),
        )
        self.pose = make_pose(world, body_positions)
        absent_toes = [toe for toe in body.TOES if not calibration.present[toe]]
        self.pose.offsets[absent_toes] = calibration.offsets[absent_toes]

        # A bone's local rotation is the product of a fixed rotation, its joint's rotation, and another fixed one.
        parents = kinematics.get_parent_rotations(rotations, frame.skeleton.parents)
        self._pre_rotations = (
            parents[bones].mT @ calibration.upright.T @ kinematics.get_parent_rotations(world, body.PARENTS)
        )[self._joints]
        self._to_root_translation = parents[self.root_motion_bone].T @ calibration.upright.T / calibration.metres

    def find_joint(self, name: str) -> int:
        """Return the index of the joint that is mapped to the bone `name`, or else of the joint `name`."""
        bone_map = {name: bone for name, bone in self.binding.bone_map.items() if name in body.NAMES}
        joint_name = next((joint for joint, bone in bone_map.items() if bone == name), name)
        if not bone_map.get(joint_name):
            valid_names = ", ".join(joint for joint, bone in bone_map.items() if bone)
            raise RigFlowError(f"{name!r} is not a joint of this rig's body; use one of {valid_names}")
        return body.NAMES.index(joint_name)

    def position_to_body(self, positions: Tensor) -> Tensor:
        return positions @ self._calibration.upright.T * self._calibration.metres

    def rotation_to_body(self, rotations: Tensor, joints: int | slice) -> Tensor:
        """Return canonical world rotations, given the world `rotations` of the bones of `joints`."""
        return self._calibration.upright @ rotations @ self._calibration.frames[joints]

    def to_clip(self, pose: Pose, fingers: Clip | None = None) -> Clip:
        """Return the frame in `pose`, with the other bones' rotations from `fingers`, if that is given.

        Joints that did not change keep their exact values.
        """
        rotations = self._pre_rotations @ (pose.rotations @ self._calibration.frames.mT)[self._joints]
        rotated = (self.frame if fingers is None else fingers).with_bones(
            dict(zip(self.bones, rotations[:, None], strict=True))
        )
        translations = self.frame.translations.copy()
        if (translation := pose.root - self.pose.root).norm() > 1e-5:
            translations[0, self.root_motion_bone] += (self._to_root_translation @ translation).numpy()
        return replace(rotated, translations=translations)
