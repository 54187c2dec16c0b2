"""The uncertainty of a lifted take's joints, as spheres in the 3D viewport."""

import bpy
import gpu
import numpy as np
from gpu_extras.batch import batch_for_shader

_LOW_COLOR, _HIGH_COLOR = np.array([0.2, 0.75, 0.9, 0.3]), np.array([1.0, 0.35, 0.1, 0.3])
_HIGH_METRES = 0.15  # the radius at which the color saturates


def draw_uncertainty() -> None:
    context, rig = bpy.context, bpy.context.active_object
    if not (rig and rig.rigflow.uncertainty.show and context.space_data.overlay.show_overlays):
        return
    # A sphere projects to a disc, so draw a disc that faces the viewer.
    angles = np.linspace(0, 2 * np.pi, 33)
    rim = np.c_[np.cos(angles), np.sin(angles)] @ np.array(context.region_data.view_matrix)[:2, :3]
    disc = np.stack([0 * rim[1:], rim[:-1], rim[1:]], 1).reshape(-1, 3) * rig.rigflow.uncertainty.scale
    shader = gpu.shader.from_builtin("UNIFORM_COLOR")
    gpu.state.blend_set("ALPHA")
    for position, radius in rig.rigflow.uncertainty.spheres(context.scene.frame_current_final):
        shader.uniform_float(
            "color", (_LOW_COLOR + (_HIGH_COLOR - _LOW_COLOR) * min(radius / _HIGH_METRES, 1)).tolist()
        )
        batch_for_shader(shader, "TRIS", {"pos": (position + radius * disc).tolist()}).draw(shader)
    gpu.state.blend_set("NONE")
