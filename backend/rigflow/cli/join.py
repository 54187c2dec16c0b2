"""rigflow join and rigflow split."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import rigflow
from rigflow.cli.batch import describe_error
from rigflow.cli.console import CLIP_SUFFIXES, print_message, show_progress
from rigflow.cli.destinations import check_inputs, check_ownership, claim_outputs, is_directory_name, map_directory
from rigflow.cli.listing import scan_directory
from rigflow.cli.manifest import Entry, Manifest, compute_digest
from rigflow.cli.options import Animation, BodyModel, BoneMapFile, Device, Output, Source, Weights, parse_frames
from rigflow.errors import RigFlowError, prefix_errors
from rigflow_protocol.bone_map import read_bone_map

_SINGLE_TAKE_SUFFIXES = (".bvh", ".npz")


def join(
    sources: Annotated[list[Path], Argument(metavar="SRC...", help="The takes in order, or directories of them.")],
    output: Output,
    cuts: Annotated[
        list[str] | None,
        Option("--cut", metavar="A:B", help="Once for each join: leave one take near frame A, enter the next near B."),
    ] = None,
    search: Annotated[float, Option(metavar="SECONDS", help="How far from those frames the cut may be.")] = 1.0,
    transition: Annotated[
        float | None, Option(metavar="SECONDS", help="By default, as long as the difference between the poses needs.")
    ] = None,
    animations: Annotated[
        list[str] | None, Option("--animation", metavar="NAME", help="These animations of each file, in this order.")
    ] = None,
    bone_map: BoneMapFile = None,
    weights: Weights = None,
    body_model: BodyModel = None,
    device: Device = None,
) -> None:
    """Join takes into one. Each is moved and turned to continue the last, and the transitions are generated."""
    from rigflow.formats.clips import check_destination

    paths = [path for source in sources for path in _list_takes(source)]
    if is_directory_name(output):
        raise RigFlowError(f"{output} is a directory, and the result is one take; give a file's name, such as shot.bvh")
    check_inputs([*paths, *filter(None, (bone_map, *(weights or ()), body_model))], [output])
    names: list[str | None] = [*animations] if animations else [None]
    clips = [clip for path in paths for name in names for clip in rigflow.load_clips(path, body_model, name)]
    with prefix_errors(output):
        check_destination(clips[:1], output)
    with show_progress() as progress:
        joined = rigflow.join_clips(
            clips,
            cuts=[frames for text in cuts or () if (frames := parse_frames(text))],
            search_seconds=search,
            transition_seconds=transition,
            bone_map=read_bone_map(bone_map) if bone_map else None,
            weights=weights,
            device=device,
            progress=progress,
        )
    rigflow.save(joined, output)
    print_message(f"Wrote {output}")


def split(
    source: Source,
    output: Annotated[Path, Option("--output", "-o", help="The directory to write into.")],
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    body_model: BodyModel = None,
) -> None:
    """Split takes at their cuts: a BVH file into numbered files, a glTF or FBX file into numbered animations."""
    paths, overrides, failure_count = _list_takes(source), read_bone_map(bone_map) if bone_map else None, 0
    if not is_directory_name(output):
        raise RigFlowError(f"{output} is a file's name, and the result may be several files; give a directory")
    destinations = map_directory(source, paths, output, None) if source.is_dir() else {source: output / source.name}
    manifest = Manifest(output)
    for path, destination in destinations.items():
        try:
            clips = rigflow.load_clips(path, body_model, animation)
            with prefix_errors(path):
                parts = [part for clip in clips for part in rigflow.split_at_cuts(clip, bone_map=overrides)]
            files = {destination: parts}
            if path.suffix.lower() in _SINGLE_TAKE_SUFFIXES and parts[1:]:
                files = {destination.with_stem(f"{path.stem}_{n:02}"): [part] for n, part in enumerate(parts, 1)}
            check_inputs(paths, files)
            check_ownership(output, files)
            claim_outputs(manifest, list(files))
            for file_path, file_clips in files.items():
                rigflow.save_clips(file_clips, file_path)
                manifest.add_entries([Entry(manifest.get_name(file_path), compute_digest(file_path))])
            print_message(f"{path} has {len(parts) - len(clips)} cuts; wrote {', '.join(map(str, files))}")
        except Exception as error:  # one take must not cost the others
            failure_count += 1
            print_message(f"rigflow: {describe_error(error, path)}.")
    raise Exit(bool(failure_count))


def _list_takes(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    listing = scan_directory(source, CLIP_SUFFIXES)
    for message in (*listing.skipped.values(), *listing.failed.values()):
        print_message(f"rigflow: {message}.")
    return listing.paths
