"""Write a clip into the curves of an animation. Only what differs from the animation changes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from rigflow.errors import RigFlowError
from rigflow.formats.assets.asset import Animation, Attribute, Channel
from rigflow.formats.assets.characters import Character
from rigflow.formats.assets.curve import CUBIC, STEP, TIME_EPSILON, Curve, make_curve
from rigflow.formats.assets.reading import Source
from rigflow.geometry import so3
from rigflow.motion.clip import Clip

# A segment gets keys if it deviates by more than this fraction of a quaternion, or of the curve's scale.
_RELATIVE_TOLERANCE, _FRAME_STEP_SCALE = 1e-4, 20  # the scale is that many times the largest change in one frame
_ROUNDING = 3e-7
_MAX_SNAP_RADIANS, _MAX_SNAP_EXTENT = 0.1, 0.03  # a larger correction between two keys is a repair, and gets keys


def edit_animation(
    character: Character, animation: Animation, times: np.ndarray, clip: Clip, add_keys: bool = True
) -> Animation:
    """Return `animation` with new values at its keys, and with `add_keys` further keys where those cannot follow."""
    curves = dict(animation.curves)
    for channel, current, target, changed in _list_targets(character, animation, times, clip):
        curve = curves.get(channel)
        if curve and not curve.is_constant:
            curves[channel] = _edit_curve(curve, times, target, changed, add_keys)
        elif curve and len(curve.times) >= len(times):  # exporters mark a constant curve as stepped
            curves[channel] = _edit_curve(make_dense_curve(curve.times, curve.values), times, target, changed, add_keys)
        else:
            curves[channel] = make_dense_curve(times, np.where(changed[:, None], target, current), simplify=True)
    return replace(animation, curves=curves)


def rewrite_animation(character: Character, animation: Animation, times: np.ndarray, clip: Clip) -> Animation:
    """Return `animation` with a key on each of `times` for every bone that moves, in place of the bone's old keys."""
    curves = dict(animation.curves)
    for channel, _, target, _ in _list_targets(character, animation, times, clip, include_unchanged=True):
        curves[channel] = make_dense_curve(times, target, simplify=True)
    return replace(animation, curves=curves, time_range=(times[0], times[-1]))


def make_dense_curve(times: np.ndarray, values: np.ndarray, simplify: bool = False) -> Curve:
    """Return a linear curve. With `simplify`, a constant one keeps only its end keys."""
    curve = make_curve(times, values, is_quaternion=values.shape[1] == 4)
    return curve.select_keys(np.unique([0, len(times) - 1])) if simplify and curve.is_constant else curve


def snap_to_keys(clip: Clip) -> Clip:
    """Return `clip` as the key times of its file can represent it, so that saving it adds no keys."""
    source = clip.source
    if not (isinstance(source, Source) and source.animation and has_source_frames(clip, source)):
        return clip
    character, times = source.character, source.times
    curves = {channel: curve for channel, curve in source.animation.curves.items() if not curve.is_constant}
    if clip.skeleton is not character.skeleton or all(len(curve.times) >= len(times) for curve in curves.values()):
        return clip
    rotations, translations = character.sample(edit_animation(character, source.animation, times, clip, False), times)
    stepped = {channel.node for channel, curve in curves.items() if (curve.modes[:-1] == STEP).all()}
    is_stepped = np.isin(character.nodes, list(stepped))
    cosines = np.abs((rotations * clip.rotations).sum(-1)).min(0)
    extent = float(clip[0].world()[1][0, character.ancestor_count :].std(0).norm())
    distances = np.linalg.norm(translations - clip.translations, axis=-1).max(0)
    keeps_rotation = is_stepped | (cosines > np.cos(_MAX_SNAP_RADIANS / 2))
    keeps_translation = is_stepped | (distances < _MAX_SNAP_EXTENT * extent)
    return replace(
        clip,
        rotations=np.where(keeps_rotation[:, None], rotations, clip.rotations),
        translations=np.where(keeps_translation[:, None], translations, clip.translations),
    )


