"""Write samples to an F-curve's keys, in bulk."""

import bpy
import numpy as np

from .curves import (
    TIME_TOLERANCE,
    convert_samples_to_keys,
    find_nearest_indices,
    get_active_modifiers,
    get_enum_value,
    has_plain_keys,
    is_cyclic,
    is_on_grid,
    read_enum_values,
    read_points,
    sample_curve,
    spans_times,
)


def write_samples(curve: bpy.types.FCurve, times: np.ndarray, old: np.ndarray, new: np.ndarray, dense: bool) -> None:
    """Change a curve's values at `times` from `old` to `new`. Keys outside the changed frame range stay as they are.

    `dense` means that the keys are exactly (`times`, `old`), which avoids reading them again.
    """
    changed = np.flatnonzero((new != old) & np.isfinite(new))
    if not len(changed):
        return
    convert_samples_to_keys(curve)
    if is_cyclic(curve):
        times, new = _resample_cycles(curve, times, old, new)
        if not (dense := dense and len(times) == len(old)):
            old = sample_curve(curve, read_points(curve), times)[0]
        if not len(changed := np.flatnonzero(new != old)):
            return
    keys = np.stack([times, old], 1, dtype=np.float32) if dense else read_points(curve)
    if is_on_grid(curve, keys, times):
        if any(curve.keyframe_points[int(i)].interpolation == "BEZIER" for i in (changed[0], changed[-1])):
            for side in ("handle_left", "handle_right"):
                handles = read_points(curve, side)
                handles[changed, 1] = np.nan_to_num(handles[changed, 1] - old[changed]) + new[changed]
                curve.keyframe_points.foreach_set(side, handles.ravel())
        keys[changed, 1] = new[changed]
        curve.keyframe_points.foreach_set("co", keys.ravel())
    elif not has_plain_keys(curve) or (is_cyclic(curve) and not spans_times(curve, times)):
        bake_curve(curve, times, new, keep_cycles=True)
    else:
        # From the last key before the change to the first key after it, every frame gets a key.
        start = keys[keys[:, 0] < times[changed[0]] - TIME_TOLERANCE, 0].max(initial=-np.inf)
        end = keys[keys[:, 0] > times[changed[-1]] + TIME_TOLERANCE, 0].min(initial=np.inf)
        for key in curve.keyframe_points:
            if key.co[0] in (start, end):  # automatic handles would be recomputed from their new neighbours
                key.handle_left_type = key.handle_right_type = "FREE"
                key.interpolation = "LINEAR" if key.co[0] == start else key.interpolation
        inside = np.flatnonzero((times > start + TIME_TOLERANCE) & (times < end - TIME_TOLERANCE))
        key_types = np.full(len(times), get_enum_value("type", "GENERATED"))
        # Existing keys keep their type, which distinguishes them from the generated ones.
        key_types[find_nearest_indices(times, keys[:, 0])] = read_enum_values(curve, "type")
        for i in np.flatnonzero((keys[:, 0] > start) & (keys[:, 0] < end))[::-1].tolist():
            curve.keyframe_points.remove(curve.keyframe_points[i], fast=True)
        _append_keys(curve, times[inside], new[inside], key_types[inside])
    curve.update()


def write_stepped_samples(
    curve: bpy.types.FCurve, times: np.ndarray, old: np.ndarray, new: np.ndarray, dense: bool
) -> None:
    """As `write_samples`, but a stepped curve stays stepped, and gains keys only where `new` changes between keys."""
    constant = get_enum_value("interpolation", "CONSTANT")
    if dense or not has_plain_keys(curve) or (read_enum_values(curve, "interpolation")[:-1] != constant).any():
        return write_samples(curve, times, old, new, dense)
    keys = read_points(curve)
    key_indices = np.searchsorted(times, keys[:, 0] - TIME_TOLERANCE).clip(max=len(times) - 1)
    keys[:, 1] = np.where(np.isfinite(new[key_indices]), new[key_indices], keys[:, 1])
    curve.keyframe_points.foreach_set("co", keys.ravel())
    steps = np.diff(new)
    step_indices = np.flatnonzero(np.abs(steps) > 1e-6) + 1
    added = np.setdiff1d(step_indices, key_indices)
    if is_cyclic(curve):  # a key outside the range would change the period
        added = added[(times[added] > keys[0, 0]) & (times[added] < keys[-1, 0])]
    _append_keys(curve, times[added], new[added], get_enum_value("type", "GENERATED"))
    curve.keyframe_points.foreach_set("interpolation", np.full(len(curve.keyframe_points), constant, np.int32))
    return curve.update()


def bake_curve(curve: bpy.types.FCurve, times: np.ndarray, values: np.ndarray, keep_cycles: bool) -> None:
    """Replace the keys, and remove the modifiers whose effect `values` includes."""
    for modifier in reversed(get_active_modifiers(curve)):
        if not (keep_cycles and modifier.type == "CYCLES"):
            curve.modifiers.remove(modifier)
    replace_all_keys(curve, times, values)


def replace_all_keys(curve: bpy.types.FCurve, times: np.ndarray, values: np.ndarray) -> None:
    convert_samples_to_keys(curve)
    curve.keyframe_points.clear()
    _append_keys(curve, times, values)
    curve.update()


def _resample_cycles(
    curve: bpy.types.FCurve, times: np.ndarray, old: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and new values of a whole number of periods, so that the curve repeats in phase with others.

    That is one period, unless `times` spans several.
    """
    start, end = curve.range()
    period, is_closed = end - start, abs(np.ptp(read_points(curve)[[0, -1], 1])) < 1e-5
    if times[-1] - times[0] > 1.5 * period:
        start -= period * np.ceil((start - times[0] - TIME_TOLERANCE) / period)
        end += period * np.ceil((times[-1] - end - TIME_TOLERANCE) / period)
    corrections = np.nan_to_num(new - old)
    if np.abs(times[[0, -1]] - (start, end)).max() < TIME_TOLERANCE:
        values = np.where(np.isfinite(new), new, old)
    else:
        step = (times[-1] - times[0]) / max(len(times) - 1, 1) or 1
        cycle_times = np.linspace(start, end, max(round((end - start) / step), 1) + 1)
        corrections, times = np.interp(cycle_times, times, corrections), cycle_times
        values = sample_curve(curve, read_points(curve), times)[0] + corrections
    # A closed loop stays closed, unless its ends now differ by a full rotation or only one of them has changed.
    if is_closed and corrections[[0, -1]].all() and abs(gap := values[-1] - values[0]) < 0.5 * np.ptp(values):
        values = values + gap * np.linspace(0.5, -0.5, len(values))
    return times, values.astype(np.float32)


def _append_keys(
    curve: bpy.types.FCurve, times: np.ndarray, values: np.ndarray, key_types: np.ndarray | int = 0
) -> None:
    keys, old_count = curve.keyframe_points, len(curve.keyframe_points)
    keys.add(len(times))
    co, interpolation, types = (
        read_points(curve),
        read_enum_values(curve, "interpolation"),
        read_enum_values(curve, "type"),
    )
    co[old_count:], interpolation[old_count:], types[old_count:] = (
        np.stack([times, values], 1),
        get_enum_value("interpolation", "LINEAR"),
        key_types,
    )
    for attribute, array in (("co", co.ravel()), ("interpolation", interpolation), ("type", types)):
        keys.foreach_set(attribute, array)
