"""Create the action for a result, keep the original, and make either one active."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import bpy

from .static_channels import restore_static_values


@dataclass(frozen=True)
class ActiveAction:
    """The action that an object evaluates on top of its NLA, and how it is blended."""

    action: bpy.types.Action  # None if only the NLA is evaluated
    slot: str = ""
    blend: str = "REPLACE"
    influence: float = 1.0


def get_active_action(rig: bpy.types.Object) -> ActiveAction:
    if not (animation := rig.animation_data):
        return ActiveAction(None)
    slot = getattr(animation, "action_slot", None)
    return ActiveAction(
        animation.action, slot.identifier if slot else "", animation.action_blend_type, animation.action_influence
    )


def set_active_action(rig: bpy.types.Object, active: ActiveAction) -> None:
    restore_static_values(rig)
    animation = rig.animation_data_create()
    animation.action, animation.action_blend_type, animation.action_influence = (
        active.action,
        active.blend,
        active.influence,
    )
    if active.slot and (slot := getattr(active.action, "slots", {}).get(active.slot)):
        animation.action_slot = slot  # Blender assigns none if the slot is not named after the object


def set_strip_action(strip: bpy.types.NlaStrip, action: bpy.types.Action, slot_identifier: str) -> None:
    strip.action = action
    if slot := getattr(action, "slots", {}).get(slot_identifier):
        strip.action_slot = slot


@contextmanager
def edit_action_copy(rig: bpy.types.Object, suffix: str) -> Iterator[None]:
    """Activate a copy of the rig's action, as the result of the job `suffix`. If the block raises, nothing changes."""
    rig.rigflow.follow_keys()
    previous, source_result = get_active_action(rig), rig.rigflow.get_result()
    action = previous.action.copy() if previous.action else bpy.data.actions.new(rig.name)
    stem = re.sub(rf"\.{suffix}(\.\d+)?$", "", previous.action.name) if previous.action else rig.name
    action.name = f"{stem}.{suffix}"
    with _activate_with_rollback(rig, ActiveAction(action, previous.slot)):
        yield
    rig.rigflow.store_result(previous, source_result, suffix)


def edit_empty_action(rig: bpy.types.Object, name: str) -> AbstractContextManager[None]:
    """Activate a new, empty action. If the block raises, nothing has changed."""
    rig.animation_data_create()
    return _activate_with_rollback(rig, ActiveAction(bpy.data.actions.new(name)))


@contextmanager
def _activate_with_rollback(rig: bpy.types.Object, new: ActiveAction) -> Iterator[None]:
    previous = get_active_action(rig)
    set_active_action(rig, new)
    try:
        yield
    except BaseException:
        try:
            set_active_action(rig, previous)
        finally:  # also if the rig has been deleted
            bpy.data.actions.remove(new.action)
        raise
    for action in (previous.action, new.action):
        keep_action(action)


def keep_action(action: bpy.types.Action | None) -> None:
    if action and not action.library:
        action.use_fake_user = True  # Blender does not save an action that has no users


@contextmanager
def activate_temporarily(rig: bpy.types.Object, active: ActiveAction) -> Iterator[None]:
    if (previous := get_active_action(rig)) == active:
        yield
        return
    set_active_action(rig, active)
    try:
        yield
    finally:
        set_active_action(rig, previous)


def is_cleaned_active(rig: bpy.types.Object) -> bool:
    """Return whether the active action is a job's result."""
    action = rig.animation_data and rig.animation_data.action
    return bool(action and action.rigflow.job)
