"""Device and dtype selection for the networks. Geometry always stays in float32."""

import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import ParamSpec, TypeVar

import torch

from rigflow.errors import RigFlowError

log = logging.getLogger(__name__)

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_OUT_OF_MEMORY = ("MPS backend out of memory", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
_DEVICE_ERROR = re.compile(
    r"\b(cuda|cublas|cudnn|cusolver|nvidia|nvrtc|mps|metal\b)|unable to find an engine", re.IGNORECASE
)


def select_device(name: str | None = None) -> torch.device:
    """Return the device `name`, else the one in RIGFLOW_DEVICE, else the first available of CUDA, MPS and the CPU."""
    usable = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kinds = [kind for kind, is_available in usable.items() if is_available]
    name = name or os.environ.get("RIGFLOW_DEVICE") or kinds[0]
    if name not in kinds + [f"cuda:{index}" for index in range(torch.cuda.device_count())]:
        raise RigFlowError(f"there is no device {name!r} on this machine; use {' or '.join(kinds)}")
    return torch.device(name)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a GPU's out-of-memory error. MPS and cuBLAS raise a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or any(pattern in str(error) for pattern in _OUT_OF_MEMORY)


def fall_back_to_cpu(job: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Decorate a job with a `device` keyword so that it reruns on the CPU if the GPU fails or runs out of memory."""

    @wraps(job)
    def run_with_fallback(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        try:
            return job(*arguments, **options)
        except RuntimeError as error:
            if not (is_out_of_memory(error) or _DEVICE_ERROR.search(str(error))):
                raise
            cause = "is out of memory" if is_out_of_memory(error) else f"failed ({str(error).splitlines()[0]})"
        log.warning("rigflow: the GPU %s, so the CPU takes over.", cause)
        with suppress(RuntimeError):  # after some errors, every CUDA call fails
            torch.cuda.empty_cache()
        options["device"] = "cpu"
        return job(*arguments, **options)

    return run_with_fallback


@cache
def get_fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the hardware supports it, else float32: emulated bfloat16 is several times slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast_layers(device: torch.device) -> torch.autocast:
    """Return an autocast context for the dtype of `get_fast_dtype`."""
    return torch.autocast(device.type, torch.bfloat16, enabled=get_fast_dtype(device) == torch.bfloat16)
