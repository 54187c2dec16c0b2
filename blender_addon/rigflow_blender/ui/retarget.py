"""The panel's part for Retarget."""

import bpy

from ..operators.retarget import RetargetMotion, list_sources
from ..scene.selection import get_active_armature
from .widgets import draw_paragraph

_MAX_ROWS = 6


def draw_retarget(layout: bpy.types.UILayout, context: bpy.types.Context) -> None:
    """Draw a row for each possible source, with a button for its take and one for all its actions."""
    sources = list_sources(context, get_active_armature(context))
    for source in sources[:_MAX_ROWS]:
        row = layout.row(align=True)
        row.operator(RetargetMotion.bl_idname, text=f"From {source.name}", icon="ARMATURE_DATA").source = source.name
        button = row.operator(RetargetMotion.bl_idname, text="", icon="ACTION")
        button.source, button.all_actions = source.name, True
    if not 0 < len(sources) <= _MAX_ROWS:
        draw_paragraph(layout, context, "Select the armature that has the take, and then this rig.")
