"""A character's skinned surface."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rigflow.motion.clip import Floats


@dataclass(frozen=True, eq=False)
class SkinnedMesh:
    """All the meshes that a skeleton deforms, in its rest pose, and in the world space of `Clip.world`."""

    vertices: Floats  # (vertices, 3)
    triangles: NDArray[np.int_]  # (triangles, 3)
    bones: NDArray[np.int_]  # (vertices, influences)
    weights: Floats  # (vertices, influences); each row sums to 1
