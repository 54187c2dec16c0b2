"""Accept, which gives a result its original's name and strips, and Restore the Original, which reverts a delivery."""

import re
from contextlib import ExitStack
from typing import Any

import bpy

from ..properties.contacts import get_take_contacts
from ..properties.lookup import get_delivered_action
from ..scene import actions, ghost
from ..scene.actions import ActiveAction
from ..scene.key_sources import KeySource, get_key_source, list_strips
from ..scene.snapshot import check_not_tweaking
from ..steps import JobError, Steps
from .additive_layer import remove_layer
from .review import require_result
from .strip_result import write_into_strip


def accept_result(scene: bpy.types.Scene, rig: bpy.types.Object) -> Steps[str]:
    """Return a warning or ""."""
    result = require_result(rig)
    if result.delivery.kind:
        actions.set_active_action(rig, result.load())
        return f"{result.id_data.name!r} was already accepted"
    if not result.id_data.is_editable:
        raise JobError(f"the action {result.id_data.name!r} is linked from another file; make it local")
    original = result.original.load()
    with ExitStack() as rollback:
        rollback.callback(actions.set_active_action, rig, actions.get_active_action(rig))
        actions.set_active_action(rig, original)
        if not (source := get_key_source(rig)):
            raise JobError(f"the original of {result.id_data.name!r} was deleted, so there is nothing to replace")
        if source.strip:
            _check_strips_editable(rig, source.action)
            action = yield from write_into_strip(scene, rig, source, result)
            action.rigflow.delivery.result = result.id_data
        else:
            action = result.id_data
            for other in _list_accepted_actions(source):
                _swap_back(rig, other)
            _replace_action(rig, ActiveAction(source.action, source.slot), result.load())
            actions.set_active_action(rig, result.load())
        rollback.pop_all()
    delivery, name = action.rigflow.delivery, source.action.name
    delivery.kind, delivery.former_name = "ACCEPTED", action.name
    delivery.replaced.store(ActiveAction(source.action, source.slot))
    actions.keep_action(source.action)
    if not source.action.library:  # a linked action cannot be renamed, and its name is free for a local one
        name = _get_plain_name(source.action)
        source.action.name = f"{name}.original"
    action.name = name
    if source.strip and (contacts := get_take_contacts(rig)):
        contacts.store_anchors("original", get_key_source(rig))
    rig.rigflow.select_result(result)
    ghost.remove_ghost(rig)  # it would be exported
    return ""


def restore_original(rig: bpy.types.Object) -> None:
    check_not_tweaking(rig)
    result = rig.rigflow.get_result()
    action = get_delivered_action(rig) or (result and result.delivery.kind and result.id_data)
    if not action:
        raise JobError(f"{rig.name!r} plays no accepted result and no layer; press Original to compare")
    rig.rigflow.select_result(result)
    if action.rigflow.delivery.kind == "LAYER":
        remove_layer(rig, action)
        return
    if not action.rigflow.delivery.replaced.action:
        raise JobError(f"the original of {action.name!r} was deleted, so it cannot be restored")
    _swap_back(rig, action)
    if action == result.id_data:
        actions.set_active_action(rig, result.original.load())
    elif contacts := get_take_contacts(rig):
        contacts.store_anchors("original", get_key_source(rig))


def _get_plain_name(action: bpy.types.Action) -> str:
    """Return the name that `action` had before the result of any rig replaced it."""
    is_replaced = any(
        other.rigflow.delivery.replaced.action == action
        for other in bpy.data.actions
        if other.name == action.name.rpartition(".original")[0]
    )
    return re.sub(r"\.original(\.\d+)?$", "", action.name) if is_replaced else action.name


def _list_accepted_actions(source: KeySource) -> list[bpy.types.Action]:
    deliveries = (action.rigflow.delivery for action in bpy.data.actions if action.is_editable)
    return [
        delivery.id_data
        for delivery in deliveries
        if (delivery.kind, delivery.replaced.action, delivery.replaced.slot) == ("ACCEPTED", source.action, source.slot)
    ]


def _swap_back(rig: bpy.types.Object, action: bpy.types.Action) -> None:
    delivery, name = action.rigflow.delivery, action.name
    original = delivery.replaced.load()
    _replace_action(rig, ActiveAction(action, action.rigflow.slot or original.slot), original)
    action.name = delivery.former_name
    if not original.action.library:
        original.action.name = name
    action.rigflow.property_unset("delivery")


def _replace_action(rig: bpy.types.Object, old: ActiveAction, new: ActiveAction) -> None:
    """Assign `new` to the rig's strips of `old`, and to the users of its other slots, such as props."""
    for strip in _list_editable_strips(rig):
        if strip.action == old.action:
            actions.set_strip_action(strip, new.action, new.slot)
    for slot in (slot for slot in getattr(old.action, "slots", ()) if slot.identifier != old.slot):
        for user in slot.users() if slot.identifier in new.action.slots else ():
            for holder in (user.animation_data, *list_strips(user)):
                if user.is_editable and holder.action == old.action and holder.action_slot == slot:
                    actions.set_strip_action(holder, new.action, slot.identifier)


def _list_editable_strips(rig: bpy.types.Object) -> list[Any]:
    """Blender does not save a change to the strips that a library override has from its library."""
    tracks = rig.animation_data.nla_tracks if rig.override_library else ()
    read_only = [strip for track in tracks if not track.is_override_data for strip in track.strips]
    return [strip for strip in list_strips(rig) if strip not in read_only]


def _check_strips_editable(rig: bpy.types.Object, action: bpy.types.Action) -> None:
    if not any(strip.action == action for strip in _list_editable_strips(rig)):
        raise JobError(
            f"the strip of {action.name!r} belongs to the character's library; press Write as a Layer instead"
        )
