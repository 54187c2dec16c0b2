"""Request and write a result that has frames of its own, and so replaces every key of its action."""

from typing import Any

import bpy
import numpy as np

from rigflow_protocol.armature import SCALE

from ..scene import evaluation, verification
from ..scene.sampled_take import SampledTake, write_channels, write_properties
from ..scene.snapshot import find_root_control
from ..steps import Steps, scale_progress
from .control_rig import request_with_probes, solve_controls

SPEED_PROPERTY = "rigflow_speed"  # of an action: metres per second along its path, on a body of ordinary size
ROOT_PATH_PROPERTY = "rigflow_root_path"  # of an action in place: the path that was removed, 4 numbers a frame


def request_take(
    scene: bpy.types.Scene, take: SampledTake, kind: str, fields: dict[str, Any], moves_root: bool = False
) -> Steps[dict[str, Any]]:
    """Send a request about `take`. A control rig's root control counts as a bone if it is animated or `moves_root`."""
    snapshot = take.snapshot
    if snapshot.matrices is not None:
        armature, root = snapshot.armature, find_root_control(snapshot)
        if root and (moves_root or armature.keyed[root].any()):
            armature.deforms[root], armature.keyed[root, : SCALE.start] = True, True
    return (yield from request_with_probes(scene, snapshot, kind, snapshot.to_fields() | fields))


def write_take(scene: bpy.types.Scene, take: SampledTake, response: dict[str, Any]) -> Steps[str]:
    """Write `take`, already at the response's source frames, and `response` to the active action. Return a warning."""
    snapshot, action = take.snapshot, take.snapshot.rig.animation_data.action
    channels = snapshot.armature.channels

    def write_changes(changes: dict[str, Any], required: np.ndarray | bool = False) -> Steps[None]:
        mask = np.zeros_like(take.has_curve)
        mask[changes["changed"]] = ~np.isclose(channels[changes["changed"]], changes["channels"], 0, 1e-7).all(2)
        channels[changes["changed"]] = changes["channels"]
        yield from write_channels(take, mask | required)

    def evaluate_rig(frames: np.ndarray | slice = slice(None)) -> Steps[np.ndarray]:
        return (yield from evaluator.evaluate_frames(snapshot.timing.times[response["checked"][frames]]))[0]

    action.use_frame_range = action.use_cyclic = False
    for name in (SPEED_PROPERTY, ROOT_PATH_PROPERTY):
        action.pop(name, None)
    write_properties(take)
    yield from scale_progress(write_changes(response, take.has_curve), 0, 0.3)
    if "expected" not in response:
        return ""
    with evaluation.RigEvaluator(
        scene, snapshot.animation_targets, response["watched"], snapshot.controls
    ) as evaluator:
        matrices = yield from scale_progress(evaluate_rig(), 0.3, 0.4)
        if snapshot.matrices is None:
            residuals = yield from scale_progress(verification.measure_residuals(matrices, response), 1, 1)
        else:
            steps = solve_controls(snapshot, response, matrices, write_changes, evaluate_rig, evaluate_rig)
            _, residuals = yield from scale_progress(steps, 0.4, 1)
    snapshot.rig.rigflow.store_bone_map_and_rate(response)
    failing_bones = response["watched"][residuals.by_bone > 5 * verification.RESIDUAL_TOLERANCE].tolist()
    return verification.describe_failure(snapshot, failing_bones) if failing_bones else ""
