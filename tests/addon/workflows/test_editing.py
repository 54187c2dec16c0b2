"""Make Loop, Join Strips, Root Motion and Resample."""

import numpy as np
import pytest

from tests.addon.workflows.test_control_rig import IK, WATCHED, animate_controls, rigify_file  # noqa: F401
from tests.support.blender import (
    LEFT_LIMBS,
    activate,
    bpy,
    get_curves,
    import_bvh,
    read_keys,
    read_scene_state,
    sample_positions,
)


@pytest.fixture
def rig(scene, takes):
    return import_bvh(takes / "true30.bvh", update_scene_fps=True, global_scale=0.01)


def check_loop(rig, names):
    """Assert that the active action repeats without a pop, and travels."""
    first, last = map(round, rig.animation_data.action.frame_range)
    positions = sample_positions(rig, range(first, 2 * last), names)
    travel, period = positions[last - first] - positions[0], last - first
    assert np.abs(travel - travel[0]).max() < 5e-4 and np.linalg.norm(travel[0]) > 1
    accelerations = np.linalg.norm(np.diff(positions, 2, axis=0), axis=-1).mean(1)
    assert accelerations[period - 1] < accelerations[: period - 1].max()


def add_strips(rig, count):
    animation = rig.animation_data
    action, animation.action = animation.action, None
    strips = [animation.nla_tracks.new().strips.new("take", 1 + 80 * index, action) for index in range(count)]
    for strip in strips:
        strip.select = True
    return strips


def test_loop_is_a_new_cyclic_action_with_its_properties_closed(rig):
    for frame, value in ((1, 0.0), (90, 1.0)):
        rig["blink"] = value
        rig.keyframe_insert('["blink"]', frame=frame)
    original, keys = rig.animation_data.action, read_keys(rig.animation_data.action)
    bpy.ops.rigflow.make_loop()
    action = rig.animation_data.action
    assert action.use_cyclic and rig.rigflow.original.action == original and read_keys(original) == keys
    check_loop(rig, LEFT_LIMBS)
    blink = next(curve for curve in get_curves(action) if "blink" in curve.data_path)
    assert blink.evaluate(action.frame_range[1]) == pytest.approx(blink.evaluate(1), abs=1e-5)


def test_range_closes_as_it_stands(rig):
    bpy.ops.rigflow.make_loop(use_range=True, frame_start=11, frame_end=46, search=False)
    assert tuple(rig.animation_data.action.frame_range) == pytest.approx((1, 36), abs=0.01)
    check_loop(rig, LEFT_LIMBS)


def test_selected_strips_join_into_one_action_and_stay(rig):
    strips = add_strips(rig, 3)
    strips[1].scale, strips[2].select = 1.1, False
    bpy.ops.rigflow.join_strips()
    last = round(rig.animation_data.action.frame_range[1])
    positions = sample_positions(rig, range(1, last + 1), ["Hips", "LeftToeBase", "RightToeBase"])
    speeds = np.linalg.norm(np.diff(positions, axis=0), axis=-1) * 30
    assert 125 < last < 190 and 0.6 < speeds[:, 0].min() < speeds[:, 0].max() < 1.3
    assert speeds[:, 1:].min(1).mean() < 0.02
    assert len(rig.animation_data.nla_tracks) == 3 and rig.animation_data.use_nla


def test_joining_one_strip_is_refused_and_changes_nothing(rig):
    add_strips(rig, 1)
    state = read_scene_state()
    with pytest.raises(RuntimeError, match="select two or more"):
        bpy.ops.rigflow.join_strips()
    assert read_scene_state() == state


def test_root_motion_converts_without_loss_on_a_placed_armature(rig):
    rig.location, rig.rotation_euler.z = (4, 1, 0), 0.7
    original, expected = rig.animation_data.action, sample_positions(rig, names=LEFT_LIMBS)
    bpy.ops.rigflow.convert_root_motion(mode="IN_PLACE")
    assert np.abs(sample_positions(rig, names=["Hips"])[:, 0, :2] - (4, 1)).max() < 0.05
    assert rig.animation_data.action["rigflow_speed"] == pytest.approx(0.96, abs=0.03)
    for mode, root_distance in (("ROOT_BONE", 2.8), ("TRAVELLING", 0)):
        bpy.ops.rigflow.convert_root_motion(mode=mode)
        assert np.abs(sample_positions(rig, names=LEFT_LIMBS) - expected).max() < 1e-4
        assert np.linalg.norm(sample_positions(rig, [90], ["Root"]) - (4, 1, 0)) == pytest.approx(
            root_distance, abs=0.1
        )
    assert rig.rigflow.original.action == original


def test_resampling_puts_subframe_keys_on_whole_frames(scene, takes):
    scene.render.fps = 24
    rig = import_bvh(takes / "true120.bvh", use_fps_scale=True, global_scale=0.01)
    expected = sample_positions(rig, range(1, 73), LEFT_LIMBS)
    bpy.ops.rigflow.resample()
    times = {key[0] for keys in read_keys(rig.animation_data.action).values() for key in keys}
    assert times == set(range(1, 74))
    assert np.linalg.norm(sample_positions(rig, range(1, 73), LEFT_LIMBS) - expected, axis=-1).mean() < 1e-3


def test_control_rig_loops_and_moves_its_path_to_the_root_control(rigify_file, takes):  # noqa: F811
    bpy.ops.wm.open_mainfile(filepath=str(rigify_file))
    activate(rig := bpy.data.objects["rig"])
    animate_controls(rig, takes / "true30.bvh", IK)
    bpy.ops.rigflow.make_loop()
    check_loop(rig, WATCHED)
    frames, bone_count = range(1, round(rig.animation_data.action.frame_range[1]) + 1), len(rig.data.bones)
    expected = sample_positions(rig, frames, WATCHED)
    bpy.ops.rigflow.convert_root_motion(mode="ROOT_BONE")
    assert np.linalg.norm(sample_positions(rig, frames, WATCHED) - expected, axis=-1).max() < 0.01
    assert np.ptp(sample_positions(rig, frames, ["root"]), axis=0).max() > 1 and len(rig.data.bones) == bone_count
