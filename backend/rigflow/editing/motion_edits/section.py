"""The frames of one group of edits, with their context, on the user's own rig."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from rigflow.denoising.contact_detection import detect_contacts
from rigflow.editing.motion_edits.edits import Edit, JointEdit, shift_edit
from rigflow.editing.motion_edits.goals import make_goals
from rigflow.editing.motion_edits.linearised_flow import compute_flow_covariance
from rigflow.editing.motion_edits.solver import GroupSolver, Solution
from rigflow.geometry import so3
from rigflow.geometry.heading import compute_heading
from rigflow.mapping.conversion import to_body
from rigflow.mapping.rig_motion import RigMotion
from rigflow.mapping.rig_pose import Pose
from rigflow.mapping.take import Take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.motion.contacts import contacts_to_masks
from rigflow.progress import Progress
from rigflow_protocol.contacts import Contact

_CONTEXT_SECONDS = 1  # for the priors
_MARGIN_FRAMES = 2  # unchanged frames on each side, with which the solver sees a change of velocity
_TOLERANCE_METRES = 2e-3


class Section:
    """What does not depend on the targets is computed once, so that a drag can solve many times."""

    def __init__(self, take: Take, frames: range, contacts: Sequence[Contact], context: Context) -> None:
        """`frames` of the take's whole clip may change. `contacts` are the user's corrections of the detected ones."""
        clip, self.frames = take.gap_filled_clip, frames

        def add_margin(frame_count: int) -> slice:
            return slice(max(frames.start - frame_count, take.calibration_frame_count), frames.stop + frame_count)

        outer, inner = add_margin(max(round(_CONTEXT_SECONDS * clip.fps), _MARGIN_FRAMES)), add_margin(_MARGIN_FRAMES)
        motion, self.start = to_body(clip[outer], take.binding), inner.start
        planted, free = (mask[outer] for mask in contacts_to_masks(contacts, len(clip)))
        planted = (detect_contacts(motion, clip.fps, context) | planted) & ~free
        covariance = compute_flow_covariance(motion, _shift_range(frames, -outer.start), clip.fps, context)
        pose, cropped = (
            RigMotion(clip[outer], take.binding).pose,
            slice(inner.start - outer.start, inner.stop - outer.start),
        )
        goals, self.rig_motion = (
            make_goals(pose, planted, motion.present, clip.fps)[cropped],
            RigMotion(clip[inner], take.binding),
        )
        self._solver = GroupSolver(pose[cropped], goals, _shift_range(frames, -self.start), covariance, clip.fps)

    def solve(self, edits: Sequence[Edit], is_movable: Tensor, is_live: bool, progress: Progress) -> "EditedSection":
        shifted = [shift_edit(edit, -self.start) for edit in edits]
        return EditedSection(self, list(edits), self._solver.solve(shifted, is_movable, is_live, progress))


@dataclass(frozen=True, eq=False)
class EditedSection:
    """Frame numbers and lengths that its methods take or return are those of the take's whole clip."""

    section: Section
    edits: list[Edit]
    solution: Solution

    def to_clip(self, root_motion_bone: int) -> Clip:
        """Return the section's `frames`."""
        clip = self.section.rig_motion.to_clip(self.solution.pose, root_motion_bone)
        return clip[self._get_slice(self.section.frames)]

    def compute_positions(self, pose: Pose, frames: range) -> Tensor:
        """Return the joints' world positions (frames, joints, 3) in `pose`, a version of the section's."""
        calibration = self.section.rig_motion.binding.calibration
        return pose.world[1][self._get_slice(frames)] @ calibration.upright / calibration.metres

    def compute_heading_offset(self, edit: JointEdit) -> Tensor:
        """Return the first target of `edit`, which must have positions, in the space "heading_offset"."""
        pose = self.solution.unedited
        edit = shift_edit(edit, -self.section.start).to_world(pose)
        assert edit.positions is not None
        offset = edit.positions[0] - pose.world[1][edit.indices[0], edit.joint]
        return offset @ compute_heading(pose.rotations[edit.indices[0], 0])

    def list_shortfalls(self) -> list[tuple[str, int, float]]:
        """Return the joint, the worst frame and the distance of each edit that is not met."""
        shortfalls, metres = [], self.section.rig_motion.binding.calibration.metres
        goals, positions = self.solution.goals, self.solution.pose.world[1]
        distances = so3.length(positions - goals.positions - goals.offsets) * goals.is_target[..., 0]
        for name, (distance, frame) in zip(body.NAMES, zip(*distances.max(0), strict=True), strict=True):
            if distance > _TOLERANCE_METRES:
                shortfalls.append((name, int(frame) + self.section.start, float(distance) / metres))
        return shortfalls

    def _get_slice(self, frames: range) -> slice:
        return slice(frames.start - self.section.start, frames.stop - self.section.start)


def _shift_range(frames: range, frame_count: int) -> range:
    return range(frames.start + frame_count, frames.stop + frame_count)
