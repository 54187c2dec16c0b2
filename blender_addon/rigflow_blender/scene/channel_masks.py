"""Which of a rig's channels vary or may be edited, and whether its channels alone determine its pose."""

from typing import Any

import numpy as np

from rigflow_protocol.armature import CHANNELS, ROTATION, SCALE

from ..steps import Steps
from . import curves, ik_controls


def channels_determine_pose(targets: list[Any], channels: np.ndarray) -> bool:
    """Return whether each bone's matrix is parent @ rest @ channels, with uniform positive scale."""
    rig, scales = targets[0], channels[:, SCALE]
    deltas = (
        *rig.delta_location,
        *rig.delta_rotation_euler,
        *rig.delta_rotation_quaternion[1:],
        *(scale - 1 for scale in rig.delta_scale),
    )
    return not (
        rig.parent
        or any(deltas)
        or get_driven_mask(targets).any()
        or any(constraint.enabled for target in targets for constraint in target.constraints)
        or any(not target.bone.use_inherit_rotation or target.bone.inherit_scale != "FULL" for target in targets[1:])
        or (scales <= 0).any()
        or (np.abs(scales[:, 1:] - scales[:, :1]) > 1e-3 * scales[:, :1]).any()
    )


def get_editable_mask(targets: list[Any]) -> np.ndarray:
    """Return the location and rotation channels that are neither locked nor driven, shape (bones, CHANNELS)."""
    return ik_controls.get_unlocked_mask(targets) & ~get_driven_mask(targets)


def get_driven_mask(targets: list[Any]) -> np.ndarray:
    driven = np.zeros((len(targets), CHANNELS), bool)
    for channel in curves.find_transform_curves(targets, drivers=True):
        driven[channel] = True
    return driven


def get_varying_mask(targets: list[Any], channels: np.ndarray, is_animated: np.ndarray) -> Steps[np.ndarray]:
    """Return which channels vary, shape (bones, CHANNELS). A rotation of four channels varies if any of them does."""
    ranges = np.zeros(channels.shape[:2])
    for bone in np.flatnonzero(is_animated):
        ranges[bone] = np.ptp(channels[bone], axis=1)
        yield 1, "Reading keys"
    varying = np.isnan(ranges) | (ranges > 1e-6)
    coupled = np.array([target.rotation_mode in ("QUATERNION", "AXIS_ANGLE") for target in targets])
    varying[coupled, ROTATION] = varying[coupled, ROTATION].any(1, keepdims=True)
    return varying
