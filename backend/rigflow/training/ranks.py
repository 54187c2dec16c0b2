"""Data-parallel training on the processes that torchrun starts. Each computes its shards of every batch."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

_MIN_SHARDS = 2  # so that a run gives the same weights on one process as on two


@dataclass(frozen=True)
class Rank:
    index: int = 0
    count: int = 1

    @property
    def shard_count(self) -> int:
        """The number of shards in a batch."""
        return max(self.count, _MIN_SHARDS)

    @property
    def own_shards(self) -> range:
        return range(self.index, self.shard_count, self.count)

    def all_reduce(self, values: Tensor) -> Tensor:
        """Sum `values` over all processes, in place."""
        if self.count > 1:
            distributed.all_reduce(values)
        return values

    def is_unanimous(self, value: int, device: torch.device) -> bool:
        """Return whether every process has the same `value`."""
        extremes = torch.tensor([value, -value], device=device)
        if self.count > 1:
            distributed.all_reduce(extremes, distributed.ReduceOp.MAX)
        return bool(extremes.sum() == 0)


@contextmanager
def join_process_group(device: torch.device) -> Iterator[tuple[Rank, torch.device]]:
    """Yield this process's rank and its own device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Rank(), device
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    if sys.platform == "win32":
        os.environ.setdefault("USE_LIBUV", "0")  # PyTorch for Windows is built without libuv
    distributed.init_process_group("nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo")
    try:
        yield Rank(distributed.get_rank(), distributed.get_world_size()), device
    finally:
        distributed.destroy_process_group()
