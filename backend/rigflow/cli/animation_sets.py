"""A directory's results as the animations of one file."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import rigflow
from rigflow.cli.batch import describe_error
from rigflow.cli.console import CLIP_SUFFIXES, print_message, show_progress
from rigflow.cli.destinations import check_inputs, is_directory_name
from rigflow.cli.journal import FileResult, Outcome
from rigflow.cli.listing import scan_directory
from rigflow.cli.scheduling import map_files
from rigflow.cli.workers import Fields, Task, serve_if_worker
from rigflow.errors import prefix_errors
from rigflow.progress import Progress

if TYPE_CHECKING:
    from rigflow.motion.clip import Clip

Load = Callable[[Path], list["Clip"]]
Process = Callable[[Path, list["Clip"], Progress], tuple[dict["Clip", "Clip"], FileResult]]  # each clip's result


class _Member(NamedTuple):
    """One file's part of the set."""

    path: Path
    outcome: Outcome
    clips: dict[int, "Clip"]  # by the index of the take in the file


def is_animation_set(source: Path, output: Path) -> bool:
    """Return whether `output` is one file for all the takes of the directory `source`."""
    return source.is_dir() and not is_directory_name(output) and output.suffix.lower() in CLIP_SUFFIXES


def write_animation_set(
    source: Path, output: Path, load: Load, process: Process, inputs: list[Path], device: str | None
) -> tuple[dict[Path, FileResult], bool]:
    """Return the result of each file that is in `output`, and whether all are. A single take gets its file's name."""

    def process_file(path: Path, _: Path, progress: Progress) -> _Member:
        try:
            clips = load(path)
            clips = (
                clips if clips[1:] else [replace(clips[0], name=path.relative_to(source).with_suffix("").as_posix())]
            )
            results, description = process(path, clips, progress)
        except Exception as error:  # one take must not cost the others
            return _Member(path, Outcome(describe_error(error, path)), {})
        return _Member(path, Outcome(result=description), {clips.index(clip): new for clip, new in results.items()})

    serve_if_worker(
        task := Task(process_file, _pack_member, partial(_unpack_member, load, cache(lambda path: rigflow.load(path))))
    )
    from rigflow.formats.clips import check_animation_set

    listing, members = scan_directory(source, CLIP_SUFFIXES, skip_results=True), dict[Path, _Member]()
    check_inputs([*listing.paths, *inputs], [output])
    with prefix_errors(output):
        check_animation_set(output)
    for message in (*listing.skipped.values(), *listing.failed.values()):
        print_message(f"rigflow: {message}.")
    destinations = dict.fromkeys(listing.paths, output)
    with show_progress() as progress, closing(map_files(task, destinations, progress, device)) as results:
        for path, member in results:
            if member.outcome.error:
                print_message(f"rigflow: {member.outcome.error}.")
            else:
                members[path] = member
    members = {path: members[path] for path in listing.paths if path in members}
    if clips := _share_targets([clip for member in members.values() for clip in member.clips.values()]):
        rigflow.save_clips(clips, output)
        print_message(f"Wrote {len(clips)} animations into {output}")
    is_complete = bool(members) and len(members) == len(listing.paths) and not listing.failed
    return {path: member.outcome.result for path, member in members.items()}, is_complete


def _pack_member(member: _Member) -> Fields:
    """A clip's `source` is not sent. The parent reads it from the file that the clip names."""
    fields: Fields = {"path": str(member.path), "outcome": member.outcome.to_fields(), "indices": list(member.clips)}
    for index, clip in member.clips.items():
        skeleton = {name: getattr(clip.skeleton, name) for name in clip.skeleton.__dataclass_fields__}
        groups = {
            "clip": {name: getattr(clip, name) for name in ("rotations", "translations", "fps", "name", "start_time")},
            "skeleton": skeleton,
            "tolerances": clip.key_tolerances._asdict() if clip.key_tolerances else {},
            "file": {"path": str(clip.path)},
        }
        fields |= {f"{index}.{group}.{name}": value for group in groups for name, value in groups[group].items()}
    return fields


def _unpack_member(load: Load, load_target: Callable[[Path], "Clip"], fields: Fields) -> _Member:
    from rigflow.motion.clip import KeyTolerances, Skeleton

    def read_group(prefix: str) -> dict[str, Any]:
        values = {name.removeprefix(prefix): value for name, value in fields.items() if name.startswith(prefix)}
        return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}

    path, load, clips = Path(fields["path"]), cache(load), {}
    for index in fields["indices"]:
        values, tolerances = read_group(f"{index}.clip."), read_group(f"{index}.tolerances.")
        clips[index] = replace(
            load_target(Path(fields[f"{index}.file.path"])) if values["start_time"] is None else load(path)[index],
            skeleton=Skeleton(**read_group(f"{index}.skeleton.")),
            key_tolerances=KeyTolerances(**tolerances) if tolerances else None,
            **values,
        )
    return _Member(path, Outcome.from_fields(fields["outcome"]), clips)


def _share_targets(clips: list["Clip"]) -> list["Clip"]:
    """Give new motions on one character one `source`, whichever process made them."""
    sources: dict[Path | None, object] = {}
    return [
        replace(clip, source=sources.setdefault(clip.path, clip.source)) if clip.start_time is None else clip
        for clip in clips
    ]
