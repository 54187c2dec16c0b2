"""rigflow root. The path that it removes from a take is kept in a file beside the result, which restores it."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import rigflow
from rigflow.cli.console import print_message
from rigflow.cli.journal import FileResult
from rigflow.cli.manifest import compute_digest
from rigflow.cli.options import Animation, BodyModel, BoneMapFile, Format, Output, Source
from rigflow.cli.takes import process_takes
from rigflow.errors import RigFlowError
from rigflow.files import check_file_kind, write_atomically
from rigflow.progress import Progress
from rigflow_protocol.bone_map import read_bone_map

if TYPE_CHECKING:
    from rigflow import Clip, RootPath

_FORMAT_KEY = "rigflow_root_paths"


class RootMotion(StrEnum):
    travelling = "travelling"
    in_place = "in-place"
    root_bone = "root-bone"


def root(
    source: Source,
    output: Output,
    motion: Annotated[
        RootMotion | None, Option(help="The path on the hips, removed, or on a root bone, which is added if need be.")
    ] = None,
    to_origin: Annotated[bool, Option("--to-origin", help="Start at the origin.")] = False,
    face_forward: Annotated[bool, Option("--face-forward", help="Start facing as the rest pose does.")] = False,
    trim: Annotated[bool, Option("--trim", help="Remove the calibration poses at both ends.")] = False,
    to: Format = None,
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    body_model: BodyModel = None,
) -> None:
    """Convert a take's root motion, move it to the origin or trim its calibration poses, and report its speed."""
    if not (motion or to_origin or face_forward or trim):
        raise RigFlowError("there is nothing to do; give --motion, --to-origin, --face-forward or --trim")
    overrides, paths = read_bone_map(bone_map) if bone_map else None, dict["Clip", "RootPath"]()

    def convert_clip(clip: "Clip", _: Progress) -> "Clip":
        from rigflow.jobs.root_motion import RootOptions, convert_take
        from rigflow.mapping.take import prepare_take

        clip = rigflow.trim_calibration(clip, bone_map=overrides) if trim else clip
        options = RootOptions(motion and motion.name, to_origin, face_forward)
        result, path = convert_take(prepare_take(clip, overrides), options, _read_path(clip))
        print_message(f"{clip.name or clip.path}: {path.speed:.2f} m/s")
        paths[result] = path
        return result

    def describe_paths(_: Path, pairs: list[tuple["Clip", "Clip"]]) -> FileResult:
        metadata = {clip.name: _describe_path(paths.pop(result)) for clip, result in pairs}
        return FileResult(metadata=metadata if motion is RootMotion.in_place else {})

    settings = [motion, to_origin, face_forward, trim, overrides]
    process_takes(
        source,
        output,
        convert_clip,
        "Converted",
        settings,
        to,
        animation,
        body_model,
        [bone_map],
        describe_paths,
        _write_paths,
    )


def _get_paths_file(take_path: Path) -> Path:
    return take_path.with_name(f"{take_path.name}.root.json")


def _describe_path(path: "RootPath") -> dict[str, Any]:
    return {"speed": path.speed, "positions": path.positions.tolist(), "headings": path.headings.tolist()}


def _write_paths(take_path: Path, animations: dict[str, Any]) -> None:
    if not animations:
        return
    check_file_kind(file_path := _get_paths_file(take_path), _FORMAT_KEY, "a file of root paths")
    with write_atomically(file_path) as temporary_path:
        temporary_path.write_text(
            json.dumps({_FORMAT_KEY: 1, "digest": compute_digest(take_path), "paths": animations})
        )


def _read_path(clip: "Clip") -> "RootPath | None":
    """Return the path that was removed from `clip`, unless its file has changed since."""
    if not (clip.path and (file_path := _get_paths_file(clip.path)).is_file()):
        return None
    try:
        content = json.loads(file_path.read_bytes())
        paths = content["paths"]
        entry = next(iter(paths.values())) if len(paths) == 1 and "" in (clip.name, *paths) else paths.get(clip.name)
        if entry is None or content["digest"] != compute_digest(clip.path):
            return None
        path = rigflow.RootPath(entry["positions"], entry["headings"], clip.fps)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RigFlowError(f"{file_path} is not a file of root paths ({error}); delete it") from None
    return path if len(path.headings) == len(clip) else None
