"""Install the backend into a virtual environment of Blender's Python, in the extension's user directory."""

import os
import platform
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Literal

import bpy

from .. import __name__ as extension_package
from ..steps import JobError, Steps, scale_progress

_TORCH = "torch==2.16.0"  # pinned because each release has its own CUDA index
_TORCH_INDEXES = {"cpu": "https://download.pytorch.org/whl/cpu", "cuda": "https://download.pytorch.org/whl/cu132"}
_MIN_DRIVER, _MIN_CAPABILITY = 580, 7.5  # of CUDA 13
_REQUIRED_BYTES = {"cpu": 2e9, "cuda": 12e9}
# Runs pip from its wheel as `python -m pip` would. On Windows, pip refuses to install pip when argv[0] is named "pip".
_RUN_PIP = "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); runpy.run_module('pip', None, '__main__', True)"
_BUNDLED_WHEELS = Path(__file__).parents[1] / "install"
_MARKER_FILE = "made-from"  # in the environment: its fingerprint, an empty line, and "video" if it has that extra
_PIP_PROGRESS = re.compile(rb"Progress (\d+) of ([1-9]\d*)")
_CAUSE_BY_PATTERN = {
    r"No space left|Errno 28|WinError 112": "the disk is full; free some space",
    r"Long Path|WinError 206": "a path is too long for Windows; enable long paths in its settings",
    r"Permission denied|WinError 5\b": "a file is locked; close other Blenders and try again",
    r"SSL|CERTIFICATE": "the connection is not trusted; set PIP_CERT to your network's certificate",
    r"NewConnectionError|ProxyError|timed out|Connection (refused|reset)": "the download failed; check the connection",
    r"WinError 126|DLL load failed": "a system library is missing; install Microsoft's Visual C++ Redistributable",
    r"No matching distribution": "there is no build for this system; use a remote backend",
}
NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)


def get_user_directory() -> Path | None:
    """Return None if this package is not loaded as an extension, as on the command line."""
    return Path(bpy.utils.extension_path_user(extension_package)) if extension_package.startswith("bl_ext.") else None


def get_log_path() -> Path:
    return (get_user_directory() or Path()) / "install.log"


def get_state() -> Literal["absent", "outdated", "installed"]:
    if not ((directory := get_user_directory()) and (marker_file := directory / "env" / _MARKER_FILE).is_file()):
        return "absent"
    return "installed" if marker_file.read_text("utf-8").partition("\n\n")[0] == _get_fingerprint() else "outdated"


def has_video_extra() -> bool:
    marker_file = get_log_path().with_name("env") / _MARKER_FILE
    return get_state() != "absent" and marker_file.read_text("utf-8").endswith("video")


