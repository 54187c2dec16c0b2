"""Fingers on a generated Rigify rig, whose finger controls are keyed."""

import numpy as np
import pytest

from tests.addon.fake_ui import draw_panel
from tests.support.blender import bpy, insert_keys, mean_distance, sample_positions

FRAMES = range(1, 31)
CONTROLS = [f"f_{finger}.0{number}.L" for finger in ("index", "middle") for number in (1, 2, 3)]
WATCHED = ["DEF-f_index.03.L", "DEF-f_middle.03.L"]


def key_fingers(rig, noise_std=0.0):
    rng = np.random.default_rng(0)
    for frame in FRAMES:
        for name in CONTROLS:
            bone = rig.pose.bones[name]
            bone.rotation_mode = "XYZ"
            bone.rotation_euler = rng.normal(0, noise_std, 3) + np.array([0.5 + 0.3 * np.sin(frame / 8), 0, 0])
            insert_keys(bone, frame)


@pytest.fixture
def rig(scene):
    bpy.ops.preferences.addon_enable(module="rigify")
    bpy.ops.object.armature_human_metarig_add()
    bpy.ops.object.mode_set(mode="EDIT")
    bones = bpy.context.active_object.data.edit_bones
    for bone in [*bones["face"].children_recursive, bones["face"]]:
        bones.remove(bone)
    bpy.ops.object.mode_set(mode="OBJECT")
    bpy.ops.pose.rigify_generate()
    return bpy.context.active_object


def test_finger_controls_are_mapped_and_cleaned_unless_switched_off(rig):
    key_fingers(rig)
    expected = sample_positions(rig, FRAMES, WATCHED)
    key_fingers(rig, noise_std=0.07)
    noisy = sample_positions(rig, FRAMES, WATCHED)
    assert bpy.ops.rigflow.clean_motion(fingers=False) == {"FINISHED"}
    assert mean_distance(sample_positions(rig, FRAMES, WATCHED), noisy) < 1e-5
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}
    assert mean_distance(sample_positions(rig, FRAMES, WATCHED), expected) < 0.5 * mean_distance(noisy, expected)
    rows = {call.data.name: call.data.bone for call in draw_panel("finger_bones").list_calls("prop_search")}
    assert len(rows) == 30
    assert (rows["LeftHandThumb1"], rows["RightHandPinky1"]) == ("ORG-thumb.01.L", "ORG-f_pinky.01.R")
    bone = rig.pose.bones[CONTROLS[1]]
    bone.rotation_euler.x = -1.8
    insert_keys(bone, 10)
    bent = sample_positions(rig, [10], WATCHED)
    bpy.ops.rigflow.fix_poses(fingers=False)
    assert mean_distance(sample_positions(rig, [10], WATCHED), bent) < 1e-4
    bpy.ops.rigflow.fix_poses()
    assert mean_distance(sample_positions(rig, [10], WATCHED), bent) > 0.005
