"""The window's steps for posing."""

import sys

import bpy
import numpy as np
from mathutils import Euler, Vector
from window_driver import (
    MODULE,
    RELEASE,
    click_and_wait,
    drag_handle,
    get_head_position,
    get_rig,
    load_take,
    press_key,
    project_position,
    save_screenshot,
    select_bones,
    show_panels,
    view,
    wait_for_layout,
)

RING_PIXELS = 22


def set_view(location, distance, degrees):
    view.data.view_location, view.data.view_distance = location, distance
    view.data.view_rotation = Euler(np.radians(degrees)).to_quaternion()
    yield from wait_for_layout(2)


def drag_position(start, offset, final_events=RELEASE):
    """Drag the handle at the world position `start` to where `start + offset` is on the screen."""
    pixels = project_position(start)
    return (yield from drag_handle(pixels, project_position(start + Vector(offset)) - pixels, final_events))


def get_marker_position(name):
    return sys.modules[f"{MODULE}.properties.posing"].compute_marker_positions(get_rig())[name]


def drive_posing():
    load_take("standing.bvh", mode="POSE")
    select_bones()
    yield from show_panels("clean", "posing")
    yield from set_view((0.05, 0.1, 1.0), 2.9, (74, 0, 70))
    yield from click_and_wait("rigflow.toggle_handles")
    hand, toe = get_head_position("LeftHand"), get_head_position("RightToeBase")
    yield from drag_position(hand, (0, 0, 0.4), [("ESC", "PRESS"), *RELEASE])
    assert get_head_position("LeftHand") == hand, "Esc restores the pose"
    yield from drag_position(hand, (-0.25, -0.6, 0.95))
    assert (get_head_position("RightToeBase") - toe).length < 1e-3, "the foot's ball stays"
    yield from save_screenshot("posing")
    yield from press_key("Z", ctrl=True)
    yield from wait_for_layout(2)
    assert (get_head_position("LeftHand") - hand).length < 1e-5, "one undo reverts the drag"
    gaze = get_marker_position("Gaze")
    yield from drag_position(gaze, (0.1, 0, -0.2))
    assert (get_marker_position("Gaze") - gaze).length > 0.05, "the head follows its handle"

    mouse = yield from drag_position(hand, (0, -0.15, 0.3))
    assert np.abs(mouse - project_position(get_head_position("LeftHand"))).max() < 3


def drive_aiming():
    load_take("standing.bvh", mode="POSE")
    yield from show_panels("clean", "posing")
    yield from set_view((0.2, 0, 1.0), 2.9, (70, 0, 170))  # from behind, so that a pole moves across its limb
    yield from click_and_wait("rigflow.toggle_handles")
    start, hand = get_marker_position("LeftForeArmPole"), get_head_position("LeftHand")
    yield from drag_position(start, (0.2, 0, 0))
    assert (get_marker_position("LeftForeArmPole") - start).length > 0.05, "the elbow follows its pole"
    rotation = get_rig().pose.bones["LeftHand"].matrix.to_quaternion()
    yield from drag_handle(np.add(project_position(hand), (0, RING_PIXELS)), (20, -4))
    assert get_rig().pose.bones["LeftHand"].matrix.to_quaternion().rotation_difference(rotation).angle > 0.5
    assert (get_head_position("LeftHand") - hand).length < 1e-3, "neither the pole nor the ring moves the hand"

    yield from set_view(get_head_position("LeftHandMiddle1"), 0.6, (80, 0, 75))
    tip = get_marker_position("LeftHandIndexTip")
    mouse = yield from drag_position(tip, 0.3 * (tip - get_head_position("LeftHand")))
    yield from save_screenshot("fingertips")
    assert np.abs(mouse - project_position(get_marker_position("LeftHandIndexTip"))).max() < 4


def drive_completing():
    rig = load_take("walk.bvh", mode="POSE")
    yield from show_panels("clean", "posing")
    hand, foot = get_head_position("LeftHand"), get_head_position("RightFoot")
    select_bones(
        *(bone.name for bone in rig.pose.bones if not any(part in bone.name for part in ("Leg", "Foot", "Toe")))
    )
    yield from click_and_wait("rigflow.complete_pose", 2)
    assert (get_head_position("LeftHand") - hand).length < 1e-5 < (get_head_position("RightFoot") - foot).length
    yield from save_screenshot("completed")
    bpy.context.scene.rigflow.variation = 0
