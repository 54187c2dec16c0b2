"""The output path of each input, and the checks that no file of the user's is replaced."""

import os
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from rigflow.cli.console import print_message
from rigflow.cli.manifest import DONE_FILE, SUMMARY, Entry, Manifest, back_up_file, compute_digest, list_asset_files
from rigflow.errors import RigFlowError


class DirectoryPath(type(Path())):  # type: ignore[misc]  # Path itself cannot be subclassed in Python 3.11
    """A path that was typed with a trailing separator, which Path drops."""


def parse_output(text: str | Path) -> Path:
    return DirectoryPath(text) if str(text).endswith(("/", os.sep)) else Path(text)


def is_directory_name(output: Path) -> bool:
    """Return whether `output` names a directory, which need not exist. The suffix of "v1.2" is no file type."""
    return isinstance(output, DirectoryPath) or output.is_dir() or not any(map(str.isalpha, output.suffix))


def check_inputs(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse an output that is an input, its side-car or a file of an input directory, under any name."""
    if not (existing := {_identify_file(path): path for path in outputs if path.exists()}):
        return
    for source in inputs:
        for path in source.rglob("*") if source.is_dir() else list_asset_files(source):
            if path.exists() and (output := existing.get(_identify_file(path))):
                raise RigFlowError(f"{output}: the output would overwrite the input {path}; choose another name")


def check_collisions(destinations: dict[Path, Path]) -> None:
    """Refuse two inputs with one output: through a link, a new suffix, or a file system that ignores case."""
    groups: dict[str, dict[str, Path]] = {}
    for path, destination in destinations.items():
        real_path = os.path.realpath(destination)
        group = groups.setdefault(real_path.casefold(), {})
        if real_path in group or (group and _ignores_case(destination)):
            other = group.get(real_path, next(iter(group.values())))
            raise RigFlowError(f"{other} and {path} would both be written to {destination}; rename one of them")
        group[real_path] = path


def find_entries(output: Path, paths: Iterable[Path]) -> dict[Path, list[Entry]]:
    """Return the manifest entries of each existing file under `output`. Any directory above a file may record it."""
    read_manifest, root, entries = cache(Manifest), Path(os.path.realpath(output)), {}
    # An interrupted run of a release with no manifest recorded no names, so any file may be its result.
    is_unrecorded = (output / DONE_FILE).is_file() and not read_manifest(root).entries
    for path in filter(Path.exists, paths):
        full_path = root / path.relative_to(output)
        candidates = [read_manifest(parent).get_entry(full_path) for parent in full_path.parents]
        entries[path] = [entry for entry in candidates if entry] + [Entry("")] * is_unrecorded
    return entries


def check_ownership(output: Path, paths: Iterable[Path]) -> None:
    """Refuse to replace a file under `output` that RigFlow did not write."""
    if foreign := [path for path, entries in find_entries(output, paths).items() if not entries and path.is_file()]:
        others = f" and {len(foreign) - 1} more" if foreign[1:] else ""
        raise RigFlowError(
            f"the output would overwrite {foreign[0]}{others}, which RigFlow has no record of writing; "
            "choose another directory, or move or delete such files"
        )


def claim_outputs(manifest: Manifest, paths: list[Path]) -> None:
    """Record `paths` before they are written, and back up those that were modified since RigFlow wrote them."""
    claims = []
    for path, entries in find_entries(manifest.directory, paths).items():
        digest = compute_digest(path)
        if any(entry.digest == digest for entry in entries):
            claims.append(Entry(manifest.get_name(path), digest))
        elif path.is_file() and os.access(path, os.R_OK) and path.stat().st_size:
            print_message(f"{path} was modified after RigFlow wrote it; that version is now {back_up_file(path)}")
    new_paths = [path for path in paths if not manifest.get_entry(path)]
    manifest.add_entries([*(Entry(manifest.get_name(path)) for path in new_paths), *claims])


def map_directory(source: Path, paths: list[Path], output: Path, suffix: str | None) -> dict[Path, Path]:
    """Return the destination of each input in `paths`, which are under `source`."""
    if output.exists() and not output.is_dir():
        raise RigFlowError(f"{output} is a file, and {source} is a directory; give a directory as the output")
    if output.exists() and output.samefile(source):
        raise RigFlowError(f"{output}: the output would overwrite the input; choose another directory")
    real_source, real_output = Path(os.path.realpath(source)), Path(os.path.realpath(output))
    if not real_source.is_relative_to(real_output):
        # A modified result is no input, but a directory that holds any other take belongs to the user.
        real_paths = {path: Path(os.path.realpath(path.parent), path.name) for path in paths}
        inside = {path: real for path, real in real_paths.items() if real.is_relative_to(real_output)}
        if not all(find_entries(real_output, inside.values()).values()):
            raise RigFlowError(f"{output} is inside {source} and holds takes of its own; choose another directory")
        paths = [path for path in paths if path not in inside]
    destinations = {path: (output / path.relative_to(source)).with_suffix(suffix or path.suffix) for path in paths}
    check_inputs(paths, [*destinations.values(), output / SUMMARY])
    check_collisions(destinations)
    return destinations


def _identify_file(path: Path) -> object:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)  # some network drives give 0


def _ignores_case(path: Path) -> bool:
    directory = next(parent for parent in path.absolute().parents if parent.is_dir())
    with tempfile.NamedTemporaryFile(prefix=".probe", dir=directory) as file:
        return (directory / Path(file.name).name.upper()).exists()
