"""Make edits from the scene, and encode them for the backend."""

from dataclasses import replace
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix, Quaternion, Vector

from ..properties.motion_edits import EditValues
from ..scene import curves, objects
from ..scene.timing import Timing
from ..steps import JobError, Steps

EncodedEdit = tuple[dict[str, Any], np.ndarray]  # an item of the request's `edits`, and its rows of `points`


def make_hold(move: EditValues, target: bpy.types.Object, bone: Matrix, frames: tuple[float, float]) -> EditValues:
    """Return `move` as a hold on `target`, on the current frame. `bone` is the joint's world matrix."""
    rotation = target.matrix_world.to_quaternion().inverted() @ bone.to_quaternion()
    hold = replace(move, kind="HOLD", first=frames[0], last=frames[1], target=target, rotation=tuple(rotation))
    return move_edit(replace(hold, use_rotation=target.type != "EMPTY"), Vector(move.location))


def move_edit(edit: EditValues, location: Vector) -> EditValues:
    """Return `edit` with its joint at the world `location` on the current frame."""
    if edit.kind == "HOLD":
        location = get_target(edit).matrix_world.inverted_safe() @ location
    return replace(edit, location=tuple(location), is_offset=False)


def get_target(edit: EditValues) -> bpy.types.Object:
    if not (edit.target and edit.target.users_scene):
        raise JobError(f"the edit on frame {edit.first:g} has no object in the scene; choose one, or remove the edit")
    return edit.target


def sample_target(scene: bpy.types.Scene, edit: EditValues, timing: Timing) -> Steps[Any]:
    """Return what `encode_edit` needs of the edit's object: a hold's matrices, or a path's points."""
    if edit.kind == "HOLD":
        times = timing.times[slice(*timing.to_index_range(*edit.target_range))]
        return (yield from objects.sample_matrices(scene, get_target(edit), times))
    return objects.read_curve_points(get_target(edit)) if edit.kind == "PATH" else None


def encode_edit(edit: EditValues, samples: Any, timing: Timing) -> EncodedEdit:
    """`samples` are from `sample_target`."""
    start, stop = timing.to_index_range(*edit.frame_range)
    if edit.kind == "PATH":
        return {"frames": [start, stop], "count": len(samples)}, np.pad(samples, ((0, 0), (0, 4)))
    if edit.kind == "HOLD":
        frame, location = timing.to_index_range(*edit.target_range)[0], Vector(edit.location)
        points = [(*matrix @ location, *matrix.to_quaternion() @ Quaternion(edit.rotation)) for matrix in samples]
    else:
        frame, points = find_sample_index(timing, edit.first), [(*edit.location, *edit.rotation)]
    item = {"frames": [min(start, frame), max(stop, frame + 1)], "count": len(points), "frame": frame}
    flags = {"is_offset": edit.is_offset, "has_rotation": edit.use_rotation}
    return item | flags | {"joint": edit.joint}, np.array(points, np.float32)


def find_sample_index(timing: Timing, frame: float) -> int:
    first, last = timing.times[[0, -1]]
    if not first - 1 < frame < last + 1:
        raise JobError(f"frame {frame:g} has no animation; edit a frame within {first:g} to {last:g}")
    return int(curves.find_nearest_indices(timing.times, np.array([frame]))[0])


def to_fields(encoded: list[EncodedEdit]) -> dict[str, Any]:
    return {"edits": [item for item, _ in encoded], "points": np.concatenate([points for _, points in encoded])}
