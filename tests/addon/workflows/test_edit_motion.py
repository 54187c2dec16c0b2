import importlib
from types import SimpleNamespace

import numpy as np
import pytest

from tests.addon.fake_ui import OperatorDriver, draw_panel
from tests.addon.ui.test_overlays import record_drawing
from tests.addon.workflows.test_control_rig import FK, IK, animate_controls, open_rig, rigify_file  # noqa: F401
from tests.support.blender import (
    activate,
    bpy,
    get_positions,
    import_bvh,
    read_keys,
    read_scene_state,
    sample_positions,
)


@pytest.fixture
def rig(scene, takes):
    rig = import_bvh(takes / "true30.bvh", update_scene_fps=True, global_scale=0.01)
    rig.location, rig.rotation_euler.z = (3, 1, 0), 0.7
    scene.frame_set(45)
    return rig


def get_position(rig, name, frame):
    return sample_positions(rig, [frame], [name])[0, 0]


def raise_joint(rig, name, frame, **options):
    target = np.add(get_position(rig, name, frame), (0, 0, 0.25))
    assert bpy.ops.rigflow.edit_motion(joint=name, location=target, frame=frame, **options) == {"FINISHED"}
    return target


def list_changed_frames(before, after):
    return sorted({key[0] for path in before for key in set(map(tuple, before[path])) ^ set(map(tuple, after[path]))})


def test_edits_combine_and_can_be_moved_and_removed_after_reopening(rig, tmp_path):
    original, keys = rig.animation_data.action.name, read_keys(rig.animation_data.action)
    before = sample_positions(rig, names=["RightHand", "LeftHand"])
    target = raise_joint(rig, "RightHand", 45, frame_start=25, frame_end=65)
    assert np.linalg.norm(get_position(rig, "RightHand", 45) - target) < 1e-3
    assert list_changed_frames(keys, read_keys(rig.animation_data.action)) == list(range(25, 66))
    other_target = raise_joint(rig, "LeftHand", 55)
    assert np.linalg.norm(get_position(rig, "RightHand", 45) - target) < 1e-3
    assert np.linalg.norm(get_position(rig, "LeftHand", 55) - other_target) < 1e-3
    assert bpy.data.actions.keys() == [original, f"{original}.edit"]

    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "edited.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "edited.blend"))
    rig = bpy.context.active_object
    rig.animation_data.action.rigflow_edits.rows[0].first = 30
    assert "does not show" in draw_panel("edit").get_text()
    bpy.ops.rigflow.edit_motion()
    assert get_position(rig, "RightHand", 30) - before[29, 0] == pytest.approx([0, 0, 0.25], abs=1e-3)
    bpy.ops.rigflow.remove_edit(index=0)
    assert np.abs(get_position(rig, "RightHand", 20) - before[19, 0]).max() < 1e-6
    assert np.linalg.norm(get_position(rig, "LeftHand", 55) - other_target) < 1e-3
    bpy.ops.rigflow.remove_edit()
    assert bpy.data.actions.keys() == [original]
    assert read_keys(rig.animation_data.action) == keys


def test_trail_and_range_are_drawn_until_the_rig_is_moved(addon, rig, monkeypatch):
    bpy.ops.rigflow.toggle_edit_handles()
    target = raise_joint(rig, "RightHand", 45, frame_start=25, frame_end=65)
    region = SimpleNamespace(width=1000, height=100, view2d=SimpleNamespace(region_to_view=lambda x, y: (x / 10, y)))
    bars = record_drawing(monkeypatch, addon.ui.timeline, region=region)
    addon.ui.timeline.draw_edit_ranges()
    assert sorted({x for x, _ in bars[0]["pos"]}) == [248, 448, 452, 652]

    view, space = SimpleNamespace(view_distance=5, view_matrix=np.eye(4)), SimpleNamespace(show_overlays=True)
    context = {"region": region, "region_data": view, "space_data": SimpleNamespace(overlay=space)}
    lines = record_drawing(monkeypatch, addon.ui.edit_overlays, **context)
    addon.ui.edit_overlays.draw_edit_trails()
    assert np.linalg.norm(lines[1]["pos"] - target, axis=1).min() < 1e-3
    lines.clear()
    rig.location.x += 1
    bpy.context.view_layer.update()
    addon.ui.edit_overlays.draw_edit_trails()
    assert not lines


def test_keys_changed_by_hand_are_never_lost(rig):
    raise_joint(rig, "RightHand", 45)
    first_result = rig.animation_data.action
    rig.pose.bones["Head"].rotation_euler.x = 0.5
    rig.pose.bones["Head"].keyframe_insert("rotation_euler", frame=5)
    raise_joint(rig, "LeftHand", 50)
    bpy.context.scene.frame_set(5)
    assert rig.pose.bones["Head"].rotation_euler.x == 0.5
    bpy.ops.rigflow.remove_edit()
    assert rig.animation_data.action == first_result
    bpy.ops.rigflow.edit_motion()
    assert first_result in bpy.data.actions.values() and rig.animation_data.action != first_result


