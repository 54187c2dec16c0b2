"""The surfaces that Ground needs: a character's soles, and a floor object's height."""

import bpy
import numpy as np
from mathutils import Vector

from .skinned_mesh import list_skinned_meshes

_SOLE_FRACTION, _MAX_VERTICES = 0.12, 20_000  # of the character's height
_RAY_OFFSET, _MAX_HITS = 1e-4, 64  # a fraction of the object's size


def read_lowest_vertices(scene: bpy.types.Scene, rig: bpy.types.Object) -> np.ndarray | None:
    """Return the lowest vertices (n, 3) of the meshes that `rig` deforms, at rest and in the armature's space."""
    parts = [np.zeros((0, 3))]
    for skin in list_skinned_meshes(scene, rig):
        vertices = np.empty(3 * len(skin.data.vertices), np.float32)
        skin.data.vertices.foreach_get("co", vertices)
        matrix = np.array(rig.matrix_world.inverted_safe() @ skin.matrix_world, np.float32)
        parts.append(vertices.reshape(-1, 3) @ matrix[:3, :3].T + matrix[:3, 3])
    vertices = np.concatenate(parts, dtype=np.float32)
    if not len(vertices):
        return None
    heights = vertices @ np.array(rig.matrix_world)[2, :3]
    lowest = np.argpartition(heights, min(_MAX_VERTICES, len(heights)) - 1)[:_MAX_VERTICES]
    return vertices[lowest[heights[lowest] <= heights.min() + _SOLE_FRACTION * np.ptp(heights)]]


def measure_surface_height(floor: bpy.types.Object, point: Vector) -> float:
    """Return the world height of the surface of `floor` that is nearest to `point` on the vertical through it.

    If that line misses the object, it is the height of the object's top; without a surface, that of its origin.
    """
    evaluated = floor.evaluated_get(bpy.context.evaluated_depsgraph_get())
    matrix = evaluated.matrix_world
    corners = [(matrix @ Vector(corner)).z for corner in evaluated.bound_box]
    if floor.type != "MESH":
        return float(matrix.translation.z if floor.type == "EMPTY" else max(corners))
    inverse, offset, hits = matrix.inverted_safe(), _RAY_OFFSET * max(*evaluated.dimensions, 1e-3), []
    direction, height = inverse.to_3x3() @ Vector((0, 0, -1)), max(corners) + offset
    for _ in range(_MAX_HITS):
        is_hit, location, normal, _ = evaluated.ray_cast(inverse @ Vector((point.x, point.y, height)), direction)
        if not is_hit:
            break
        hits.append((normal.dot(direction) > 0, abs((height := (matrix @ location).z) - point.z), height))
        height -= offset
    return float(min(hits)[2] if hits else max(corners))  # a surface that faces up takes precedence
