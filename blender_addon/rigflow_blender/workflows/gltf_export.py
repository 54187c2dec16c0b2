"""Keep the actions that an accepted result supersedes out of a glTF export, which otherwise includes every action."""

from typing import Any

import bpy

from ..scene.key_sources import list_strips


def list_superseded_actions() -> set[bpy.types.Action]:
    """Return the originals that were replaced by Accept, and those of their results that were not accepted."""
    accepted = {action for action in bpy.data.actions if action.rigflow.delivery.kind == "ACCEPTED"}
    deliveries = [action.rigflow.delivery for action in accepted]
    originals = {delivery.replaced.action for delivery in deliveries} - {None}
    results = {action for action in bpy.data.actions if action.rigflow.original.action in originals}
    return originals | (results - accepted) | {delivery.result for delivery in deliveries if delivery.result}


def _is_excluded(items: Any, excluded: set[bpy.types.Action]) -> bool:
    return (items[0] if isinstance(items, list) else items).action in excluded  # exporter versions differ


class SupersededActionFilter:
    """A user extension of Blender's glTF exporter."""

    def gather_actions_hook(self, owner: bpy.types.ID, gathered: Any, export_settings: dict[str, Any]) -> None:
        animation = getattr(owner, "animation_data", None)
        assigned = {animation.action, *(strip.action for strip in list_strips(owner))} if animation else set()
        excluded = list_superseded_actions() - assigned
        if hasattr(gathered, "blender_actions"):  # before Blender 4.4
            gathered.blender_actions = [action for action in gathered.blender_actions if action not in excluded]
        else:
            gathered.actions = {
                key: items for key, items in gathered.actions.items() if not _is_excluded(items, excluded)
            }
