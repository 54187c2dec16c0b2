"""The extra requests that a control rig needs: its channels do not determine the pose of its deforming bones."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from rigflow_protocol.armature import LOCATION, Armature

from ..backend.process import BACKEND
from ..scene import control_probes, verification
from ..scene.channel_masks import get_editable_mask
from ..scene.snapshot import RigSnapshot, find_root_control
from ..scene.verification import Residuals
from ..steps import JobError, Steps, scale_progress
from .follow_request import request_control_changes

_MAX_ITERATIONS = 8
_SAMPLE_FRAMES = 48


def request_with_probes(scene: Any, snapshot: RigSnapshot, kind: str, fields: dict[str, Any]) -> Steps[dict[str, Any]]:
    """Send a request about a take. On a control rig, add the probes of its controls."""
    probe_fraction = 0.0 if snapshot.matrices is None else 0.5
    if probe_fraction:
        fields = fields | (yield from scale_progress(control_probes.probe_take(scene, snapshot), 0, probe_fraction))
    try:
        return (yield from scale_progress(BACKEND.request(kind, fields), probe_fraction, 1))
    except JobError as error:
        cause = verification.describe_uneven_scale(snapshot.rig, snapshot.animation_targets[1:])
        if cause and "humanoid" in str(error):
            error.args = (f"{error}. A possible cause is that {cause}",)
        raise


def allow_trunk_translation(snapshot: RigSnapshot, response: dict[str, Any]) -> None:
    """Let a new motion translate the controls of the root and the spine.

    A spine control may pivot elsewhere than at its bone's head, or aim the bone below by its location.
    """
    names, editable = snapshot.armature.names, get_editable_mask(snapshot.animation_targets)
    spine = {bone for joint, bone in response["bone_map"].items() if joint.startswith("Spine")}
    root = find_root_control(snapshot)
    for handle in response["handles"]:
        if names[handle["bone"]] in spine or handle["bone"] == root:
            snapshot.armature.keyed[handle["control"], LOCATION] = editable[handle["control"], LOCATION]


def solve_controls(
    snapshot: RigSnapshot,
    response: dict[str, Any],
    matrices: np.ndarray,
    write_changes: Callable[[dict[str, Any]], Steps[None]],
    evaluate_rig: Callable[[], Steps[np.ndarray]],
    evaluate_sample: Callable[[np.ndarray], Steps[np.ndarray]] | None = None,
) -> Steps[tuple[Residuals, Residuals]]:
    """Correct the controls and evaluate the rig until it matches `response`. Return the initial and final residuals.

    `write_changes` must also update the channels of `snapshot`. `evaluate_sample` takes frame indices, and saves the
    last evaluation of a long take; the residuals are then those of a sample of frames.
    """
    controls = np.array([handle["control"] for handle in response["handles"]], int)
    initial_channels = snapshot.armature.channels[controls]
    initial = residuals = yield from verification.measure_residuals(matrices, response)
    for start, end in pairwise(np.linspace(0, 1, _MAX_ITERATIONS + 1)):
        if _is_exact(residuals):
            break
        changes = yield from scale_progress(
            request_control_changes(snapshot.armature, response, matrices), start, start
        )
        if not changes:
            break
        yield from scale_progress(write_changes(changes), start, start)
        del matrices  # halves the peak memory
        if evaluate_sample and start and len(residuals.squares) > 3 * _SAMPLE_FRAMES:
            steps = _check_sample(snapshot.armature, response, initial, residuals, evaluate_sample)
            if sample_residuals := (yield from scale_progress(steps, start, start)):
                return sample_residuals
        matrices = yield from scale_progress(evaluate_rig(), start, end)
        previous = residuals
        residuals = yield from scale_progress(verification.measure_residuals(matrices, response), end, end)
        if _has_stalled(previous, residuals):
            break
    # Where a constraint overrides the controls, their corrections can increase the residual.
    if (has_diverged := _find_diverged_frames(initial, residuals)).any():
        channels = np.where(has_diverged, initial_channels, snapshot.armature.channels[controls])
        yield from scale_progress(write_changes({"changed": controls, "channels": channels}), 1, 1)
        matrices = yield from scale_progress(evaluate_rig(), 1, 1)
        residuals = yield from scale_progress(verification.measure_residuals(matrices, response), 1, 1)
    return initial, residuals


def _is_exact(residuals: Residuals) -> bool:
    return bool(residuals.by_bone.max(initial=0) < 0.2 * verification.RESIDUAL_TOLERANCE)


def _has_stalled(previous: Residuals, residuals: Residuals) -> bool:
    return bool(residuals.by_bone.mean() > 0.9 * previous.by_bone.mean())


def _find_diverged_frames(initial: Residuals, residuals: Residuals) -> np.ndarray:
    return residuals.by_frame > initial.by_frame + verification.RESIDUAL_TOLERANCE


def _check_sample(
    armature: Armature,
    response: dict[str, Any],
    initial: Residuals,
    previous: Residuals,
    evaluate_sample: Callable[[np.ndarray], Steps[np.ndarray]],
) -> Steps[tuple[Residuals, Residuals] | None]:
    """Return the initial and current residuals of evenly spaced frames and the worst, if they have converged."""
    if _find_diverged_frames(initial, previous).any():
        return None
    even = np.linspace(0, len(initial.squares) - 1, _SAMPLE_FRAMES).astype(int)
    frames = np.union1d(even, np.argsort(previous.by_frame)[-_SAMPLE_FRAMES // 4 :])
    initial, previous = Residuals(initial.squares[frames]), Residuals(previous.squares[frames])
    matrices, response = (yield from evaluate_sample(frames)), response | {"expected": response["expected"][frames]}
    residuals = yield from verification.measure_residuals(matrices, response)
    if _find_diverged_frames(initial, residuals).any() or verification.find_failing_bones(response, initial, residuals):
        return None
    if not (_is_exact(residuals) or _has_stalled(previous, residuals)):
        sample = replace(armature, channels=armature.channels[..., frames])
        if (yield from request_control_changes(sample, response | {"separate": True}, matrices)):
            return None
    return initial, residuals
