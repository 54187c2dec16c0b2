"""Ground's controls, and its button beside a notice."""

import bpy

from rigflow_protocol.ground import GROUND_NOTICE

from ..properties.ground import OPTIONS, get_ground_state
from ..scene.selection import get_active_armature
from .widgets import draw_paragraph


def draw_ground(layout: bpy.types.UILayout, context: bpy.types.Context) -> None:
    """Draw the button and the floor object. For an active result, add each assumption and a button for the other."""
    layout.operator("rigflow.align_to_ground", icon="VIEW_PERSPECTIVE")
    layout.prop(context.scene, "rigflow_floor")
    if not (state := get_ground_state(get_active_armature(context))):
        return
    if not state.notes:
        layout.label(text="It was on the floor already")
    for note in state.notes:
        draw_paragraph(box := layout.box(), context, note.name)
        if note.option:
            button = box.operator("rigflow.align_to_ground", text=f"Assume {note.alternative}")
            button.again = True
            for name in OPTIONS:
                setattr(button, name, (note.choice if name == note.option else getattr(state, name)).upper())


def draw_note(layout: bpy.types.UILayout, context: bpy.types.Context, note: str) -> None:
    """Draw a note of What Was Found, with Ground's button if that fixes it."""
    draw_paragraph(layout, context, note)
    if note.endswith(GROUND_NOTICE):
        layout.operator("rigflow.align_to_ground", icon="VIEW_PERSPECTIVE")
