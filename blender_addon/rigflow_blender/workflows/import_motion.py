"""Lift and Fit: from a file of points to a new action on the user's rig, or to a new armature."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from rigflow_protocol.armature import LOCATION, ROTATION
from rigflow_protocol.messages import MAX_PART_BYTES
from rigflow_protocol.openpose import find_calibration, frame_files, is_calibration, list_cameras, take_name

from ..backend.process import BACKEND
from ..scene import evaluation, new_armature, timing
from ..scene.snapshot import RigSnapshot, check_not_tweaking
from ..steps import JobError, Steps, scale_progress
from .people import PEOPLE
from .pose import request_with_pose, start_drag_session
from .write_back import write_result


def import_take(
    scene: bpy.types.Scene, rig: bpy.types.Object | None, job: str, path: Path, options: dict[str, Any]
) -> Steps[str]:
    """Import the take at its own speed, from the scene's first frame. Return a warning or ""."""
    files = yield from _read_files(path, all_frames=True)
    job = "fit" if "directories" in files else job  # several cameras are triangulated
    name = path.parent.name if is_calibration(path) else re.sub(r"[._-]\d{3,}(_keypoints)?$", "", path.stem)
    name, warning = f"{name} {person}" if (person := options.get("person")) and person > 1 else name, ""
    fields = options | files
    if rig is None:
        response = yield from scale_progress(BACKEND.request(job, fields), 0, 0.9)
        times = _compute_times(scene, response)
        rig = yield from scale_progress(new_armature.create_armature(name, response, times), 0.9, 1)
    else:
        check_not_tweaking(rig)
        snapshot, response = yield from scale_progress(request_with_pose(scene, rig, job, fields), 0, 0.6)
        times, initial_channels = _compute_times(scene, response), evaluation.read_channels(snapshot.animation_targets)
        try:
            steps = write_result(scene, repeat_pose(snapshot, response, times), job, response, new_take_name=name)
            warning = yield from scale_progress(steps, 0.6, 1)
        except BaseException:
            evaluation.write_channels(snapshot.animation_targets, initial_channels)
            raise
    scene.frame_end = max(scene.frame_end, int(np.ceil(times[-1])))
    rig.rigflow.uncertainty.store(rig.animation_data.action, response, times)
    PEOPLE.store(job, path, options, response)
    return warning or _reword_note(response.get("note", ""))


def import_everyone(scene: bpy.types.Scene, job: str, path: Path, options: dict[str, Any]) -> Steps[str]:
    """Import each person onto a new armature, placed relative to the first. On failure all are removed."""
    rigs, warnings, count = list[bpy.types.Object](), [], max(len(PEOPLE.descriptions), 1)
    try:
        while not rigs or len(rigs) < (count := len(PEOPLE.descriptions)):
            steps = import_take(scene, None, job, path, options | {"person": len(rigs) + 1, "relative": True})
            warnings.append((yield from scale_progress(steps, len(rigs) / count, (len(rigs) + 1) / count)))
            rigs.append(bpy.context.view_layer.objects.active)
    except BaseException:
        bpy.data.batch_remove([block for rig in rigs for block in (rig, rig.data, rig.animation_data.action)])
        raise
    PEOPLE.options = options
    return "; ".join(dict.fromkeys(filter(None, warnings)))


def _reword_note(note: str) -> str:
    return note.replace("--person selects another", "choose another in the Capture panel")


def match_pose(scene: bpy.types.Scene, rig: bpy.types.Object, path: Path, options: dict[str, Any]) -> Steps[str]:
    """Pose the rig as the file's first frame. Nothing is keyed, unless auto-keying is on."""
    fields = options | {"still": True, "one_pose": True} | (yield from _read_files(path, all_frames=False))
    session = yield from start_drag_session(scene, rig, "lift", fields)
    with session.edit_pose(scene):
        yield from session.apply_result(session.response)
    action = rig.animation_data and rig.animation_data.action
    rig.rigflow.uncertainty.store(action, session.response, np.array([scene.frame_current]))
    return session.response["note"].replace("--person", "the Person option")


def _read_files(path: Path, all_frames: bool) -> Steps[dict[str, Any]]:
    """Return the request's file fields. With `all_frames`, a frame's file or a calibration selects its whole take."""
    fields: dict[str, Any] = {"online": bpy.app.online_access}
    try:
        if calibration := path if is_calibration(path) else find_calibration(path):
            cameras = list_cameras(calibration.parent)
            paths = [
                calibration,
                *(file for each in cameras for file in (frame_files(each) if each.is_dir() else [each])),
            ]
            fields["directories"] = [file.parent.name * (file.parent != calibration.parent) for file in paths]
        elif path.is_dir():
            paths = frame_files(path)
        elif all_frames and _is_frame_file(path):
            paths = [file for file in frame_files(path.parent) if take_name(file) == take_name(path)] or [path]
        else:
            paths = [path]
        if not paths:
            raise JobError(f"{path.name} contains no .json files; choose a file, or the directory of one camera")
        if sum(file.stat().st_size for file in paths) > MAX_PART_BYTES:
            raise JobError(f"{path.name} is over {MAX_PART_BYTES / 1e9:.0f} GB; cut it, or use rigflow lift")
        parts = []
        for file in paths:
            parts.append(file.read_bytes())
            yield 0, "Reading the files"
    except OSError as error:
        raise JobError(f"{path.name} cannot be read ({error.strerror}); check the path") from error
    content, lengths = np.frombuffer(b"".join(parts), np.uint8), np.array([len(part) for part in parts], np.int64)
    return fields | {"files": [file.name for file in paths], "lengths": lengths, "content": content}


def _is_frame_file(path: Path) -> bool:
    """Return whether `path` is one frame of YOLO, OpenPose or MMPose."""
    if path.suffix.lower() != ".json":
        return path.suffix.lower() == ".txt"
    content = path.read_bytes()
    return b'"people"' in content or (b'"keypoint_scores"' in content and b'"instance' not in content)


def _compute_times(scene: bpy.types.Scene, response: dict[str, Any]) -> np.ndarray:
    step = scene.render.fps / scene.render.fps_base / response["source_fps"]
    return scene.frame_start + np.arange(response["count"]) * (1 if abs(step - 1) < 2e-3 else step)


def repeat_pose(snapshot: RigSnapshot, response: dict[str, Any], times: np.ndarray) -> RigSnapshot:
    """Repeat a one-frame `snapshot` at all `times`. It is layered, so baking creates the moving bones' curves."""
    armature, matrices, keyed = snapshot.armature, snapshot.matrices, np.zeros_like(snapshot.armature.keyed)
    moving = [handle["control"] for handle in response["handles"]] or [*response["changed"], *response["watched"]]
    keyed[moving] = armature.keyed[moving]
    keyed[[len(mode) == 3 for mode in armature.modes], ROTATION.stop - 1] = False  # Euler rotations use 3 channels
    if not response["handles"]:
        translated = (response["channels"][:, LOCATION] != armature.channels[response["changed"], LOCATION]).any((1, 2))
        keyed[np.setdiff1d(moving, response["changed"][translated]), LOCATION] = False
    return replace(
        snapshot,
        armature=replace(armature, channels=armature.channels.repeat(len(times), 2), keyed=keyed),
        timing=timing.Timing(times, response["source_fps"], is_fps_ambiguous=False),
        is_layered=True,
        matrices=None if matrices is None else np.broadcast_to(matrices, (len(times), *matrices.shape[1:])),
    )
