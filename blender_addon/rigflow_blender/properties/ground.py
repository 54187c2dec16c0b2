"""`Action.rigflow_ground`: what Ground assumed for a result. `Scene.rigflow_floor`: the object that it stands on."""

from typing import Any

import bpy
from bpy.props import CollectionProperty, PointerProperty, StringProperty

from .result import StoredAction

OPTIONS = ("tilt", "drift", "path")


class GroundNote(bpy.types.PropertyGroup):
    """`name` is the text. With `option` set to `choice`, Ground assumes `alternative` instead."""

    option: StringProperty()
    choice: StringProperty()
    alternative: StringProperty()


class GroundState(bpy.types.PropertyGroup):
    source: PointerProperty(type=StoredAction)  # the action that was grounded
    notes: CollectionProperty(type=GroundNote)
    tilt: StringProperty(default="auto")
    drift: StringProperty(default="auto")
    path: StringProperty(default="auto")

    @classmethod
    def register(cls) -> None:
        bpy.types.Action.rigflow_ground = PointerProperty(type=cls)
        bpy.types.Scene.rigflow_floor = PointerProperty(
            type=bpy.types.Object,
            name="Floor",
            description="The object on which Ground starts a take. Without one, its lowest level is put at height 0",
            poll=lambda _, candidate: candidate.type != "ARMATURE",
        )

    @classmethod
    def unregister(cls) -> None:
        del bpy.types.Action.rigflow_ground, bpy.types.Scene.rigflow_floor

    def store_notes(self, notes: list[dict[str, Any]]) -> None:
        self.notes.clear()
        for note in notes:
            row = self.notes.add()
            row.name, row.option, row.choice, row.alternative = (
                note[key] for key in ("text", "option", "choice", "alternative")
            )


def get_ground_state(rig: bpy.types.Object) -> GroundState | None:
    """Return the state of the rig's active action, if that is a result of Ground."""
    action = rig.animation_data and rig.animation_data.action
    return action.rigflow_ground if action and action.rigflow.job == "ground" else None


CLASSES = (GroundNote, GroundState)
