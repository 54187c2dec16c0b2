"""The actions that animate a rig, and playing one of them by itself."""

from collections.abc import Iterator
from contextlib import contextmanager

import bpy

from . import evaluation
from .actions import ActiveAction, activate_temporarily
from .channel_samples import list_targets
from .curves import get_action_curves
from .key_sources import list_strips


def list_assigned_actions(rig: bpy.types.Object) -> set[bpy.types.Action]:
    """Return the active action and those of the rig's strips."""
    return {rig.animation_data.action, *(strip.action for strip in list_strips(rig))} if rig.animation_data else set()


def list_matching_actions(rig: bpy.types.Object) -> list[ActiveAction]:
    """Return the actions whose bones are mostly those of `rig`, except any that only other armatures play."""
    others = (obj for obj in bpy.data.objects if obj.type == "ARMATURE" and obj not in (rig, rig.rigflow.ghost))
    excluded = set().union(*map(list_assigned_actions, others)) - list_assigned_actions(rig)
    prefixes, matches = tuple(bone.path_from_id() for bone in rig.pose.bones), []
    for action in (action for action in bpy.data.actions if action not in excluded):
        scores = {}
        for slot in getattr(action, "slots", [None]):
            paths = [
                curve.data_path for curve in get_action_curves(action, slot) if curve.data_path.startswith("pose.bones")
            ]
            if 2 * (count := sum(path.startswith(prefixes) for path in paths)) > len(paths):
                scores[slot.identifier if slot else ""] = count, bool(slot and slot.name_display == rig.name)
        if scores:
            matches.append(ActiveAction(action, max(scores, key=scores.__getitem__)))
    return matches


@contextmanager
def play_alone(rig: bpy.types.Object, take: ActiveAction) -> Iterator[None]:
    """Let `rig` play only `take`, and then restore its action, its NLA and its pose."""
    targets = list_targets(rig)
    animation, channels = rig.animation_data_create(), evaluation.read_channels(targets)
    use_nla, animation.use_nla = animation.use_nla, False
    try:
        with activate_temporarily(rig, take):
            yield
    finally:
        animation.use_nla = use_nla
        evaluation.write_channels(targets, channels)
