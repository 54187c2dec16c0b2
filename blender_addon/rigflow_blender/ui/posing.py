"""The switches that give a pose weight, in the Posing section."""

import bpy

from ..properties.posing import FEET, WeightSettings, get_stance
from ..scene.selection import get_active_armature

_UNBALANCED_POSTURES = {
    "airborne": "in the air",
    "seated": "seated",
    "supported": "not on its feet alone",
    "moving": "in a stride or leaning",
}


def draw_heel_button(row: bpy.types.UILayout, rig: bpy.types.Object, joint: str) -> None:
    pin = rig.rigflow.pins.get(joint)
    if joint in FEET and pin and (pin.position or pin.rotation):
        row.prop(rig, "rigflow_heels", index=FEET.index(joint), text="", icon="MOD_DYNAMICPAINT")


def draw_weight_settings(layout: bpy.types.UILayout, context: bpy.types.Context) -> None:
    settings, rig = context.scene.rigflow_posing, get_active_armature(context)
    row = layout.row(align=True)
    for name in WeightSettings.__annotations__:
        row.prop(settings, name, toggle=True)
    if (
        settings.balance
        and rig.rigflow.show_handles
        and (cause := _UNBALANCED_POSTURES.get(get_stance(rig).get("posture", "")))
    ):
        layout.label(text=f"Not balanced: {cause}", icon="INFO")
    layout.prop(context.scene, "rigflow_floor")
    layout.prop(settings, "show_balance")
