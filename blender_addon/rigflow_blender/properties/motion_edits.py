"""`Action.rigflow_edits`: the edits that made a result of Edit Motion, and the action that they apply to."""

import zlib
from dataclasses import dataclass, fields, replace
from typing import Any

import bpy
import numpy as np
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    FloatProperty,
    FloatVectorProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)

from ..scene import curves
from ..scene.key_sources import list_strips
from .result import StoredAction

JOB = "edit"


@dataclass(frozen=True)
class EditValues:
    """One edit, apart from Blender's data. Times are scene frames, inclusive."""

    kind: str  # "MOVE" for a joint on one frame, "HOLD" for a joint on an object, or "PATH"
    joint: str
    first: float
    last: float  # unused by a move
    ease_in: float = 0
    ease_out: float = 0
    target: bpy.types.Object | None = None  # the object of a hold, or the curve of a path
    # A hold's is in its object's space. A move's is the backend's offset or, until it has been solved, in the world.
    location: tuple[float, ...] = (0, 0, 0)
    rotation: tuple[float, ...] = (1, 0, 0, 0)  # of a hold, in its object's space
    is_offset: bool = False
    use_rotation: bool = False

    @property
    def target_range(self) -> tuple[float, float]:
        return self.first, self.first if self.kind == "MOVE" else self.last

    @property
    def frame_range(self) -> tuple[float, float]:
        return self.first - self.ease_in, self.target_range[1] + self.ease_out


def _on_row_edited(row: Any, context: bpy.types.Context) -> None:
    row.id_data.rigflow_edits.is_outdated = True


def _define_frames(name: str, description: str, **limits: float) -> Any:
    return FloatProperty(name=name, description=description, step=100, precision=0, update=_on_row_edited, **limits)


class EditRow(bpy.types.PropertyGroup):
    """The stored `EditValues`. The ID property "trail" has rows of a frame, and a world position before and after."""

    kind: StringProperty()
    joint: StringProperty()
    first: _define_frames("Frame", "The edit's frame, or the first of a hold or a path")
    last: _define_frames("End", "The last frame of the hold or the path")
    ease_in: _define_frames("Before", "How many earlier frames may change", min=0)
    ease_out: _define_frames("After", "How many later frames may change", min=0)
    target: PointerProperty(type=bpy.types.Object, name="Object", update=_on_row_edited)
    location: FloatVectorProperty()
    rotation: FloatVectorProperty(size=4)
    is_offset: BoolProperty()
    use_rotation: BoolProperty(
        name="Rotate with It", description="Keep the joint's orientation relative to the object", update=_on_row_edited
    )

    def load(self) -> EditValues:
        values = {field.name: getattr(self, field.name) for field in fields(EditValues)}
        return replace(EditValues(**values), location=tuple(self.location), rotation=tuple(self.rotation))

    def read_trail(self) -> np.ndarray:
        return np.array(self.get("trail", ()), np.float32).reshape(-1, 7)


def _jump_to_edit(state: Any, context: bpy.types.Context) -> None:
    if 0 <= state.active < len(state.rows):
        context.scene.frame_set(round(state.rows[state.active].first))


class EditState(bpy.types.PropertyGroup):
    source: PointerProperty(type=StoredAction)
    rows: CollectionProperty(type=EditRow)
    active: IntProperty(name="Edit", description="Click an edit to go to it", default=-1, update=_jump_to_edit)
    is_outdated: BoolProperty()  # a row has changed since the keys were written
    leg_length: FloatProperty()
    checksum: StringProperty()  # of the keys as they were written

    @classmethod
    def register(cls) -> None:
        bpy.types.Action.rigflow_edits = PointerProperty(type=cls)
        bpy.types.WindowManager.rigflow_edit_handles = BoolProperty()
        bpy.types.Scene.rigflow_edit_object = PointerProperty(
            type=bpy.types.Object, name="Object", description="An object to hold a hand to, or a curve to travel along"
        )
        bpy.types.Scene.rigflow_ease = FloatProperty(
            name="Ease Seconds",
            description="How long before and after a new edit the motion may change",
            default=1,
            min=0.1,
            soft_max=3,
        )

    @classmethod
    def unregister(cls) -> None:
        del bpy.types.Action.rigflow_edits, bpy.types.WindowManager.rigflow_edit_handles
        del bpy.types.Scene.rigflow_edit_object, bpy.types.Scene.rigflow_ease

    def store(self, edits: list[EditValues], trails: list[np.ndarray], active: int) -> None:
        self.rows.clear()
        for edit, trail in zip(edits, trails, strict=True):
            row = self.rows.add()
            for name, value in vars(edit).items():
                setattr(row, name, value)
            row["trail"] = trail.ravel().astype(float)
        self["active"], self.is_outdated, self.checksum = active, False, self._compute_checksum()

    def has_modified_keys(self) -> bool:
        """Return whether the keys have changed since the edits wrote them. Solving again would discard that."""
        return self.checksum != self._compute_checksum()

    def _compute_checksum(self) -> str:
        keys = (curves.read_points(curve) for curve in curves.get_action_curves(self.id_data))
        return str(zlib.crc32(np.array([zlib.crc32(points.tobytes()) for points in keys], np.uint32).tobytes()))


def get_edit_state(rig: bpy.types.Object) -> EditState | None:
    """Return the state of the rig's active action, if it is a result of Edit Motion, not accepted, with a source."""
    action = rig.animation_data and rig.animation_data.action
    is_result = action and action.rigflow.job == JOB and not action.rigflow.delivery.kind
    if not (is_result and action.is_editable):
        return None
    has_source = action.rigflow_edits.source.action or list_strips(rig, playing_only=True)
    return action.rigflow_edits if has_source else None


def find_edit_index(edits: list[EditValues], joint: str, frame: float) -> int | None:
    """Return the index of the last of `edits` that gives `joint` a target on `frame`."""
    ranges = {
        index: edit.target_range for index, edit in enumerate(edits) if edit.joint == joint and edit.kind != "PATH"
    }
    return max((index for index, (first, last) in ranges.items() if first - 0.5 < frame < last + 0.5), default=None)


CLASSES = (EditRow, EditState)
