"""The record of the files that RigFlow wrote into a directory. Every other file is the user's."""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from rigflow.files import write_atomically

MANIFEST, DONE_FILE, SUMMARY = ".rigflow-outputs", ".rigflow-done", "rigflow-summary.json"


@dataclass(frozen=True)
class Entry:
    file: str  # relative to the directory
    digest: str = ""  # of the content; empty from the start of a run until the file is written
    fingerprint: str | None = ""  # of the input and the settings; None for a result of 0.2.0 or earlier
    attachments: dict[str, str] = field(default_factory=dict)  # the digests of further outputs, by absolute path
    takes: list[dict[str, Any]] = field(default_factory=list)  # figures for the summary


class Manifest:
    """A JSON object on each line; the last for a file applies. Lines are only appended, so processes can share it."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.entries = directory, dict[str, Entry]()
        self._is_stored = (directory / MANIFEST).is_file()
        with suppress(OSError):
            for line in (directory / MANIFEST).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a killed process may leave half a line
                    entry = Entry(**json.loads(line))
                    self.entries[entry.file] = entry
        if not self._is_stored:
            with suppress(OSError, ValueError, LookupError, TypeError):
                self.entries = {entry.file: entry for entry in _migrate_summary(directory)}

    def get_name(self, path: Path) -> str:
        return path.relative_to(self.directory).as_posix()

    def get_entry(self, path: Path) -> Entry | None:
        return self.entries.get(self.get_name(path))

    def add_entries(self, entries: Iterable[Entry]) -> None:
        entries = [*(() if self._is_stored else self.entries.values()), *entries]
        self.directory.mkdir(parents=True, exist_ok=True)
        append_lines(self.directory / MANIFEST, [json.dumps(asdict(entry)) for entry in entries])
        self.entries, self._is_stored = self.entries | {entry.file: entry for entry in entries}, True


def append_lines(path: Path, lines: list[str]) -> None:
    try:
        with path.open("a") as file:
            file.write("".join(f"\n{line}" for line in lines))
    except OSError as error:
        raise OSError(f"{path} cannot be written ({error.strerror}); make room, or write elsewhere") from error


def list_asset_files(path: Path) -> list[Path]:
    """Return `path` and the side-car files that it references."""
    if path.suffix.lower() != ".gltf" or not path.is_file():
        return [path]
    from rigflow.formats.clips import list_dependencies  # it imports PyTorch

    return [path, *list_dependencies(path)]


def compute_digest(*paths: Path) -> str:
    """Return the SHA-256 of the files and their side-cars. A file that cannot be read contributes nothing."""
    digest = sha256()
    for file_path in (file_path for path in paths for file_path in list_asset_files(path)):
        with suppress(OSError):
            if file_path.is_file():
                with file_path.open("rb") as file:
                    digest.update(file_digest(file, "sha256").digest())
    return digest.hexdigest()


def back_up_file(path: Path) -> Path:
    """Copy `path` to a name that is unique to its content, and return that."""
    backup = path.with_name(f"{path.name}.{compute_digest(path)[:8]}.bak")
    if not backup.exists():
        with write_atomically(backup) as temporary_path:
            shutil.copy(path, temporary_path)
    return backup


def _migrate_summary(directory: Path) -> list[Entry]:
    """Return entries for the results of a release with no manifest: its summary's files, unless modified since."""
    entries, mtime = [], (directory / SUMMARY).stat().st_mtime
    for row in json.loads((directory / SUMMARY).read_bytes())["files"]:
        if (path := directory / row["file"]).is_file():
            is_result = row["status"] != "failed" and path.stat().st_mtime <= mtime
            entries.append(Entry(row["file"], compute_digest(path) if is_result else "", None))
    return entries
