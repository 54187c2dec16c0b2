"""Edit sparse keys, which have Bezier handles and arbitrary times."""

import bpy
import numpy as np

from .curves import (
    TIME_TOLERANCE,
    convert_samples_to_keys,
    find_nearest_indices,
    get_enum_value,
    is_cyclic,
    read_enum_values,
    read_points,
)

_POINT_ATTRIBUTES = ("co", "handle_left", "handle_right")
_ENUM_DEFAULTS = {
    "interpolation": "BEZIER",
    "handle_left_type": "ALIGNED",
    "handle_right_type": "ALIGNED",
    "type": "KEYFRAME",
    "easing": "AUTO",
}


def offset_keys(curve: bpy.types.FCurve, times: np.ndarray, old: np.ndarray, new: np.ndarray, dense: bool) -> None:
    """Offset the keys at `times`, and their handles, by `new - old`. Insert a key where a changed time has none."""
    if not len(changed := np.flatnonzero(new != old)):
        return
    key_times, keys = times if dense else read_points(curve)[:, 0], curve.keyframe_points
    nearest = find_nearest_indices(key_times, times[changed])
    has_key = np.abs(key_times[nearest] - times[changed]) < TIME_TOLERANCE
    for index, offset in zip(nearest[has_key].tolist(), (new - old)[changed[has_key]].tolist(), strict=True):
        key = keys[index]
        for point in (key.co, key.handle_left, key.handle_right):
            point.y += offset
    for index in changed[~has_key]:
        keys.insert(times[index], new[index])
    curve.update()


def replace_keys(curve: bpy.types.FCurve, times: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    """Replace all keys from `times[0]` to `times[-1]` by Bezier keys. `slopes` are per scene frame."""
    convert_samples_to_keys(curve)
    start, end = curve.range()
    if is_cyclic(curve):  # a key outside the range would change the period
        if times[0] >= end or times[-1] <= start:
            return
        times, values, slopes = _crop_spline(times, values, slopes, max(start, times[0]), min(end, times[-1]))
    if start >= times[0] - TIME_TOLERANCE and end <= times[-1] + TIME_TOLERANCE:
        curve.keyframe_points.clear()  # none is kept, and reading them is slow
    old = {name: read_points(curve, name) for name in _POINT_ATTRIBUTES} | {
        name: read_enum_values(curve, name) for name in _ENUM_DEFAULTS
    }
    old_times = old["co"][:, 0]
    before, after = old_times < times[0] - TIME_TOLERANCE, old_times > times[-1] + TIME_TOLERANCE
    thirds = np.diff(times, prepend=times[0] - 1, append=times[-1] + 1) / 3
    co, tangents = np.stack([times, values], 1), np.stack([np.ones(len(times)), slopes], 1)
    new = {"co": co, "handle_left": co - thirds[:-1, None] * tangents, "handle_right": co + thirds[1:, None] * tangents}
    new |= {name: np.full(len(times), get_enum_value(name, value)) for name, value in _ENUM_DEFAULTS.items()}
    if len(last := np.flatnonzero(np.abs(old_times - times[-1]) < TIME_TOLERANCE)) and after.any():
        new["interpolation"][-1] = old["interpolation"][last[0]]  # it applies to the following segment
    curve.keyframe_points.clear()
    curve.keyframe_points.add(before.sum() + len(times) + after.sum())
    for name, old_values in old.items():
        merged = np.concatenate([old_values[before], new[name], old_values[after]])
        curve.keyframe_points.foreach_set(name, merged.astype(old_values.dtype).ravel())
    curve.update()


def _crop_spline(
    times: np.ndarray, values: np.ndarray, slopes: np.ndarray, start: float, end: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the keys of the same cubic Hermite spline from `start` to `end`."""
    cropped = np.array([start, *times[(times > start + TIME_TOLERANCE) & (times < end - TIME_TOLERANCE)], end])
    left = (np.searchsorted(times, cropped, "right") - 1).clip(0, len(times) - 2)
    width, offset = np.diff(times)[left], cropped - times[left]
    secant, slope, next_slope = np.diff(values)[left] / width, slopes[left], slopes[left + 1]
    quadratic, cubic = (3 * secant - 2 * slope - next_slope) / width, (slope + next_slope - 2 * secant) / width**2
    return (
        cropped,
        values[left] + offset * (slope + offset * (quadratic + offset * cubic)),
        slope + offset * (2 * quadratic + 3 * offset * cubic),
    )
