"""rigflow doctor."""

import json
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from typer import Exit

from rigflow.cli.options import Device
from rigflow.errors import RigFlowError
from rigflow.extras import MODULES

_REINSTALL = "install RigFlow again, or press Repair in the add-on's preferences"
_MIN_FREE_BYTES = 200e6
_PING_TIMEOUT_SECONDS = 60


def doctor(device: Device = None) -> None:
    """Check the installation by running it, and report the first failure with its remedy."""
    checks: dict[str, Callable[[], str]] = {
        "RigFlow": lambda: f"{version('rigflow')}, on Python {platform.python_version()} and {platform.system()}",
        "PyTorch": _check_pytorch,
        "Device": lambda: _check_device(device),
        "Models": _check_models,
        "Cleaning": lambda: _check_cleaning(device),
        "Temporary space": _check_disk_space,
        "Connection": _check_connection,
        "Extras": lambda: ", ".join(f"{extra} {'yes' if find_spec(name) else 'no'}" for extra, name in MODULES.items()),
    }
    for name, check in checks.items():
        try:
            print(f"ok    {name}: {check()}", flush=True)
        except Exception as error:  # any exception is a failed check
            remedy = "" if isinstance(error, RigFlowError) else f"; {_REINSTALL}"
            print(f"FAIL  {name}: {str(error).partition(chr(10))[0] or type(error).__name__}{remedy}.")
            raise Exit(1) from None


def _check_pytorch() -> str:
    import torch

    torch.from_numpy(torch.ones(1).numpy())  # PyTorch imports successfully even beside an incompatible NumPy
    return f"{torch.__version__}, with {torch.get_num_threads()} threads"


def _check_device(name: str | None) -> str:
    import torch

    from rigflow.models.devices import get_fast_dtype, select_device

    device = select_device(name)
    description = (
        f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, in {get_fast_dtype(device)}"
    )
    if shutil.which("nvidia-smi") and not torch.cuda.is_available():
        remedy = "update its driver" if torch.version.cuda else "install a CUDA build of PyTorch"
        return f"{description}. There is an NVIDIA GPU too; to use it, {remedy}"
    return description


def _check_models() -> str:
    import torch

    from rigflow.models import weights

    try:
        for kind in weights.KINDS:
            weights.load(kind, torch.device("cpu"))
    except RigFlowError as error:
        raise OSError(str(error).rpartition(";")[0]) from error
    return ", ".join(weights.KINDS.values())


def _check_cleaning(device: str | None) -> str:
    import rigflow
    from rigflow.demo.takes import make_corrupted_walk, measure_error_mm

    ground_truth, noisy = make_corrupted_walk(3)
    start, cleaned = time.perf_counter(), rigflow.clean(noisy, device=device)
    seconds, before, after = (
        time.perf_counter() - start,
        measure_error_mm(noisy, ground_truth),
        measure_error_mm(cleaned, ground_truth),
    )
    if not after < 0.7 * before:
        raise RigFlowError(f"it left {after:.0f} mm of {before:.0f} mm; set RIGFLOW_DEVICE to cpu, or {_REINSTALL}")
    return f"{len(noisy)} frames went from {before:.0f} mm off to {after:.0f} mm, in {seconds:.1f} s"


def _check_disk_space() -> str:
    directory = Path(tempfile.gettempdir())
    if (free := shutil.disk_usage(directory).free) < _MIN_FREE_BYTES:
        raise RigFlowError(f"{directory} has {free / 1e6:.0f} MB free; make room there, or point TMPDIR elsewhere")
    return f"{free / 1e9:.1f} GB free in {directory}"


def _check_connection() -> str:
    from rigflow_protocol.client import Client, Ticket

    with subprocess.Popen([sys.executable, "-P", "-m", "rigflow", "serve"], stdout=subprocess.PIPE) as backend:
        try:
            ticket = Ticket(**json.loads(backend.stdout.readline() if backend.stdout else ""))
            with closing(Client(ticket)) as client:
                client.send("ping")
                if not client.receive(_PING_TIMEOUT_SECONDS):
                    raise RigFlowError(f"{ticket.address} did not respond; let Python through the firewall on loopback")
        finally:
            backend.kill()
    return "a backend started, and responded on loopback"
