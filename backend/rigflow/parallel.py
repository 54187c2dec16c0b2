"""Parallel map over the independent chunks of a job. One core per chunk keeps the chunk in that core's cache."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from threading import Event
from typing import TypeVar

import torch

from rigflow.progress import Progress, ignore_progress, scale_progress

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

_MAX_THREADS = 8  # more threads contend for the GIL, and each takes memory
_GPU_CORES = 40  # large enough that the windows of a whole section of a take form one batch
_REPORT_SECONDS = 0.05
_CPU = torch.device("cpu")


def get_batch_size(device: torch.device, size_per_core: int) -> int:
    """Return the batch size for `device`, given the size that fits one core's cache. A GPU needs far more."""
    return size_per_core if device.type == "cpu" else _GPU_CORES * size_per_core


def map_parallel(
    function: Callable[[Chunk, Progress], Result],
    chunks: Sequence[Chunk],
    progress: Progress = ignore_progress,
    device: torch.device = _CPU,
) -> list[Result]:
    """Return each chunk's result, in order. Only this thread calls `progress`. A GPU gets one chunk at a time."""
    core_count = torch.get_num_threads()
    thread_count = min(core_count, len(chunks), _MAX_THREADS) if device.type == "cpu" else 1
    if thread_count <= 1:
        return [
            function(chunk, scale_progress(progress, k / len(chunks), (k + 1) / len(chunks)))
            for k, chunk in enumerate(chunks)
        ]
    fractions, stages, stopped, grad_enabled = [0.0] * len(chunks), ["Working"], Event(), torch.is_grad_enabled()

    def initialise_thread() -> None:
        torch.get_num_threads()  # PyTorch initialises a new thread on first use, which would undo the next line
        torch.set_num_threads(core_count // thread_count)
        torch.set_grad_enabled(grad_enabled)

    def run_chunk(index: int) -> Result:
        def report_progress(fraction: float, stage: str) -> None:
            if stopped.is_set():
                raise CancelledError
            fractions[index], stages[0] = fraction, stage

        result, fractions[index] = function(chunks[index], report_progress), 1
        return result

    pool = ThreadPoolExecutor(thread_count, initializer=initialise_thread)
    try:
        futures, done_count = [pool.submit(run_chunk, index) for index in range(len(chunks))], 0
        while done_count < len(futures):
            progress(sum(fractions) / len(fractions), stages[0])
            if wait([futures[done_count]], _REPORT_SECONDS).done:
                futures[done_count].result()  # re-raises the chunk's exception
                done_count += 1
        return [future.result() for future in futures]
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(core_count)  # new threads inherit the last count that any thread set
