"""Temporary directories for clients' files, and the removal of those that a killed backend left."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PREFIX = "rigflow-upload-"
_active_directories: set[str] = set()


@contextmanager
def make_upload_directory() -> Iterator[Path]:
    """Yield an empty directory. A lock file beside it, which the system releases on exit, marks it as in use."""
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as parent, Path(parent, "lock").open("wb") as lock:
        _acquire_lock(lock)
        _active_directories.add(parent)
        try:
            (directory := Path(parent, "files")).mkdir()
            yield directory
        finally:
            _active_directories.discard(parent)


def remove_stale_uploads() -> None:
    """Remove the upload directories that no running backend has locked."""
    for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/files"):
        with suppress(OSError):  # it is in use, or another user's
            with directory.with_name("lock").open("rb") as lock:
                _acquire_lock(lock)
            shutil.rmtree(directory.parent)


def remove_active_uploads() -> None:
    """Remove this process's upload directories, before it exits without unwinding."""
    for directory in list(_active_directories):
        shutil.rmtree(directory, ignore_errors=True)


def _acquire_lock(file: BinaryIO) -> None:
    """Lock `file` until it is closed, or raise OSError if it is locked already."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
