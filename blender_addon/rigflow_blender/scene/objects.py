"""Other objects as the targets of an edit: their motion, and a curve's points."""

import bpy
import numpy as np
from mathutils import Matrix

from ..steps import JobError, Steps
from . import evaluation


def sample_matrices(scene: bpy.types.Scene, target: bpy.types.Object, times: np.ndarray) -> Steps[list[Matrix]]:
    """Return the world matrix of `target` at each of `times`."""
    matrices = []
    with evaluation.preserve_frame(scene):
        for index, time in enumerate(times.tolist()):
            evaluation.set_frame(scene, time)
            matrices.append(target.evaluated_get(bpy.context.evaluated_depsgraph_get()).matrix_world.copy())
            yield index / len(times), "Following the object"
    return matrices


def read_curve_points(target: bpy.types.Object) -> np.ndarray:
    """Return the world positions (points, 3) along the one spline of the curve object `target`."""
    if target.type != "CURVE" or len(target.data.splines) != 1:
        raise JobError(f"{target.name!r} is not a curve with one spline; give one that is")
    bare = bpy.data.objects.new("", target.data.copy())  # without the bevel, the fill and the modifiers
    try:
        bare.data.bevel_depth, bare.data.extrude, bare.data.bevel_object, bare.data.dimensions = 0, 0, None, "3D"
        points = [target.matrix_world @ vertex.co for vertex in bare.to_mesh().vertices]
    finally:
        bpy.data.batch_remove([bare, bare.data])
    return np.array(points + points[: target.data.splines[0].use_cyclic_u], np.float32).reshape(-1, 3)
