"""Exact conversion of a whole take to poses of the canonical body, and of solved poses back to the rig."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.mapping.binding import Binding
from rigflow.mapping.conversion import compute_chain_pose, compute_frames
from rigflow.mapping.rig_pose import Pose, make_pose
from rigflow.motion import body
from rigflow.motion.clip import Clip


class RigMotion:
    """`pose` has the rig's own joint positions on every frame, as each frame has its own offsets.

    Bones between joints keep their local rotations. Absent legs and toes have their default offsets.
    """

    def __init__(self, clip: Clip, binding: Binding) -> None:
        self.clip, self.binding, calibration = clip, binding, binding.calibration
        self._local, world, positions = compute_chain_pose(clip, binding)
        self._frames = compute_frames(binding, world, positions)
        indices = [binding.chain.index(bone) for bone in calibration.bones]
        self.pose = make_pose(
            calibration.upright @ world[:, indices] @ self._frames,
            positions[:, indices] @ calibration.upright.T * calibration.metres,
        )
        absent = [joint for joint in body.LOWER_BODY if not calibration.present[joint]]
        self.pose.offsets[:, absent] = calibration.offsets[absent]

    @cached_property
    def bone_world(self) -> tuple[Tensor, Tensor]:
        """The world pose of all the clip's bones, in its own axes and units."""
        return self.clip.world()

    def to_clip(self, pose: Pose, root_motion_bone: int | None = None) -> Clip:
        """Return the clip in `pose`. `root_motion_bone` receives the root's translation; by default the binding's."""
        binding, calibration, parents = self.binding, self.binding.calibration, self.clip.skeleton.parents
        targets = calibration.upright.T @ pose.world[0] @ self._frames.mT
        changed: dict[int, Tensor] = {}
        world = {-1: torch.eye(3)}
        for bone, local in zip(binding.chain, self._local.unbind(1), strict=True):
            if bone in binding.bones:
                world[bone] = targets[:, binding.bones.index(bone)]
                changed[bone] = world[parents[bone]].mT @ world[bone]
            else:
                world[bone] = world[parents[bone]] @ local
        bone = binding.root_motion_bone if root_motion_bone is None else root_motion_bone
        translation = (pose.root - self.pose.root) @ calibration.upright / calibration.metres
        translations = self.clip.translations.copy()
        translations[:, bone] += so3.rotate(world[parents[bone]].mT, translation).numpy()
        return replace(self.clip.with_bones(changed), translations=translations)
