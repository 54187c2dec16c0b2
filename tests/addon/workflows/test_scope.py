"""One press on many actions or rigs."""

import numpy as np
import pytest

from tests.addon.fake_ui import OperatorDriver, draw_panel
from tests.addon.workflows.test_retarget import add_metarig
from tests.support.blender import activate, bpy, get_curves, import_bvh, measure_roughness, read_keys, sample_positions

FRAMES = range(1, 30)


@pytest.fixture
def rig(scene, takes):
    """It has the noisy actions a, b in a strip, and c, a pose that cannot be cleaned, and plays a."""
    rig = import_bvh(takes / "noisy30.bvh", update_scene_fps=True, global_scale=0.01)
    animation, first = rig.animation_data, rig.animation_data.action
    first.name = "a"
    for name in ("b", "c"):
        first.copy().name = name
    animation.nla_tracks.new().strips.new("b", 200, bpy.data.actions["b"])
    animation.action = bpy.data.actions.new("pose")
    rig.pose.bones[1].keyframe_insert("location", frame=1)
    animation.action = first
    return rig


def list_names():
    return sorted(action.name for action in bpy.data.actions)


def test_all_actions_are_cleaned_reduced_and_accepted_despite_a_failure(scene, rig):
    keys, roughness = read_keys(bpy.data.actions["c"]), measure_roughness(sample_positions(rig, FRAMES))
    assert bpy.ops.rigflow.clean_motion(scope="ALL_ACTIONS") == {"FINISHED"}
    assert list_names() == ["a", "a.clean", "b", "b.clean", "c", "c.clean", "pose"]
    assert scene.rigflow.summary.startswith("3 of 4 takes are done\npose: skipped")
    assert (rig.animation_data.action.name, rig.animation_data.use_nla) == ("a.clean", True)
    bpy.ops.rigflow.choose_action(action="b")
    bpy.ops.rigflow.reduce_keys(scope="CHOSEN_ACTIONS")
    assert [name for name in list_names() if "reduce" in name] == ["b.clean.reduce"]
    bpy.ops.rigflow.accept_result(scope="ALL_ACTIONS")
    assert [bpy.data.actions[name].rigflow.job for name in "abc"] == ["clean", "reduce", "clean"]
    assert rig.animation_data.nla_tracks[0].strips[0].action.name == "b"
    assert repr(read_keys(bpy.data.actions["c.original"])) == repr(keys)
    rig.animation_data.action = bpy.data.actions["c"]
    assert measure_roughness(sample_positions(rig, FRAMES)) < 0.5 * roughness


def test_selected_rigs_are_cleaned_and_others_are_not(scene, takes):
    rigs = [import_bvh(takes / "noisy30.bvh", update_scene_fps=True, global_scale=0.01) for _ in range(3)]
    activate(rigs[0])
    for index, rig in enumerate(rigs):
        rig.select_set(index < 2)
    bpy.ops.rigflow.clean_motion(scope="SELECTED_RIGS")
    assert [rig.animation_data.action.rigflow.job for rig in rigs] == ["clean", "clean", ""]


@pytest.mark.usefixtures("window")
def test_cancelling_keeps_the_finished_takes_as_one_undo_step(addon, scene, rig):
    scene.rigflow.scope = "ALL_ACTIONS"
    driver = OperatorDriver("rigflow.clean_motion")
    assert driver.invoke() == {"RUNNING_MODAL"}
    driver.send_timers_until(lambda: addon.job.Job.active.progress > 0.26)
    assert driver.send_event("ESC") == {"FINISHED"}
    assert "a.clean" in list_names() and "c.clean" not in list_names() and rig.animation_data.use_nla
    assert rig.animation_data.action.name == "a.clean"
    assert "of 4 takes" in draw_panel("main").get_text()


def count_keys(action):
    return sum(len(curve.keyframe_points) for curve in get_curves(action))


def test_animation_set_has_one_result_for_each_take_and_can_be_accepted(scene, rig):
    bpy.data.actions.remove(bpy.data.actions["c"])
    keys = read_keys(bpy.data.actions["a"])
    assert bpy.ops.rigflow.make_animation_set() == {"FINISHED"}
    assert list_names() == ["a", "a.set", "b", "b.set", "pose"]
    assert scene.rigflow.summary.startswith("2 of 3 takes are done\npose: skipped")
    assert "2 of 3 takes" in draw_panel("keys").get_text()
    result = rig.animation_data.action
    assert result.name == "a.set" and result.use_cyclic and count_keys(result) < 0.2 * count_keys(bpy.data.actions["a"])
    travel = np.diff(sample_positions(rig, [round(frame) for frame in result.frame_range]), axis=0)[0]
    assert np.ptp(travel, axis=0).max() < 5e-4
    bpy.ops.rigflow.accept_result(scope="ALL_ACTIONS")
    assert result.name == "a" and repr(read_keys(bpy.data.actions["a.original"])) == repr(keys)


@pytest.mark.usefixtures("window")
def test_cancelled_animation_set_keeps_only_whole_takes_on_the_target(addon, scene, rig):
    target, settings = add_metarig(), scene.rigflow
    settings.use_retarget, settings.use_clean = True, False
    driver = OperatorDriver("rigflow.make_animation_set")
    assert driver.invoke() == {"RUNNING_MODAL"}
    driver.send_timers_until(lambda: addon.job.Job.active.progress > 0.4)
    assert driver.send_event("ESC") == {"FINISHED"}
    assert list_names() == ["a", "a.metarig", "b", "c", "pose"]
    assert (rig.animation_data.action.name, rig.animation_data.use_nla) == ("a", True)
    result = target.animation_data.action
    assert result.name == "a.metarig" and result.use_cyclic and result.use_fake_user
    hips = sample_positions(target, [round(frame) for frame in result.frame_range], ["spine"])
    assert np.linalg.norm(hips[1] - hips[0]) > 0.5
