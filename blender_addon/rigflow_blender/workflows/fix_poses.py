"""Fix Poses."""

import math

import bpy

from ..scene.bezier_keys import offset_keys
from ..scene.snapshot import read_take
from ..steps import JobError, Steps, scale_progress
from .control_rig import request_with_probes
from .write_back import write_result


def fix_poses(
    scene: bpy.types.Scene, rig: bpy.types.Object, frames: tuple[float, float] | None, fingers: bool
) -> Steps[str]:
    """Repair the implausible key poses within `frames`, into a new action. Return a warning or ""."""
    snapshot = yield from scale_progress(read_take(scene, rig, key_pose_range=frames or (-math.inf, math.inf)), 0, 0.2)
    if snapshot.is_layered:
        raise JobError("the pose is a blend of several layers; bake them, or play the action alone")
    fields = snapshot.to_fields() | {"fingers": fingers}
    response = yield from scale_progress(request_with_probes(scene, snapshot, "fix", fields), 0.2, 0.8)
    if not response["faults"]:
        return f"all {len(snapshot.timing.times):,} key poses look natural, so nothing was changed"
    warning = yield from scale_progress(
        write_result(scene, snapshot, "fix", response | {"separate": True}, offset_keys), 0.8, 1
    )
    rig.rigflow.store_faults(response["faults"], snapshot.timing.times.tolist())
    return warning
