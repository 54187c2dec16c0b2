"""rigflow inspect."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from rigflow.cli.batch import describe_error
from rigflow.cli.console import CLIP_SUFFIXES, print_message, show_progress
from rigflow.cli.destinations import check_collisions, check_inputs
from rigflow.cli.listing import Listing, scan_directory
from rigflow.cli.options import Animation, BodyModel, BoneMapFile, Device, Source, Weights
from rigflow.cli.pages import Pages
from rigflow.cli.tables import Row, check_csv, format_table, format_take, write_csv
from rigflow.errors import RigFlowError, prefix_errors
from rigflow.files import check_file_kind, write_atomically
from rigflow_protocol.bone_map import read_bone_map, write_bone_map


def inspect(
    source: Source,
    as_json: Annotated[bool, Option("--json", help="Print it for a program to read.")] = False,
    csv: Annotated[Path | None, Option(help="Write each take's measures to this file, for a spreadsheet.")] = None,
    report: Annotated[
        Path | None,
        Option(help="Write a page to this .html file or, for a directory, pages and an index into this directory."),
    ] = None,
    save_map: Annotated[
        Path | None, Option(help="Write the bone map to this file, to correct and pass to --map.")
    ] = None,
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    weights: Weights = None,
    body_model: BodyModel = None,
    device: Device = None,
) -> None:
    """Show a take's bone map, rate, units, up axis, quality and faults, or rank a directory's takes, worst first."""
    if save_map and source.is_dir():
        raise RigFlowError(f"--save-map takes the map of one file, and {source} is a directory; give one of its files")
    listing = scan_directory(source, CLIP_SUFFIXES, skip_results=True) if source.is_dir() else Listing([source])
    pages = Pages(source, report) if report else None
    outputs = {"--csv": csv, "--report": pages.main_page if pages else None, "--save-map": save_map}
    check_inputs(filter(None, [*listing.paths, bone_map, *(weights or ()), body_model]), filter(None, outputs.values()))
    check_collisions({Path(option): path for option, path in outputs.items() if path})
    if csv:
        check_csv(csv)
    if save_map:
        check_file_kind(save_map, '"rigflow_bone_map"', "a bone map")
    options = {"bone_map": bone_map and read_bone_map(bone_map), "weights": weights, "device": device}

    rows: list[Row] = [{"path": str(path), "error": message} for path, message in listing.failed.items()]
    for message in listing.list_messages():
        print_message(message)
    with show_progress() as progress:
        for index, path in enumerate(listing.paths):
            progress(index / len(listing.paths), path.name)
            for row in _inspect_file(path, pages, body_model, animation, options):
                rows.append(row)
                if "error" in row:
                    print_message(f"rigflow: {row['error']}.")
    takes, failures = [row for row in rows if "error" not in row], [row for row in rows if "error" in row]
    if not (takes or source.is_dir()):
        raise Exit(1)
    ranked = sorted(takes, key=lambda row: -row["score"])
    if csv:
        write_csv(csv, ranked + failures)
    if source.is_dir():
        if pages:
            pages.write_index([row | {"path": Path(row["path"]).relative_to(source).as_posix()} for row in rows])
        print(json.dumps(ranked, indent=2) if as_json else "\n".join(format_table(ranked)))
    else:
        if save_map:
            with write_atomically(save_map) as partial:
                write_bone_map(partial, takes[0]["bone_map"])
        _print_file(takes, as_json)
    raise Exit(bool(failures))


def _inspect_file(
    path: Path, pages: Pages | None, body_model: Path | None, animation: str | None, options: dict[str, Any]
) -> Iterator[Row]:
    """Yield a row for each take. Any error becomes a row, as one file among thousands must not end the run."""
    from rigflow.formats.clips import load_clips
    from rigflow.jobs.inspect import inspect_clip

    try:
        clips = load_clips(path, body_model, animation)
    except Exception as error:
        yield {"path": str(path), "error": describe_error(error, path)}
        return
    for index, clip in enumerate(clips):
        row: Row = {"path": str(path), "animation": clip.name}
        try:
            with prefix_errors(Path(f"{path}: {clip.name}") if clips[1:] else path):
                inspection, cleaned = inspect_clip(clip, **options)
                if pages and cleaned:
                    page = pages.write_take(path, index, clip, cleaned, **options)
                    row["page"] = pages.get_url(page)
            yield row | {"score": inspection.quality.score} | asdict(inspection)
        except Exception as error:
            yield row | {"error": describe_error(error, path)}


def _print_file(takes: list[Row], as_json: bool) -> None:
    if as_json:
        print(json.dumps(takes[0] | ({"takes": takes} if takes[1:] else {}), indent=2))
    elif takes[1:]:
        print("\n\n".join("\n".join([f"Animation {row['animation']!r}", *format_take(row)]) for row in takes))
    else:
        print("\n".join(format_take(takes[0])))
