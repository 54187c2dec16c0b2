import shutil
import subprocess
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from tests.addon.fake_ui import (
    FakeStruct,
    OperatorDriver,
    draw_panel,
    get_operator_rna,
    instantiate,
    list_registered_classes,
    make_context,
)
from tests.addon.ui.test_overlays import record_drawing
from tests.support.blender import bpy, get_positions, import_bvh, select_bones
from tests.support.paths import PROGRAM, PROJECT

ANKLES, TOES = ["LeftFoot", "RightFoot"], ["LeftToeBase", "RightToeBase"]
HIGH_TARGET = {"joint": "LeftHand", "location": (0.2, -0.2, 2.6)}
PIXELS_PER_METRE = 600
REGION = SimpleNamespace(x=0, y=0, width=2 * PIXELS_PER_METRE, height=2 * PIXELS_PER_METRE)


@pytest.fixture(scope="module")
def standing_file(tmp_path_factory):
    path, python = tmp_path_factory.mktemp("stances") / "standing.bvh", shutil.which("python", path=PROGRAM.parent)
    subprocess.run([python, "-m", "tests.support.stances", path], check=True, cwd=PROJECT)
    return path


@pytest.fixture
def rig(scene, standing_file):
    rig = import_bvh(standing_file, global_scale=0.01)
    scene.frame_set(1)
    bpy.ops.rigflow.toggle_handles()
    return rig


def make_front_view():
    from mathutils import Matrix  # importable only after bpy

    matrix = Matrix.Rotation(-np.pi / 2, 4, "X")
    return SimpleNamespace(
        view_matrix=matrix, perspective_matrix=matrix, is_perspective=False, view_perspective="ORTHO"
    )


def drag_handle(operator, joint, start, end):
    """Drag between two world positions, given as X and Z."""
    start, end = (PIXELS_PER_METRE * (np.array(point) + 1) for point in (start, end))
    driver = OperatorDriver(operator, REGION, make_front_view(), joint=joint)
    driver.operator.invoke(driver.context, SimpleNamespace(mouse_x=start[0], mouse_y=start[1], shift=False))
    driver.send_event("MOUSEMOVE", "NOTHING", end)
    driver.send_event("LEFTMOUSE", "RELEASE")
    assert driver.send_timers_until() == {"FINISHED"}
    bpy.context.view_layer.update()


def test_default_pins_let_heels_lift_and_explicit_pins_do_not(rig):
    before = get_positions(rig, ANKLES + TOES)
    bpy.ops.rigflow.pin(joint="RightFoot", position=True, rotation=True)
    bpy.ops.rigflow.solve_pose(**HIGH_TARGET)
    left_ankle, *others = get_positions(rig, ANKLES + TOES) - before
    assert left_ankle[2] > 0.01 and np.abs(others).max() < 0.001


def test_panel_switch_and_operator_property_turn_floor_off(scene, rig):
    start = get_positions(rig, ["LeftFoot"])[0]
    target = {"joint": "LeftFoot", "location": np.add(start, (0, -0.1, -0.1))}
    scene.rigflow_posing.floor = False
    bpy.ops.rigflow.solve_pose(**target, floor=True)
    assert get_positions(rig, ["LeftFoot"])[0, 2] > start[2] - 0.005
    bpy.ops.rigflow.solve_pose(**target)
    assert get_positions(rig, ["LeftFoot"])[0, 2] < start[2] - 0.09


def test_floor_object_and_skinned_sole_stop_foot(scene, rig):
    ankle = get_positions(rig, ["LeftFoot"])[0]
    bpy.ops.mesh.primitive_plane_add(size=4, location=(0, 0, -0.15))
    scene.rigflow_floor = bpy.context.active_object
    bpy.ops.mesh.primitive_cube_add(size=1, location=(0.09, -0.05, 0), scale=(0.1, 0.25, 0.1))  # 5 cm below the floor
    boot = bpy.context.active_object
    boot.location.z += (rig.matrix_world @ rig.data.bones["LeftFoot"].head_local).z - 0.08
    boot.vertex_groups.new(name="LeftFoot").add(range(8), 1, "REPLACE")
    boot.modifiers.new("Armature", "ARMATURE").object = bpy.context.view_layer.objects.active = rig
    rig.pose.bones["Head"].rotation_euler.x = 0.3  # reading the mesh must not discard an unkeyed pose
    bpy.ops.rigflow.solve_pose(joint="LeftFoot", location=np.add(ankle, (0, -0.1, -0.4)))
    evaluated = boot.evaluated_get(bpy.context.evaluated_depsgraph_get())
    assert min((boot.matrix_world @ vertex.co).z for vertex in evaluated.data.vertices) == pytest.approx(
        -0.15, abs=0.005
    )
    assert rig.pose.bones["Head"].rotation_euler.x > 0.15


