"""Small constant tensors, cached per device. A host-to-device copy stalls a GPU, and a CUDA graph cannot replay it."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor


def get_constant(values: tuple, like: Tensor) -> Tensor:
    """Return the nested tuples `values` with the dtype and device of `like`. The result is shared: never modify it."""
    return _get_cached_tensor(values, like.dtype, like.device)


def select_indices(values: Tensor, indices: Sequence[int], axis: int) -> Tensor:
    """Index `axis` of `values` with the list `indices`."""
    return values.index_select(axis, _get_cached_tensor(tuple(indices), torch.long, values.device))


@cache
def _get_cached_tensor(values: tuple, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)
