"""Time jobs as their operators run them, and Blender's own tools. It runs on any release."""

import sys
import time
from functools import partial
from itertools import pairwise

from tests.benchmarks.speed import (
    ARM,
    HAND_OFFSET,
    IMAGE_SIZE,
    ONE_MINUTE,
    RESAMPLED_FPS,
    get_repeat_count,
)
from tests.benchmarks.speed.processes import serve_tasks
from tests.support.blender import activate, bpy, get_positions, import_bvh, select_bones, use_graph_editor
from tests.support.rigify import add_heavy_mesh
from tests.support.timing import time_call

DECIMATE_MARGIN = 0.0045  # at which its worst joint error is about that of Reduce Keys
step_timestamps = []


def open_scene(case, path):
    """Open a scene with the take, and return its rig. For a file of points, open an empty scene."""
    if not (scene_path := path.with_suffix(".blend")).exists():
        bpy.ops.wm.read_homefile(use_empty=True)
        bpy.context.scene.render.fps = 30
        return None
    bpy.ops.wm.open_mainfile(filepath=str(scene_path))
    rig = bpy.context.view_layer.objects.active
    if case.has_mesh:
        add_heavy_mesh(rig)
    return rig


def make_call(job, rig, path, frame_count):
    """Set up what a user would before pressing the job's button, and return that button's operator."""
    operators, middle = bpy.ops.rigflow, frame_count // 2 + 11
    if job in ("fit", "lift"):
        return partial(getattr(operators, job), filepath=str(path), **{"size": IMAGE_SIZE} if job == "lift" else {})
    if job in ("pose", "edit"):
        bpy.context.scene.frame_set(1 if job == "pose" else middle)
        target = {"joint": "LeftHand", "location": get_positions(rig, ["LeftHand"])[0] + HAND_OFFSET}
        return partial(operators.solve_pose if job == "pose" else operators.edit_motion, **target)
    if job == "fill":
        select_bones(rig, ARM)
    elif job == "retarget":
        activate(import_bvh(path.parents[1] / "character.bvh", global_scale=0.01))
    elif job == "join":
        action, rig.animation_data.action, track = rig.animation_data.action, None, rig.animation_data.nla_tracks.new()
        for start in (1, frame_count + 1):
            track.strips.new(action.name, start, action).select = True
    name, arguments = {
        "clean": ("clean_motion", {}),
        "lock": ("lock_feet", {}),
        "ground": ("align_to_ground", {}),
        "retarget": ("retarget_motion", {"source": rig.name}),
        "loop": ("make_loop", {}),
        "join": ("join_strips", {}),
        "resample": ("resample", {"fps": RESAMPLED_FPS}),
        "reduce": ("reduce_keys", {}),
        "fill": ("fill", {"selected_only": True}),
        "fix": ("fix_poses", {}),
    }[job]
    return partial(getattr(operators, name), **arguments)


def time_operator(case, path, frame_count):
    """Return the seconds from the click until the rig is evaluated with the result, and those of the longest step."""
    call = make_call(case.job, open_scene(case, path), path, frame_count)
    bpy.context.view_layer.update()
    step_timestamps[:] = [time.perf_counter()]
    assert call() == {"FINISHED"}
    bpy.context.view_layer.update()
    step_timestamps.append(time.perf_counter())
    return step_timestamps[-1] - step_timestamps[0], max(after - before for before, after in pairwise(step_timestamps))


def time_task(case, path, frame_count):
    runs = [time_operator(case, path, frame_count) for _ in range(get_repeat_count(frame_count))]
    seconds, steps = zip(*runs, strict=True)
    figures = {"seconds": min(seconds), "step": min(steps)}
    if case.job == "clean":
        tool = partial(bpy.ops.graph.butterworth_smooth, cutoff_frequency=4)
    elif case.job == "reduce" and frame_count <= ONE_MINUTE:  # it takes minutes on more
        tool = partial(bpy.ops.graph.decimate, mode="ERROR", remove_error_margin=DECIMATE_MARGIN)
    else:
        return figures
    open_scene(case, path)
    with use_graph_editor():
        return figures | {"own": time_call(tool)[0]}


def run_timed_steps(steps):
    """As `run_steps`, but record when a modal operator could have let Blender redraw."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value
        finally:
            step_timestamps.append(time.perf_counter())


if __name__ == "__main__":
    import rigflow_blender

    rigflow_blender.register()
    if base_operators := sys.modules.get("rigflow_blender.operators.base"):  # since 0.3.0
        base_operators.run_steps = run_timed_steps
    serve_tasks(time_task)
    rigflow_blender.unregister()
