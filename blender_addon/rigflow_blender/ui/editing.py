"""The buttons for loops, joins, root motion, frame rate and animation sets."""

import bpy

from ..operators.editing import SPEED_PROPERTY
from ..scene.selection import get_active_armature
from .scope import draw_animation_set


def draw_editing(layout: bpy.types.UILayout, context: bpy.types.Context) -> None:
    row = layout.row(align=True)
    row.operator("rigflow.make_loop", icon="FILE_REFRESH").search = True
    row.operator("rigflow.make_loop", text="Close as It Is").search = False
    layout.operator("rigflow.join_strips", icon="NLA")

    column = layout.column(align=True)
    row = column.row(align=True)
    for mode, text in (("TRAVELLING", "Travelling"), ("IN_PLACE", "In Place"), ("ROOT_BONE", "Root Bone")):
        row.operator("rigflow.convert_root_motion", text=text).mode = mode
    row = column.row(align=True)
    to_origin = row.operator("rigflow.convert_root_motion", text="To Origin")
    to_origin.to_origin = to_origin.face_forward = True
    row.operator("rigflow.convert_root_motion", text="Trim T-Poses").trim = True
    rig = get_active_armature(context)
    action = rig and rig.animation_data and rig.animation_data.action
    if action and isinstance(speed := action.get(SPEED_PROPERTY), float):
        layout.label(text=f"Speed: {speed:.2f} m/s")
    render = context.scene.render
    layout.operator("rigflow.resample", text=f"Resample to {render.fps / render.fps_base:g} fps").fps = 0
    draw_animation_set(layout, context)
