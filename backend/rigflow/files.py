"""Atomic file writes, checks against overwriting the user's files, and paths for native libraries."""

import errno
import locale
import os
import platform
import re
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zlib import crc32

from rigflow.errors import RigFlowError

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_HOST = f"{crc32(platform.node().encode()):08x}"
# Releases up to 0.2.0 named a file by the process id alone, and a directory by tempfile's eight characters.
_TEMPORARY_NAME = re.compile(r"\.partial-(?:(?P<pid>\d{1,7})(?:-(?P<host>\w{8})-\w{8})?(?:\.\w+)?|\w{8})")
_MAX_WRITE_SECONDS = 3600
_MARKER_BYTES = 1024
_mtimes_after_write: dict[Path, int] = {}  # by directory, so that n writes into one do not list it n times


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds.

    A symbolic link stays, and its target is replaced. The mode is kept, and a write-protected file is refused.
    """
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".partial-{os.getpid()}-{_HOST}-{secrets.token_hex(4)}{path.suffix}")
    check_writable(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if _mtimes_after_write.get(target.parent) != target.parent.stat().st_mtime_ns:
            remove_leftovers(target.parent)
        if previous := target.stat() if target.exists() else None:
            temporary_path.touch(0o600)
        yield temporary_path
        if previous:
            _copy_permissions(previous, temporary_path)
        temporary_path.replace(target)
        _mtimes_after_write[target.parent] = target.parent.stat().st_mtime_ns
    except OSError as error:
        if error.filename not in (None, str(temporary_path), *map(str, target.parents)):
            raise
        remedy = "make room" if error.errno in _DISK_FULL_ERRNOS else "check the directory's permissions"
        raise OSError(f"{path} cannot be written ({error.strerror or error}); {remedy}, or write elsewhere") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def check_writable(path: Path) -> None:
    """Raise OSError if `path` exists and must not be replaced. A rename would ignore its permissions."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISREG(mode := path.stat().st_mode):
            raise OSError(f"{path} is not a regular file; choose another name")
        if not (mode & 0o222 and os.access(path, os.W_OK)):
            raise PermissionError(f"{path} is write-protected; make it writable, or choose another name")


def check_overwrite(source: Path | None, destination: Path) -> None:
    if source and source.exists() and destination.exists() and source.samefile(destination):
        raise RigFlowError("the output would overwrite the input; choose another name")


def check_file_kind(path: Path, marker: str, description: str) -> None:
    """Refuse to replace `path` unless it is empty or has `marker` near its start, as every `description` does."""
    check_writable(path)
    with suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as file:
        if (start := file.read(_MARKER_BYTES)) and marker.encode() not in start:
            raise RigFlowError(f"{path} exists and is not {description}; choose another name")


def remove_leftovers(directory: Path) -> None:
    """Delete the temporary files that killed processes left in `directory`."""
    for path in directory.glob(".partial-*"):
        with suppress(OSError):
            if (match := _TEMPORARY_NAME.fullmatch(path.name)) and not _is_in_use(path, match["pid"], match["host"]):
                if path.is_dir():
                    shutil.rmtree(path)
                elif match["pid"]:
                    path.unlink()


def _is_in_use(path: Path, pid: str | None, host: str | None) -> bool:
    if not pid or time.time() - path.stat().st_mtime > _MAX_WRITE_SECONDS:
        return False
    if host not in (None, _HOST) or sys.platform == "win32":  # on Windows, signal 0 is Ctrl-C
        return True
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def _copy_permissions(status: os.stat_result, path: Path) -> None:
    if sys.platform != "win32":
        for owner in (-1, status.st_uid):  # only root may set the owner
            with suppress(OSError):
                os.chown(path, owner, status.st_gid)
    with suppress(OSError):  # FAT and some network drives have no modes
        path.chmod(stat.S_IMODE(status.st_mode))


@contextmanager
def use_utf8_paths() -> Iterator[None]:
    """Let a C++ library open non-ASCII paths. It passes UTF-8, which Windows' C runtime decodes by LC_CTYPE."""
    if sys.platform != "win32":
        yield
        return
    previous = locale.setlocale(locale.LC_CTYPE)
    locale.setlocale(locale.LC_CTYPE, ".UTF8")
    try:
        yield
    finally:
        locale.setlocale(locale.LC_CTYPE, previous)
