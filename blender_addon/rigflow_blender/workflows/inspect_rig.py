"""Detect, Find and Measure: analyse a take without changing its motion."""

from typing import Any

from ..backend.process import BACKEND
from ..properties.contacts import store_contacts
from ..properties.quality import store_quality
from ..scene.snapshot import read_take
from ..steps import Steps, scale_progress


def inspect_rig(scene: Any, rig: Any, is_fps_known: bool = False) -> Steps[dict[str, Any]]:
    """Store the rig's bone map, capture rate, contacts and quality, and return the backend's response."""
    snapshot = yield from scale_progress(read_take(scene, rig, allow_static=True), 0, 0.7)
    response = yield from scale_progress(BACKEND.request("inspect", snapshot.to_fields(is_fps_known)), 0.7, 1)
    rig.rigflow.store_bone_map_and_rate(response)
    store_contacts(rig, response["contacts"], snapshot.timing.times)
    store_quality(rig, response.get("quality"))
    return response
