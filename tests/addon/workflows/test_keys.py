"""Reduce Keys, Fix Poses and Fill."""

import numpy as np
import pytest

from tests.support.blender import (
    bpy,
    get_curves,
    import_bvh,
    mean_distance,
    read_keys,
    read_scene_state,
    sample_positions,
    select_bones,
    thin_keys,
)

TOE, KEYS = "LeftToeBase", range(1, 91, 10)


@pytest.fixture(params=["NATIVE", "QUATERNION"])
def rig(scene, takes, request):
    return import_bvh(takes / "true30.bvh", update_scene_fps=True, global_scale=0.01, rotate_mode=request.param)


def read_key_times(rig):
    return [[key.co.x for key in curve.keyframe_points] for curve in get_curves(rig.animation_data.action)]


@pytest.mark.parametrize(("tolerance", "max_key_fraction"), [(0.002, 0.25), (0.02, 0.12)])
def test_reduce_keys_meets_tolerance_and_keeps_feet_planted(rig, tolerance, max_key_fraction):
    before, original, count = (
        sample_positions(rig),
        read_keys(rig.animation_data.action),
        sum(map(len, read_key_times(rig))),
    )
    toe = sample_positions(rig, names=[TOE])[:, 0]
    assert bpy.ops.rigflow.reduce_keys(tolerance=tolerance) == {"FINISHED"}
    assert np.linalg.norm(sample_positions(rig) - before, axis=2).max() <= tolerance
    assert sum(map(len, read_key_times(rig))) < max_key_fraction * count
    assert {key[2] for keys in read_keys(rig.animation_data.action).values() for key in keys} == {"BEZIER"}
    planted = np.flatnonzero(np.linalg.norm(toe[2:] - toe[:-2], axis=1) < 1e-5) + 1
    assert np.linalg.norm(sample_positions(rig, names=[TOE])[:, 0] - toe, axis=1)[planted].max() <= tolerance / 2
    assert read_keys(bpy.data.actions["true30"]) == original


def test_reduced_keys_include_extrema_and_contact_starts(rig):
    swing = max(
        (c for c in get_curves(rig.animation_data.action) if '"LeftArm"' in c.data_path),
        key=lambda c: np.ptp([k.co.y for k in c.keyframe_points]),
    )
    extreme = 20 + np.argmax([swing.evaluate(frame) for frame in range(20, 55)])
    bpy.ops.rigflow.find_contacts()
    landing = next(row.first for row in rig.rigflow.contacts[0].rows if row.name == "LeftFoot" and row.first > 10)
    bpy.ops.rigflow.reduce_keys(tolerance=0.003)
    keys = read_keys(rig.animation_data.action)
    assert extreme in [key[0] for key in keys[swing.data_path, swing.array_index]]
    assert landing in {key[0] for (path, _), curve_keys in keys.items() if '"LeftLeg"' in path for key in curve_keys}


def test_whole_poses_keys_all_moving_curves_on_same_frames(rig):
    before = sample_positions(rig)
    bpy.ops.rigflow.reduce_keys(tolerance=0.01, whole_poses=True)
    (times,) = {tuple(times) for times in read_key_times(rig) if len(times) > 2}
    assert len(times) < 40
    assert np.linalg.norm(sample_positions(rig) - before, axis=2).max() <= 0.01


def test_reduce_keys_is_limited_to_range_and_selection(rig):
    before = read_keys(rig.animation_data.action)
    select_bones(rig, ["LeftUpLeg"])
    bpy.ops.rigflow.reduce_keys(use_range=True, frame_start=20, frame_end=70, selected_only=True)
    for curve, keys in read_keys(rig.animation_data.action).items():
        if '"LeftUpLeg"' in curve[0]:
            assert keys[:19] + keys[-20:] == before[curve][:19] + before[curve][-20:]
            assert len(keys) < 60
        else:
            assert keys == before[curve]


def test_reduce_keys_adds_no_keys_to_sparse_curves(rig):
    thin_keys(rig, range(1, 91, 22))
    bpy.ops.rigflow.reduce_keys(tolerance=0.001)
    assert max(map(len, read_key_times(rig))) <= 5


