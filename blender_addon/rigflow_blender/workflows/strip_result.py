"""Move a result into the NLA strip that it was made from, so that the layers above that strip stay editable."""

from contextlib import ExitStack
from typing import Any

import bpy
import numpy as np

from rigflow_protocol.armature import CHANNELS, ROTATION

from ..scene import actions, bezier_keys, curves, evaluation, key_writing
from ..scene.channel_blending import invert_quaternions, multiply_quaternions, to_quaternions
from ..scene.channel_samples import list_targets, merge_times, read_key_times, sample_active_action
from ..scene.key_sources import KeySource
from ..steps import JobError, Steps, scale_progress

_TOLERANCE = 2e-4  # of a bone's position, relative to the rig's size


def write_into_strip(scene: bpy.types.Scene, rig: bpy.types.Object, source: KeySource, result: Any) -> Steps[Any]:
    """Give `source`'s strip a corrected copy of its action, and return that. The rig must be playing the original."""
    strip: Any = source.strip
    targets, (scale, offset) = list_targets(rig), source.get_time_mapping()
    with actions.activate_temporarily(rig, result.load()):
        reduced_curves = curves.find_transform_curves(targets) if result.job == "reduce" else {}
        times = read_key_times(targets)
        times = merge_times(times, np.arange(np.ceil(times[0]), times[-1]))
        steps = evaluation.evaluate_frames(scene, targets, times, with_channels=True)
        expected_matrices, expected = yield from scale_progress(steps, 0, 0.3)
    _, blended = yield from scale_progress(evaluation.evaluate_frames(scene, targets, times, True), 0.3, 0.6)
    # The frame next to each end of the strip holds that end's values.
    action_times = ((times - offset) / scale).clip(strip.action_frame_start, strip.action_frame_end)
    indices = np.flatnonzero((times > strip.frame_start - 1) & (times < strip.frame_end + 1))
    indices = indices[np.unique(action_times[indices].round(2), return_index=True)[1]]

    with ExitStack() as rollback:
        action = source.action.copy()
        rollback.callback(bpy.data.actions.remove, action)
        action.property_unset("rigflow")
        action.name, action.use_fake_user = f"{result.id_data.name}.strip", False
        with actions.activate_temporarily(rig, actions.ActiveAction(action, source.slot)):
            old = sample_active_action(targets, action_times[indices], blended[..., indices])
            transforms = curves.find_transform_curves(targets)
        for bone, target in enumerate(targets):
            new = _compute_strip_channels(
                target.rotation_mode, old[bone], blended[bone][:, indices], expected[bone][:, indices]
            )
            is_plain = scale > 0 and np.allclose(old[bone], blended[bone][:, indices], atol=1e-5)
            for channel in (channel for channel in range(CHANNELS) if (bone, channel) in transforms):
                curve, reduced = transforms[bone, channel], reduced_curves.get((bone, channel))
                if is_plain and reduced and _is_sparse_bezier(reduced, len(times)):
                    keys, handles = curves.read_points(reduced), curves.read_points(reduced, "handle_right")
                    slopes = scale * (handles - keys)[:, 1] / (handles - keys)[:, 0]
                    bezier_keys.replace_keys(curve, (keys[:, 0] - offset) / scale, keys[:, 1], slopes)
                elif np.abs(new - old[bone])[channel].max(initial=0) > 1e-6:
                    key_writing.write_samples(curve, action_times[indices], old[bone, channel], new[channel], False)
            yield 0.6 + 0.1 * bone / len(targets), "Writing keys"
        rollback.callback(actions.set_strip_action, strip, source.action, source.slot)
        actions.set_strip_action(strip, action, source.slot)
        matrices, _ = yield from scale_progress(evaluation.evaluate_frames(scene, targets, times), 0.7, 1)
        errors = np.nan_to_num(np.abs(matrices - expected_matrices))
        size = np.ptp(expected_matrices[0, :, :3, 3], axis=0).max()
        if errors[..., 3].max() > _TOLERANCE * size:
            raise JobError(
                f"{result.id_data.name!r} is a blend of several strips or repeats, so it cannot replace"
                f" {source.action.name!r} alone; press Write as a Layer, or clean each action by itself"
            )
        rollback.pop_all()
    return action


def _is_sparse_bezier(curve: bpy.types.FCurve, sample_count: int) -> bool:
    is_bezier = curves.read_enum_values(curve, "interpolation") == curves.get_enum_value("interpolation", "BEZIER")
    return len(is_bezier) < sample_count and bool(is_bezier.all())


def _compute_strip_channels(mode: str, old: np.ndarray, blended: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the values that give `expected` below the additive layers with which `old` gives `blended`."""
    new = old + (expected - blended)
    if mode == "QUATERNION" and not np.array_equal(expected[ROTATION], blended[ROTATION]):
        base, stack, target = (to_quaternions(mode, each[ROTATION].astype(float)) for each in (old, blended, expected))
        new[ROTATION] = multiply_quaternions(target, multiply_quaternions(invert_quaternions(stack), base))
    return new
