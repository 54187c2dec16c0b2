"""rigflow loop, resample and footsteps."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import rigflow
from rigflow.cli.batch import process_files
from rigflow.cli.options import Animation, BodyModel, BoneMapFile, Device, Format, Output, Source, Weights, parse_frames
from rigflow.cli.takes import process_takes
from rigflow.errors import RigFlowError, prefix_errors
from rigflow.progress import Progress
from rigflow_protocol.bone_map import read_bone_map


def loop(
    source: Source,
    output: Output,
    frames: Annotated[
        str | None, Option(metavar="A:B", help="Use only these frames. They count from 0, and B is excluded.")
    ] = None,
    search: Annotated[bool, Option(help="Find the best cycle, or close all the frames just as they stand.")] = True,
    to: Format = None,
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    weights: Weights = None,
    body_model: BodyModel = None,
    device: Device = None,
) -> None:
    """Close the best cycle of a take: its last frame repeats its first, but for the root's travel."""
    options: dict[str, Any] = {
        "frames": parse_frames(frames),
        "search": search,
        "bone_map": read_bone_map(bone_map) if bone_map else None,
        "weights": weights,
        "device": device,
    }
    process_takes(
        source,
        output,
        lambda clip, progress: rigflow.make_loop(clip, **options, progress=progress),
        "Looped",
        options,
        to,
        animation,
        body_model,
        (bone_map, *(weights or ())),
        device=device,
    )


def resample(
    source: Source,
    output: Output,
    fps: Annotated[float, Option(min=1, max=1000, help="The new frame rate.")],
    to: Format = None,
    animation: Animation = None,
    body_model: BodyModel = None,
) -> None:
    """Write the same motion at another frame rate, without aliasing."""
    process_takes(
        source,
        output,
        lambda clip, _: rigflow.resample_clip(clip, fps),
        "Resampled",
        fps,
        to,
        animation,
        body_model,
    )


def footsteps(
    source: Source,
    output: Output,
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    weights: Weights = None,
    body_model: BodyModel = None,
    device: Device = None,
) -> None:
    """Write the times at which each foot lands and lifts, as JSON."""
    options: dict[str, Any] = {"bone_map": read_bone_map(bone_map) if bone_map else None, "weights": weights}

    def write_events(path: Path, destination: Path, progress: Progress) -> None:
        if destination.suffix.lower() != ".json":
            raise RigFlowError(f"{destination}: footsteps are written as JSON; name the output .json")
        clips = rigflow.load_clips(path, body_model, animation)
        with prefix_errors(path):
            events = {
                clip.name or path.stem: rigflow.find_footsteps(clip, **options, device=device, progress=progress)
                for clip in clips
            }
        rigflow.save_footsteps(events, destination)

    inputs, settings = (bone_map, *(weights or ()), body_model), [options, animation]
    process_files(
        source, output, write_events, "Listed the footsteps of", settings, inputs=inputs, output_suffix=".json"
    )