def test_marker_handles_aim_head_and_elbow(addon, rig, window):
    get_markers, hand = addon.ui.balance.compute_marker_positions, get_positions(rig, ["LeftHand"])
    pole, elbow = get_markers(rig)["LeftForeArmPole"].xz, get_positions(rig, ["LeftForeArm"])[0]
    drag_handle("rigflow.drag_marker", "LeftForeArmPole", pole, (pole[0] + 0.2, pole[1]))
    assert get_positions(rig, ["LeftForeArm"])[0, 0] > elbow[0] + 0.03
    assert np.abs(get_positions(rig, ["LeftHand"]) - hand).max() < 0.001

    gaze = get_markers(rig)["Gaze"]
    drag_handle("rigflow.drag_marker", "Gaze", gaze.xz, (gaze.x + 0.3, gaze.z))
    head, gaze.x = rig.rigflow.get_joint_position("Head"), gaze.x + 0.3
    assert (get_markers(rig)["Gaze"] - head).angle(gaze - head) < 0.02


def test_ring_rotates_hand_about_view_axis(rig, window):
    bone, position = rig.pose.bones["LeftHand"], get_positions(rig, ["LeftHand"])[0]
    before, centre = bone.matrix.to_quaternion(), position[::2]
    drag_handle("rigflow.rotate_joint", "LeftHand", np.add(centre, (0.1, 0)), np.add(centre, (0.1, 0.1)))
    rotvec = (bone.matrix.to_quaternion() @ before.inverted()).to_exponential_map()
    assert np.allclose(rig.matrix_world.to_quaternion() @ rotvec, (0, -np.pi / 4, 0), atol=0.01)
    assert np.abs(get_positions(rig, ["LeftHand"]) - position).max() < 0.001


def test_marker_gizmos_and_centre_of_mass_are_drawn(addon, scene, rig, monkeypatch):
    def make_gizmo(idname):
        return Mock(target_set_operator=lambda operator: FakeStruct(get_operator_rna(operator)))

    view = {"region": REGION, "region_data": make_front_view()}
    group = instantiate(addon.ui.pose_gizmos.MarkerHandles, gizmos=SimpleNamespace(new=make_gizmo))
    group.setup(make_context(**view))
    group.draw_prepare(make_context(**view))
    assert len(group.gizmo_by_name) == 1 + 4 + 4 + 10  # the gaze, the poles, the rings and the fingertips

    space = SimpleNamespace(overlay=SimpleNamespace(show_overlays=True))
    batches = record_drawing(monkeypatch, addon.ui.balance, space_data=space, **view)
    addon.ui.balance.draw_balance()
    support, _, (centre, projection), _ = (np.array(batch["pos"]) for batch in batches[5:])
    assert 0.85 < centre[2] < 1.05 and abs(projection[2]) < 0.01
    assert (support.min(0)[:2] < projection[:2]).all() and (projection[:2] < support.max(0)[:2]).all()
    scene.rigflow_posing.show_balance = False
    addon.ui.balance.draw_balance()
    assert len(batches) == 9 + 5


def test_fingertip_handle_moves_tip_and_complete_pose_changes_only_other_fingers(addon, rig, window):
    tip = addon.ui.balance.compute_marker_positions(rig)["LeftHandIndexTip"].xz
    drag_handle("rigflow.drag_marker", "LeftHandIndexTip", tip, (tip[0] - 0.02, tip[1] + 0.02))
    assert np.allclose(
        addon.ui.balance.compute_marker_positions(rig)["LeftHandIndexTip"].xz - tip, (-0.02, 0.02), atol=0.001
    )

    select_bones(rig, [f"LeftHandIndex{number}" for number in (1, 2, 3)])
    before = {bone.name: bone.matrix_basis.copy() for bone in rig.pose.bones}
    bpy.ops.rigflow.complete_pose()
    changed = {bone.name[:-1] for bone in rig.pose.bones if bone.matrix_basis != before[bone.name]}
    assert changed == {"LeftHandThumb", "LeftHandMiddle", "LeftHandRing", "LeftHandPinky"}


def test_pin_on_finger_locks_its_hand(rig):
    before = get_positions(rig, ["RightHandIndex3"])
    bpy.ops.rigflow.pin(joint="RightHandIndex3")
    bpy.ops.rigflow.solve_pose(joint="LeftHand", location=(0.2, -0.6, 1.3))
    assert np.abs(get_positions(rig, ["RightHandIndex3"]) - before).max() < 0.001


def test_no_registered_operator_inherits_from_another(addon):
    """The base operator would fail in a window, but not in Blender's module."""
    operators = list_registered_classes(bpy.types.Operator)
    assert [cls.__name__ for cls in operators if any(base in operators for base in cls.__mro__[1:])] == []


def test_panel_says_why_pose_is_not_balanced(rig):
    assert "Not balanced" not in draw_panel("posing").get_text()
    rig.location.z, rig.rotation_euler.x = 1, rig.rotation_euler.x + 0.6
    bpy.context.view_layer.update()
    bpy.ops.rigflow.solve_pose()
    assert "Not balanced: in the air" in draw_panel("posing").get_text()
