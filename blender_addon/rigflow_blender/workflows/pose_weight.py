"""Start a drag session with what gives a pose weight: the panel's switches, the floor, and the character's mesh."""

from typing import Any

import bpy
import numpy as np

from ..properties.posing import FEET, WeightSettings, store_stance
from ..scene.skinned_mesh import read_mesh_fields
from ..scene.snapshot import read_pose
from ..scene.surfaces import measure_surface_height
from ..steps import Steps
from .pose import DragSession, start_drag_session

_mesh_cache: dict[tuple, dict[str, np.ndarray]] = {}  # of the last rig, as a dense mesh takes a second to read


def start_posing(
    scene: bpy.types.Scene, rig: bpy.types.Object, fields: dict[str, Any] | None = None, reuse_mesh: bool = False
) -> Steps[DragSession]:
    """`fields` override the panel's switches. With `reuse_mesh`, the mesh is read only if the rig has changed."""
    fields = {name: getattr(scene.rigflow_posing, name) for name in WeightSettings.__annotations__} | (fields or {})
    fields["pivots"] = [foot for foot, may_lift in zip(FEET, rig.rigflow_heels, strict=True) if may_lift]
    if scene.rigflow_floor:
        bones = [bone for bone in rig.pose.bones if bone.bone.use_deform] or rig.pose.bones
        lowest = min((rig.matrix_world @ bone.head for bone in bones), key=lambda head: head.z)
        fields["floor_height"] = measure_surface_height(scene.rigflow_floor, lowest)
    key = (rig.session_uid, *rig.pose.bones.keys())
    if not (reuse_mesh and key in _mesh_cache):
        _mesh_cache.clear()
        _mesh_cache[key] = yield from read_mesh_fields(scene, read_pose(scene, rig).animation_targets)
        bpy.context.view_layer.update()  # the mesh was read in the rest pose
    session = yield from start_drag_session(scene, rig, fields=fields | _mesh_cache[key])
    store_stance(rig, session.response)
    return session
