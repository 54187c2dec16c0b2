"""Layout elements that several panels use."""

import textwrap

import bpy


def draw_paragraph(layout: bpy.types.UILayout, context: bpy.types.Context, text: str) -> None:
    column = layout.column(align=True)
    column.scale_y = 0.8
    for line in textwrap.wrap(text, max(int(context.region.width / context.preferences.system.ui_scale / 7.2) - 4, 12)):
        column.label(text=line)


def draw_variation_buttons(
    layout: bpy.types.UILayout, settings: bpy.types.PropertyGroup, operator: str, text: str
) -> None:
    """Draw a button for variation 0, the most probable result, and two for the previous and the next variation."""
    row = layout.row(align=True)
    row.operator(operator, text=text).variation = 0
    row.operator(operator, text="", icon="TRIA_LEFT").variation = max(settings.variation - 1, 0)
    row.operator(operator, text="", icon="TRIA_RIGHT").variation = settings.variation + 1


def format_frame_range(first: float, last: float) -> str:
    return f"{first:.0f}" if abs(last - first) < 0.5 else f"{first:.0f}-{last:.0f}"


def draw_main_button(layout: bpy.types.UILayout, operator: str, icon: str) -> None:
    row = layout.row()
    row.scale_y = 1.4
    row.operator(operator, icon=icon)


def draw_frame_range(layout: bpy.types.UILayout, settings: bpy.types.PropertyGroup) -> None:
    layout.prop(settings, "use_range")
    if settings.use_range:
        row = layout.row(align=True)
        row.prop(settings, "frame_start")
        row.prop(settings, "frame_end")
