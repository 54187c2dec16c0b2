"""Retarget: another armature's take, or each of its actions, as a new action of this rig."""

from contextlib import nullcontext
from typing import Any

import bpy

from ..scene import actions, evaluation
from ..scene.skinned_mesh import read_mesh_fields
from ..scene.snapshot import check_not_tweaking, find_root_control, read_pose, read_take
from ..scene.takes import play_alone
from ..steps import JobError, Steps, scale_progress
from .import_motion import repeat_pose
from .pose import request_with_pose
from .scope import list_latest_actions
from .write_back import write_result

_TARGET_KEY = "rigflow_retargeted_onto"  # on a result: the name of its rig


def retarget_takes(
    scene: bpy.types.Scene, rig: bpy.types.Object, source: bpy.types.Object, all_actions: bool
) -> Steps[str]:
    """Retarget what `source` plays or, with `all_actions`, each of its actions. Return a warning or ""."""
    takes = list_source_actions(source) if all_actions else [None]
    if not takes:
        raise JobError(f"no action animates the bones of {source.name!r}; choose another source")
    meshes = yield from scale_progress(read_meshes(scene, rig, source), 0, 0.04)
    targets = [rig, *rig.pose.bones]
    previous, channels, results, warnings = actions.get_active_action(rig), evaluation.read_channels(targets), [], []
    try:
        for index, take in enumerate(takes):
            steps = retarget_take(scene, rig, source, take, meshes)
            start, end = (0.04 + 0.96 * done / len(takes) for done in (index, index + 1))
            warnings.append((yield from scale_progress(steps, start, end)))
            results.append(rig.animation_data.action)
    except BaseException:
        for action in results:
            bpy.data.actions.remove(action)
        if rig.animation_data:
            actions.set_active_action(rig, previous)
        evaluation.write_channels(targets, channels)
        raise
    return next(filter(None, warnings), "")


def read_meshes(scene: bpy.types.Scene, rig: bpy.types.Object, source: bpy.types.Object) -> Steps[dict[str, Any]]:
    """Return the request's fields for the meshes of both armatures, which serve every take."""
    check_not_tweaking(rig)
    check_not_tweaking(source)
    targets, source_targets = (read_pose(scene, each).animation_targets for each in (rig, source))
    meshes = yield from scale_progress(read_mesh_fields(scene, targets), 0, 0.5)
    return meshes | _add_prefix((yield from scale_progress(read_mesh_fields(scene, source_targets), 0.5, 1)))


def list_source_actions(source: bpy.types.Object) -> list[actions.ActiveAction]:
    """Return the latest action of each of the source's takes, except results that were retargeted onto another rig."""
    return [take for take in list_latest_actions(source) if take.action.get(_TARGET_KEY, source.name) == source.name]


def retarget_take(
    scene: bpy.types.Scene,
    rig: bpy.types.Object,
    source: bpy.types.Object,
    take: actions.ActiveAction | None,
    meshes: dict[str, Any],
) -> Steps[str]:
    with play_alone(source, take) if take else nullcontext():
        performance = yield from scale_progress(read_take(scene, source), 0, 0.2)
        action = actions.get_active_action(source).action
    fields = meshes | _add_prefix(performance.to_fields())
    if (pose := read_pose(scene, rig)).matrices is not None and (root := find_root_control(pose)):
        pose.armature.deforms[root] = True  # so that it counts as a root bone
        fields["deforms"] = pose.armature.deforms
    snapshot, response = yield from scale_progress(request_with_pose(scene, rig, "retarget", fields), 0.2, 0.6)
    snapshot, name = repeat_pose(snapshot, response, performance.timing.times), f"{(action or source).name}.{rig.name}"
    warning = yield from scale_progress(write_result(scene, snapshot, "retarget", response, new_take_name=name), 0.6, 1)
    rig.animation_data.action[_TARGET_KEY] = rig.name
    return warning


def _add_prefix(fields: dict[str, Any]) -> dict[str, Any]:
    return {f"source_{name}": value for name, value in fields.items()}
