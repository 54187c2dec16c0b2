"""Accept, Write as a Layer, and Restore the Original."""

import json

import numpy as np
import pytest

from tests.addon.fake_ui import draw_panel
from tests.support.blender import bpy, get_curves, import_bvh, read_keys, read_scene_state, rekey_rig, sample_positions
from tests.support.results import reload_file

LAYER_TOLERANCE = 1e-4  # metres


def push_down(rig, start=1):
    animation = rig.animation_data
    strip = animation.nla_tracks.new().strips.new("take", start, animation.action)
    animation.action = None
    return strip


def add_user_layer(rig):
    """Key an offset of the head in an additive active action."""
    head, rig.animation_data.action_blend_type = rig.pose.bones["Head"], "COMBINE"
    name = "rotation_quaternion" if head.rotation_mode == "QUATERNION" else "rotation_euler"
    head.keyframe_insert(name, frame=1)
    for curve in get_curves(rig.animation_data.action):
        curve.keyframe_points[0].co.y = (0.9, 0.3, 0.1, 0.3)[curve.array_index]
    return rig.animation_data.action


def list_exported_animations(directory):
    bpy.ops.export_scene.gltf(filepath=str(directory / "take.gltf"), export_format="GLTF_SEPARATE")
    return [animation["name"] for animation in json.loads((directory / "take.gltf").read_text())["animations"]]


def test_accept_swaps_names_and_strips_until_restored(open_cleaned_take, tmp_path):
    rig = open_cleaned_take()
    original, cleaned = rig.rigflow.original.action, sample_positions(rig)
    keys, track = read_keys(original), rig.animation_data.nla_tracks.new()
    track.mute = True
    track.strips.new("stash", 1, original)
    assert bpy.ops.rigflow.accept_result() == {"FINISHED"}
    rig = reload_file(rig, tmp_path)
    animation = rig.animation_data
    assert bpy.data.actions.keys() == ["noisy30", "noisy30.original"]
    assert animation.action == animation.nla_tracks[0].strips[0].action == bpy.data.actions["noisy30"]
    assert np.array_equal(sample_positions(rig), cleaned)
    assert list_exported_animations(tmp_path) == ["noisy30"]

    assert draw_panel("deliver").list_operators() == ["restore_original"]
    bpy.ops.rigflow.restore_original()
    assert bpy.data.actions.keys() == ["noisy30", "noisy30.clean"]
    assert animation.action == animation.nla_tracks[0].strips[0].action == bpy.data.actions["noisy30"]
    assert read_keys(animation.action) == keys


def test_second_accepted_result_takes_name_from_first(open_cleaned_take, tmp_path):
    rig = open_cleaned_take()
    bpy.ops.rigflow.accept_result()
    bpy.ops.rigflow.reduce_keys()
    reduced = rig.animation_data.action
    bpy.ops.rigflow.accept_result()
    assert (reduced.name, rig.rigflow.original.action.name) == ("noisy30", "noisy30.original")
    assert list_exported_animations(tmp_path) == ["noisy30"]


@pytest.mark.parametrize(("rotate_mode", "scale"), [("NATIVE", 1), ("QUATERNION", 0.8)])
def test_accept_puts_result_in_strip_below_user_layer(scene, takes, rotate_mode, scale):
    rig = import_bvh(takes / "noisy30.bvh", update_scene_fps=True, global_scale=0.01, rotate_mode=rotate_mode)
    strip, frames = push_down(rig, 21), range(21, 91)
    strip.scale, original, layer = scale, strip.action, add_user_layer(rig)
    noisy, layer_keys = sample_positions(rig, frames), read_keys(layer)
    bpy.ops.rigflow.clean_motion()
    cleaned = sample_positions(rig, frames)
    bpy.ops.rigflow.accept_result()
    assert (strip.action.name, strip.frame_start, original.name) == ("noisy30", 21, "noisy30.original")
    assert (rig.animation_data.action, read_keys(layer)) == (layer, layer_keys)
    assert np.abs(sample_positions(rig, frames) - cleaned).max() < LAYER_TOLERANCE
    bpy.ops.rigflow.restore_original()
    assert (strip.action, original.name) == (original, "noisy30")
    assert np.array_equal(sample_positions(rig, frames), noisy)


def test_reduced_keys_stay_sparse_in_accepted_strip(scene, takes):
    rig = import_bvh(takes / "true30.bvh", update_scene_fps=True, global_scale=0.01)
    strip, frames = push_down(rig, 11), range(11, 101)
    dense_count = sum(map(len, read_keys(strip.action).values()))
    bpy.ops.rigflow.reduce_keys()
    reduced = sample_positions(rig, frames)
    bpy.ops.rigflow.accept_result()
    assert np.abs(sample_positions(rig, frames) - reduced).max() < LAYER_TOLERANCE
    assert sum(map(len, read_keys(strip.action).values())) < 0.7 * dense_count


def test_repeated_strip_is_not_accepted_but_takes_layer(scene, takes):
    rig = import_bvh(takes / "noisy30.bvh", update_scene_fps=True, global_scale=0.01)
    strip = push_down(rig)
    strip.action_frame_end, strip.repeat = 45, 2
    add_user_layer(rig)
    bpy.ops.rigflow.clean_motion()
    cleaned, before = sample_positions(rig), read_scene_state()
    with pytest.raises(RuntimeError, match="press Write as a Layer"):
        bpy.ops.rigflow.accept_result()
    assert read_scene_state() == before
    bpy.ops.rigflow.write_layer()
    assert np.abs(sample_positions(rig) - cleaned).max() < LAYER_TOLERANCE
    assert [track.strips[0].blend_type for track in rig.animation_data.nla_tracks] == ["REPLACE", "COMBINE", "ADD"]


@pytest.mark.parametrize("mode", ["NATIVE", "QUATERNION", "AXIS_ANGLE", "SUBFRAMES"])
def test_layer_plays_result_with_keyable_influence(open_cleaned_take, takes, tmp_path, mode):
    if mode == "AXIS_ANGLE":
        rig = import_bvh(takes / "noisy30.bvh", update_scene_fps=True, global_scale=0.01)
        rekey_rig(rig, lambda: [setattr(bone, "rotation_mode", mode) for bone in rig.pose.bones], range(1, 46))
        bpy.ops.rigflow.clean_motion()
    elif mode == "SUBFRAMES":
        rig = import_bvh(takes / "noisy30.bvh", use_fps_scale=True, global_scale=0.01, rotate_mode="QUATERNION")
        bpy.ops.rigflow.clean_motion()
    else:
        rig = open_cleaned_take(mode)
    cleaned = sample_positions(rig)
    bpy.ops.rigflow.flip()
    rig = reload_file(rig, tmp_path)
    noisy, before = sample_positions(rig), read_scene_state()
    bpy.ops.rigflow.write_layer()
    rig = reload_file(rig, tmp_path)
    assert np.linalg.norm(sample_positions(rig) - cleaned, axis=-1).max() < LAYER_TOLERANCE

    strip = rig.animation_data.nla_tracks[-1].strips[0]
    assert draw_panel("deliver").list_properties() == ["influence"]
    for frame, strip.influence in ((20, 0), (30, 1)):
        strip.keyframe_insert("influence", frame=frame)
    assert (
        np.abs(sample_positions(rig) - np.concatenate([noisy[:20], cleaned[20:]]))[np.r_[:20, 30:90]].max()
        < LAYER_TOLERANCE
    )

    bpy.ops.rigflow.restore_original()
    assert (read_scene_state()[0], len(rig.animation_data.nla_tracks)) == (before[0], 0)
    assert np.array_equal(sample_positions(rig), noisy)
