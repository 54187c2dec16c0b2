"""Each result's own state, and the corrections that can be made after cleaning."""

import numpy as np
import pytest

from tests.addon.fake_ui import draw_panel
from tests.support.blender import (
    activate,
    bpy,
    get_curves,
    import_bvh,
    mean_distance,
    read_keys,
    sample_positions,
    select_bones,
    thin_keys,
)
from tests.support.results import reload_file

LEFT_ARM = ["LeftShoulder", "LeftArm", "LeftForeArm", "LeftHand"]


@pytest.fixture
def rig(open_cleaned_take):
    return open_cleaned_take()


def list_changes(before, action):
    """Return the bones, and the frames, whose keys differ from `before`."""
    after = read_keys(action)
    changes = [
        (path[0].split('"')[1], new[0])
        for path in before
        for old, new in zip(before[path], after[path], strict=True)
        if old != new
    ]
    return {bone for bone, _ in changes}, {frame for _, frame in changes}


def retime_keys(action, function):
    for curve in get_curves(action):
        for key in curve.keyframe_points:
            key.co.x = function(key.co.x)
        curve.update()


def list_user_contacts(addon, rig):
    rig.rigflow.follow_keys()
    return [(row.first, row.last) for row in addon.contacts.get_take_contacts(rig).rows if row.by_user]


def add_hand_contact():
    bpy.context.scene.frame_set(60)
    bpy.ops.rigflow.add_contact(joint="RightHand", length=6)


def test_each_result_keeps_its_original_findings_contacts_and_settings(addon, rig, takes, tmp_path):
    add_hand_contact()
    second = import_bvh(takes / "true30.bvh", global_scale=0.01).animation_data.action
    bpy.data.objects.remove(bpy.context.active_object)
    activate(rig)
    addon.actions.set_active_action(rig, addon.actions.ActiveAction(second, "OBtrue30"))
    bpy.ops.rigflow.clean_motion(strength=0.5)
    assert (len(rig.rigflow.findings), list_user_contacts(addon, rig)) == (0, [])

    rig = reload_file(rig, tmp_path)
    addon.actions.set_active_action(rig, bpy.data.actions["noisy30.clean"].rigflow.load())
    assert [(row.name, row.kind) for row in rig.rigflow.findings] == [("LeftArm", "pop")]
    assert "Cleaned at 1.00" in draw_panel("strengths").get_text()
    for expected in ("noisy30", "noisy30.clean"):
        assert list_user_contacts(addon, rig) == [(60, 65)]
        bpy.ops.rigflow.flip()
        assert rig.animation_data.action.name == expected
    assert bpy.data.actions["true30.clean"].rigflow.settings.strength == 0.5


def test_later_result_does_not_change_contacts_of_earlier_one(addon, rig):
    earlier = rig.rigflow.cleaned
    bpy.ops.rigflow.reduce_keys()
    add_hand_contact()
    addon.actions.set_active_action(rig, earlier)
    assert list_user_contacts(addon, rig) == []


def test_lock_feet_uses_contact_on_scaled_keys(addon, rig):
    add_hand_contact()
    retime_keys(rig.animation_data.action, lambda frame: 0.4 * frame)
    frames = 0.4 * np.arange(1, 91)
    before = sample_positions(rig, frames, ["RightHand"])
    bpy.ops.rigflow.lock_feet()
    after = sample_positions(rig, frames, ["RightHand"])
    assert np.ptp(after[59:65], axis=0).max() < 1e-4 < np.ptp(before[59:65], axis=0).max()
    assert list_user_contacts(addon, rig) == [(24, 26)]
    assert rig.rigflow.findings[0].first == 16
    bpy.ops.rigflow.flip()
    assert list_user_contacts(addon, rig) == [(60, 65)], "the original's keys did not move"


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda frame: frame + 100, (160, 165)),
        (lambda frame: frame + 20 * (frame > 50), (80, 85)),
        (lambda frame: frame + 20 * (frame > 70), (60, 65)),
        (lambda frame: 91 - frame, (26, 31)),
    ],
    ids=["moved", "moved in part", "moved later keys", "reversed"],
)
def test_contacts_follow_keys_after_trimming(addon, rig, function, expected):
    add_hand_contact()
    retime_keys(rig.animation_data.action, function)
    assert list_user_contacts(addon, rig) == [expected]
    for curve in get_curves(rig.animation_data.action):
        for _ in range(10):
            curve.keyframe_points.remove(curve.keyframe_points[0])
    assert list_user_contacts(addon, rig) == [expected]


def test_contacts_follow_moved_strip(addon, rig):
    add_hand_contact()
    animation = rig.animation_data
    animation.nla_tracks.new().strips.new("take", 11, animation.action)
    animation.action = None
    rig.rigflow.last_result = None
    assert list_user_contacts(addon, rig) == [(70, 75)]


def test_contacts_are_dropped_with_warning_when_keys_are_rearranged(addon, rig):
    add_hand_contact()
    retime_keys(rig.animation_data.action, lambda frame: (frame + 45) % 90)
    assert list_user_contacts(addon, rig) == []
    assert "contacts were dropped" in draw_panel("main").get_text()
    addon.process.BACKEND.start(addon.preferences.program)
    warning = addon.steps.run_steps(addon.clean.clean_take(bpy.context.scene, rig, addon.clean.TakeOptions(job="lock")))
    assert "contacts were dropped" in warning


