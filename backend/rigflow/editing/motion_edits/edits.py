"""The edits of a take, and the groups of overlapping ones that are solved together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from torch import Tensor

from rigflow.geometry import so3
from rigflow.geometry.heading import compute_heading
from rigflow.mapping.rig_pose import Pose

# An offset is from the joint's unedited position. In the axes of the body's heading, it follows a bent path.
Space = Literal["world", "world_offset", "heading_offset"]


@dataclass(frozen=True, eq=False)
class JointEdit:
    """Targets for one joint of the canonical body, in its axes and in metres."""

    frames: range  # that may change
    joint: int
    indices: Tensor  # (targets,) frames, ascending
    positions: Tensor | None = None  # (targets, 3)
    rotations: Tensor | None = None  # (targets, 3, 3), in the world
    space: Space = "world"

    def to_world(self, pose: Pose) -> "JointEdit":
        """Return the edit with world positions. `pose` is the unedited one."""
        if self.positions is None or self.space == "world":
            return self
        offsets = self.positions
        if self.space == "heading_offset":
            offsets = so3.rotate(compute_heading(pose.rotations[self.indices, 0]), offsets)
        return replace(self, positions=pose.world[1][self.indices, self.joint] + offsets, space="world")


@dataclass(frozen=True, eq=False)
class PathEdit:
    """A polyline for the root to follow."""

    frames: range
    points: Tensor  # (points, 3); their heights are ignored


Edit = JointEdit | PathEdit
EditKind = TypeVar("EditKind", bound=Edit)


def shift_edit(edit: EditKind, frame_count: int) -> EditKind:
    """Return `edit` with `frame_count` added to its frame numbers."""
    frames = range(edit.frames.start + frame_count, edit.frames.stop + frame_count)
    if isinstance(edit, PathEdit):
        return replace(edit, frames=frames)
    return replace(edit, frames=frames, indices=edit.indices + frame_count)


def group_edits(edits: Sequence[Edit]) -> dict[range, list[Edit]]:
    """Return the edits by the union of their overlapping frame ranges. Each group keeps their order."""
    unions: list[range] = []
    for frames in sorted((edit.frames for edit in edits), key=lambda frames: frames.start):
        if unions and frames.start <= unions[-1].stop:
            unions[-1] = range(unions[-1].start, max(unions[-1].stop, frames.stop))
        else:
            unions.append(frames)
    return {union: [edit for edit in edits if edit.frames.start in union] for union in unions}
