"""Curves other than transforms in a blended action, whose keys are not their values once that action replaces."""

import math
from typing import Any

import bpy
import numpy as np

from ..steps import Steps
from . import curves, evaluation, key_writing

PropertySamples = dict[tuple[str, int], tuple[np.ndarray, np.ndarray]]  # (data path, index): (times, values)


def sample_blended_properties(scene: bpy.types.Scene, targets: list[Any], times: np.ndarray) -> Steps[PropertySamples]:
    """Return the evaluated values of the active action's other curves, over `times` and their own ranges."""
    rig, animation = targets[0], targets[0].animation_data
    if animation.action_blend_type == "REPLACE" and animation.action_influence == 1:
        return {}
    transforms = {_get_address(curve) for curve in curves.find_transform_curves(targets).values()}
    ranges = {
        address: tuple(curve.range())
        for curve in curves.get_active_curves(animation)
        if (address := _get_address(curve)) not in transforms
        and curves.is_evaluated(curve)
        and _read_property(rig, *address) is not None
    }
    if not ranges:
        return {}
    bounds = np.array([*ranges.values(), times[[0, -1]]])
    times = np.arange(math.floor(bounds.min()), math.ceil(bounds.max()) + 1.0)
    values = np.empty((len(ranges), len(times)), np.float32)
    with evaluation.preserve_frame(scene):
        for i, time in enumerate(times.tolist()):
            evaluation.set_frame(scene, time)
            values[:, i] = [_read_property(rig, *address) for address in ranges]
            yield i / len(times), "Evaluating the layers"
    changes = np.pad(np.diff(values) != 0, ((0, 0), (1, 1)), constant_values=True)
    masks = changes[:, 1:] | changes[:, :-1]  # a constant run needs keys only at its ends
    return {address: (times[mask], row[mask]) for address, row, mask in zip(ranges, values, masks, strict=True)}


def bake_properties(rig: bpy.types.Object, samples: PropertySamples) -> None:
    for curve in curves.get_active_curves(rig.animation_data):
        if _get_address(curve) in samples:
            key_writing.bake_curve(curve, *samples[_get_address(curve)], keep_cycles=False)


def _get_address(curve: bpy.types.FCurve) -> tuple[str, int]:
    return curve.data_path, curve.array_index


def _read_property(rig: bpy.types.Object, data_path: str, index: int) -> float | None:
    """Return None for an enum, which is not blended, and for a path that does not resolve."""
    try:
        value = rig.path_resolve(data_path)
        return float(value[index] if hasattr(value, "__len__") and not isinstance(value, str) else value)
    except (ValueError, TypeError, IndexError):
        return None
