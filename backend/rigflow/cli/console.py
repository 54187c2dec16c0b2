"""Console output shared by the commands: progress bars and messages, on standard error."""

import logging
import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import Progress as Bars

from rigflow.cli.listing import scan_directory
from rigflow.progress import Progress

CLIP_SUFFIXES = (".bvh", ".npz", ".fbx", ".glb", ".gltf", ".vrm", ".vrma")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_message(message: str) -> None:
    console.print(message)


class MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@contextmanager
def show_progress() -> Iterator[Progress]:
    with Bars(console=console, transient=True, disable=not console.is_terminal) as bars:
        task = bars.add_task("Starting", total=1)
        yield lambda done, stage: bars.update(task, completed=done, description=stage)


def list_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the sorted paths of the files with one of `suffixes` under `directory`, recursively."""
    listing = scan_directory(directory, suffixes)
    for message in listing.list_messages():
        print_message(message)
    return listing.paths


def find_own_program() -> str:
    """Return the path of this installation's rigflow executable."""
    directories = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    return shutil.which("rigflow", path=os.pathsep.join(directories)) or "rigflow"
