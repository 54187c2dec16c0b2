import numpy as np
import pytest

from tests.support.blender import bpy, import_bvh, read_keys, read_scene_state, sample_positions


@pytest.fixture
def rig(scene, takes):
    return import_bvh(takes / "noisy30.bvh", update_scene_fps=True)


def get_rows(rig):
    return rig.rigflow.contacts[0].rows


def find_toe_contact(rig):
    return next(row for row in get_rows(rig) if row.name == "LeftToeBase" and row.first > 20)


def measure_slide(rig, joint, first, last):
    """Return the largest extent of the joint's path along any axis, in centimetres."""
    return np.ptp(sample_positions(rig, range(int(first), int(last) + 1), [joint]), axis=0).max()


def test_clean_lists_contacts_and_lock_feet_locks_them(rig):
    bpy.ops.rigflow.clean_motion()
    cleaned, faults = read_keys(rig.animation_data.action), len(rig.rigflow.findings)
    assert [row.name for row in get_rows(rig)].count("LeftToeBase") == 3
    assert bpy.ops.rigflow.lock_feet() == {"FINISHED"}
    assert max(measure_slide(rig, row.name, row.first, row.last) for row in get_rows(rig)) < 0.01
    assert read_keys(bpy.data.actions["noisy30.clean"]) == cleaned
    assert (rig.rigflow.original.action.name, len(rig.rigflow.findings)) == ("noisy30", faults)


def test_clean_again_applies_saved_edits(rig, tmp_path):
    bpy.ops.rigflow.clean_motion()
    contact, name = find_toe_contact(rig), rig.name
    contact.last += 3
    frame_range = contact.first, contact.last
    assert measure_slide(rig, "LeftToeBase", *frame_range) > 1
    bpy.context.scene.frame_set(60)
    bpy.ops.rigflow.add_contact(joint="RightHand", length=4)

    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "take.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "take.blend"))
    rig = bpy.data.objects[name]
    assert bpy.ops.rigflow.clean_again() == {"FINISHED"}
    assert measure_slide(rig, "LeftToeBase", *frame_range) < 0.01
    assert measure_slide(rig, "RightHand", 60, 63) < 0.01
    assert [(row.first, row.last) for row in get_rows(rig) if row.by_user] == [frame_range, (60, 63)]
    assert rig.rigflow.original.action.name == "noisy30"


def test_trimmed_or_disabled_contact_is_not_locked(rig):
    bpy.ops.rigflow.clean_motion()
    contact = find_toe_contact(rig)
    first, last = contact.first, contact.last
    for row in get_rows(rig):
        if row.name == "LeftFoot":
            row.planted = False
    contact.last = first + 5
    bpy.ops.rigflow.lock_feet()
    assert (
        measure_slide(rig, "LeftToeBase", first, first + 5) < 0.01 < measure_slide(rig, "LeftToeBase", first + 6, last)
    )


def test_contact_edit_can_be_reverted(rig):
    before = read_scene_state()
    bpy.ops.rigflow.find_contacts()
    assert read_scene_state() == before
    detected = [(row.name, row.first, row.last, row.planted, row.by_user) for row in get_rows(rig)]
    get_rows(rig)[0].last += 5
    bpy.ops.rigflow.add_contact(joint="LeftLeg")
    for index in (0, len(detected)):
        bpy.ops.rigflow.forget_contact(index=index)
    assert [(row.name, row.first, row.last, row.planted, row.by_user) for row in get_rows(rig)] == detected


def test_contact_edits_are_stored_per_take(rig):
    bpy.context.scene.frame_set(60)
    bpy.ops.rigflow.add_contact(joint="RightHand", length=8)
    rig.animation_data.action = rig.animation_data.action.copy()
    bpy.ops.rigflow.clean_motion()
    assert measure_slide(rig, "RightHand", 60, 67) > 5
    assert [sum(row.by_user for row in take.rows) for take in rig.rigflow.contacts] == [1, 0]


def test_failed_clean_again_keeps_previous_result_active(rig):
    bpy.ops.rigflow.clean_motion()
    before = read_scene_state()
    with pytest.raises(RuntimeError, match="have no animation"):
        bpy.ops.rigflow.clean_again(use_range=True, frame_start=500, frame_end=600)
    assert read_scene_state() == before
