"""The operators as their buttons run them: invoked, and then stepped by events."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.addon.fake_ui import OperatorDriver, draw_panel
from tests.support.blender import (
    bpy,
    get_curves,
    get_positions,
    import_bvh,
    measure_roughness,
    read_keys,
    read_scene_state,
    sample_positions,
    thin_keys,
)
from tests.support.paths import PROGRAM

pytestmark = pytest.mark.usefixtures("window")
PIXELS_PER_METRE = 500


@pytest.fixture
def rig(scene, takes):
    return import_bvh(takes / "noisy30.bvh", update_scene_fps=True, global_scale=0.01)


def start_clean(addon, stage=None, **properties):
    driver = OperatorDriver("rigflow.clean_motion", **properties)
    assert driver.invoke() == {"RUNNING_MODAL"}
    if stage:
        assert driver.send_timers_until(lambda: addon.job.Job.active.stage == stage) == {"PASS_THROUGH"}
    return driver


def assert_job_ended(addon, driver):
    assert (addon.job.Job.active, driver.timers, driver.status_texts[-1]) == (None, [], None)


def test_modal_clean_gives_same_keys_as_blocking_clean(addon, rig):
    noisy, driver = sample_positions(rig), start_clean(addon)
    assert driver.send_timers_until() == {"FINISHED"}
    assert_job_ended(addon, driver)
    assert driver.reports == []
    assert measure_roughness(sample_positions(rig)) < 0.2 * measure_roughness(noisy)
    percentages = [int(text.rpartition(", ")[2].partition("%")[0]) for text in driver.status_texts[:-1]]
    assert percentages[0] < 15 < 85 < percentages[-1] <= 100

    modal_keys = read_keys(rig.animation_data.action)
    bpy.ops.rigflow.flip()
    bpy.ops.rigflow.clean_motion()
    assert read_keys(rig.animation_data.action) == modal_keys


def test_invoke_reads_unset_properties_from_panel(addon, scene, rig):
    scene.rigflow.use_range, scene.rigflow.frame_start, scene.rigflow.frame_end = True, 21, 80
    before = sample_positions(rig)
    assert start_clean(addon, frame_end=50).send_timers_until() == {"FINISHED"}
    changed_frames = np.flatnonzero((sample_positions(rig) != before).any((1, 2))) + 1
    assert 21 <= changed_frames[0] < 25 < 46 < changed_frames[-1] <= 50


@pytest.mark.parametrize("stage", ["Reading keys", "Evaluating the rig", "Writing keys"])
def test_escape_cancels_and_changes_nothing(addon, rig, stage):
    before, driver = read_scene_state(), start_clean(addon, stage)
    if stage == "Writing keys":
        driver.send_timers_until(lambda: addon.job.Job.active.progress > 0.9)
        assert read_scene_state() != before
    assert driver.send_event("ESC") == {"CANCELLED"}
    assert_job_ended(addon, driver)
    assert driver.reports == [("INFO", "Cancelled; nothing was changed.")]
    assert read_scene_state() == before


def test_running_job_blocks_editing_but_not_navigation(addon, rig):
    driver = start_clean(addon, "Reading keys")
    for event_type in ("G", "X", "Z", "TAB", "DEL", "LEFTMOUSE"):
        assert driver.send_event(event_type) == {"RUNNING_MODAL"}
    for event_type in ("MIDDLEMOUSE", "WHEELUPMOUSE", "MOUSEMOVE", "NUMPAD_1", "TRACKPADPAN"):
        assert driver.send_event(event_type) == {"PASS_THROUGH"}
    assert not (bpy.ops.rigflow.lock_feet.poll() or bpy.ops.rigflow.fit.poll())
    layout = draw_panel("main")
    assert [call.text for call in layout.list_calls("progress")] == ["Reading keys"]

    assert driver.send_timers_until() == {"FINISHED"}
    assert bpy.ops.rigflow.lock_feet.poll()


def test_backend_error_is_reported_and_ends_job(addon, rig):
    rig.rigflow.set_joint("LeftHand", "RightHand", by_user=True)
    before, driver = read_scene_state(), start_clean(addon)
    assert driver.send_timers_until() == {"CANCELLED"}
    assert_job_ended(addon, driver)
    ((level, message),) = driver.reports
    assert (level, "RightHand" in message, read_scene_state()) == ("ERROR", True, before)


def test_missing_backend_is_reported_before_job_starts(addon, rig):
    driver, addon.preferences.program = OperatorDriver("rigflow.clean_motion"), "no such program"
    try:
        assert driver.invoke() == {"CANCELLED"}
    finally:
        addon.preferences.program = str(PROGRAM)
    assert (addon.job.Job.active, driver.timers, driver.handlers) == (None, [], [])
    assert "'no such program' was not found" in driver.reports[0][1]


def test_deleted_armature_is_reported(addon, rig):
    driver = start_clean(addon, "Writing keys")
    bpy.data.objects.remove(rig)
    assert driver.send_timers_until() == {"CANCELLED"}
    assert "The armature was deleted" in driver.reports[0][1]


def test_unexpected_exception_propagates_and_reverts_job(addon, rig, monkeypatch):
    monkeypatch.setattr(addon.clean.key_writing, "write_samples", lambda *_: 1 / 0)
    before, driver = read_scene_state(), start_clean(addon)
    with pytest.raises(ZeroDivisionError):
        driver.send_timers_until()
    assert_job_ended(addon, driver)
    assert read_scene_state() == before


def test_warning_is_reported_when_job_finishes(scene, takes):
    thin_keys(import_bvh(takes / "true30.bvh", update_scene_fps=True), range(1, 91, 10))
    driver = OperatorDriver("rigflow.fix_poses")
    driver.invoke()
    assert driver.send_timers_until() == {"FINISHED"}
    assert driver.reports == [("WARNING", "All 9 key poses look natural, so nothing was changed.")]


def test_modal_clean_keeps_constant_keys_stepped(addon, rig):
    thin_keys(rig, frames := range(1, 91, 2))
    for curve in get_curves(rig.animation_data.action):
        for key in curve.keyframe_points:
            key.interpolation = "CONSTANT"
    before = sample_positions(rig, frames)
    assert start_clean(addon).send_timers_until() == {"FINISHED"}
    after = sample_positions(rig, range(1, 91))
    assert np.array_equal(after[::2], after[1::2])
    assert measure_roughness(after[::2]) < 0.7 * measure_roughness(before)


def test_import_opens_file_browser_and_then_runs_modally(scene, takes):
    driver = OperatorDriver("rigflow.fit")
    assert (driver.invoke(), driver.dialogs, driver.handlers) == ({"RUNNING_MODAL"}, [driver.operator], [])
    driver.operator.filepath = str(takes / "walk.trc")
    assert driver.operator.execute(driver.context) == {"RUNNING_MODAL"}
    assert driver.send_timers_until() == {"FINISHED"}
    assert len(bpy.context.active_object.data.bones) == 22


def start_drag(addon, rig):
    """Drag the right hand 100 pixels up, in an orthographic front view, and keep the button pressed."""
    from mathutils import Matrix  # importable only after bpy

    bpy.ops.rigflow.toggle_handles()
    region = SimpleNamespace(x=0, y=0, width=2 * PIXELS_PER_METRE, height=2 * PIXELS_PER_METRE)
    matrix = Matrix.Rotation(-np.pi / 2, 4, "X")
    view = SimpleNamespace(
        view_matrix=matrix, perspective_matrix=matrix, is_perspective=False, view_perspective="ORTHO"
    )
    driver, start = OperatorDriver("rigflow.drag_joint", region, view, joint="RightHand"), get_positions(rig)
    assert driver.invoke((300, 300)) == driver.send_event("MOUSEMOVE", "NOTHING", (300, 400)) == {"RUNNING_MODAL"}
    assert driver.send_timers_until(lambda: not np.allclose(get_positions(rig), start)) == {"RUNNING_MODAL"}
    return driver


def test_drag_moves_joint_with_mouse_until_release(addon, rig):
    expected = get_positions(rig, ["RightHand", "LeftFoot"]) + np.array([(0, 0, 100 / PIXELS_PER_METRE), (0, 0, 0)])
    driver = start_drag(addon, rig)
    driver.send_event("LEFTMOUSE", "RELEASE")
    assert driver.send_timers_until() == {"FINISHED"}
    assert_job_ended(addon, driver)
    assert np.abs(get_positions(rig, ["RightHand", "LeftFoot"]) - expected).max() < 0.003


@pytest.mark.parametrize("event_type", ["ESC", "RIGHTMOUSE"])
def test_cancelled_drag_restores_pose(addon, rig, event_type):
    before, driver = get_positions(rig), start_drag(addon, rig)
    assert driver.send_event(event_type) == {"CANCELLED"}
    assert_job_ended(addon, driver)
    assert np.array_equal(get_positions(rig), before)
