"""The contents of the Review and Deliver stages."""

from typing import Any

import bpy

from ..operators.feedback import format_sentence
from ..properties.contacts import get_take_contacts
from ..properties.lookup import get_delivered_action
from ..properties.quality import get_quality
from ..scene.actions import get_active_action, is_cleaned_active
from ..scene.key_sources import list_strips
from .ground import draw_note
from .lists import FindingList
from .widgets import draw_main_button, draw_paragraph, format_frame_range

_QUALITY_LABELS = {
    "score": "Score",
    "noise": "Noise °",
    "foot_slide": "Slide cm/s",
    "dead_limbs": "Dead limbs %",
    "repeated_frames": "Repeated %",
    "dropped_frames": "Dropped %",
    "outliers": "Outliers %",
    "floor_penetration": "In floor mm",
    "correction": "Correction mm",
}


def has_editable_result(rig: bpy.types.Object) -> bool:
    """Return whether the rig plays a result or its original, and not a copy of the result in the NLA."""
    return is_cleaned_active(rig) or bool(rig.rigflow.get_result() and not get_delivered_action(rig))


def draw_playing_action(layout: bpy.types.UILayout, context: bpy.types.Context, rig: bpy.types.Object) -> None:
    action, strips = get_active_action(rig).action, list_strips(rig, playing_only=True)
    if action:
        layout.label(text=action.name + " over the NLA" * bool(strips), icon="ACTION")
    elif strips:
        layout.label(text=" + ".join(dict.fromkeys(strip.action.name for strip in strips)), icon="NLA")
    else:
        layout.label(text="No animation", icon="ACTION")
    if (contacts := get_take_contacts(rig)) and contacts.warning:
        draw_paragraph(layout.box(), context, format_sentence(contacts.warning))


def draw_comparison(layout: bpy.types.UILayout, context: bpy.types.Context, rig: bpy.types.Object) -> None:
    if has_editable_result(rig):
        row, is_cleaned = layout.row(align=True), is_cleaned_active(rig)
        row.scale_y = 1.4
        row.operator("rigflow.flip", text="Original", depress=not is_cleaned).show = "ORIGINAL"
        row.operator("rigflow.flip", text="Cleaned", depress=is_cleaned).show = "CLEANED"
        row.operator("rigflow.toggle_ghost", text="", icon="GHOST_ENABLED", depress=bool(rig.rigflow.ghost))
        if error := rig.rigflow.get_result().correction_error:
            draw_paragraph(layout.box(), context, format_sentence(error))
        return
    layout.label(text="The result is in the NLA" if get_delivered_action(rig) else "No result yet")
    if rig.rigflow.ghost:
        layout.operator("rigflow.toggle_ghost", icon="GHOST_ENABLED", depress=True)


def draw_quality(layout: bpy.types.UILayout, rig: bpy.types.Object) -> None:
    before, after = get_quality(rig)
    rows: list[tuple[str, ...]] = [("", "Before", "After")] if rig.rigflow.get_result() and (before or after) else []
    for name in before | after:
        values = (_format_figure(figures.get(name)) for figures in (before, after))
        rows.append((_QUALITY_LABELS.get(name, name), *values))
    column = layout.column(align=True)
    for label, *texts in rows:
        split = column.split(factor=0.54, align=True)
        split.label(text=label)
        row = split.row(align=True)
        for text in texts:
            row.label(text=text)
    layout.operator("rigflow.measure_quality", icon="VIEWZOOM")


def _format_figure(value: float | None) -> str:
    return "" if value is None else f"{value:.{0 if value >= 100 else 1}f}"


def draw_findings(layout: bpy.types.UILayout, context: bpy.types.Context, result: Any) -> None:
    for note in result.notes.splitlines():
        draw_note(layout.box(), context, note)
    if not result.findings:
        layout.label(text="No faults, apart from any noise")
        return
    layout.template_list(FindingList.bl_idname, "", result, "findings", result, "finding", rows=4)
    if 0 <= result.finding < len(result.findings):
        finding = result.findings[result.finding]
        layout.label(text=f"{finding.name}, frames {format_frame_range(finding.first, finding.last)}")


def draw_strengths(layout: bpy.types.UILayout, result: Any) -> None:
    if (settings := result.settings).is_set:
        scope = f", {format_frame_range(settings.frame_start, settings.frame_end)}" * settings.use_range
        layout.label(text=f"Cleaned at {settings.strength:.2f}{scope}{', selected bones' * settings.selected_only}")
    for index, strength in enumerate(result.strengths):
        column = layout.column(align=True)
        row = column.row(align=True)
        row.prop(strength, "limb", text="")
        row.prop(strength, "use_range", text="", icon="PREVIEW_RANGE")
        row.operator("rigflow.remove_strength", text="", icon="X").index = index
        column.prop(strength, "strength")
        if strength.use_range:
            row = column.row(align=True)
            row.prop(strength, "first", text="")
            row.prop(strength, "last", text="")
    layout.operator_menu_enum("rigflow.add_strength", "limb", icon="ADD")


def draw_delivery(layout: bpy.types.UILayout, rig: bpy.types.Object) -> None:
    result, delivered = rig.rigflow.get_result(), get_delivered_action(rig)
    if delivered or (result and result.delivery.kind):
        draw_main_button(layout, "rigflow.restore_original", "LOOP_BACK")
        for strip in list_strips(rig):
            if strip.action == delivered and delivered.rigflow.delivery.kind == "LAYER":
                layout.prop(strip, "influence", slider=True)
        return
    column = layout.column()
    column.enabled = bool(result)
    draw_main_button(column, "rigflow.accept_result", "CHECKMARK")
    column.operator("rigflow.write_layer", icon="NLA_PUSHDOWN")
