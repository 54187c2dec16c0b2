"""The archives of files that released versions wrote. It needs only the standard library."""

import shutil
from pathlib import Path
from unittest.mock import patch

from tests.support.paths import PROJECT

ARCHIVES = {path.name.removesuffix(".tar.xz"): path for path in sorted((PROJECT / "tests/stored").glob("*.tar.xz"))}
JOURNAL_MTIME = 1_700_000_000


def unpack_release(version, directory):
    shutil.unpack_archive(ARCHIVES[version], directory, filter="data")
    return directory


def relocate_paths(directory):
    """Make `directory` resolve to the root, since a journal hashes each input's absolute path."""
    resolve, directory = Path.resolve, directory.resolve()

    def resolve_relocated(path, strict=False):
        path = resolve(path, strict)
        return "/" / path.relative_to(directory) if path.is_relative_to(directory) else path

    return patch.object(Path, "resolve", resolve_relocated)


def read_properties(group, prefix=""):
    """Return the properties of `group` whose names have `prefix`, as JSON values. A data-block gives its name."""
    values = {}
    for definition in group.bl_rna.properties:
        if definition.identifier in ("rna_type", "bl_idname") or not definition.identifier.startswith(prefix):
            continue
        value = getattr(group, definition.identifier)
        if definition.type == "COLLECTION":
            value = [read_properties(item) for item in value]
        elif definition.type == "POINTER" and value is not None:
            value = value.name if value.id_data == value else read_properties(value)
        values[definition.identifier] = list(value) if getattr(definition, "is_array", False) else value
    return values


def read_file_properties(data):
    """Return every property that the add-on defines on the scenes, objects and actions of `bpy.data`."""
    return {
        f"{kind}.{owner.name}": read_properties(owner, "rigflow")
        for kind in ("scenes", "objects", "actions")
        for owner in getattr(data, kind)
    }


def flatten_properties(values, prefix=""):
    """Return {"contacts.0.rows.3.first": 12.0, ...} for the result of `read_properties`."""
    if not isinstance(values, dict | list):
        return {prefix[:-1]: values}
    items = values.items() if isinstance(values, dict) else enumerate(values)
    return {path: leaf for name, value in items for path, leaf in flatten_properties(value, f"{prefix}{name}.").items()}
