"""Write a result as an additive NLA strip above the untouched take."""

import math
from contextlib import ExitStack
from typing import Any

import bpy
import numpy as np

from rigflow_protocol.armature import ROTATION

from ..scene import actions, curves, evaluation, key_writing
from ..scene.channel_blending import subtract_channels
from ..scene.channel_samples import list_targets, merge_times, read_key_times, sample_active_action
from ..scene.key_sources import KeySource, list_strips
from ..steps import JobError, Steps, scale_progress
from .review import require_result

_ZERO_TOLERANCE = 1e-7


def write_layer(scene: bpy.types.Scene, rig: bpy.types.Object) -> Steps[str]:
    """Push the original down, and add an Add strip with which the NLA plays the result."""
    result, animation, targets = require_result(rig), rig.animation_data, list_targets(rig)
    if result.delivery.kind:
        raise JobError(f"the result {result.id_data.name!r} was accepted; press Restore the Original first")
    if any(track.is_solo for track in animation.nla_tracks) or (animation.nla_tracks and not animation.use_nla):
        raise JobError("the NLA is turned off or has a soloed track, which would hide the layer; enable all of it")
    original = result.original.load()
    if not (original.action or list_strips(rig, playing_only=True)):
        raise JobError(f"the original of {result.id_data.name!r} was deleted, so there is no take for a layer")
    with ExitStack() as rollback:
        rollback.callback(actions.set_active_action, rig, actions.get_active_action(rig))
        actions.set_active_action(rig, original)
        times = read_key_times(targets)
        actions.set_active_action(rig, result.load())
        times = list_sample_times(scene, targets, times)
        channels = set(curves.find_transform_curves(targets))
        channels |= {
            (bone, index)
            for bone, channel in channels
            for index in range(ROTATION.start, ROTATION.stop)
            if ROTATION.start <= channel < ROTATION.stop and targets[bone].rotation_mode == "QUATERNION"
        }

        # A layer of zeros gives the values that Blender adds it to, also where nothing below is animated.
        layer = bpy.data.actions.new(f"{result.id_data.name}.layer")
        rollback.callback(bpy.data.actions.remove, layer)
        actions.set_active_action(rig, actions.ActiveAction(layer))
        for pair in sorted(channels):
            curves.add_curve(targets, pair)
        layer_curves, slot = curves.find_transform_curves(targets), actions.get_active_action(rig).slot
        for curve in layer_curves.values():
            key_writing.replace_all_keys(curve, times[:1], np.zeros(1))
        actions.set_active_action(rig, actions.ActiveAction(None))
        animation.use_nla = True
        # Combine takes the arc cosine of a float32 W, which misplaces small rotations by up to 0.02 degrees.
        for active in (original, actions.ActiveAction(layer, slot, "ADD")):
            if active.action:
                rollback.callback(animation.nla_tracks.remove, _add_track(rig, active, times[0], times[-1]))
        _, lower = yield from scale_progress(evaluation.evaluate_frames(scene, targets, times, True), 0, 0.9)
        if not np.isfinite(lower).all():
            raise JobError("the take has keys that are not numbers, which no layer can correct; press Accept instead")
        with actions.activate_temporarily(rig, result.load()):
            expected = sample_active_action(targets, times, lower)
        for bone, target in enumerate(targets):
            values = subtract_channels(target.rotation_mode, expected[bone], lower[bone])
            for channel in (channel for channel in range(len(values)) if (bone, channel) in layer_curves):
                count = len(times) if np.ptp(values[channel]) > _ZERO_TOLERANCE else 1
                key_writing.replace_all_keys(layer_curves[bone, channel], times[:count], values[channel, :count])
            yield 0.9 + 0.1 * bone / len(targets), "Writing keys"
        rollback.pop_all()
    layer.update_tag()
    delivery = layer.rigflow.delivery
    delivery.kind, delivery.result = "LAYER", result.id_data
    delivery.replaced.store(original)
    return ""


def remove_layer(rig: bpy.types.Object, layer: bpy.types.Action) -> None:
    """Remove the layer's strip. The original is active again, unless the user has added to the NLA above it."""
    animation, original = rig.animation_data, layer.rigflow.delivery.replaced.load()
    _remove_last_strip(animation, layer)
    top_strips = list(animation.nla_tracks[-1].strips) if animation.nla_tracks else []
    if not animation.action and [strip.action for strip in top_strips] == [original.action]:
        _remove_last_strip(animation, original.action)
        actions.set_active_action(rig, original)
    if not layer.users:
        bpy.data.actions.remove(layer)


def list_sample_times(scene: bpy.types.Scene, targets: list[Any], extra_times: np.ndarray) -> np.ndarray:
    """Return `extra_times`, the active action's key times, and every whole frame on which it may change."""
    times = merge_times(read_key_times(targets), extra_times)
    first, last = math.floor(times[0]), math.ceil(times[-1])
    if any(curve.modifiers for curve in curves.find_transform_curves(targets).values()):  # a cycle outlasts its keys
        first, last = min(first, scene.frame_start), max(last, scene.frame_end)
    return merge_times(np.arange(first, last + 1.0), times[np.abs(times - times.round()) > curves.TIME_TOLERANCE])


def _add_track(rig: bpy.types.Object, active: actions.ActiveAction, first: float, last: float) -> bpy.types.NlaTrack:
    """Add a top track whose strip plays `active` at its own frame numbers, at least from `first` to `last`."""
    ranges = [curve.range() for curve in KeySource(active.action, active.slot).list_curves()]
    first, last = math.floor(np.min(ranges, initial=first)), math.ceil(np.max(ranges, initial=last))
    track = rig.animation_data.nla_tracks.new()
    track.name = active.action.name
    strip = track.strips.new(active.action.name, first, active.action)
    actions.set_strip_action(strip, active.action, active.slot)
    strip.use_sync_length, strip.blend_type, strip.extrapolation = False, active.blend, "HOLD"
    strip.action_frame_end = max(last, strip.action_frame_end)  # each end is clamped by the other
    strip.action_frame_start, strip.action_frame_end = first, max(last, first + 1)
    if active.influence < 1 or active.blend != "REPLACE":
        strip.use_animated_influence = True
        for curve in strip.fcurves:  # Blender has added a key, which would override the slider
            curve.keyframe_points.clear()
        strip.influence = active.influence
    return track


def _remove_last_strip(animation: bpy.types.AnimData, action: bpy.types.Action) -> None:
    pairs = [(track, strip) for track in animation.nla_tracks for strip in track.strips if strip.action == action]
    if not pairs:
        raise JobError(f"the strip of {action.name!r} is inside a meta strip; ungroup that first")
    track, strip = pairs[-1]
    if len(track.strips) > 1:
        track.strips.remove(strip)
    else:
        animation.nla_tracks.remove(track)
