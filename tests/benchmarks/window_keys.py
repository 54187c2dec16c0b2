"""The window's steps for Reduce Keys, Fill, Fix Poses and Lift."""

import sys

import bpy
import numpy as np
from mathutils import Matrix
from window_driver import (
    DIRECTORY,
    MODULE,
    Job,
    click,
    click_and_wait,
    get_action_name,
    load_take,
    raise_timeline,
    save_graph_screenshot,
    save_screenshot,
    select_bones,
    show_panels,
    use_viewport,
    wait_for_job,
)


def drive_keys():
    rig = load_take("noisy.bvh", is_cleaned=True, mode="POSE")
    select_bones("LeftLeg")
    yield from raise_timeline(230)
    yield from show_panels("deliver", "keys")
    yield from click_and_wait("rigflow.reduce_keys")
    assert get_action_name() == "noisy.clean.reduce"
    yield from save_graph_screenshot("reduced")

    yield from show_panels("clean", "repair")
    curves, times = sys.modules[f"{MODULE}.scene.curves"], np.arange(1.0, 120, 7)
    key_writing = sys.modules[f"{MODULE}.scene.key_writing"]
    for curve in curves.get_active_curves(rig.animation_data):
        key_writing.replace_all_keys(curve, times, curves.sample_curve(curve, curves.read_points(curve), times)[0])
    yield from click_and_wait("rigflow.fill")
    assert get_action_name().endswith(".fill")
    yield from click_and_wait("rigflow.fill", 2)
    assert (get_action_name()[-9:], bpy.context.scene.rigflow.variation) == (".fill.001", 1)
    bpy.context.scene.rigflow.variation = 0
    yield from raise_timeline(-230)


def drive_fixing():
    rig = load_take("walk.bvh", mode="POSE")
    elbow = rig.pose.bones["LeftForeArm"]
    elbow.matrix_basis = Matrix.Rotation(-1.2, 4, elbow.matrix_basis.to_quaternion().axis)
    elbow.keyframe_insert("rotation_euler")
    yield from show_panels("clean", "repair", "review")
    yield from click_and_wait("rigflow.fix_poses")
    assert [(row.name, row.first) for row in rig.rigflow.findings] == [("LeftForeArm", 36)]
    yield from show_panels("review", "deliver", "findings")
    yield from click("rigflow.toggle_ghost")
    yield from save_screenshot("fixed")


def drive_lifting():
    rig = load_take("walk.bvh")
    yield from show_panels("capture", "clean", "review")
    yield from click("rigflow.lift")
    while not (choosers := bpy.context.window_manager.windows[1:]):
        yield 0.2
    yield 2.0
    (browser,) = choosers[0].screen.areas
    files, first = browser.spaces[0], min((DIRECTORY / "openpose").iterdir())
    files.params.directory, files.active_operator.fps = bytes(first.parent), 60
    yield 1.0
    files.params.filename = first.name
    yield from save_screenshot("choosing")
    with bpy.context.temp_override(window=choosers[0], area=browser):
        bpy.ops.file.execute()
    while not Job.active:
        yield 0.02
    yield from wait_for_job()
    assert get_action_name() == "cam02"
    yield from click("show")
    assert rig.rigflow.uncertainty.show
    bpy.context.scene.frame_set(20)
    with use_viewport():
        bpy.ops.view3d.view_selected()
    yield from save_screenshot("lifted")
