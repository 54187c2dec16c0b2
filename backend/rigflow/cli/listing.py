"""Listing the inputs under a directory. Whatever is left out, apart from hidden files, is reported."""

import os
from collections import deque
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from rigflow.cli.manifest import Manifest, compute_digest
from rigflow.errors import RigFlowError

_IGNORED_PATTERNS = (".*", "shape.npz", "*_stagei.npz")  # files left by macOS and editors, and AMASS's shape files


@dataclass(frozen=True)
class Listing:
    paths: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)  # the message for each path that needs no processing
    failed: dict[Path, str] = field(default_factory=dict)  # the message for each directory that cannot be read

    def list_messages(self) -> list[str]:
        return [f"rigflow: {message}." for message in (*self.skipped.values(), *self.failed.values())]


def scan_directory(directory: Path, suffixes: tuple[str, ...], skip_results: bool = False) -> Listing:
    """List the files with one of `suffixes`, sorted. Links are followed, and each directory is visited once.

    `skip_results` leaves out what RigFlow wrote into a subdirectory. Results in `directory` itself are inputs.
    """
    if not directory.is_dir():
        raise RigFlowError(f"{directory} is not a directory; give a directory of clips")
    listing, pending = Listing(), deque([directory])
    visited = set(Path(os.path.realpath(directory)).parents)
    while pending:
        current = pending.popleft()
        if (real_path := Path(os.path.realpath(current))) in visited:
            listing.skipped[current] = f"{current} was skipped: it is a link to {real_path}, which repeats takes"
            continue
        visited.add(real_path)
        try:
            os.stat(f"{current}{os.sep}.")  # noqa: PTH116  # raises if the directory can be listed but not entered
            for path in sorted(path for path in current.iterdir() if not any(map(path.match, _IGNORED_PATTERNS))):
                if path.is_symlink() and not os.access(path, os.F_OK):
                    listing.skipped[path] = f"{path} was skipped: it is a link to {path.readlink()}, which is missing"
                elif path.is_dir():  # links come last, so that a directory is listed under its own name
                    (pending.append if path.is_symlink() else pending.appendleft)(path)
                elif path.suffix.lower() in suffixes:
                    listing.paths.append(path)
        except OSError as error:
            listing.failed[current] = f"{current} cannot be read ({error.strerror}); check its permissions"
    listing.paths.sort()
    if skip_results:
        _skip_results(directory, listing)
    if not listing.paths:
        causes = "".join(f" ({message})" for message in [*listing.failed.values(), *listing.skipped.values()][:1])
        raise RigFlowError(f"{directory} holds no {', '.join(suffixes)} files{causes}; give a directory of clips")
    return listing


def _skip_results(directory: Path, listing: Listing) -> None:
    read_manifest, results = cache(Manifest), dict[Path, Path]()
    for path in listing.paths:
        for parent in path.parents[: len(path.relative_to(directory).parts) - 1]:
            if (entry := read_manifest(parent).get_entry(path)) and entry.digest == compute_digest(path):
                results[path] = parent
    listing.paths[:] = [path for path in listing.paths if path not in results]
    for parent in results.values():
        listing.skipped[parent] = f"the results in {parent} were skipped; to process them, give that directory"
