"""Sample a rig's channels at any times, and change the active action's curves by a difference of samples."""

from typing import Any

import bpy
import numpy as np

from ..steps import Steps
from . import bezier_keys, curves, evaluation, key_writing
from .key_sources import is_layered

_MAX_DENSE_SPACING = 2.5  # frames between keys


def list_targets(rig: bpy.types.Object) -> list[Any]:
    """Return the animation targets: the object, and then its pose bones."""
    return [rig, *rig.pose.bones]


def read_key_times(targets: list[Any]) -> np.ndarray:
    """Return the times at which any transform curve of the active action has a key."""
    distinct = {curves.read_points(curve)[:, 0].tobytes() for curve in curves.find_transform_curves(targets).values()}
    return merge_times(np.frombuffer(b"".join(distinct), np.float32))


def merge_times(*time_arrays: np.ndarray) -> np.ndarray:
    times = np.unique(np.concatenate(time_arrays)).astype(float)
    return times[np.diff(times, prepend=-np.inf) > curves.TIME_TOLERANCE]


def sample_active_action(targets: list[Any], times: np.ndarray, defaults: np.ndarray) -> np.ndarray:
    """Return channels (targets, CHANNELS, times). Those without a curve are from `defaults`, which is broadcast."""
    channels = np.broadcast_to(defaults, (*defaults.shape[:2], len(times))).astype(np.float32)
    for channel, curve in curves.find_transform_curves(targets).items():
        channels[channel] = curves.sample_curve(curve, curves.read_points(curve), times)[0]
    return channels


def sample_channels(
    scene: bpy.types.Scene, targets: list[Any], times: np.ndarray, defaults: np.ndarray
) -> Steps[np.ndarray]:
    """As `sample_active_action`, but with the NLA and the action's blending applied."""
    if not is_layered(targets[0]):
        return sample_active_action(targets, times, defaults)
    return (yield from evaluation.evaluate_frames(scene, targets, times, with_channels=True))[1]


def offset_curve(curve: bpy.types.FCurve, times: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    """Add `new - old` to `curve` at `times`. Where it equals `old`, it becomes exactly `new`."""
    if (old == new).all():
        return
    curves.convert_samples_to_keys(curve)
    keys, points = curves.read_points(curve), curve.keyframe_points
    if (
        curves.is_on_grid(curve, keys, times)
        and not curve.modifiers
        and points[0].interpolation == points[len(keys) // 2].interpolation != "BEZIER"
    ):
        # Captured keys need neither sorting nor new handles, which would double the time of a slider's update.
        keys[:, 1] = np.where(keys[:, 1] == old, new, keys[:, 1] + (new - old))
        points.foreach_set("co", keys.ravel())
        return
    inside = slice(*times.searchsorted(keys[[0, -1], 0] + curves.TIME_TOLERANCE * np.array([-1, 1])))
    if np.array_equal(old[: inside.start], new[: inside.start]) and np.array_equal(
        old[inside.stop :], new[inside.stop :]
    ):
        times, old, new = times[inside], old[inside], new[inside]  # the keys of a shorter curve may be exactly these
    current, is_dense = curves.sample_curve(curve, keys, times)
    values = np.where(current == old, new, current + (new - old))
    is_sparse = len(times) < 2 or np.median(np.diff(times)) > _MAX_DENSE_SPACING
    (bezier_keys.offset_keys if is_sparse else key_writing.write_samples)(curve, times, current, values, is_dense)
