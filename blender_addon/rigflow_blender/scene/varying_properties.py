"""Which properties of an armature change over time, through keys or drivers."""

import bpy
import numpy as np

from ..steps import Steps
from . import curves
from .key_sources import list_strip_curves
from .scene_dependencies import list_drivers


def freeze_constant_drivers(rig: bpy.types.Object) -> Steps[set[str]]:
    """Remove the drivers that read only constant custom properties. Return the data paths that still vary.

    `rig` must have been evaluated, so that each driven property keeps its driver's value.
    """
    blocks = rig, rig.data
    animated = {rig: (yield from _list_animated_paths(rig)), rig.data: (yield from _list_animated_paths(rig.data))}
    varying = {block: animated[block] | {curve.data_path for curve in list_drivers(block)} for block in blocks}

    def is_constant(variable: bpy.types.DriverVariable) -> bool:
        block, path = variable.targets[0].id, variable.targets[0].data_path
        is_custom_property = variable.type == "SINGLE_PROP" and path.endswith('"]')
        return is_custom_property and block in varying and path not in varying[block]

    for block in blocks:
        for curve in list_drivers(block):
            driver = curve.driver
            is_pure = driver.type != "SCRIPTED" or (driver.is_simple_expression and "frame" not in driver.expression)
            if is_pure and all(map(is_constant, driver.variables)) and curve.data_path not in animated[block]:
                block.animation_data.drivers.remove(curve)
    return {path for block in blocks for path in (*animated[block], *(c.data_path for c in list_drivers(block)))}


def _list_animated_paths(block: bpy.types.ID) -> Steps[set[str]]:
    """Return the data paths of `block` whose keys may change over time."""
    if not (animation := block.animation_data):
        return set()
    layers = list_strip_curves(block)  # a muted track may be soloed
    is_always_active = not layers and animation.action_extrapolation == "HOLD"
    paths = {curve.data_path for curve in layers}
    for curve in curves.get_active_curves(animation):
        if curve.data_path not in paths and not (is_always_active and _is_constant(curve)):
            paths.add(curve.data_path)
        yield 0, "Preparing the rig"
    return paths


def _is_constant(curve: bpy.types.FCurve) -> bool:
    keys = curve.keyframe_points
    if curve.modifiers or not len(keys) or keys[0].co.y != keys[len(keys) // 2].co.y:
        return False
    is_baked = len(keys) > np.ptp(curve.range())  # then no frame lies between keys, and reading handles is slow
    names = ("co",) if is_baked else ("co", "handle_left", "handle_right")
    return not np.ptp([curves.read_points(curve, name)[:, 1] for name in names])
