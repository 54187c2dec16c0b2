"""Make Loop."""

from dataclasses import dataclass

import bpy
import numpy as np

from rigflow_protocol.armature import LOCATION, ROTATION

from ..scene import actions, curves
from ..scene.sampled_take import SampledTake, read_sampled_take, write_channels
from ..steps import Steps, scale_progress
from .new_take import request_take, write_take

_MAX_CLOSURE_ERROR = 0.05  # radians, or leg lengths; a channel whose ends differ more carries the travel


@dataclass(frozen=True)
class LoopOptions:
    frames: tuple[float, float] | None = None  # scene frames, inclusive
    search: bool = True


def make_loop(scene: bpy.types.Scene, rig: bpy.types.Object, options: LoopOptions) -> Steps[str]:
    """Close the best cycle of the rig's take, into a new cyclic action. Return a warning or ""."""
    take = yield from scale_progress(read_sampled_take(scene, rig), 0, 0.15)
    fields = {
        "frames": options.frames and take.snapshot.timing.to_index_range(*options.frames),
        "search": options.search,
    }
    response = yield from scale_progress(request_take(scene, take, "loop", fields), 0.15, 0.6)
    times = take.compute_times(len(response["source_frames"]))
    loop = take.select_frames(response["source_frames"], times)
    with actions.edit_action_copy(rig, "loop"):
        for values in loop.properties.values():
            values -= np.linspace(0, values[-1] - values[0], len(times))
        warning = yield from scale_progress(write_take(scene, loop, response), 0.6, 0.95)
        yield from scale_progress(write_channels(loop, _close_channels(loop, response["leg_length"])), 0.95, 1)
        mark_cyclic(loop, not response["turns"])
    return warning


def mark_cyclic(loop: SampledTake, repeats: bool) -> None:
    """Mark the active action as cyclic. With `repeats` its curves continue, which a path that turns cannot."""
    animation = loop.snapshot.rig.animation_data
    animation.action.use_frame_range = animation.action.use_cyclic = True
    animation.action.frame_range = loop.snapshot.timing.times[[0, -1]].tolist()
    for curve in curves.get_active_curves(animation) if repeats else ():
        if not curve.modifiers:
            modifier = curve.modifiers.new("CYCLES")
            modifier.mode_before = modifier.mode_after = "REPEAT_OFFSET"


def _close_channels(loop: SampledTake, leg_length: float) -> np.ndarray:
    """Close, in place, the scales and the controls' small remaining gaps. Return the mask of changed channels."""
    channels = loop.snapshot.armature.channels
    gaps = channels[..., -1] - channels[..., 0]
    is_open = gaps != 0
    unit = loop.snapshot.rig.matrix_world.median_scale / leg_length
    for indices, scale in ((LOCATION, unit), (ROTATION, 1)):
        is_open[:, indices] &= np.linalg.norm(gaps[:, indices], axis=1, keepdims=True) * scale < _MAX_CLOSURE_ERROR
    is_open &= loop.has_curve
    channels[is_open] -= gaps[is_open, None] * np.linspace(0, 1, channels.shape[2], dtype=np.float32)
    return is_open
