"""Write the result of Edit Motion into its frame ranges only, and remove the result that it supersedes."""

from dataclasses import replace
from typing import Any

import bpy
import numpy as np

from ..properties.motion_edits import JOB
from ..scene import curves, key_writing
from ..scene.key_sources import list_strips
from ..scene.snapshot import RigSnapshot
from ..steps import Steps
from .control_rig import allow_trunk_translation
from .write_back import write_result


def write_edited_frames(
    scene: bpy.types.Scene, snapshot: RigSnapshot, response: dict[str, Any], ranges: list[list[int]]
) -> Steps[str]:
    """As `write_result`. `ranges` are [start, stop) indices, outside which no key may change."""
    if snapshot.matrices is None:
        return (yield from write_result(scene, snapshot, JOB, response))
    allow_trunk_translation(snapshot, response)
    # Solving a control rig evaluates it many times, and adjusts every frame that it is given.
    times, is_edited = snapshot.timing.times, np.zeros(len(snapshot.timing.times), bool)
    for start, stop in ranges:
        is_edited[start:stop] = True
    indices = np.arange(len(times)) if snapshot.is_layered else np.flatnonzero(is_edited)

    def write_curve(curve: bpy.types.FCurve, _: np.ndarray, old: np.ndarray, new: np.ndarray, dense: bool) -> None:
        current = curves.sample_curve(curve, curves.read_points(curve), times)[0]
        values = current.copy()
        values[indices] = new
        key_writing.write_samples(curve, times, current, np.where(is_edited, values, current), dense)

    cropped = replace(
        snapshot,
        armature=replace(snapshot.armature, channels=np.ascontiguousarray(snapshot.armature.channels[..., indices])),
        timing=replace(snapshot.timing, times=times[indices]),
        matrices=snapshot.matrices[indices],
    )
    response = response | {"expected": response["expected"][indices], "checked": np.arange(len(indices))}
    return (yield from write_result(scene, cropped, JOB, response, write_curve))


def replace_result(rig: bpy.types.Object, old: bpy.types.Action, new: bpy.types.Action | None) -> None:
    """Delete `old`, and give its name and contacts to `new`, unless anything but the rig's settings refers to it."""
    users = bpy.data.user_map(subset=[old])[old] - {rig, rig.rigflow.ghost, old}
    if users or any(strip.action == old for strip in list_strips(rig)):
        return
    contacts = rig.rigflow.contacts
    if any(take.action == old for take in contacts):
        for index, take in reversed(list(enumerate(contacts))):
            if take.action == (new or old) and take.is_editable():
                contacts.remove(index)
        for take in contacts:
            take.action = new if take.action == old else take.action
    name = old.name
    bpy.data.actions.remove(old)
    if new:
        new.name = name
