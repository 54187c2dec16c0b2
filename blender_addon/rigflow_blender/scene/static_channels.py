"""Channels that a result animates and its original does not. Blender leaves them at their last evaluated value."""

import json
from contextlib import suppress
from typing import Any

import bpy
import numpy as np

from ..steps import Steps
from . import curves

_PROPERTY = "rigflow_static_values"


def add_curves(targets: list[Any], channels: list[curves.Channel], values: np.ndarray) -> Steps[None]:
    """Create or unmute the curves of `channels`. The action stores the constant ones' `values`, to restore them."""
    if not channels:
        return
    animation = targets[0].animation_data
    for group in {curve.group for curve in curves.get_active_curves(animation) if curve.group and curve.group.mute}:
        for curve in group.channels:  # a new curve would be muted by its group
            curve.mute = True
        group.mute = False
    for channel in channels:
        curves.add_curve(targets, channel)
        yield 0, "Adding curves"
    transforms, static_values = curves.find_transform_curves(targets, muted=True), _load_values(animation.action)
    for channel in channels:
        curve = transforms[channel]
        curve.mute = False
        if np.ptp(values[channel]) == 0:
            static_values.append((curve.data_path, curve.array_index, float(values[channel][0])))
    animation.action[_PROPERTY] = json.dumps(static_values)


def restore_static_values(rig: bpy.types.Object) -> None:
    """Call this before replacing the rig's active action."""
    action = rig.animation_data and rig.animation_data.action
    for data_path, index, value in _load_values(action) if action else ():
        with suppress(ValueError):  # the bone has been renamed or deleted
            rig.path_resolve(data_path)[index] = value


def _load_values(action: bpy.types.Action) -> list[Any]:
    return json.loads(action.get(_PROPERTY, "[]"))
