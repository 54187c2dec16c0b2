"""Ground."""

from dataclasses import replace

import bpy
import numpy as np
from mathutils import Vector

from ..scene import actions, curves, evaluation, key_writing, surfaces
from ..scene.snapshot import read_take
from ..steps import Steps, scale_progress
from .control_rig import request_with_probes
from .write_back import write_result

_TRAVEL_FRACTION = 0.05  # of a curve's range


def ground_take(
    scene: bpy.types.Scene, rig: bpy.types.Object, floor: bpy.types.Object | None, options: dict[str, str]
) -> Steps[str]:
    """Ground the rig's take on `floor`, or at height 0, into a new action. Return a warning or ""."""
    snapshot = yield from scale_progress(read_take(scene, rig), 0, 0.2)
    source, fields = actions.get_active_action(rig), snapshot.to_fields() | options
    if (vertices := surfaces.read_lowest_vertices(scene, rig)) is not None:
        fields["vertices"] = vertices
    if floor:
        start = _read_start_position(scene, rig, float(snapshot.timing.times[0]))
        fields["start_height"] = surfaces.measure_surface_height(floor, start)
    write_start = 0.7 if snapshot.matrices is None else 0.35
    response = yield from scale_progress(request_with_probes(scene, snapshot, "ground", fields), 0.2, write_start)
    keyed = response["keyed"].copy()
    for channel, curve in curves.find_transform_curves(snapshot.animation_targets).items():
        keyed[channel] &= not curves.is_locked(curve)
    snapshot = replace(snapshot, armature=replace(snapshot.armature, keyed=keyed))
    warning = yield from scale_progress(write_result(scene, snapshot, "ground", response, _write_curve), write_start, 1)

    state = rig.animation_data.action.rigflow_ground
    state.source.store(source)
    state.store_notes(response["notes"])
    for name, choice in options.items():
        setattr(state, name, choice)
    return warning


def _write_curve(curve: bpy.types.FCurve, times: np.ndarray, old: np.ndarray, new: np.ndarray, dense: bool) -> None:
    """As `key_writing.write_samples`, but a cyclic location that now travels continues from where each period ends."""
    if curve.data_path.endswith("location") and abs((new - old)[-1] - (new - old)[0]) > _TRAVEL_FRACTION * np.ptp(new):
        for modifier in curve.modifiers:
            if modifier.type == "CYCLES":
                modifier.mode_before = modifier.mode_after = "REPEAT_OFFSET"
    key_writing.write_samples(curve, times, old, new, dense)


def _read_start_position(scene: bpy.types.Scene, rig: bpy.types.Object, frame: float) -> Vector:
    """Return the point on `frame` that is below the middle of the deforming bones, at their lowest height."""
    bones = [bone for bone in rig.pose.bones if bone.bone.use_deform] or rig.pose.bones
    with evaluation.preserve_frame(scene):
        evaluation.set_frame(scene, frame)
        heads = np.array([rig.matrix_world @ bone.head for bone in bones])
    return Vector((*np.median(heads[:, :2], 0), heads[:, 2].min()))
