"""The window's step for in-betweens: steps between two poses of a walk, with the paths of the feet."""

import sys

import bpy
import numpy as np
from window_driver import (
    MODULE,
    click_and_wait,
    get_action_name,
    load_take,
    save_screenshot,
    select_bones,
    show_panels,
    use_viewport,
    view,
)


def drive_inbetweens():
    rig, times = load_take("walk.bvh", mode="POSE"), np.array([1.0, 88])
    curves, key_writing = (sys.modules[f"{MODULE}.scene.{name}"] for name in ("curves", "key_writing"))
    for curve in curves.get_active_curves(rig.animation_data):
        key_writing.replace_all_keys(curve, times, curves.sample_curve(curve, curves.read_points(curve), times)[0])
    bpy.context.scene.frame_end = 88
    yield from show_panels("clean", "repair")
    yield from click_and_wait("rigflow.fill")
    assert get_action_name() == "walk.fill"

    select_bones("LeftFoot", "RightFoot")
    bpy.context.scene.frame_set(44)
    with use_viewport():
        bpy.ops.pose.paths_calculate(range="SCENE", bake_location="HEADS")
        bpy.ops.view3d.view_axis(type="LEFT")
        bpy.ops.view3d.view_orbit(angle=0.25, type="ORBITUP")
    rig.pose.animation_visualization.motion_path.show_keyframe_numbers = False
    view.data.view_location, view.data.view_distance = (0.2, -1.85, 0.7), 4.2
    yield from save_screenshot("filled")
    bpy.context.scene.frame_end = 250