def test_hand_is_held_to_moving_object(rig, scene):
    scene.collection.objects.link(handle := bpy.data.objects.new("Handle", None))
    for frame in (35, 55):
        handle.location = np.add(get_position(rig, "LeftHand", frame), (0, 0, 0.3))
        handle.keyframe_insert("location", frame=frame)
    bpy.ops.rigflow.edit_motion(joint="LeftHand", hold="Handle", frame_start=35, frame_end=55)
    for frame in range(35, 56):
        scene.frame_set(frame)
        assert np.linalg.norm(get_positions(rig, ["LeftHand"])[0] - handle.location) < 1e-3
    assert {"first", "last", "target", "use_rotation"} <= {*draw_panel("edit").list_properties()}
    bpy.data.objects.remove(handle)
    with pytest.raises(RuntimeError, match="has no object"):
        bpy.ops.rigflow.edit_motion()


def test_take_travels_along_bevelled_curve(rig, scene):
    bpy.ops.curve.primitive_bezier_circle_add(radius=2)
    curve = scene.rigflow_edit_object = bpy.context.active_object
    curve.data.bevel_depth = 0.2
    activate(rig)
    assert draw_panel("edit").list_operators().count("edit_motion") == 3
    bpy.ops.rigflow.edit_motion(path=curve.name)
    assert np.abs(np.linalg.norm(sample_positions(rig, names=["Hips"])[:, 0, :2], axis=1) - 2).max() < 0.1
    assert len(bpy.data.curves) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no edits"),
        ({"joint": "Head"}, "incomplete"),
        ({"joint": "Tail", "location": (0, 0, 0)}, "not a joint"),
        ({"joint": "Head", "location": (0, 0, 0), "frame": 500}, "no animation"),
        ({"joint": "Head", "location": (0, 0, 0), "frame_start": 60}, "outside"),
        ({"path": "true30"}, "not a curve"),
    ],
)
def test_invalid_edit_is_rejected_and_changes_nothing(rig, options, message):
    state = read_scene_state()
    with pytest.raises(RuntimeError, match=message):
        bpy.ops.rigflow.edit_motion(**options)
    assert read_scene_state() == state


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_drag_previews_without_keys_and_then_commits_or_cancels(addon, rig, window, monkeypatch, is_cancelled):
    preview = importlib.import_module(f"{addon.name}.scene.edit_preview").PREVIEW
    posing = importlib.import_module(f"{addon.name}.operators.posing")
    monkeypatch.setattr(posing, "region_2d_to_location_3d", lambda *a: a[3] + type(a[3])((0, 0, a[2][1] / 1000)))
    bpy.ops.rigflow.toggle_edit_handles()
    start, state = get_positions(rig, ["RightHand"])[0], read_scene_state()

    def measure_error():
        bpy.context.view_layer.update()
        return np.linalg.norm(get_positions(rig, ["RightHand"])[0] - start - (0, 0, 0.25))

    driver = OperatorDriver("rigflow.drag_edit", SimpleNamespace(x=0, y=0), joint="RightHand")
    driver.invoke()
    driver.send_event("MOUSEMOVE", "NOTHING", (0, 250))
    driver.send_timers_until(lambda: measure_error() < 0.03)
    assert preview.trail[[0, -1], 0].tolist() == [15, 75]
    assert read_scene_state() == state
    if is_cancelled:
        assert driver.send_event("ESC") == {"CANCELLED"}
        assert read_scene_state() == state
    else:
        driver.send_event("LEFTMOUSE", "RELEASE")
        assert driver.send_timers_until() == {"FINISHED"}
    assert measure_error() == pytest.approx(0.25 * is_cancelled, abs=1e-3)
    assert not len(preview.trail)


@pytest.mark.parametrize("limbs", [FK, IK], ids=["FK", "IK"])
def test_control_rig_meets_target_and_keeps_other_frames(rigify_file, takes, limbs):  # noqa: F811
    rig, _ = open_rig(rigify_file, limbs)
    animate_controls(rig, takes / "true30.bvh", limbs)
    keys, feet = read_keys(rig.animation_data.action), sample_positions(rig, range(1, 61), ["DEF-foot.L", "DEF-foot.R"])
    target = raise_joint(rig, "ORG-hand.R", 30, frame_start=12, frame_end=48)
    changed_frames = list_changed_frames(keys, read_keys(rig.animation_data.action))
    assert min(changed_frames) >= 12 and max(changed_frames) <= 48
    speeds = np.linalg.norm(np.gradient(feet, axis=0), axis=-1)
    is_planted = speeds < np.quantile(speeds, 0.25)
    moved = np.abs(sample_positions(rig, range(1, 61), ["DEF-foot.L", "DEF-foot.R"]) - feet)[is_planted].max()
    assert np.linalg.norm(get_position(rig, "DEF-hand.R", 30) - target) < 1e-3
    assert moved < 3e-3
