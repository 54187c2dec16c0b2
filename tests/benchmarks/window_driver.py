"""Simulated input for a real Blender window. A generator yields the seconds to wait before it is resumed."""

import shutil
import sys
from pathlib import Path

import bpy
import numpy as np
from bpy_extras.view3d_utils import location_3d_to_region_2d
from window_buttons import MARKER, find_marked_position, read_redness

ARGUMENTS = sys.argv[sys.argv.index("--") + 1 :]
DIRECTORY, FRAMEBUFFER = map(Path, ARGUMENTS[:2])
MODULE = "bl_ext.user_default.rigflow"
Job = sys.modules[f"{MODULE}.operators.job"].Job
window = bpy.context.window_manager.windows[0]
area = next(area for area in window.screen.areas if area.type == "VIEW_3D")
view, sidebar = (next(region for region in area.regions if region.type == kind) for kind in ("WINDOW", "UI"))
RELEASE = [("LEFTMOUSE", "RELEASE")]


def use_viewport():
    return bpy.context.temp_override(window=window, area=area, region=view)


def press_key(key, x=None, y=None, **modifiers):
    x, y = x or view.x + 200, y or view.y + 200
    window.event_simulate("MOUSEMOVE", "NOTHING", x=x, y=y)
    yield 0.3
    for value in ("PRESS", "RELEASE"):
        window.event_simulate(key, value, x=x, y=y, **modifiers)
        yield 0.02


def wait_for_layout(redraw_count=4):
    """Panels slide to their new positions over several redraws."""
    for _ in range(redraw_count):
        sidebar.tag_redraw()
        yield 0.2


def wait_for_job():
    while Job.active:
        yield 0.05


def move_mouse_away():
    window.event_simulate("MOUSEMOVE", "NOTHING", x=window.width - 40, y=40)


def scroll_sidebar(operator):
    with bpy.context.temp_override(window=window, area=area, region=sidebar):
        operator(page=True)


def locate_button(pattern, index=0):
    """Return the window position of the element that `Marker` selects. If it is not in view, scroll the sidebar."""
    move_mouse_away()
    for scroll in (None, bpy.ops.view2d.scroll_up, bpy.ops.view2d.scroll_down, bpy.ops.view2d.scroll_down):
        if scroll:
            scroll_sidebar(scroll)
        yield from wait_for_layout(2)
        before = read_redness(FRAMEBUFFER, sidebar)
        MARKER.pattern, MARKER.index = pattern, index
        yield from wait_for_layout(2)
        position = find_marked_position(before, read_redness(FRAMEBUFFER, sidebar))
        match_count, MARKER.pattern = MARKER.match_count, ""
        assert match_count > index, f"the open panels have {match_count} elements that match {pattern!r}"
        if position:
            return sidebar.x + position[0], sidebar.y + position[1]
    raise AssertionError(f"{pattern!r} is drawn, but is not on the screen")


def click(pattern, index=0):
    """`pattern` matches an operator's or a panel's bl_idname, a property's name or a text, with shell wildcards."""
    yield from press_key("LEFTMOUSE", *(yield from locate_button(pattern, index)))


def click_and_wait(pattern, index=0):
    yield from click(pattern, index)
    yield 0.2
    yield from wait_for_job()
    yield from wait_for_layout(2)


def show_panels(*names):
    """Expand the panels RIGFLOW_PT_`names`, parents included, and collapse all others but the main one."""
    yield from wait_for_layout(1)
    while pending := [name for name, is_open in MARKER.open_panels.items() if is_open != (name in ("main", *names))]:
        name, was_open = pending[0], MARKER.open_panels[pending[0]]
        yield from click(f"RIGFLOW_PT_{name}")
        yield from wait_for_layout(3)
        assert MARKER.open_panels[name] != was_open, f"the click did not toggle the panel {name!r}"
    scroll_sidebar(bpy.ops.view2d.scroll_up)


def save_screenshot(name):
    move_mouse_away()
    yield from wait_for_layout()
    shutil.copy(FRAMEBUFFER, DIRECTORY / f"{name}.xwd")


def save_graph_screenshot(name):
    editor = next(area for area in window.screen.areas if area.type in ("DOPESHEET_EDITOR", "GRAPH_EDITOR"))
    editor.ui_type = "FCURVES"
    editor.spaces[0].show_region_ui = False
    yield 0.5
    with bpy.context.temp_override(window=window, area=editor, region=editor.regions[-1]):
        bpy.ops.graph.select_all(action="DESELECT")
        bpy.ops.anim.channels_select_all(action="SELECT")
        bpy.ops.graph.view_all()
    editor.spaces[0].show_handles = False
    yield from save_screenshot(name)
    editor.ui_type = "TIMELINE"


def raise_timeline(pixels):
    window.event_simulate("MOUSEMOVE", "NOTHING", x=area.x + 300, y=area.y - 1)
    yield 0.3
    with bpy.context.temp_override(window=window):
        bpy.ops.screen.area_move(x=area.x + 300, y=area.y - 1, delta=pixels)
    yield 1.0


def load_take(name, is_cleaned=False, mode="OBJECT"):
    """Replace the scene's objects and actions with a BVH file of DIRECTORY, and return its armature."""
    with use_viewport():
        if bpy.context.mode != "OBJECT":
            bpy.ops.object.mode_set(mode="OBJECT")
        bpy.data.batch_remove([*bpy.data.objects, *bpy.data.actions])
        bpy.ops.import_anim.bvh(filepath=str(DIRECTORY / name), global_scale=0.01)
        bpy.context.scene.frame_set(36)
        bpy.ops.view3d.view_selected()
        view.data.view_distance *= 1.15
        if is_cleaned:
            bpy.ops.rigflow.clean_motion()
        bpy.ops.object.mode_set(mode=mode)
        bpy.ops.ed.undo_push(message="Import")
    return get_rig()


def get_rig():
    """Undo invalidates references, so get the armature again after it."""
    return window.view_layer.objects.active


def get_action_name():
    return get_rig().animation_data.action.name


def get_head_position(name):
    return get_rig().matrix_world @ get_rig().pose.bones[name].head


def select_bones(*names):
    for bone in get_rig().pose.bones:
        (bone if hasattr(bone, "select") else bone.bone).select = bone.name in names


def project_position(position):
    """Return the window position of the world `position`."""
    return np.add(location_3d_to_region_2d(view, view.data, position), (view.x, view.y))


def drag_handle(start, offset, final_events=RELEASE, step_count=12):
    """Drag from the window position `start` by `offset` pixels, and return where the mouse ends."""
    path = np.linspace(start, np.add(start, offset), step_count + 1).round().astype(int).tolist()
    for kind, value in (("MOUSEMOVE", "NOTHING"), ("MOUSEMOVE", "NOTHING"), ("LEFTMOUSE", "PRESS")):
        window.event_simulate(kind, value, x=path[0][0], y=path[0][1])
        yield 0.3
    for x, y in path[1:]:
        window.event_simulate("MOUSEMOVE", "NOTHING", x=x, y=y)
        yield 0.01
    assert Job.active, "the handle started a drag"
    for kind, value in final_events:
        window.event_simulate(kind, value, x=x, y=y)
        yield 0.5
    yield from wait_for_job()
    return np.array(path[-1])
