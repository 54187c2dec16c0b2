"""A take while it is being edited: edits from the clip's units and axes, and the result back on its bones."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rigflow.editing.motion_edits.edits import Edit, JointEdit, PathEdit, Space, group_edits
from rigflow.editing.motion_edits.section import EditedSection, Section
from rigflow.errors import RigFlowError
from rigflow.geometry import so3
from rigflow.mapping.rig_pose import RigPose
from rigflow.mapping.take import MIN_FRAMES, Take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow_protocol.contacts import Contact

_MAX_METRES = 1e5  # beyond this, float32 resolves no centimetres


class EditSession:
    def __init__(self, take: Take, contacts: Sequence[Contact] = (), root_motion_bone: int | None = None) -> None:
        """`root_motion_bone` receives the root's translation, and defaults to the binding's."""
        if len(take.clip) < MIN_FRAMES:
            raise RigFlowError(f"the take has {len(take.clip)} frames; give {MIN_FRAMES} or more, or pose one frame")
        take.binding.require_unambiguous()
        self.take, self._contacts = take, contacts
        self._rig_pose = RigPose(take.clip[:1], take.binding, root_motion_bone)
        self.root_motion_bone = self._rig_pose.root_motion_bone
        self._sections: dict[range, Section] = {}

    def make_joint_edit(
        self,
        frames: range,
        name: str,
        indices: Tensor,
        positions: Tensor | None,
        quaternions: Tensor | None,
        space: Space = "world",
    ) -> JointEdit:
        """`positions` are in the clip's units and axes, but for a heading offset. `quaternions` are the bone's."""
        joint, frames = self._rig_pose.find_joint(name), self._exclude_calibration(frames)
        if indices[0] < frames.start or indices[-1] >= frames.stop:
            raise RigFlowError(f"a target of {name!r} is outside the frames that may change; move it inside them")
        if quaternions is not None and not quaternions.any(1).all():
            raise RigFlowError(f"an orientation of {name!r} is zero; give a WXYZ quaternion")
        if positions is not None:
            positions = _validate_positions(
                name, positions if space == "heading_offset" else self._rig_pose.position_to_body(positions)
            )
        rotations = None if quaternions is None else self._rig_pose.rotation_to_body(so3.from_wxyz(quaternions), joint)
        return JointEdit(frames, joint, indices, positions, rotations, space)

    def make_path_edit(self, frames: range, points: Tensor) -> PathEdit:
        if len(points) < 2:
            raise RigFlowError(f"the path has {len(points)} points; give 2 or more")
        points = _validate_positions("path", self._rig_pose.position_to_body(points))
        return PathEdit(self._exclude_calibration(frames), points)

    def solve(self, edits: Sequence[Edit], context: Context, is_live: bool = False) -> list[EditedSection]:
        """If `is_live`, solve only the last edit's group, approximately and from its previous solution."""
        groups = [item for item in group_edits(edits).items() if not is_live or edits[-1] in item[1]]
        results = []
        for index, (frames, group) in enumerate(groups):
            step = context.scale_progress(index / len(groups), (index + 1) / len(groups))
            if frames not in self._sections:
                self._sections[frames] = Section(self.take, frames, self._contacts, step.scale_progress(0, 0.2))
            progress = step.scale_progress(0.2, 1).progress
            results.append(self._sections[frames].solve(group, self._select_movable_parts(group), is_live, progress))
        self._sections = {frames: self._sections[frames] for frames, _ in groups}
        return results

    def to_clip(self, sections: Sequence[EditedSection]) -> Clip:
        """Return the take's original with the values that changed. All others are kept exactly, gaps included."""
        result, gap_filled = self.take.original.copy(), self.take.gap_filled_clip
        for edited in sections:
            frames = slice(edited.section.frames.start, edited.section.frames.stop)
            clip = edited.to_clip(self.root_motion_bone)
            for name in ("rotations", "translations"):
                new, old = getattr(clip, name), getattr(gap_filled, name)[frames]
                np.copyto(getattr(result, name)[frames], new, where=(new != old).any(2, keepdims=True))
        return result

    def _select_movable_parts(self, edits: Sequence[Edit]) -> Tensor:
        """Return (PARTS,) bool. A bone without animation stays so, unless it is a limb's or has a target."""
        binding, joints = self.take.binding, [edit.joint for edit in edits if isinstance(edit, JointEdit)]
        is_required = body.make_joint_mask([*joints, *(joint for limb in body.LIMBS for joint in limb)])
        is_animated = torch.from_numpy(binding.rig.has_rotation[list(binding.calibration.bones)])
        if not is_animated[body.CHAINS[0]].any():
            is_animated[:] = True
        is_root_movable = binding.has_root_motion or 0 in joints
        return torch.cat([(is_animated | is_required) & binding.calibration.present, torch.tensor([is_root_movable])])

    def _exclude_calibration(self, frames: range) -> range:
        if frames.stop <= self.take.calibration_frame_count:
            raise RigFlowError("those frames hold a calibration pose; give frames of the motion after it")
        return range(max(frames.start, self.take.calibration_frame_count), frames.stop)


def _validate_positions(name: str, positions: Tensor) -> Tensor:
    if positions.abs().max() > _MAX_METRES:
        raise RigFlowError(f"{name!r} is given a position over {_MAX_METRES / 1000:g} km away; use the take's units")
    return positions