def has_source_frames(clip: Clip, source: Source) -> bool:
    return (clip.start_time, len(clip), clip.fps) == (0, len(source.times), source.fps)


def _list_targets(
    character: Character, animation: Animation, times: np.ndarray, clip: Clip, include_unchanged: bool = False
) -> Iterator[tuple[Channel, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each channel to change, its current and its target samples, and the mask of the frames that change."""
    factors = character.compute_animation_factors(animation, times)
    required = {channel[:2] for channel in animation.curves} if include_unchanged else set()
    if animation.index is None:  # an engine leaves a bone with no curve as the previous animation had it
        required |= {(node, "rotation") for node in character.nodes[character.ancestor_count :]}
    attributes: dict[Attribute, np.ndarray] = {"rotation": clip.rotations, "translation": clip.translations}
    for (attribute, new), old in zip(attributes.items(), character.sample(animation, times), strict=True):
        is_changed = ((new != old) & ~(np.isnan(new) & np.isnan(old))).any(-1)
        for bone, node in enumerate(character.nodes):
            changed = is_changed[:, bone] | (is_required := (node, attribute) in required)
            if not changed.any():
                continue
            if not np.isfinite(new[changed, bone]).all():
                raise RigFlowError(f"the bone {clip.skeleton.labels[bone]!r} has a gap (NaN); fill or clean it first")
            values = new[:, bone] / factors[attribute][bone]
            for channel, current, target in character.asset.compute_targets(animation, node, attribute, times, values):
                if is_required or not np.allclose(current[changed], target[changed], _ROUNDING, _ROUNDING):
                    yield channel, current, target, changed


def _edit_curve(curve: Curve, times: np.ndarray, target: np.ndarray, changed: np.ndarray, add_keys: bool) -> Curve:
    edited = _set_key_values(curve, times, target, changed)
    if len(times) < 2 or not add_keys:
        return edited
    lacks_key = curve.measure_key_distances(times) > 0.75 * np.diff(times).mean()
    played, expected = edited.evaluate(times[lacks_key]), target[lacks_key]
    if curve.is_quaternion:
        played *= np.copysign(1, (played * expected).sum(1, keepdims=True))
    steps = np.abs(target[1:] - target[:-1])
    scale = 1 if curve.is_quaternion else np.nanmax(steps, initial=0) * _FRAME_STEP_SCALE
    segments = np.searchsorted(curve.times, times[lacks_key])
    is_wrong = ~(np.abs(played - expected).max(1) <= _RELATIVE_TOLERANCE * scale) & np.isfinite(expected).all(1)
    new_frames = np.flatnonzero(lacks_key)[np.isin(segments, segments[is_wrong])]
    return _set_key_values(curve.insert_keys(times[new_frames]), times, target, changed) if len(new_frames) else edited


def _set_key_values(curve: Curve, times: np.ndarray, target: np.ndarray, changed: np.ndarray) -> Curve:
    """Move the keys at `changed` frames to `target`. Cubic segments of one frame get the slopes of `target`."""
    interval = np.diff(times).mean() if len(times) > 1 else TIME_EPSILON
    is_inside = np.abs(curve.times.clip(times[0], times[-1]) - curve.times) < interval / 2
    is_moved = is_inside & (make_curve(times, changed[:, None]).evaluate(curve.times)[:, 0] > 0.05)
    values = np.where(is_moved[:, None], make_dense_curve(times, target).evaluate(curve.times), curve.values)
    if len(times) < 2 or not (curve.modes == CUBIC).any():
        return replace(curve, values=values)
    gradients = make_curve(times, np.nan_to_num(np.gradient(target, times, axis=0))).evaluate(curve.times)
    is_dense = (np.diff(curve.times, append=np.inf) < 1.5 * interval) & (is_moved | np.roll(is_moved, -1))
    slopes = np.where(is_dense[:, None, None], np.stack([gradients, np.roll(gradients, -1, 0)], 1), curve.slopes)
    if curve.is_quaternion:  # unlike a linear segment, a cubic one does not choose the shorter arc
        values = so3.align_signs(torch.from_numpy(values)).numpy()
    return replace(curve, values=values, slopes=slopes)
