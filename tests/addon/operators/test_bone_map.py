"""Mapping a rig by hand in the panel, after automatic mapping has failed."""

import json

import pytest

from tests.addon.fake_ui import OperatorDriver, draw_panel
from tests.support.blender import bpy, import_bvh, measure_roughness, sample_positions

REQUIRED_JOINTS = ["Hips", *(side + joint for side in ("Left", "Right") for joint in ("Arm", "ForeArm", "Hand"))]


@pytest.fixture
def rig(scene, takes):
    """An upper body, which cannot be mapped automatically."""
    rig = import_bvh(takes / "noisy30.bvh", update_scene_fps=True)
    bpy.ops.object.mode_set(mode="EDIT")
    for bone in [bone for bone in rig.data.edit_bones if any(part in bone.name for part in ("Leg", "Foot", "Toe"))]:
        rig.data.edit_bones.remove(bone)
    bpy.ops.object.mode_set(mode="OBJECT")
    return rig


def get_panel_rows():
    return {call.data.name: call.data for call in draw_panel("bones").list_calls("prop_search")}


def run_failing(operator):
    with pytest.raises(RuntimeError, match="not a humanoid skeleton"):
        getattr(bpy.ops.rigflow, operator)()


@pytest.mark.parametrize("operator", ["detect_bones", "clean_motion"])
def test_unmappable_rig_is_mapped_in_panel_and_cleaned(rig, operator):
    assert not get_panel_rows()
    run_failing(operator)
    rows = get_panel_rows()
    assert (len(rows), rig.rigflow.corrections()) == (22, {})
    assert "choose the hips, both arms" in draw_panel("bones").get_text()

    for joint in REQUIRED_JOINTS:
        rows[joint].bone = joint
    noisy = sample_positions(rig, names=REQUIRED_JOINTS)
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}
    assert measure_roughness(sample_positions(rig, names=REQUIRED_JOINTS)) < 0.5 * measure_roughness(noisy)
    assert rig.rigflow.corrections() == {joint: joint for joint in REQUIRED_JOINTS}
    assert list(get_panel_rows()) == list(rows), "the add-on and the backend list the same joints, in the same order"
    assert "choose the hips" not in draw_panel("bones").get_text()


def test_failed_modal_job_offers_all_joints(rig, window):
    driver = OperatorDriver("rigflow.detect_bones")
    driver.invoke()
    assert driver.send_timers_until() == {"CANCELLED"}
    assert len(get_panel_rows()) == 22


def test_incomplete_map_names_missing_joint_and_keeps_choices(rig, tmp_path):
    bone_map = {joint: joint for joint in REQUIRED_JOINTS[:-1]}
    (path := tmp_path / "map.json").write_text(json.dumps({"rigflow_bone_map": 1, "bones": bone_map}))
    bpy.ops.rigflow.load_bones(filepath=str(path))
    with pytest.raises(RuntimeError, match="RightHand"):
        bpy.ops.rigflow.detect_bones()
    assert (len(get_panel_rows()), rig.rigflow.corrections()) == (22, bone_map)
    get_panel_rows()["RightHand"].bone = "RightHand"
    assert bpy.ops.rigflow.detect_bones() == {"FINISHED"}


def test_empty_rows_are_not_saved_as_bone_map(rig, tmp_path):
    run_failing("detect_bones")
    with pytest.raises(RuntimeError, match="no bone map yet"):
        bpy.ops.rigflow.save_bones(filepath=str(tmp_path / "map.json"))
    assert not (tmp_path / "map.json").exists()


def test_unrelated_failure_does_not_disable_automatic_mapping(scene, takes):
    rig = import_bvh(takes / "noisy30.bvh", update_scene_fps=True)
    with pytest.raises(RuntimeError, match="have no animation"):
        bpy.ops.rigflow.clean_motion(use_range=True, frame_start=500, frame_end=600)
    bpy.ops.rigflow.detect_bones()
    assert all(joint.bone == joint.name and not joint.by_user for joint in rig.rigflow.joints)
