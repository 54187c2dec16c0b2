"""The Edit Motion section of the sidebar, with its list of edits."""

from typing import Any

import bpy

from ..properties.motion_edits import get_edit_state
from ..scene.selection import get_active_armature
from .base_panels import Details
from .edit_overlays import has_edit_handles
from .widgets import draw_paragraph, format_frame_range

_ICONS = {"MOVE": "VIEW_PAN", "HOLD": "CON_CHILDOF", "PATH": "CON_FOLLOWPATH"}


class EditList(bpy.types.UIList):
    bl_idname = "RIGFLOW_UL_edits"

    def draw_item(
        self,
        context: bpy.types.Context,
        layout: bpy.types.UILayout,
        data: Any,
        item: Any,
        icon: int,
        active: Any,
        active_name: str,
    ) -> None:
        row, name = layout.row(align=True), "Path" if item.kind == "PATH" else item.joint
        row.label(text=f"{format_frame_range(*item.load().target_range)} {name}", icon=_ICONS[item.kind])
        row.operator("rigflow.remove_edit", text="", icon="X", emboss=False).index = list(data.rows).index(item)


class EditPanel(Details):
    bl_idname = "RIGFLOW_PT_edit"
    bl_label = "Edit Motion"
    bl_parent_id = "RIGFLOW_PT_clean"

    def draw(self, context: bpy.types.Context) -> None:
        layout, scene = self.layout, context.scene
        layout.operator("rigflow.toggle_edit_handles", icon="VIEW_PAN", depress=has_edit_handles(context))
        layout.prop(scene, "rigflow_ease")
        layout.prop(scene, "rigflow_edit_object")
        if target := scene.rigflow_edit_object:
            row = layout.row(align=True)
            for side in ("Left", "Right"):
                button = row.operator("rigflow.edit_motion", text=f"Hold {side}", icon=_ICONS["HOLD"])
                button.joint, button.hold = f"{side}Hand", target.name
            if target.type == "CURVE":
                layout.operator("rigflow.edit_motion", text="Follow as Path", icon=_ICONS["PATH"]).path = target.name
        if state := get_edit_state(get_active_armature(context)):
            layout.template_list("RIGFLOW_UL_edits", "", state, "rows", state, "active", rows=3)
            if 0 <= state.active < len(state.rows):
                _draw_edit(layout.column(align=True), state.rows[state.active])
            if state.is_outdated:
                draw_paragraph(layout, context, "The motion does not show these changes yet.")
            layout.operator("rigflow.edit_motion", text="Update", icon="FILE_REFRESH", depress=state.is_outdated)


def _draw_edit(layout: bpy.types.UILayout, edit: Any) -> None:
    row = layout.row(align=True)
    row.prop(edit, "first", text="Frame" if edit.kind == "MOVE" else "Start")
    if edit.kind != "MOVE":
        row.prop(edit, "last")
        layout.prop(edit, "target", text="")
    if edit.kind != "PATH":
        row = layout.row(align=True)
        row.prop(edit, "ease_in")
        row.prop(edit, "ease_out")
    if edit.kind == "HOLD":
        layout.prop(edit, "use_rotation")
