"""Validation of the positions and rotations that callers give."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rigflow.errors import RigFlowError


def validate_vectors(label: str, values: ArrayLike, size: int, ndim: int = 1) -> Tensor:
    """Return a position (`size` 3) or a quaternion (4) as float32, or with an `ndim` of 2, rows of them."""
    try:
        array = np.asarray(values, np.float32).copy()
    except (ValueError, TypeError):
        array = np.empty(0, np.float32)
    if array.ndim != ndim or array.shape[-1] != size or not np.isfinite(array).all() or (size == 4 and not array.any()):
        kind = "3 finite numbers" if size == 3 else "a WXYZ quaternion"
        raise RigFlowError(f"{label} is given {values!r}; give {'rows of ' * (ndim - 1)}{kind}")
    return torch.from_numpy(array)
