"""Root Motion and Resample."""

from dataclasses import dataclass

import bpy
import numpy as np

from ..backend.process import BACKEND
from ..scene import actions, curves
from ..scene.root_bone import add_root_bone
from ..scene.sampled_take import read_sampled_take
from ..steps import JobError, Steps, scale_progress
from .loop import mark_cyclic
from .new_take import ROOT_PATH_PROPERTY, SPEED_PROPERTY, request_take, write_take


@dataclass(frozen=True)
class RootOptions:
    mode: str | None = None  # "travelling", "in_place" or "root_bone"; None leaves the path where it is
    to_origin: bool = False
    face_forward: bool = False
    trim: bool = False


@dataclass(frozen=True)
class ResampleOptions:
    fps: float = 0  # 0 is the scene's


def convert_root_motion(
    scene: bpy.types.Scene, rig: bpy.types.Object, options: RootOptions, may_add_root: bool = True
) -> Steps[str]:
    """Convert the rig's take into a new action, whose SPEED_PROPERTY is its speed. Return a warning or ""."""
    take = yield from scale_progress(read_sampled_take(scene, rig), 0, 0.3)
    source = rig.animation_data.action
    stored_path = np.array(source.get(ROOT_PATH_PROPERTY, ()) if source else (), np.float32).reshape(-1, 4)
    fields = vars(options) | {"path": stored_path if len(stored_path) else None}
    response = yield from scale_progress(request_take(scene, take, "root", fields, moves_root=True), 0.3, 0.5)
    if "needs_root_above" in response:
        top = rig.pose.bones.get(response["needs_root_above"])
        if not (may_add_root and top) or top.parent or top.constraints:
            raise JobError(f"{rig.name!r} has no bone on the floor above its hips; parent its top bone to a new one")
        with add_root_bone(rig, response["needs_root_above"]):
            return (yield from convert_root_motion(scene, rig, options, may_add_root=False))
    frames = response["source_frames"]
    result = take.select_frames(frames, take.snapshot.timing.times[frames.astype(int)])
    with actions.edit_action_copy(rig, "root"):
        warning = yield from scale_progress(write_take(scene, result, response), 0.5, 1)
        action = rig.animation_data.action
        action[SPEED_PROPERTY] = response["speed"]
        if options.mode == "in_place" or (options.mode is None and len(stored_path)):
            action[ROOT_PATH_PROPERTY] = response["path"].ravel().tolist()
        if source and source.use_cyclic:
            mark_cyclic(result, options.mode == "in_place" or _has_modifiers(source))
    return warning


def resample_take(scene: bpy.types.Scene, rig: bpy.types.Object, options: ResampleOptions) -> Steps[str]:
    """Key the rig's take `options.fps` times a second, into a new action. Return a warning or ""."""
    take = yield from scale_progress(read_sampled_take(scene, rig), 0, 0.3)
    snapshot, source, scene_fps = take.snapshot, rig.animation_data.action, scene.render.fps / scene.render.fps_base
    fps, new_fps = snapshot.to_fields()["fps"], options.fps or scene_fps
    fields = snapshot.armature.fields() | {"fps": fps, "new_fps": new_fps}
    response = yield from scale_progress(BACKEND.request("resample", fields), 0.3, 0.6)
    times = round(snapshot.timing.times[0]) + np.arange(len(response["source_frames"])) * scene_fps / new_fps
    result = take.select_frames(response["source_frames"], times)
    with actions.edit_action_copy(rig, "resample"):
        yield from scale_progress(write_take(scene, result, response), 0.6, 1)
        if source and source.use_cyclic:
            mark_cyclic(result, _has_modifiers(source))
    if abs(fps / new_fps - 1) < 1e-4 and snapshot.timing.is_fps_ambiguous:
        return f"the take was already at {new_fps:g} fps; if it plays too slowly, turn on Set Capture Rate first"
    return ""


def _has_modifiers(action: bpy.types.Action) -> bool:
    return any(curve.modifiers for curve in curves.get_action_curves(action))
