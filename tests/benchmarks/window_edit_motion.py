"""The window's step for Edit Motion."""

import shutil

import bpy
import numpy as np
import window_driver as driver


def count_edits():
    return len(driver.get_rig().animation_data.action.rigflow_edits.rows)


def locate_joint(name):
    return driver.project_position(driver.get_head_position(name))


def drag_with_screenshot(start, offset, name):
    """Save the screen while the button is still down, once the preview has caught up."""
    steps, end = driver.drag_handle(start, offset, [("MOUSEMOVE", "NOTHING")]), np.add(start, offset).round()
    while (seconds := next(steps)) != 0.5:
        yield seconds
    while np.abs(end - locate_joint("LeftHand")).max() > 3:
        yield 0.2
    while driver.Job.active.stage != "Posing":
        yield 0.2
    yield 3.0
    yield from driver.wait_for_layout()
    shutil.copy(driver.FRAMEBUFFER, driver.DIRECTORY / f"{name}.xwd")
    driver.window.event_simulate("LEFTMOUSE", "RELEASE", x=int(end[0]), y=int(end[1]))
    yield from steps


def drive_edit_motion():
    driver.load_take("walk.bvh", mode="POSE")
    bpy.context.scene.frame_end = 120
    with driver.use_viewport():
        bpy.context.scene.frame_set(55)
        bpy.ops.view3d.view_axis(type="RIGHT")
        bpy.ops.view3d.view_orbit(angle=0.35, type="ORBITLEFT")
        bpy.ops.view3d.view_orbit(angle=0.2, type="ORBITUP")
        driver.view.data.view_location = driver.get_head_position("Hips")
        bpy.ops.ed.undo_push(message="View")
    yield from driver.show_panels("clean", "edit")
    yield from driver.click_and_wait("rigflow.toggle_edit_handles")
    hand = driver.get_head_position("LeftHand")
    yield from driver.drag_handle(locate_joint("LeftHand"), (-30, 60), [("ESC", "PRESS"), *driver.RELEASE])
    assert (driver.get_head_position("LeftHand"), driver.get_action_name()) == (hand, "walk"), "Esc changes nothing"
    mouse = yield from driver.drag_handle(locate_joint("LeftHand"), (-60, 110))
    assert np.abs(mouse - locate_joint("LeftHand")).max() < 2
    yield from drag_with_screenshot(mouse, (-30, 110), "edit_motion")
    assert (driver.get_action_name(), count_edits()) == ("walk.edit", 1), "a second drag moves the edit"
    yield from driver.save_screenshot("edited")
    yield from driver.press_key("Z", ctrl=True)
    yield 0.5
    assert np.abs(mouse - locate_joint("LeftHand")).max() < 2, "one undo reverts a drag"
    yield from driver.click_and_wait("rigflow.remove_edit")
    assert driver.get_action_name() == "walk"
    assert (driver.get_head_position("LeftHand") - hand).length < 1e-5
