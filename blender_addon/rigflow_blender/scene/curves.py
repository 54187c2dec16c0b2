"""Find F-curves and read them in bulk, on every Blender from 4.2 on.

An animation target is what has transform channels: the armature object, at index 0, or one of its pose bones.
"""

import re
from typing import Any

import bpy
import numpy as np

from rigflow_protocol.armature import LOCATION, ROTATION, SCALE

Channel = tuple[int, int]  # the index of an animation target, and of one of its ten channels

_DATA_PATH = re.compile(r'(?:pose\.bones\["(?P<bone>.*)"\]\.)?(?P<property>\w+)')
TIME_TOLERANCE = 1e-2  # frames; key times are float32, and importers round them


def get_transform_properties(target: Any) -> dict[str, range]:
    """Return the transform properties that apply in `target`'s rotation mode, with their channel indices."""
    name = {"QUATERNION": "rotation_quaternion", "AXIS_ANGLE": "rotation_axis_angle"}.get(target.rotation_mode)
    rotation = (
        {name: range(ROTATION.start, ROTATION.stop)}
        if name
        else {"rotation_euler": range(ROTATION.start, ROTATION.stop - 1)}
    )
    return {"location": range(LOCATION.start, LOCATION.stop), **rotation, "scale": range(SCALE.start, SCALE.stop)}


def get_action_curves(action: bpy.types.Action, slot: Any = ...) -> list[bpy.types.FCurve]:
    """Return the curves of `slot`, or by default of all slots."""
    if not hasattr(action, "layers"):
        return list(action.fcurves)
    bags = [bag for layer in action.layers for strip in layer.strips for bag in strip.channelbags]
    return [curve for bag in bags if slot in (..., bag.slot) for curve in bag.fcurves]


def get_active_curves(animation: bpy.types.AnimData) -> list[bpy.types.FCurve]:
    return get_action_curves(animation.action, getattr(animation, "action_slot", ...)) if animation.action else []


def is_evaluated(curve: bpy.types.FCurve) -> bool:
    is_muted = curve.mute or (curve.group and curve.group.mute)
    return bool(not is_muted and (count_points(curve) or curve.modifiers or curve.driver))


def is_locked(curve: bpy.types.FCurve) -> bool:
    return bool(curve.lock or (curve.group and curve.group.lock))


def count_points(curve: bpy.types.FCurve) -> int:
    return len(curve.keyframe_points) or len(curve.sampled_points)


def get_active_modifiers(curve: bpy.types.FCurve) -> list[bpy.types.FModifier]:
    return [modifier for modifier in curve.modifiers if not modifier.mute]


def is_cyclic(curve: bpy.types.FCurve) -> bool:
    return count_points(curve) > 1 and any(modifier.type == "CYCLES" for modifier in get_active_modifiers(curve))


def convert_samples_to_keys(curve: bpy.types.FCurve) -> None:
    if len(curve.sampled_points):
        first, last = curve.range()
        curve.convert_to_keyframes(round(first), round(last) + 1)


def find_transform_curves(
    targets: list[Any], drivers: bool = False, muted: bool = False
) -> dict[Channel, bpy.types.FCurve]:
    """Return the transform curves of the animation `targets`, or their `drivers`. `muted` includes inactive ones."""
    indices = {bpy.utils.escape_identifier(target.name): i for i, target in enumerate(targets) if i} | {None: 0}
    curve_by_channel = {}
    animation = targets[0].animation_data
    for curve in (animation.drivers if drivers else get_active_curves(animation)) if animation else ():
        path = _DATA_PATH.fullmatch(curve.data_path)
        if path and path["bone"] in indices and (muted or is_evaluated(curve)):
            channels = get_transform_properties(targets[indices[path["bone"]]]).get(path["property"], ())
            if curve.array_index < len(channels):
                curve_by_channel[indices[path["bone"]], channels[curve.array_index]] = curve
    return curve_by_channel


def add_curve(targets: list[Any], channel: Channel) -> None:
    target = targets[channel[0]]
    name, channels = next(
        (name, channels) for name, channels in get_transform_properties(target).items() if channel[1] in channels
    )
    target.keyframe_insert(name, index=channels.index(channel[1]), group=target.name)  # also creates a missing slot


def read_points(curve: bpy.types.FCurve, attribute: str = "co") -> np.ndarray:
    """Return the times and values of the keys, or of one side's handles, shape (keys, 2)."""
    flat = np.empty(2 * count_points(curve), np.float32)
    if len(curve.sampled_points):
        curve.sampled_points.foreach_get("co", flat)
    else:
        curve.keyframe_points.foreach_get(attribute, flat)
    return flat.reshape(-1, 2)


def read_enum_values(curve: bpy.types.FCurve, attribute: str) -> np.ndarray:
    """Return the integer values of an enum attribute of the keys, such as "interpolation", shape (keys,)."""
    values = np.zeros(count_points(curve), np.int32)
    if not len(curve.sampled_points):
        curve.keyframe_points.foreach_get(attribute, values)
    return values


def get_enum_value(attribute: str, identifier: str) -> int:
    return int(bpy.types.Keyframe.bl_rna.properties[attribute].enum_items[identifier].value)


def find_nearest_indices(times: np.ndarray, query_times: np.ndarray) -> np.ndarray:
    """Return, for each of `query_times`, the index of the nearest of `times`."""
    return np.interp(query_times, times, np.arange(len(times))).round().astype(np.int32)


def sample_curve(curve: bpy.types.FCurve, keys: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the values at `times`, and whether `keys`, from `read_points`, are at exactly those times."""
    if is_on_grid(curve, keys, times):
        return keys[:, 1], bool((keys[:, 0] == times).all())
    if (
        not curve.modifiers
        and len(keys) <= 2
        and (keys[:, 1] == keys[0, 1]).all()
        and (read_points(curve, "handle_right")[:, 1] == keys[0, 1]).all()
    ):
        return np.full(len(times), keys[0, 1]), False
    return np.array([curve.evaluate(time) for time in times.tolist()], np.float32), False


def has_plain_keys(curve: bpy.types.FCurve) -> bool:
    """Return whether the curve's values between its first and last keys depend on those keys alone."""
    return all(modifier.type == "CYCLES" for modifier in get_active_modifiers(curve))


def spans_times(curve: bpy.types.FCurve, times: np.ndarray) -> bool:
    return bool(np.abs(times[[0, -1]] - tuple(curve.range())).max() < TIME_TOLERANCE)


def is_stepped(targets: list[Any]) -> bool:
    """Return whether most of the curves with more than two keys have CONSTANT interpolation."""
    keyed = [
        curve.keyframe_points for curve in find_transform_curves(targets).values() if len(curve.keyframe_points) > 2
    ]
    return 2 * sum(keys[len(keys) // 2].interpolation == "CONSTANT" for keys in keyed) > len(keyed)


def is_on_grid(curve: bpy.types.FCurve, keys: np.ndarray, times: np.ndarray) -> bool:
    return has_plain_keys(curve) and len(keys) == len(times) and bool(np.abs(keys[:, 0] - times).max() < TIME_TOLERANCE)
