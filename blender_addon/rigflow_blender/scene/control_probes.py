"""Measure what each control of a control rig affects, by perturbing it and evaluating the rig."""

import bpy
import numpy as np
from mathutils import Matrix, Vector

from ..steps import Steps, scale_progress
from . import curves, evaluation
from .snapshot import RigSnapshot, list_skeleton_bones

_FRAME_COUNT = 3
_ROTATION = Matrix.Rotation(0.1, 4, Vector((0.5, 0.7, 0.5)).normalized())


def probe_take(scene: bpy.types.Scene, snapshot: RigSnapshot) -> Steps[dict[str, np.ndarray]]:
    """Return the request's `controls` and `probes` fields, from _FRAME_COUNT frames of the take."""
    probes, controls, bones = [], snapshot.controls, list_skeleton_bones(snapshot.armature)
    with evaluation.RigEvaluator(scene, snapshot.animation_targets, bones, controls) as evaluator:
        yield from evaluator.prepare()
        for i, time in enumerate(np.quantile(snapshot.timing.times, np.linspace(0.1, 0.9, _FRAME_COUNT)).tolist()):
            evaluation.set_frame(evaluator.scene, time)
            steps = _probe_controls(snapshot, evaluator)
            probes.append((yield from scale_progress(steps, i / _FRAME_COUNT, (i + 1) / _FRAME_COUNT)))
    return {"controls": controls, "probes": np.concatenate(probes)}


def probe_pose(snapshot: RigSnapshot) -> Steps[dict[str, np.ndarray]]:
    """Return the request's `controls` and `probes` fields, from the current pose."""
    targets, controls = snapshot.animation_targets, snapshot.controls
    with evaluation.RigEvaluator(bpy.context.scene, targets, None, controls, is_static=True) as evaluator:
        yield from evaluator.prepare()
        return {"controls": controls, "probes": (yield from _probe_controls(snapshot, evaluator))}


def _probe_controls(snapshot: RigSnapshot, evaluator: evaluation.RigEvaluator) -> Steps[np.ndarray]:
    targets, controls = snapshot.animation_targets, snapshot.controls
    translation = Matrix.Translation(0.01 * max(bone.bone.length for bone in targets[1:]) * Vector((1, 1, 1)))
    probes = np.empty((1, len(controls), 3, len(targets), 4, 4), np.float32)
    pose = evaluator.evaluate_pose()
    for i, control in enumerate(evaluator.get_target(snapshot.armature.names[index]) for index in controls):
        saved = {name: tuple(getattr(control, name)) for name in curves.get_transform_properties(control)}
        probes[0, i, 0] = pose
        for k, perturbation in enumerate((_ROTATION, translation), 1):
            control.matrix_basis = control.matrix_basis @ perturbation
            probes[0, i, k] = evaluator.evaluate_pose()
            for name, value in saved.items():
                setattr(control, name, value)
        yield i / len(controls), "Probing the controls"
    return probes
