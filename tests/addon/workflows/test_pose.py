import numpy as np
import pytest

from tests.support.blender import bpy, get_positions, import_bvh, read_keys, read_scene_state, select_bones


@pytest.fixture(params=["NATIVE", "QUATERNION"])
def rig(scene, takes, request):
    rig = import_bvh(takes / "true30.bvh", update_scene_fps=True, global_scale=0.01, rotate_mode=request.param)
    rig.location, rig.rotation_euler.z, rig.scale = (3, 1, 0), 0.7, (2, 2, 2)
    scene.frame_set(12)
    return rig


def get_raised_target(rig, name):
    return get_positions(rig, [name])[0] + (0.1, 0, 0.6)


def test_solve_pose_meets_target_and_pins_without_changing_keys(rig):
    bpy.ops.rigflow.toggle_handles()
    bpy.ops.rigflow.pin(joint="LeftHand")
    pinned = ["LeftFoot", "LeftToeBase", "RightFoot", "LeftHand"]
    before, target, keys = get_positions(rig, pinned), get_raised_target(rig, "RightHand"), read_scene_state()
    assert bpy.ops.rigflow.solve_pose(joint="RightHand", location=target) == {"FINISHED"}
    assert np.linalg.norm(get_positions(rig, ["RightHand"]) - target) < 0.002
    assert np.abs(get_positions(rig, pinned) - before).max() < 0.002
    assert read_scene_state() == keys


def test_target_at_current_position_changes_nothing(rig):
    before = [tuple(map(tuple, bone.matrix_basis)) for bone in rig.pose.bones]
    bpy.ops.rigflow.solve_pose(joint="Head", location=get_positions(rig, ["Head"])[0])
    assert [tuple(map(tuple, bone.matrix_basis)) for bone in rig.pose.bones] == before


def test_auto_keying_keys_only_current_frame(rig, scene):
    scene.tool_settings.use_keyframe_insert_auto = True
    target, before = get_raised_target(rig, "RightHand"), read_keys(rig.animation_data.action)
    bpy.ops.rigflow.solve_pose(joint="RightHand", location=target)
    scene.frame_set(30)
    scene.frame_set(12)
    assert np.linalg.norm(get_positions(rig, ["RightHand"]) - target) < 0.002
    after = read_keys(rig.animation_data.action)
    assert {new[0] for path in before for old, new in zip(before[path], after[path], strict=True) if old != new} == {12}


def test_complete_pose_keeps_selected_bones_and_has_variations(rig):
    rig.animation_data_clear()
    select_bones(rig, [bone.name for bone in rig.pose.bones if "Arm" not in bone.name and "Hand" not in bone.name])
    trunk, hands = get_positions(rig, ["Head", "LeftToeBase", "LeftArm"]), []
    for variation in range(3):
        assert bpy.ops.rigflow.complete_pose(variation=variation) == {"FINISHED"}
        assert np.abs(get_positions(rig, ["Head", "LeftToeBase", "LeftArm"]) - trunk).max() < 1e-4
        hands.append(get_positions(rig, ["LeftHand", "RightHand"]))
    assert min(np.abs(hands[a] - hands[b]).max() for a, b in ((0, 1), (0, 2), (1, 2))) > 0.05


def test_pins_are_saved_in_blend_file(rig, tmp_path):
    bpy.ops.rigflow.pin(joint="Head", position=False, rotation=True)
    name = rig.name
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "posed.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "posed.blend"))
    pins = bpy.data.objects[name].rigflow.pins
    assert [(pin.name, pin.position, pin.rotation) for pin in pins] == [("Head", False, True)]


def test_unknown_joint_is_rejected_and_pose_is_unchanged(rig):
    before = get_positions(rig)
    with pytest.raises(RuntimeError, match="not a joint of this rig"):
        bpy.ops.rigflow.solve_pose(joint="Tail", location=(0, 0, 0))
    assert np.array_equal(get_positions(rig), before)
