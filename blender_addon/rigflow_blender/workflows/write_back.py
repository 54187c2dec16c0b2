"""Write a job's result into a new action, and verify that the evaluated rig matches it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import bpy
import numpy as np

from ..scene import actions, curves, evaluation, key_writing, layers, static_channels, verification
from ..scene.snapshot import RigSnapshot
from ..steps import JobError, Steps, run_steps, scale_progress
from .control_rig import allow_trunk_translation, solve_controls

CurveWriter = Callable[[bpy.types.FCurve, np.ndarray, np.ndarray, np.ndarray, bool], None]  # as `write_samples`


def write_result(
    scene: bpy.types.Scene,
    snapshot: RigSnapshot,
    job: str,
    response: dict[str, Any],
    writer: CurveWriter = key_writing.write_samples,
    new_take_name: str = "",
) -> Steps[str]:
    """Write into a copy of the active action or, given `new_take_name`, into an empty one. Return a warning or ""."""
    source, times = actions.get_active_action(snapshot.rig), snapshot.timing.times[response["checked"]]
    write_changes = partial(_write_changes, snapshot, writer)
    if new_take_name:
        allow_trunk_translation(snapshot, response)
    yield 0, "Writing keys"
    with (
        actions.edit_empty_action(snapshot.rig, new_take_name)
        if new_take_name
        else actions.edit_action_copy(snapshot.rig, job),
        evaluation.RigEvaluator(scene, snapshot.animation_targets, response["watched"], snapshot.controls) as evaluator,
    ):

        def evaluate_rig(frames: np.ndarray | slice = slice(None)) -> Steps[np.ndarray]:
            return (yield from evaluator.evaluate_frames(times[frames]))[0]

        yield 0, "Writing keys"  # on a long take, copying the action uses up a time slice
        yield from bake_layers(snapshot)
        if snapshot.matrices is not None:
            initial, final = yield from solve_controls(
                snapshot, response, snapshot.matrices, write_changes, evaluate_rig, evaluate_rig
            )
        else:
            yield from scale_progress(write_changes(response), 0, 0.9)
            matrices = yield from scale_progress(evaluate_rig(), 0.9, 1)
            initial = final = run_steps(verification.measure_residuals(matrices, response))
            if final.by_bone.max(initial=0) > verification.RESIDUAL_TOLERANCE:  # otherwise no bone can fail
                with actions.activate_temporarily(snapshot.rig, source):
                    steps = evaluation.evaluate_frames(scene, snapshot.animation_targets, times)
                    matrices, _ = yield from scale_progress(steps, 1, 1)
                initial = run_steps(verification.measure_residuals(matrices, response))
        failing_bones = verification.find_failing_bones(response, initial, final)
        if failing_bones and not verification.has_improved(initial, final):
            raise JobError(verification.describe_failure(snapshot, failing_bones))
    snapshot.rig.rigflow.store_bone_map_and_rate(response)
    return verification.describe_failure(snapshot, failing_bones) if failing_bones else ""


def bake_layers(snapshot: RigSnapshot) -> Steps[None]:
    """Bake the blended result of any layers into the active action, which then overrides them."""
    if not snapshot.is_layered:
        return
    required = {(bone, channel) for bone, channel in np.argwhere(snapshot.armature.keyed).tolist()}
    layers.bake_properties(snapshot.rig, snapshot.blended_properties)
    missing = required - {*curves.find_transform_curves(snapshot.animation_targets)}
    yield from static_channels.add_curves(snapshot.animation_targets, sorted(missing), snapshot.armature.channels)
    for channel, curve in curves.find_transform_curves(snapshot.animation_targets).items():
        times = snapshot.timing.times
        key_writing.bake_curve(curve, times, snapshot.armature.channels[channel], curves.spans_times(curve, times))
        yield 0, "Baking the layers"


def _write_changes(snapshot: RigSnapshot, writer: CurveWriter, response: dict[str, Any]) -> Steps[None]:
    """Write the channels of `response` to the curves, and to `snapshot`."""
    armature, transforms = snapshot.armature, curves.find_transform_curves(snapshot.animation_targets)
    times = snapshot.timing.times
    for i, (bone, values) in enumerate(zip(response["changed"].tolist(), response["channels"], strict=True)):
        for channel in np.flatnonzero(armature.keyed[bone]).tolist():
            old, new = armature.channels[bone, channel], values[channel]
            if np.array_equal(old, new):
                continue
            if (bone, channel) not in transforms:
                yield from static_channels.add_curves(snapshot.animation_targets, [(bone, channel)], armature.channels)
                transforms = curves.find_transform_curves(snapshot.animation_targets)
                key_writing.replace_all_keys(transforms[bone, channel], times, old)
            curve = transforms[bone, channel]
            curves.convert_samples_to_keys(curve)
            writer(curve, times, old, new, (bone, channel) in snapshot.dense_channels)
            if curves.is_cyclic(curve):  # its periods repeat, so it may differ from `new`
                new = curves.sample_curve(curve, curves.read_points(curve), times)[0]
            np.copyto(old, new, where=np.isfinite(new))
            yield i / len(response["changed"]), "Writing keys"
    snapshot.rig.animation_data.action.update_tag()
