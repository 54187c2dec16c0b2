"""Retarget in Blender: onto a plain rig with a mesh, and onto Rigify."""

import numpy as np
import pytest

from tests.addon.workflows.test_control_rig import FK, IK, open_rig, rigify_file  # noqa: F401
from tests.support.blender import (
    LEFT_LIMBS,
    activate,
    bpy,
    get_curves,
    import_bvh,
    mean_angle_degrees,
    read_keys,
    read_scene_state,
    sample_positions,
)

FRAMES = range(1, 31)
METARIG_LIMBS = [f"{name}.L" for name in ("upper_arm", "forearm", "hand", "thigh", "shin", "foot")]


def import_source(takes):
    source = import_bvh(takes / "true30.bvh", update_scene_fps=True, global_scale=0.01)
    for curve in get_curves(source.animation_data.action):
        while len(curve.keyframe_points) > len(FRAMES):
            curve.keyframe_points.remove(curve.keyframe_points[-1], fast=True)
    return source


def add_metarig(location=(0, 0, 0)):
    bpy.ops.preferences.addon_enable(module="rigify")
    bpy.ops.object.armature_basic_human_metarig_add()
    bpy.context.active_object.location = location
    return bpy.context.active_object


def check_walk(source, rig, prefix=""):
    limbs = sample_positions(rig, FRAMES, [prefix + name for name in METARIG_LIMBS])
    assert mean_angle_degrees(limbs, sample_positions(source, FRAMES, LEFT_LIMBS)) < 8
    expected, toes = (
        sample_positions(source, FRAMES, ["LeftToeBase"]),
        sample_positions(rig, FRAMES, [f"{prefix}toe.L"]),
    )
    is_planted = np.linalg.norm(np.diff(expected, axis=0), axis=-1) < 1e-4
    assert np.linalg.norm(np.diff(toes, axis=0), axis=-1)[is_planted].mean() < 5e-4
    return toes[1:][is_planted] - rig.location


def test_rig_without_animation_performs_take_at_its_own_origin(scene, takes):
    source = import_source(takes)
    keys, rig = read_keys(source.animation_data.action), add_metarig((5, 0, 2))
    assert bpy.ops.rigflow.retarget_motion(source=source.name) == {"FINISHED"}
    toes = check_walk(source, rig)
    assert np.abs(toes[:, 0]).max() < 0.5
    assert np.abs(toes[:, 2] - rig.data.bones["toe.L"].head_local.z).max() < 0.01
    assert tuple(rig.location) == (5, 0, 2)
    assert read_keys(source.animation_data.action) == keys


def test_arms_clear_skinned_mesh_on_scaled_rig(scene, takes):
    source, rig = import_source(takes), add_metarig()
    bpy.ops.mesh.primitive_cube_add(location=(0, 0, 1.2), scale=(0.36, 0.3, 0.4))
    barrel = bpy.context.active_object
    barrel.vertex_groups.new(name="spine.001").add(range(8), 1, "REPLACE")
    barrel.modifiers.new("Armature", "ARMATURE").object = barrel.parent = rig
    rig.scale, rig.rotation_euler.z = (2, 2, 2), 1.0
    activate(rig)
    bpy.ops.rigflow.retarget_motion(source=source.name)
    assert np.abs(np.diff(sample_positions(rig, FRAMES, ["forearm.R", "forearm.L"]), axis=1)[..., 0]).min() > 2 * 0.7
    assert rig.data.pose_position == "POSE"


def test_all_actions_are_retargeted_once_each(scene, takes):
    source = import_source(takes)
    active = source.animation_data.action
    active.copy().name = "second"
    rig = add_metarig()
    bpy.ops.rigflow.retarget_motion(all_actions=True)
    names = {action.name for action in bpy.data.actions}
    assert names == {"true30", "second", f"true30.{rig.name}", f"second.{rig.name}"}
    assert source.animation_data.action == active
    check_walk(source, rig)


def test_invalid_source_is_reported_and_changes_nothing(scene, takes):
    source, rig = import_source(takes), add_metarig()
    state = read_scene_state()
    with pytest.raises(RuntimeError, match="give the name of another armature"):
        bpy.ops.rigflow.retarget_motion(source="absent")
    activate(source)
    with pytest.raises(RuntimeError, match="has no animation"):
        bpy.ops.rigflow.retarget_motion(source=rig.name)
    assert read_scene_state() == state


@pytest.mark.parametrize("limbs", [FK, IK], ids=["FK", "IK"])
def test_rigify_controls_perform_take(rigify_file, takes, limbs):  # noqa: F811
    rig, _ = open_rig(rigify_file, limbs)
    source = import_source(takes)
    activate(rig)
    assert bpy.ops.rigflow.retarget_motion(source=source.name) == {"FINISHED"}
    assert np.abs(check_walk(source, rig, "DEF-")[:, 2] - rig.data.bones["DEF-toe.L"].head_local.z).max() < 0.01
    root, hips = sample_positions(rig, FRAMES, ["root", "DEF-spine"]).transpose(1, 0, 2)
    assert np.abs(root - hips * (1, 1, 0)).max() < 0.001 < np.ptp(root, axis=0).max() / 100
