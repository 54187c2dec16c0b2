"""Random tensors from a NumPy generator, which each training step seeds."""

import numpy as np
import torch
from torch import Tensor


def draw_normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def to_float_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).float()
