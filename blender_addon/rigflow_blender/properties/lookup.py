"""Find the result that belongs to what a rig plays."""

from typing import Any

import bpy

from ..scene.actions import get_active_action, is_cleaned_active
from ..scene.key_sources import get_key_source, list_strips
from ..scene.selection import get_active_armature


def get_result(rig: bpy.types.Object) -> Any:
    """Return the `ResultState` of the active action, of the result in the NLA, or of the active action's result."""
    active = get_active_action(rig)
    if is_cleaned_active(rig):
        return active.action.rigflow
    if delivered := get_delivered_action(rig):
        return delivered.rigflow.delivery.result.rigflow
    # An action's newest result is the default. An NLA has no identity, so only the rig's last result can be its result.
    others = [action for action in bpy.data.actions if active.action and action.is_property_set("rigflow")]
    others.sort(key=lambda action: -action.rigflow.serial)
    for action in filter(None, (rig.rigflow.last_result, *others)):
        result, slots = action.rigflow, getattr(active.action, "slots", {})
        is_other_slot = result.original.slot != active.slot and slots.get(result.original.slot)
        if result.job and result.original.action == active.action and not is_other_slot:
            return result if active.action or list_strips(rig, playing_only=True) else None
    return None


def get_delivered_action(rig: bpy.types.Object) -> bpy.types.Action | None:
    """Return the accepted action or the additive layer that the rig plays, or None."""
    if is_cleaned_active(rig):
        action = rig.animation_data.action
        return action if action.rigflow.delivery.kind else None
    actions = [strip.action for strip in list_strips(rig, playing_only=True) if strip.action.rigflow.delivery.result]
    return actions[-1] if actions and (source := get_key_source(rig)) and source.strip else None


def find_rig(context: bpy.types.Context, result: Any) -> bpy.types.Object | None:
    """Return an armature that plays `result` or its original, preferably the active one."""
    rigs = (obj for obj in (get_active_armature(context), *bpy.data.objects) if obj and obj.type == "ARMATURE")
    return next((rig for rig in rigs if rig.rigflow.joints and get_result(rig) == result), None)
