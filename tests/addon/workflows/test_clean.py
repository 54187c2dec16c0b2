import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.blender import (
    activate,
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


@pytest.fixture
def ground_truth(scene, takes):
    return sample_positions(import_bvh(takes / "true30.bvh"))


@pytest.fixture
def rig(ground_truth, takes):
    return import_bvh(takes / "noisy30.bvh")


def test_blender_validates_zip(extension_zip):
    tool = next(Path(bpy.utils.system_resource("SCRIPTS")).rglob("blender_ext.py"))
    subprocess.run([sys.executable, tool, "validate", extension_zip], check=True, capture_output=True)


def test_clean_reduces_error_and_original_survives_saving(rig, ground_truth, tmp_path):
    noisy, keys, name = sample_positions(rig), read_keys(rig.animation_data.action), rig.name
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}
    cleaned = sample_positions(rig)
    assert mean_distance(cleaned, ground_truth) < 0.5 * mean_distance(noisy, ground_truth)
    assert rig.animation_data.action.name == "noisy30.clean"

    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "take.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "take.blend"))
    rig = bpy.data.objects[name]
    assert read_keys(bpy.data.actions["noisy30"]) == keys
    assert np.array_equal(sample_positions(rig), cleaned)
    bpy.ops.rigflow.flip()
    assert np.array_equal(sample_positions(rig), noisy)
    bpy.ops.rigflow.flip()
    assert np.array_equal(sample_positions(rig), cleaned)


def test_second_clean_keeps_first_original(rig):
    original = rig.animation_data.action
    bpy.ops.rigflow.clean_motion(use_range=True, frame_start=10, frame_end=30)
    bpy.ops.rigflow.clean_motion(use_range=True, frame_start=50, frame_end=70)
    bpy.ops.rigflow.flip(show="ORIGINAL")
    assert rig.animation_data.action == original


def test_frame_range_limits_changed_frames(rig, ground_truth):
    noisy = sample_positions(rig)
    bpy.ops.rigflow.clean_motion(use_range=True, frame_start=21, frame_end=70)
    cleaned = sample_positions(rig)
    assert np.array_equal(cleaned[:20], noisy[:20])
    assert np.array_equal(cleaned[70:], noisy[70:])
    assert mean_distance(cleaned[30:60], ground_truth[30:60]) < 0.5 * mean_distance(noisy[30:60], ground_truth[30:60])


def test_selected_only_limits_changed_bones(rig):
    before = read_keys(rig.animation_data.action)
    select_bones(rig, ["LeftArm", "LeftForeArm"])
    bpy.ops.rigflow.clean_motion(selected_only=True)
    changed = {
        path.split('"')[1]
        for (path, i), keys in read_keys(rig.animation_data.action).items()
        if keys != before[path, i]
    }
    assert changed == {"LeftArm", "LeftForeArm"}


def test_capture_rate_is_estimated_after_default_import(scene, takes):
    frames = range(1, 361)
    ground_truth = sample_positions(import_bvh(takes / "true120.bvh"), frames)
    rig = import_bvh(takes / "noisy120.bvh")
    noisy = sample_positions(rig, frames)
    bpy.ops.rigflow.clean_motion()
    assert rig.rigflow.found_rate == 120
    cleaned = sample_positions(rig, frames)
    assert mean_distance(cleaned, ground_truth) < 0.35 * mean_distance(noisy, ground_truth)

    bpy.ops.rigflow.flip()
    rig.rigflow.override_rate, rig.rigflow.rate = True, 24
    bpy.ops.rigflow.clean_motion()
    assert mean_distance(sample_positions(rig, frames), cleaned) > 0.1


def test_bone_map_correction_is_stored_saved_and_loaded(rig, takes, tmp_path):
    bpy.ops.rigflow.detect_bones()
    assert rig.rigflow.joints["LeftHand"].bone == "LeftHand"
    rig.rigflow.joints["LeftToeBase"].bone = ""
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "map.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "map.blend"))
    bpy.ops.rigflow.save_bones(filepath=str(tmp_path / "map.json"))

    other = import_bvh(takes / "noisy30.bvh")
    before = read_keys(other.animation_data.action)
    bpy.ops.rigflow.load_bones(filepath=str(tmp_path / "map.json"))
    bpy.ops.rigflow.clean_motion()
    after = read_keys(other.animation_data.action)
    left, right = ((f'pose.bones["{side}ToeBase"].rotation_euler', 0) for side in ("Left", "Right"))
    assert after[left] == before[left]
    assert after[right] != before[right]


def test_cancel_at_any_stage_changes_nothing(addon, scene, rig):
    addon.process.BACKEND.start(addon.preferences.program)
    before = read_scene_state()
    for stage in ("Reading keys", "Sending the take", "Evaluating the rig", "Writing keys"):
        steps = addon.clean.clean_take(scene, rig, addon.clean.TakeOptions())
        next(step for step in steps if step[1] == stage or (stage == "Sending the take" and step[0] >= 0.15))
        steps.close()
        assert read_scene_state() == before
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}


