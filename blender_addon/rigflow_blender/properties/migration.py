"""Up to 0.2.0 a rig stored the state of its last result. Move that state to the result's action."""

import bpy

from ..scene.actions import ActiveAction, activate_temporarily
from ..scene.key_sources import KeySource, get_key_source

_LEGACY_NAMES = ("original", "cleaned", "findings", "finding", "notes")


def migrate_rig(rig: bpy.types.Object) -> None:
    settings = rig.rigflow
    cleaned = settings.get("cleaned", {})
    if (action := cleaned.get("action")) and not action.rigflow.job:
        original, result = settings.get("original", {}), action.rigflow
        stored = ActiveAction(
            original.get("action"),
            original.get("slot", ""),
            original.get("blend", "REPLACE"),
            original.get("influence", 1),
        )
        result.job, result.slot, result.notes, result.has_base = (
            "clean",
            cleaned.get("slot", ""),
            settings.get("notes", ""),
            True,
        )
        result.original.store(stored)
        result.base.store(stored)
        for finding in settings.get("findings", ()):
            result.add_finding(finding)
        result["finding"], settings.last_result = settings.get("finding", -1), action
        if not (rig.animation_data and rig.animation_data.use_tweak_mode):
            with activate_temporarily(rig, stored):
                source = get_key_source(rig)
            for owner in (
                result,
                *(take for take in settings.contacts if take.action == stored.action and take.is_editable()),
            ):
                owner.store_anchors("original", source)
                owner.store_anchors("result", KeySource(action, result.slot))
        for take in settings.contacts:
            if take.action == stored.action:
                take.action, take.has_action = action, True
    for name in _LEGACY_NAMES:
        settings.pop(name, None)
