"""The ghost: a wireframe copy of the rig that plays the original action, for comparison with the result."""

import bpy

from .actions import set_active_action


def add_ghost(scene: bpy.types.Scene, rig: bpy.types.Object) -> None:
    ghost = rig.copy().make_local()  # the copy of a library override is an override too
    ghost.property_unset("rigflow")
    ghost.name = f"{rig.name} (original)"
    ghost.display_type, ghost.show_in_front, ghost.hide_select, ghost.hide_render = "WIRE", True, True, True
    set_active_action(ghost, rig.rigflow.original)
    collections = (item for item in rig.users_collection if not (item.library or item.override_library))
    next(collections, scene.collection).objects.link(ghost)
    rig.rigflow.ghost = ghost


def remove_ghost(rig: bpy.types.Object) -> None:
    ghost, rig.rigflow.ghost = rig.rigflow.ghost, None
    if ghost and ghost.hide_select:  # keep a ghost that the user has made selectable
        bpy.data.objects.remove(ghost)