def test_killed_backend_is_reported_and_restarted(addon, scene, rig):
    backend = addon.process.BACKEND
    backend.start(addon.preferences.program)
    before, steps = read_scene_state(), addon.clean.clean_take(scene, rig, addon.clean.TakeOptions())
    next(steps)
    backend.process.kill()
    with pytest.raises(addon.steps.JobError, match="the backend stopped"):
        addon.steps.run_steps(steps)
    assert read_scene_state() == before
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}


def test_disabling_addon_stops_backend(addon, rig):
    bpy.ops.rigflow.clean_motion()
    process = addon.process.BACKEND.process
    bpy.ops.preferences.addon_disable(module=addon.name)
    assert process.poll() is not None
    bpy.ops.preferences.addon_enable(module=addon.name)
    program = process.args[0]
    addon.preferences = bpy.context.preferences.addons[addon.name].preferences
    addon.preferences.program = program


def activate_mesh(rig, addon):
    bpy.ops.mesh.primitive_cube_add()


def clear_animation(rig, addon):
    rig.animation_data_clear()


def add_single_bone_rig(rig, addon):
    bpy.ops.object.armature_add()
    bone = bpy.context.active_object.pose.bones[0]
    for frame in (1, 20):
        bone.location.x = frame
        bone.keyframe_insert("location", frame=frame)


def set_missing_program(rig, addon):
    addon.preferences.program = "no such program"


def set_wrong_program(rig, addon):
    addon.preferences.program = sys.executable


def set_rest_position(rig, addon):
    rig.data.pose_position = "REST"


@pytest.mark.parametrize(
    ("make_invalid", "message"),
    [
        (activate_mesh, "No armature is active; select"),
        (clear_animation, "has no animation of its own; give"),
        (add_single_bone_rig, "not a humanoid skeleton; RigFlow needs"),
        (set_missing_program, "was not found; correct or clear it"),
        (set_wrong_program, "backend stopped .* check the backend's path"),
        (set_rest_position, "Rest Position; switch"),
    ],
)
def test_invalid_input_reports_error_and_changes_nothing(addon, rig, make_invalid, message):
    program = addon.preferences.program
    activate(rig)
    make_invalid(rig, addon)
    before = read_scene_state()
    try:
        with pytest.raises(RuntimeError, match=message):
            bpy.ops.rigflow.clean_motion()
    finally:
        if addon.preferences.program != program:
            addon.preferences.program = program
    assert read_scene_state() == before


def test_selecting_finding_activates_its_frame_and_bone(scene, rig):
    bpy.ops.rigflow.clean_motion()
    assert [(f.name, f.kind, f.first, f.last) for f in rig.rigflow.findings] == [("LeftArm", "pop", 40, 42)]
    rig.rigflow.finding = 0
    assert (scene.frame_current, rig.data.bones.active.name) == (41, "LeftArm")


def test_ghost_plays_original_and_is_removed(rig):
    noisy, objects = sample_positions(rig), set(bpy.data.objects.keys())
    bpy.ops.rigflow.clean_motion()
    bpy.ops.rigflow.toggle_ghost()
    assert np.array_equal(sample_positions(rig.rigflow.ghost), noisy)
    assert not np.array_equal(sample_positions(rig), noisy)
    bpy.ops.rigflow.toggle_ghost()
    assert set(bpy.data.objects.keys()) == objects


@pytest.mark.parametrize(
    "frames", [range(1, 91, 2), [1, 3, 4, 7, 9, 12, 20, 22, 23, 40, 43, 45, 70, 90]], ids=["on twos", "uneven"]
)
def test_constant_keys_are_cleaned_as_samples_and_stay_stepped(scene, takes, frames):
    rig = import_bvh(takes / "noisy30.bvh", update_scene_fps=True)
    thin_keys(rig, frames)
    for curve in get_curves(rig.animation_data.action):
        for point in curve.keyframe_points:
            point.interpolation = "CONSTANT"
    before, expected = sample_positions(rig, frames), sample_positions(import_bvh(takes / "true30.bvh"), frames)
    activate(rig)
    bpy.ops.rigflow.clean_motion()
    for keys in read_keys(rig.animation_data.action).values():
        assert [(time, kind) for time, _, kind in keys] == [(frame, "CONSTANT") for frame in frames]
    assert mean_distance(sample_positions(rig, frames), expected) < (0.7 if len(frames) > 40 else 1.3) * mean_distance(
        before, expected
    )


def test_late_key_does_not_extend_motion(scene, takes):
    rig = import_bvh(takes / "true30.bvh", update_scene_fps=True)
    rig.pose.bones["Head"].rotation_euler.y = 0.4
    rig.pose.bones["Head"].keyframe_insert("rotation_euler", frame=120)
    before = sample_positions(rig, range(1, 121))
    bpy.ops.rigflow.clean_motion()
    assert np.abs(sample_positions(rig, range(1, 121)) - before).max() < 1
    assert "held on frames 91 to 120" in rig.rigflow.notes
