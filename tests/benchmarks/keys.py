"""Reduce Keys beside Blender's Decimate, and a drag's round trip: python -m tests.benchmarks.keys

Decimate's error margin is searched for each clip, so that its worst joint error is no less than Reduce Keys' own.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

import rigflow
import rigflow_blender
from rigflow_blender.steps import run_steps
from rigflow_blender.workflows.pose_weight import start_posing
from tests.support.blender import bpy, get_curves, get_positions, import_bvh, sample_positions, use_graph_editor
from tests.support.paths import MATERIAL, PROGRAM, unpack_mocap


def import_take(path):
    bpy.ops.wm.read_homefile(use_empty=True)
    inspection = rigflow.inspect(rigflow.load(path)[:1])
    rig = import_bvh(path, update_scene_fps=True, global_scale=0.82 / inspection.leg_length)
    return rig, [bone for bone in inspection.bone_map.values() if bone]


def decimate(margin):
    with use_graph_editor():
        bpy.ops.graph.decimate(mode="ERROR", remove_error_margin=margin)


def measure_reduction(rig, names, ground_truth, reduce):
    """The keys that `reduce` leaves on a copy of the action, and its worst joint error."""
    original = rig.animation_data.action
    rig.animation_data.action = original.copy()
    reduce()
    count = sum(len(curve.keyframe_points) for curve in get_curves(rig.animation_data.action))
    worst = np.linalg.norm(sample_positions(rig, range(1, len(ground_truth) + 1), names) - ground_truth, axis=2).max()
    rig.animation_data.action = original
    return count, worst


def compare_with_decimate(path):
    rig, names = import_take(path)
    ground_truth = sample_positions(rig, range(1, round(rig.animation_data.action.frame_range[1]) + 1), names)
    keys, worst = measure_reduction(rig, names, ground_truth, bpy.ops.rigflow.reduce_keys)
    low, high = 2e-4, 0.05
    for _ in range(6):
        middle = (low * high) ** 0.5
        low, high = (
            (middle, high)
            if measure_reduction(rig, names, ground_truth, lambda m=middle: decimate(m))[1] < worst
            else (low, middle)
        )
    return keys, measure_reduction(rig, names, ground_truth, lambda: decimate(high))[0], worst, high


def measure_reducing(directory):
    margins = []
    for name, stride in (("test", 24), ("eval", 3)):
        paths = sorted(path for path in (directory / name).rglob("*.bvh") if "dog" not in path.parts)[::stride]
        for path in paths:
            rigflow.save(rigflow.load(path)[:300], directory / "short" / path.name)
        ours, theirs, worst, clip_margins = np.array(
            [compare_with_decimate(directory / "short" / path.name) for path in paths]
        ).T
        margins += clip_margins.tolist()
        print(
            f"RESULT {name}, {len(paths)} clips: {ours.sum():,.0f} keys; Decimate {theirs.sum():,.0f}; "
            f"ratio {ours.sum() / theirs.sum():.2f}; worst error {1000 * worst.max():.1f} mm of 10",
            flush=True,
        )
    print(f"RESULT the median of Decimate's margins is {np.median(margins):.2g}")


def measure_dragging(directory):
    seconds, residuals = [], []
    for path in sorted((directory / "eval").glob("*.bvh"))[::4]:
        rig, _ = import_take(path)
        bpy.context.scene.frame_set(20)
        bpy.ops.rigflow.toggle_handles()
        hand = [rig.rigflow.joints["RightHand"].bone]
        session, start = run_steps(start_posing(bpy.context.scene, rig)), get_positions(rig, hand)[0]
        shoulder = get_positions(rig, [rig.rigflow.joints["RightArm"].bone])[0]
        for step in np.linspace(0, 2 * np.pi, 100):
            target = start + (shoulder - start) * 0.3 * (1 - np.cos(step)) + 0.15 * np.sin(step) * np.array([1, 1, 0.3])
            start_time = time.perf_counter()
            run_steps(session.solve_pose({"RightHand": target.tolist()}, {}, live=True))
            residuals.append(np.linalg.norm(get_positions(rig, hand) - target))
            seconds.append(time.perf_counter() - start_time)
    median, tail = 1000 * np.quantile(seconds, [0.5, 0.95])
    print(f"RESULT {len(seconds)} drag updates: median {median:.1f} ms, 95th percentile {tail:.1f} ms")
    print(f"RESULT median distance from hand to target: {1000 * np.median(residuals):.2f} mm")


if __name__ == "__main__":
    if not MATERIAL.is_dir():
        raise SystemExit("skipped: the clips are not in ../shared")
    os.environ["RIGFLOW_BACKEND"] = str(PROGRAM)
    rigflow_blender.register()
    with tempfile.TemporaryDirectory() as temporary:
        measure_dragging(unpack_mocap(Path(temporary), "test", "eval"))
        measure_reducing(Path(temporary))
    rigflow_blender.unregister()
