"""Ground in Blender: floor objects, soles from a mesh, pinned hips, the other interpretation, and control rigs."""

import importlib

import numpy as np
import pytest

from tests.addon.fake_ui import RecordingLayout, draw_panel, make_context
from tests.addon.workflows.test_control_rig import IK, animate_controls, rigify_file  # noqa: F401
from tests.support.blender import activate, bpy, get_curves, import_bvh, read_keys, read_scene_state, sample_positions

FRAMES, TOES = range(1, 91, 2), ["LeftToeBase", "RightToeBase"]


@pytest.fixture
def rig(scene, takes):
    return import_bvh(takes / "true30.bvh", update_scene_fps=True, global_scale=0.01)


def measure_toe_height(rig, names=TOES, frames=FRAMES):
    return float(np.median(sample_positions(rig, frames, names)[..., 2].min(1)))


def remove_location_curves(rig):
    for curve in get_curves(rig.animation_data.action):
        if curve.data_path.endswith("location"):
            curve.keyframe_points.clear()


def list_ground_buttons(layout):
    return [call for call in layout.list_calls("operator") if call.operator == "rigflow.align_to_ground"]


def test_sunk_and_tilted_take_is_noticed_and_grounded_into_new_action(rig):
    expected = sample_positions(rig, FRAMES)[..., 2]
    rig.location.z, rig.rotation_euler.x = -1, 0.1
    bpy.ops.rigflow.clean_motion()
    assert "is sunk" in rig.rigflow.notes and "is tilted by 5" in rig.rigflow.notes
    assert len(list_ground_buttons(draw_panel("findings"))) == 1
    cleaned = rig.animation_data.action
    keys = read_keys(cleaned)
    assert bpy.ops.rigflow.align_to_ground() == {"FINISHED"}
    assert np.abs(sample_positions(rig, FRAMES)[..., 2] - expected).mean() < 0.008
    assert rig.animation_data.action.name.endswith(".ground")
    assert read_keys(cleaned) == keys
    assert "Ground" not in rig.rigflow.notes


def test_mesh_soles_stand_on_floor_object_below_its_ceiling(rig, scene):
    rest_toe = rig.data.bones["LeftToeBase"].head_local
    bpy.ops.mesh.primitive_cube_add(size=1, location=(0, rest_toe.y + 0.05, rest_toe.z + 0.44), scale=(0.3, 0.25, 1))
    bpy.context.object.modifiers.new("Armature", "ARMATURE").object = rig  # soles 6 cm below the toes
    bpy.ops.mesh.primitive_cube_add(size=1, location=(0, 0, 0.5), scale=(20, 20, 0.4))
    room = bpy.context.object
    room.modifiers.new("Ceiling", "ARRAY").relative_offset_displace = (0, 0, 10)
    activate(rig)
    bpy.ops.rigflow.align_to_ground(floor=room.name)
    assert measure_toe_height(rig) == pytest.approx(0.76, abs=0.012)
    scene.rigflow_floor = bpy.data.objects.new("Marker", None)
    scene.collection.objects.link(scene.rigflow_floor)
    scene.rigflow_floor.location.z = -2
    bpy.ops.rigflow.align_to_ground()
    assert measure_toe_height(rig) == pytest.approx(-1.94, abs=0.012)


def test_pinned_hips_get_path_and_treadmill_is_one_click_away(rig, addon):
    expected, original = sample_positions(rig, [1, 90], ["Hips"])[:, 0], rig.animation_data.action
    remove_location_curves(rig)
    bpy.ops.rigflow.align_to_ground()
    start, end = sample_positions(rig, [1, 90], ["Hips"])[:, 0]
    assert np.linalg.norm(end - start - (expected[1] - expected[0])) < 0.1 * np.linalg.norm(expected[1] - expected[0])

    layout = RecordingLayout(context := make_context())
    importlib.import_module(f"{addon.name}.ui.ground").draw_ground(layout, context)
    assert "Assumed pinned hips" in layout.get_text()
    button = next(call for call in list_ground_buttons(layout) if getattr(call, "text", "") == "Assume a treadmill")
    button = button.properties
    bpy.ops.rigflow.align_to_ground(again=button.again, tilt=button.tilt, drift=button.drift, path=button.path)
    assert np.ptp(sample_positions(rig, FRAMES, ["Hips"])[:, 0, :2], axis=0).max() < 1e-4
    assert rig.rigflow.original.action == original


def test_unknown_floor_is_reported_and_changes_nothing(rig):
    state = read_scene_state()
    with pytest.raises(RuntimeError, match="no object called 'Stage'"):
        bpy.ops.rigflow.align_to_ground(floor="Stage")
    assert read_scene_state() == state


def test_control_rig_is_grounded_through_its_controls(rigify_file, takes):  # noqa: F811
    bpy.ops.wm.open_mainfile(filepath=str(rigify_file))
    animate_controls(rig := bpy.data.objects["rig"], takes / "true30.bvh", IK)
    toes, frames = ["DEF-toe.L", "DEF-toe.R"], range(1, 61, 3)
    before = sample_positions(rig, frames, [*toes, "DEF-spine", "DEF-hand.L"])
    rig.location.z = 0.4
    bpy.ops.rigflow.align_to_ground()
    assert 0 < measure_toe_height(rig, toes, frames) < 0.04
    assert np.ptp((sample_positions(rig, frames, [*toes, "DEF-spine", "DEF-hand.L"]) - before)[..., 2]) < 0.01
