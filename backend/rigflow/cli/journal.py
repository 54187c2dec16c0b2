"""The journal of a batch run, which lets it resume after any interruption, and its summary."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rigflow.cli.manifest import DONE_FILE, SUMMARY, Entry, Manifest, append_lines, compute_digest
from rigflow.files import write_atomically


@dataclass(frozen=True)
class FileResult:
    """What a job may return about one file."""

    takes: list[dict[str, Any]] = field(default_factory=list)  # figures for the summary, for each animation
    attachments: list[Path] = field(default_factory=list)  # further outputs; the file is redone if one changes
    metadata: dict[str, Any] = field(default_factory=dict)  # JSON for each animation, for a file beside the output


@dataclass(frozen=True)
class Outcome:
    error: str = ""  # empty on success
    seconds: float = 0
    result: FileResult = field(default_factory=FileResult)

    def to_fields(self) -> dict[str, Any]:
        result = vars(self.result) | {"attachments": list(map(str, self.result.attachments))}
        return vars(self) | {"result": result}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Outcome":
        result = fields["result"] | {"attachments": list(map(Path, fields["result"]["attachments"]))}
        return cls(fields["error"], fields["seconds"], FileResult(**result))


class Journal:
    """DONE_FILE has a hash for each finished input, and the manifest ties that input to its output's content."""

    def __init__(self, source: Path, output: Path, settings: object, inputs: Sequence[Path] = ()) -> None:
        self._source, self._output, self._rows = source, output, list[dict[str, Any]]()
        self._settings = json.dumps([version("rigflow"), settings], default=_stat_file, sort_keys=True)
        self._inputs_digest, self.manifest = compute_digest(*inputs), Manifest(output)
        self._done_hashes = (
            set((output / DONE_FILE).read_text(errors="replace").split()) if (output / DONE_FILE).is_file() else set()
        )

    def compute_fingerprint(self, path: Path) -> str:
        """Return a hash of the settings and of the input as it is now. Compute it before the job reads the input."""
        return sha256(f"{self._hash_input(path)}{compute_digest(path)}{self._inputs_digest}".encode()).hexdigest()

    def has(self, path: Path, destination: Path) -> bool:
        """Return whether `destination` is still what an earlier run made from `path`, with the same settings."""
        return bool(
            self._hash_input(path) in self._done_hashes
            and (entry := self.manifest.get_entry(destination))
            and entry.fingerprint in (None, self.compute_fingerprint(path))
            and entry.digest == compute_digest(destination)
            and all(compute_digest(Path(name)) == digest for name, digest in entry.attachments.items())
        )

    def record_result(self, path: Path, destination: Path, fingerprint: str, result: FileResult) -> None:
        attachments = {str(file.absolute()): compute_digest(file) for file in result.attachments}
        name, digest = self.manifest.get_name(destination), compute_digest(destination)
        self.manifest.add_entries([Entry(name, digest, fingerprint, attachments, result.takes)])
        append_lines(self._output / DONE_FILE, [self._hash_input(path)])

    def add_row(self, path: Path, status: str, seconds: float = 0, **details: object) -> None:
        """Add `path` to the summary, with those of `details` that are not empty."""
        row = {"file": path.relative_to(self._source).as_posix(), "status": status, "seconds": round(seconds, 2)}
        self._rows.append(row | {name: value for name, value in details.items() if value})

    def retain_only(self, paths: list[Path]) -> None:
        """Drop all hashes but those of `paths`, so that DONE_FILE does not grow with each run."""
        if self._done_hashes:
            with write_atomically(self._output / DONE_FILE) as partial:
                partial.write_text("\n".join(map(self._hash_input, paths)))

    def write_summary(self, orphans: list[str]) -> dict[str, Any]:
        """Write the summary, and return it. `orphans` are earlier results that have no input in this run."""
        counts = Counter(row["status"] for row in self._rows if row["status"] != "skipped")
        summary = {
            "counts": counts,
            "files": sorted((row for row in self._rows if row["status"] != "skipped"), key=lambda row: row["file"]),
            "skipped": {row["file"]: row["error"] for row in self._rows if row["status"] == "skipped"},
            "orphans": orphans,
        }
        with write_atomically(self._output / SUMMARY) as partial:
            partial.write_text(json.dumps(summary, indent=1) + "\n")
        return summary

    def _hash_input(self, path: Path) -> str:
        return sha256(json.dumps([_stat_file(path), self._settings]).encode()).hexdigest()


def _stat_file(path: Path) -> list[object]:
    with suppress(OSError):
        if path.is_file():
            return [str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns]
    return [str(path.resolve())]