def get_python_command(environment: Path) -> list[str]:
    """Use this instead of the script that pip generates, which breaks on spaces and when `environment` is renamed."""
    return [str(environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")), "-I", "-X", "utf8"]


def to_extended_path(path: Path) -> str:
    """Return the absolute `path` in the form that Windows does not limit to 260 characters, as PyTorch's files need."""
    text = str(path)
    if sys.platform != "win32" or text.startswith("\\\\?\\"):
        return text
    return rf"\\?\UNC{text[1:]}" if text.startswith("\\\\") else rf"\\?\{text}"


def make_isolated_environ() -> dict[str, str]:
    """Return `os.environ` without the variables that point Python or pip at Blender's or the user's directories."""
    excluded = ("PYTHONHOME", "PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT")
    return {name: value for name, value in os.environ.items() if name not in excluded} | {"PIP_USER": "0"}


def detect_torch_build() -> Literal["cpu", "cuda"]:
    """On macOS this is "cpu": the only build there includes GPU support."""
    if not (program := shutil.which("nvidia-smi")) or not Path(program).is_absolute():
        return "cpu"
    try:
        query = [program, "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
        output = subprocess.run(query, capture_output=True, text=True, timeout=5, creationflags=NO_WINDOW).stdout
    except (OSError, subprocess.SubprocessError):
        return "cpu"
    gpus = re.findall(r"^(\d+)[\d.]*, (\d+\.\d+)", output, re.MULTILINE)
    return (
        "cuda"
        if any(int(driver) >= _MIN_DRIVER and float(capability) >= _MIN_CAPABILITY for driver, capability in gpus)
        else "cpu"
    )


def get_torch_index(build: str, system: str) -> str:
    """Return "" if PyPI has `build`: CUDA on Linux, and CPU elsewhere. RIGFLOW_TORCH_INDEX overrides the result."""
    needs_index = (system, build) in (("Linux", "cpu"), ("Windows", "cuda"))
    return os.environ.get("RIGFLOW_TORCH_INDEX", _TORCH_INDEXES[build] if needs_index else "")


def install_backend(video: bool) -> Steps[None]:
    """Replace any previous installation, but only after the new one has passed `rigflow doctor`."""
    if not bpy.app.online_access:
        raise JobError("Blender is offline; turn on Allow Online Access under System in its preferences")
    if not ((directory := get_user_directory()) and any(_BUNDLED_WHEELS.glob("rigflow-*.whl"))):
        raise JobError("this copy of the add-on includes no backend; install the zip that rigflow addon builds")
    staging, build = directory / f"new-{os.getpid()}", detect_torch_build()
    pip = [
        *get_python_command(staging),
        *("-c", _RUN_PIP, str(next(_BUNDLED_WHEELS.glob("pip-*.whl"))), "install"),
        f"--prefix={to_extended_path(staging)}",
        "--only-binary=:all:",
        "--progress-bar=raw",
        "--no-input",
        "--no-cache-dir",
        "--disable-pip-version-check",
        "--no-warn-script-location",
    ]
    wheel, index = str(next(_BUNDLED_WHEELS.glob("rigflow-*.whl"))), get_torch_index(build, platform.system())
    stages = [
        (0.02, "Making an environment", [sys.executable, "-I", "-m", "venv", "--without-pip", str(staging)]),
        (
            0.5,
            "Installing PyTorch",
            [*pip, "--no-deps", "--retries=2", _TORCH, *["--extra-index-url", index] * bool(index)],
        ),
        (0.9, "Installing RigFlow", [*pip, _TORCH, f"{wheel}[c3d,hdf5{',video' * video}]"]),
        (1.0, "Checking it", [*get_python_command(staging), "-m", "rigflow", "doctor"]),
    ]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        _delete_stale_environments(directory)
        if (free_bytes := shutil.disk_usage(directory).free) < _REQUIRED_BYTES[build]:
            raise JobError(
                f"the backend needs {_REQUIRED_BYTES[build] / 1e9:.0f} GB, and {free_bytes / 1e9:.1f} GB are free; "
                "free some space"
            )
        with get_log_path().open("wb", buffering=0) as log:
            for start, (end, stage, command) in zip([0, *(stage[0] for stage in stages)], stages, strict=False):
                yield from scale_progress(_run_stage(stage, command, log), start, end)
        (staging / _MARKER_FILE).write_text(f"{_get_fingerprint()}\n\n{'video' * video}", "utf-8")
        remove_backend()
        staging.rename(directory / "env")
    except OSError as error:
        raise JobError(
            f"{directory} cannot be written ({error.strerror}); free some space, or close other Blenders"
        ) from error
    finally:
        _delete_tree(staging)


def remove_backend() -> None:
    """Rename the environment first, so that removal is atomic. On Windows the rename fails while it is in use."""
    if (directory := get_user_directory()) and (directory / "env").exists():
        _delete_tree((directory / "env").rename(directory / f"old-{time.time_ns()}"))


def _delete_tree(directory: Path) -> None:
    shutil.rmtree(to_extended_path(directory), ignore_errors=True)


def _delete_stale_environments(directory: Path) -> None:
    """Delete what remains if Blender crashed during an installation."""
    for path in (*directory.glob("old-*"), *directory.glob("new-*")):
        if path.name.startswith("old") or time.time() - path.stat().st_mtime > 6 * 3600:
            _delete_tree(path)


def _run_stage(stage: str, command: list[str], log: IO[bytes]) -> Steps[None]:
    log.write(f"\n{stage}: {command}\n".encode(errors="replace"))
    offset, fraction = log.tell(), 0.0
    with (
        get_log_path().open("rb") as reader,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=make_isolated_environ(),
            creationflags=NO_WINDOW,
        ) as process,
    ):
        reader.seek(offset)
        try:
            while process.poll() is None:
                for received, total in _PIP_PROGRESS.findall(reader.read())[-1:]:
                    fraction = max(fraction, 0.7 * int(received) / int(total) * min(int(total) / 1e8, 1))
                yield fraction, stage
                time.sleep(0.005)
        finally:
            process.kill()
        reader.seek(offset)
        output = reader.read().decode(errors="replace")
    if process.returncode:
        last_line = (output.strip().splitlines() or [f"exit code {process.returncode}"])[-1].rstrip(".")[:200]
        cause = next((cause for pattern, cause in _CAUSE_BY_PATTERN.items() if re.search(pattern, output)), last_line)
        raise JobError(f"{stage[0].lower()}{stage[1:]} failed: {cause}. The log has the details")


def _get_fingerprint() -> str:
    """Identify what an environment depends on: the Python that created it, and the add-on's own backend wheel."""
    return "\n".join([*(path.name for path in _BUNDLED_WHEELS.glob("rigflow-*.whl")), sys.executable, sys.version[:4]])
