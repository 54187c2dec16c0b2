"""Join Strips."""

import math
from dataclasses import dataclass

import bpy
import numpy as np

from ..scene import actions
from ..scene.curves import get_transform_properties
from ..scene.key_sources import KeySource, list_strip_curves, list_strips
from ..scene.sampled_take import SampledTake, concatenate_takes, read_sampled_take
from ..scene.snapshot import check_not_tweaking
from ..scene.takes import play_alone
from ..steps import JobError, Steps, scale_progress
from .new_take import request_take, write_take


@dataclass(frozen=True)
class JoinOptions:
    search_seconds: float = 1.0
    transition_seconds: float | None = None


def join_strips(scene: bpy.types.Scene, rig: bpy.types.Object, options: JoinOptions) -> Steps[str]:
    """Join the selected NLA strips, in order of their starts, into a new action above them. Return a warning or ""."""
    check_not_tweaking(rig)
    strips = sorted((strip for strip in list_strips(rig) if strip.select), key=lambda strip: strip.frame_start)
    if len(strips) < 2:
        raise JobError(f"{rig.name!r} has {len(strips)} selected NLA strips; select two or more in the NLA editor")
    takes, speeds = [], []
    for index, strip in enumerate(strips):
        take = yield from scale_progress(_read_strip(scene, rig, strip), 0.2 * index / len(strips), 0.2)
        frames, repeat = np.arange(len(take.snapshot.timing.times)), float(strip.repeat)
        for fraction in np.minimum(repeat - np.arange(max(math.ceil(repeat - 0.1), 1)), 1):
            count = math.ceil(fraction * len(frames))
            takes.append(take.select_frames(frames[:count], take.snapshot.timing.times[:count]))
            speeds.append(take.snapshot.timing.fps / takes[0].snapshot.timing.fps / strip.scale)
    if len({take.snapshot.matrices is None for take in takes}) > 1:
        raise JobError("only some of the strips scale their bones unevenly; join those that are alike")
    concatenated = concatenate_takes(takes)
    fields = vars(options) | {"lengths": [len(take.snapshot.timing.times) for take in takes], "speeds": speeds}
    response = yield from scale_progress(request_take(scene, concatenated, "join", fields), 0.2, 0.7)
    times = concatenated.compute_times(len(response["source_frames"]), strips[0].frame_start)
    with actions.edit_empty_action(rig, f"{strips[0].action.name}.join"):
        joined = concatenated.select_frames(response["source_frames"], times)
        warning = yield from scale_progress(write_take(scene, joined, response), 0.7, 1)
    scene.frame_end = max(scene.frame_end, math.ceil(times[-1]))
    return warning


def _read_strip(scene: bpy.types.Scene, rig: bpy.types.Object, strip: bpy.types.NlaStrip) -> Steps[SampledTake]:
    """Sample the part of its action that `strip` plays, alone. What it does not animate is at rest, as in the NLA."""
    animated = {curve.data_path for curve in list_strip_curves(rig)}
    with play_alone(rig, actions.ActiveAction(strip.action, KeySource.from_strip(strip).slot)):
        for bone in rig.pose.bones:
            for name in get_transform_properties(bone):
                if bone.path_from_id(name) in animated:
                    setattr(bone, name, bone.bl_rna.properties[name].default_array)
        take = yield from read_sampled_take(scene, rig)
    frames = np.arange(*take.snapshot.timing.to_index_range(strip.action_frame_start, strip.action_frame_end))
    return take.select_frames(frames[::-1] if strip.use_reverse else frames, take.snapshot.timing.times[frames])
