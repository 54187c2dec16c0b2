"""CUDA graphs. A solver's step is hundreds of tiny kernels, and launching them takes longer than running them."""

import logging
from collections.abc import Callable
from functools import cache
from threading import Lock

import torch
from torch import Tensor

from rigflow.models.devices import is_out_of_memory

log = logging.getLogger(__name__)

Step = Callable[..., tuple[Tensor, ...]]  # of tensors

_RECORDING_LOCK = Lock()  # a process records one graph at a time
_FAILED_DEVICES: set[torch.device] = set()


def capture_graph(step: Step) -> Step:
    """Return `step` wrapped so that on CUDA it is captured once for each shape of its arguments, and then replayed.

    `step` must not transfer data to or from the device, and any other tensor that it uses must keep its address. After
    one capture has failed, every step on that device runs eagerly.
    """
    recordings: dict[tuple[torch.Size, ...], Step] = {}

    def run(*arguments: Tensor) -> tuple[Tensor, ...]:
        device, shapes = arguments[0].device, tuple(argument.shape for argument in arguments)
        if device.type != "cuda" or device in _FAILED_DEVICES:
            return step(*arguments)
        with torch.cuda.device(device):
            if shapes not in recordings:
                recordings[shapes] = _record(step, [argument.clone() for argument in arguments])
            return recordings[shapes](*arguments)

    return run


def _record(step: Step, inputs: list[Tensor]) -> Step:
    device = inputs[0].device
    graph, stream, replay_lock = torch.cuda.CUDAGraph(), _get_side_stream(device), Lock()
    stream.wait_stream(torch.cuda.current_stream())
    with _RECORDING_LOCK, torch.cuda.stream(stream):
        step(*inputs)  # libraries and constants are set up by their first use, which cannot be recorded
        # A graph keeps the address of cuBLAS's workspace, which PyTorch may free at any time. Dropping the cached
        # workspaces before and after makes the recording allocate its own, in the graph's private memory.
        torch._C._cuda_clearCublasWorkspaces()
        try:
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                results = step(*inputs)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            log.warning("rigflow: CUDA graph capture failed (%s), so steps run eagerly.", str(error).splitlines()[0])
            _FAILED_DEVICES.add(device)
            return step
        finally:
            torch._C._cuda_clearCublasWorkspaces()

    def replay(*arguments: Tensor) -> tuple[Tensor, ...]:
        with replay_lock:
            for target, argument in zip(inputs, arguments, strict=True):
                target.copy_(argument)
            graph.replay()
            return tuple(result.clone() for result in results)

    return replay


@cache
def _get_side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
