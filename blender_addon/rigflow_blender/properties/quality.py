"""The backend's quality figures, stored with the action that they describe."""

import json

import bpy

from ..scene.actions import get_active_action, is_cleaned_active
from .lookup import get_delivered_action, get_result


def format_quality(figures: dict[str, float] | None) -> str:
    return json.dumps(figures) if figures else ""


def store_quality(rig: bpy.types.Object, figures: dict[str, float] | None) -> None:
    """Store the figures of what the rig plays."""
    result = get_result(rig)
    if not result:
        rig.rigflow.measured_action, rig.rigflow.quality = get_active_action(rig).action, format_quality(figures)
    elif is_cleaned_active(rig) or get_delivered_action(rig):
        result.quality_after = format_quality(figures)
    else:
        result.quality = format_quality(figures)


def get_quality(rig: bpy.types.Object) -> tuple[dict[str, float], dict[str, float]]:
    """Return the figures of the active take's original and of its result. Those that are not measured are empty."""
    if result := get_result(rig):
        return json.loads(result.quality or "{}"), json.loads(result.quality_after or "{}")
    is_measured = rig.rigflow.measured_action == get_active_action(rig).action
    return json.loads(rig.rigflow.quality * is_measured or "{}"), {}