@pytest.mark.parametrize("rotate_mode", ["NATIVE", "QUATERNION"])
def test_limb_strength_changes_only_that_limb_without_backend(addon, open_cleaned_take, rotate_mode):
    rig = open_cleaned_take(rotate_mode)
    action, original = rig.animation_data.action, read_keys(rig.rigflow.original.action)
    cleaned, hands = read_keys(action), []
    process, addon.process.BACKEND.request = addon.process.BACKEND, None
    try:
        bpy.ops.rigflow.add_strength(limb="LEFT_ARM")
        assert read_keys(action) == cleaned
        for strength in (1, 0.5, 0):
            action.rigflow.strengths[0].strength = strength
            hands.append(sample_positions(rig, range(1, 39), ["LeftHand"]))
    finally:
        del process.request
    assert list_changes(cleaned, action)[0] == set(LEFT_ARM)
    assert not list_changes(original, action)[0] & set(LEFT_ARM)
    assert mean_distance(hands[1], (hands[0] + hands[2]) / 2) < 0.05 * mean_distance(hands[0], hands[2])
    bpy.ops.rigflow.remove_strength(index=0)
    assert read_keys(action) == cleaned


def test_range_strength_keeps_other_frames_and_hand_edits_and_survives_saving(rig, tmp_path):
    bpy.ops.rigflow.add_strength(limb="BODY", strength=1, frames=(20, 50))
    path = ('pose.bones["Head"].rotation_euler', 0)
    curve = next(c for c in get_curves(rig.animation_data.action) if (c.data_path, c.array_index) == path)
    curve.keyframe_points[29].co.y += 0.5
    edited = read_keys(rig.animation_data.action)
    rig = reload_file(rig, tmp_path)
    action = rig.animation_data.action
    action.rigflow.strengths[0].strength = 0
    assert list_changes(edited, action)[1] == set(range(20, 51))
    assert read_keys(action)[path][29][1] == pytest.approx(read_keys(rig.rigflow.original.action)[path][29][1] + 0.5)


@pytest.mark.parametrize("offset", [0, 100])
def test_rejected_finding_restores_its_frames_and_can_be_reinstated(rig, offset):
    action, original = rig.animation_data.action, read_keys(rig.rigflow.original.action)
    retime_keys(action, lambda frame: frame + offset)
    cleaned = read_keys(action)
    rig.rigflow.findings[0].rejected = True
    assert list_changes(cleaned, action) == ({"LeftArm"}, {40 + offset, 41 + offset, 42 + offset})
    for path, keys in read_keys(action).items():
        assert '"LeftArm"' not in path[0] or [k[1] for k in keys[39:42]] == [k[1] for k in original[path][39:42]]
    rig.rigflow.findings[0].rejected = False
    assert read_keys(action) == cleaned


def test_rejected_pose_repair_restores_sparse_key(scene, takes):
    rig = import_bvh(takes / "true30.bvh", update_scene_fps=True)
    thin_keys(rig, range(1, 91, 10))
    scene.frame_set(41)
    rig.pose.bones["RightLeg"].rotation_euler.x -= 2
    rig.pose.bones["RightLeg"].keyframe_insert("rotation_euler")
    broken = read_keys(rig.animation_data.action)
    bpy.ops.rigflow.fix_poses()
    assert "RightLeg" in list_changes(broken, rig.animation_data.action)[0]
    next(row for row in rig.rigflow.findings if row.name == "RightLeg").rejected = True
    for path, keys in read_keys(rig.animation_data.action).items():
        if '"RightLeg"' in path[0]:
            assert np.allclose([key[:2] for key in keys], [key[:2] for key in broken[path]], atol=1e-6)


def test_clean_again_changes_only_selected_bones_or_frames(rig):
    first = rig.animation_data.action
    cleaned, original = read_keys(first), read_keys(rig.rigflow.original.action)
    select_bones(rig, LEFT_ARM)
    bpy.ops.rigflow.clean_again(selected_only=True, strength=0.3)
    assert list_changes(cleaned, rig.animation_data.action)[0] == set(LEFT_ARM)
    assert (read_keys(first), len(bpy.data.actions), len(rig.rigflow.findings)) == (cleaned, 3, 1)
    softened = read_keys(rig.animation_data.action)
    path = ('pose.bones["LeftForeArm"].rotation_euler', 0)
    raw, soft, full = (np.array([key[1] for key in keys[path]]) for keys in (original, softened, cleaned))
    assert np.median((soft - raw) / (full - raw)) == pytest.approx(0.3, abs=0.1)

    bpy.ops.rigflow.clean_again(use_range=True, frame_start=60, frame_end=80, strength=0.5)
    assert list_changes(softened, rig.animation_data.action)[1] == set(range(60, 81))
    assert rig.rigflow.original.action.name == "noisy30"


def test_clean_again_keeps_strengths_and_rejections(rig):
    bpy.ops.rigflow.add_strength(limb="HEAD", strength=0.4)
    rig.rigflow.findings[0].rejected = True
    before = sample_positions(rig)
    bpy.ops.rigflow.clean_again()
    assert [row.rejected for row in rig.rigflow.findings] == [True]
    assert np.abs(sample_positions(rig) - before).max() < 1e-4


def test_strength_applies_at_once_and_despite_a_noise_finding(rig):
    result = rig.rigflow.get_result()
    result.add_finding({"name": "RightArm", "kind": "noise", "first": 1.0, "last": 90.0})
    bpy.context.scene.frame_set(36)
    bpy.ops.rigflow.add_strength(limb="RIGHT_ARM", frames=(20, 80))
    before = rig.pose.bones["RightArm"].matrix.copy()
    result.strengths[0].strength = 0.75
    bpy.context.view_layer.update()
    assert rig.pose.bones["RightArm"].matrix != before


def test_deleting_original_clears_result_pointer(rig):
    result = rig.animation_data.action.rigflow
    bpy.data.actions.remove(result.original.action)
    assert result.original.action is None
    assert result.base.action is None
