"""A run's batches, in order, drawn by worker processes."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from rigflow.training.objectives import Batch, Objective
from rigflow.training.ranks import Rank

_MIN_SHARD_FRAMES = 16


@dataclass(frozen=True, eq=False)
class _Shards(Dataset):
    objective: Objective
    data: Any
    frame_count: int
    seed: int

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        """`key` is the step and the shard. With the seed they fix the batch, whichever process draws it."""
        return self.objective.draw_batch(self.data, self.frame_count, np.random.default_rng([self.seed, 0, *key]))


def load_batches(
    objective: Objective, data: Any, steps: range, seed: int, rank: Rank, worker_count: int, device: torch.device
) -> Iterator[Batch]:
    """Yield this rank's shards of each step, on `device`."""
    loader = DataLoader(
        _Shards(objective, data, max(objective.batch // rank.shard_count, _MIN_SHARD_FRAMES), seed),
        batch_size=None,
        sampler=[(step, shard) for step in steps for shard in rank.own_shards],
        num_workers=worker_count,
        pin_memory=device.type == "cuda",
        # Forked workers share the clips. Any other kind would need a file descriptor for each on Linux.
        multiprocessing_context="fork" if worker_count and sys.platform == "linux" else None,
    )
    for batch in loader:
        yield tuple(tensor.to(device, non_blocking=device.type == "cuda") for tensor in batch)


def count_default_workers(device: torch.device, rank: Rank) -> int:
    """Return all cores but two for a GPU run, and a quarter for a CPU run, which needs most for the training steps."""
    core_count = torch.get_num_threads() if rank.count == 1 else (os.cpu_count() or 1) // rank.count
    return core_count // 4 if device.type == "cpu" else max(core_count - 2, 1)