def test_fix_poses_lists_implausible_pose_and_changes_only_its_keys(rig):
    thin_keys(rig, KEYS)
    before = read_scene_state()
    bpy.ops.rigflow.fix_poses()
    assert read_scene_state() == before

    bpy.context.scene.frame_set(41)
    bone = rig.pose.bones["RightLeg"]
    bone.matrix_basis = bone.matrix_basis @ bone.matrix_basis.Rotation(1.4, 4, "Z")
    bone.keyframe_insert("rotation_quaternion" if bone.rotation_mode == "QUATERNION" else "rotation_euler")
    before, times = read_keys(rig.animation_data.action), read_key_times(rig)
    assert bpy.ops.rigflow.fix_poses() == {"FINISHED"}
    assert [(row.name, row.first) for row in rig.rigflow.findings] == [("RightLeg", 41)]
    assert read_key_times(rig) == times
    after = read_keys(rig.animation_data.action)
    moved = [
        (path, old, new) for path in before for old, new in zip(before[path], after[path], strict=True) if old != new
    ]
    assert {(path[0].split('"')[1], old[0], old[2] == new[2]) for path, old, new in moved} == {("RightLeg", 41, True)}


def test_fill_between_keys_keeps_keys_and_has_variations(rig):
    ground_truth = sample_positions(rig, range(1, 82))
    thin_keys(rig, KEYS)
    blocked, results = sample_positions(rig, range(1, 82)), []
    for variation in (0, 1):
        assert bpy.ops.rigflow.fill(variation=variation) == {"FINISHED"}
        results.append(sample_positions(rig, range(1, 82)))
        assert np.abs(results[-1] - blocked)[::10].max() < 1e-5
    assert mean_distance(results[0], ground_truth) < 0.8 * mean_distance(blocked, ground_truth)
    assert mean_distance(*results) > 0.001
    assert rig.rigflow.original.action.name == "true30"


def test_fill_steps_between_two_poses_that_differ_in_position_alone(rig):
    thin_keys(rig, [1])
    hips = rig.pose.bones["Hips"]
    bpy.context.scene.frame_set(1)
    hips.matrix = hips.matrix.Translation((0, -1.5, 0)) @ hips.matrix
    hips.keyframe_insert("location", frame=61)
    blocked = sample_positions(rig, [1, 61])
    assert bpy.ops.rigflow.fill() == {"FINISHED"}
    assert np.abs(sample_positions(rig, [1, 61]) - blocked).max() < 1e-5
    feet = sample_positions(rig, range(1, 62), names=["LeftFoot", "RightFoot", TOE, "RightToeBase"])
    assert np.linalg.norm(np.diff(feet, axis=0), axis=2).min(1).max() < 0.01
    assert np.ptp(feet[:, 2:, 2], axis=0).min() > 0.025


def test_fill_holds_pinned_hand(rig):
    thin_keys(rig, [1])
    rig.pose.bones["Hips"].keyframe_insert("location", frame=41)
    bpy.ops.rigflow.pin(joint="LeftHand", position=True, rotation=False)
    bpy.ops.rigflow.fill(variation=1)
    left, right = np.ptp(sample_positions(rig, range(1, 42), names=["LeftHand", "RightHand"]), axis=0).max(1)
    assert left < 0.002 < right


def test_fill_regenerates_range_and_requires_one_on_dense_keys(rig):
    before, scene_state = sample_positions(rig), read_scene_state()
    with pytest.raises(RuntimeError, match="nothing to fill"):
        bpy.ops.rigflow.fill()
    assert read_scene_state() == scene_state
    bpy.ops.rigflow.fill(use_range=True, frame_start=40, frame_end=55)
    moved = np.linalg.norm(sample_positions(rig) - before, axis=2).mean(1)
    assert np.flatnonzero(moved > 1e-6).tolist() == list(range(39, 55))
    assert moved.max() < 0.08


def test_reduce_keys_moves_subframe_keys_to_whole_frames(scene, takes):
    rig = import_bvh(takes / "true120.bvh", use_fps_scale=True, global_scale=0.01)
    frames = range(2, int(rig.animation_data.action.frame_range[1]))
    before = sample_positions(rig, frames)
    bpy.ops.rigflow.reduce_keys(tolerance=0.01)
    assert all(time.is_integer() for times in read_key_times(rig) for time in times)
    assert np.linalg.norm(sample_positions(rig, frames) - before, axis=2).max() <= 0.01


def test_reduce_keys_treats_scale_with_rounding_errors_as_constant(rig):
    bone = rig.pose.bones["Spine"]
    for frame, error in enumerate(np.random.default_rng(0).integers(-3, 4, 90), 1):
        bone.scale = [1 + 2e-7 * error] * 3
        bone.keyframe_insert("scale", frame=frame)
    bpy.ops.rigflow.reduce_keys()
    curves = [curve for curve in get_curves(rig.animation_data.action) if curve.data_path == bone.path_from_id("scale")]
    assert [len(curve.keyframe_points) for curve in curves] == [2, 2, 2]
