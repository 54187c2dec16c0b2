"""The takes that the tools run on, and the summary of the last run on several."""

import bpy

from ..operators.feedback import format_sentence
from .lists import ActionList
from .widgets import draw_paragraph


def draw_scope(layout: bpy.types.UILayout, context: bpy.types.Context) -> None:
    settings = context.scene.rigflow
    layout.prop(settings, "scope")
    if settings.scope == "CHOSEN_ACTIONS":
        layout.template_list(ActionList.bl_idname, "", bpy.data, "actions", settings, "action_index", rows=5)
    if settings.scope != "ACTIVE":
        _draw_summary(layout, context)


def draw_animation_set(layout: bpy.types.UILayout, context: bpy.types.Context) -> None:
    settings, column = context.scene.rigflow, layout.column(align=True)
    for names in (("use_clean", "use_ground", "use_retarget"), ("use_loop", "use_reduce")):
        row = column.row(align=True)
        for name in names:
            row.prop(settings, name, toggle=True)
    column.operator("rigflow.make_animation_set", icon="ACTION")
    if settings.scope == "ACTIVE":  # otherwise it is under Takes
        _draw_summary(layout, context)


def _draw_summary(layout: bpy.types.UILayout, context: bpy.types.Context) -> None:
    for line in context.scene.rigflow.summary.splitlines():
        draw_paragraph(layout, context, format_sentence(line))
