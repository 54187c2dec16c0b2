"""Reduce Keys."""

from typing import Any

import bpy
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rigflow_protocol.armature import LEG_METRES, SCALE

from ..backend.process import BACKEND
from ..scene import actions, bezier_keys, curves, evaluation
from ..scene.snapshot import RigSnapshot, read_take
from ..steps import JobError, Steps, scale_progress
from .clean import TakeOptions
from .write_back import bake_layers

_MAX_ATTEMPTS = 6
_SCALE_ROUNDING = 1e-4
_WINDOW_RADIUS = 4  # frames around an excessive error whose tolerance is tightened too


def reduce_keys(
    scene: bpy.types.Scene, rig: bpy.types.Object, tolerance: float, whole_poses: bool, options: TakeOptions
) -> Steps[tuple[int, int]]:
    """Return the key counts before and after."""
    snapshot = yield from scale_progress(read_take(scene, rig, whole_frames=True), 0, 0.15)
    times, targets = snapshot.timing.times, snapshot.animation_targets
    start, stop = snapshot.timing.to_index_range(*options.frames) if options.frames else (0, len(times))
    if stop - start < 3:
        raise JobError("there are too few frames to reduce; give a range of three or more")
    tolerances = np.full(len(times), tolerance)
    with actions.edit_action_copy(rig, "reduce"):
        yield from bake_layers(snapshot)
        transforms = curves.find_transform_curves(targets)
        initial_count, counts = _count_keys(transforms), np.zeros(snapshot.armature.keyed.shape, np.int32)
        for channel, curve in transforms.items():
            curves.convert_samples_to_keys(curve)
            # The sampled values include a modifier's effect, which would be applied twice.
            snapshot.armature.keyed[channel] &= curves.has_plain_keys(curve)
            counts[channel] = len(curve.keyframe_points)
            if options.frames:
                counts[channel] = np.ptp(np.searchsorted(curves.read_points(curve)[:, 0], times[[start, stop - 1]])) + 1
            yield 0.15, "Reading keys"
        snapshot.armature.keyed[counts == 0] = False
        scales = snapshot.armature.channels[:, SCALE, start:stop]
        is_constant = np.ptp(scales, axis=2) < _SCALE_ROUNDING * np.abs(scales[..., 0])
        scales[is_constant] = scales[is_constant][:, :1]
        lengths = np.array([0, *(bone.length for bone in targets[1:])], np.float32)
        fields = options.to_fields(snapshot) | {"lengths": lengths, "counts": counts, "whole_poses": whole_poses}
        for _ in range(_MAX_ATTEMPTS):
            response = yield from scale_progress(
                BACKEND.request("reduce", fields | {"tolerance": tolerances}), 0.15, 0.8
            )
            yield from scale_progress(_write_keys(snapshot, transforms, response), 0.8, 0.95)
            if snapshot.matrices is None:
                break
            # The backend does not model constraints. Where they amplify the error, retry with a smaller tolerance.
            matrices, _ = yield from scale_progress(evaluation.evaluate_frames(scene, targets, times), 0.95, 1)
            errors = np.linalg.norm((matrices - snapshot.matrices)[..., :3, 3][:, response["watched"]], axis=2).max(1)
            excess = errors * LEG_METRES / response["leg_length"] / tolerance
            if excess.max() <= 1:
                break
            excess = sliding_window_view(np.pad(excess, _WINDOW_RADIUS), 2 * _WINDOW_RADIUS + 1).max(1)
            tolerances /= np.where(excess > 0.9, 1.5 * excess, 1)
            counts[*response["curves"][:, :2].T] = len(times) + 1  # these curves no longer have their original keys
        else:
            raise JobError("this rig's constraints magnify every change of its keys; give a larger tolerance")
        for channel, curve in transforms.items():
            values = snapshot.armature.channels[channel][start:stop]
            is_selected = options.bones is None or targets[channel[0]].name in options.bones
            is_editable = curves.has_plain_keys(curve) and not curves.is_locked(curve)
            if is_selected and counts[channel] > 2 and not np.ptp(values) and is_editable:
                bezier_keys.replace_keys(curve, times[[start, stop - 1]], values[:2], np.zeros(2))
                yield 1, "Writing keys"
    rig.rigflow.store_bone_map_and_rate(response)
    return initial_count, _count_keys(transforms)


def _count_keys(transforms: dict[curves.Channel, bpy.types.FCurve]) -> int:
    return sum(curves.count_points(curve) for curve in transforms.values())


def _write_keys(
    snapshot: RigSnapshot, transforms: dict[curves.Channel, bpy.types.FCurve], response: dict[str, Any]
) -> Steps[None]:
    times, ends = snapshot.timing.times, response["curves"][:, 2].cumsum()
    step = (times[-1] - times[0]) / (len(times) - 1)
    for i, ((bone, channel, count), end) in enumerate(zip(response["curves"].tolist(), ends, strict=True)):
        frames, values, slopes = response["keys"][end - count : end].T
        bezier_keys.replace_keys(transforms[bone, channel], times[frames.astype(int)], values, slopes / step)
        yield i / len(ends), "Writing keys"
    snapshot.rig.animation_data.action.update_tag()
