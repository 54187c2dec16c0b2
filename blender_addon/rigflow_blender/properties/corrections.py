"""Apply a result's strengths and rejected findings to its keys, by blending stored samples. No solver runs."""

import json
from collections.abc import Iterator
from typing import Any

import bpy
import numpy as np

from rigflow_protocol.armature import CHANNELS

from ..scene import actions, curves, evaluation
from ..scene.channel_blending import blend_channels
from ..scene.channel_samples import (
    list_targets,
    merge_times,
    offset_curve,
    read_key_times,
    sample_active_action,
    sample_channels,
)
from ..scene.key_matching import TimeMap
from ..scene.key_sources import get_key_source, is_layered
from ..scene.snapshot import check_not_tweaking
from ..steps import JobError, run_steps
from .limbs import assign_limbs, get_driven_bones

_FADE_SAMPLES = 4  # at each end of a frame range, inside it
_FULL_REPAIR_STRENGTH = 0.25  # as in the backend: half a pop is still a pop


def apply_corrections(scene: bpy.types.Scene, rig: bpy.types.Object, result: Any) -> None:
    """Bring the keys up to date with `result`'s rows. Only differences are written, so edits by hand are kept."""
    prepare_corrections(scene, rig, result)
    targets, times = list_targets(rig), np.array(result["times"])
    order = slice(None, None, 1 if times[0] <= times[-1] else -1)  # the keys may have been reversed
    indices = {target.name if i else "": i for i, target in enumerate(targets)}
    with actions.activate_temporarily(rig, result.load()):
        transforms = curves.find_transform_curves(targets)
        for samples, weights in _compute_weights(rig, result, times):
            if samples.name not in indices or np.array_equal(weights, samples.get("weights", ())):
                continue
            bone = indices[samples.name]
            base, solved, old = (read_samples(samples, name) for name in ("base", "solved", "applied"))
            new = blend_channels(targets[bone].rotation_mode, base, solved, weights)
            for channel in range(CHANNELS):
                if curve := transforms.get((bone, channel)):
                    offset_curve(curve, times[order], old[channel, order], new[channel, order])
            samples["applied"], samples["weights"] = new.ravel(), weights
            result.quality_after = ""
    result.id_data.update_tag()
    rig.update_tag(refresh={"TIME"})  # writing keys in bulk does not make Blender evaluate the pose again
    result.follow_keys()


def prepare_corrections(scene: bpy.types.Scene, rig: bpy.types.Object, result: Any) -> None:
    """Sample the result and its base, unless that was done before."""
    check_not_tweaking(rig)
    if not result.id_data.is_editable:
        raise JobError(f"the action {result.id_data.name!r} is linked from another file; make it local")
    result.follow_keys()
    if "times" in result:
        return
    if not result.has_base:
        raise JobError(f"{result.id_data.name!r} has no original with matching frames; press Clean Motion first")
    targets = list_targets(rig)
    with actions.activate_temporarily(rig, result.load()):
        times = read_key_times(targets)
    with actions.activate_temporarily(rig, result.base.load()):
        time_map = match_base(rig, result)
        if not is_layered(rig):
            base_times = time_map.invert().apply(read_key_times(targets))
            times = merge_times(times, base_times[(base_times > times[0]) & (base_times < times[-1])])
        base = run_steps(
            sample_channels(scene, targets, time_map.apply(times), np.full((len(targets), CHANNELS, 1), np.inf))
        )
    with actions.activate_temporarily(rig, result.load()):
        solved = sample_active_action(
            targets, times, np.where(np.isinf(base), evaluation.read_channels(targets)[..., None], base)
        )
    base = np.where(np.isinf(base), solved, base)  # the base has no curve for these channels
    result["times"] = times
    for bone in np.flatnonzero((base != solved).any((1, 2))).tolist():
        add_samples(result, targets[bone].name if bone else "", base[bone], solved[bone])


def match_base(rig: bpy.types.Object, result: Any) -> TimeMap:
    """Return the map from `result`'s frames to those of its base, which `rig` must be playing."""
    source = get_key_source(rig)
    if not (source and (time_map := result.match_keys("original", source))):
        raise JobError(f"the original of {result.id_data.name!r} was deleted or rearranged; clean the take again")
    return time_map


def add_samples(result: Any, bone: str, base: np.ndarray, solved: np.ndarray) -> Any:
    samples = result.samples.add()
    samples.name, samples["weights"] = bone, np.ones(base.shape[1])
    samples["base"], samples["solved"], samples["applied"] = base.ravel(), solved.ravel(), solved.ravel()
    return samples


def read_samples(samples: Any, name: str) -> np.ndarray:
    return np.array(samples[name], np.float32).reshape(CHANNELS, -1)


def make_range_mask(times: np.ndarray, first: float, last: float) -> np.ndarray:
    return (times > min(first, last) - curves.TIME_TOLERANCE) & (times < max(first, last) + curves.TIME_TOLERANCE)


def make_range_weights(times: np.ndarray, first: float, last: float) -> np.ndarray:
    """Return 0 outside the range and 1 inside it, fading within it at each end that is not the take's."""
    weights = make_range_mask(times, first, last).astype(float)
    inside = np.flatnonzero(weights)
    if fade_count := min(_FADE_SAMPLES, (len(inside) - 1) // 2 if len(inside) else 0):
        ramp = np.arange(1, fade_count + 1) / (fade_count + 1)
        weights[inside[:fade_count]] = ramp if inside[0] else 1
        weights[inside[-fade_count:]] = ramp[::-1] if inside[-1] < len(times) - 1 else 1
    return weights


def _compute_weights(rig: bpy.types.Object, result: Any, times: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each bone's samples, and the fraction of the result that it keeps at `times`."""
    limbs, driven_bones, names = assign_limbs(rig), get_driven_bones(rig), [item.name for item in result.samples]
    weights = {name: np.ones(len(times)) for name in names}
    for row in result.strengths:
        coverage, bones = make_range_weights(times, row.first, row.last) if row.use_range else 1, json.loads(row.bones)
        for name in names:
            if row.limb in ("BODY", limbs.get(name)) or (row.limb == "BONES" and name in bones):
                weights[name] = weights[name] * (1 - coverage) + row.strength * coverage
    repaired, rejected = (dict(zip(names, masks, strict=True)) for masks in np.zeros((2, len(names), len(times)), bool))
    for finding in result.findings:
        if finding.kind == "noise" and not finding.rejected:  # noise is what a lower strength keeps
            continue
        # A finding names a deforming bone. On a control rig, the keys that repaired it are its controls'.
        limb_bones = [name for name in names if limbs.get(name) == limbs.get(finding.name)]
        keyed_bones = [name for name in limb_bones if finding.name in (name, *driven_bones.get(name, ()))]
        for name in keyed_bones or limb_bones or names:
            (rejected if finding.rejected else repaired)[name] |= make_range_mask(times, finding.first, finding.last)
    for samples in result.samples:
        values = weights[samples.name]
        values = np.where(repaired[samples.name], np.minimum(values / _FULL_REPAIR_STRENGTH, 1), values)
        yield samples, np.where(rejected[samples.name], 0, values)
