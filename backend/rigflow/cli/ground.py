"""rigflow ground."""

from typing import Annotated, Any, Literal

from typer import Option

import rigflow
from rigflow.cli.options import Animation, BodyModel, BoneMapFile, Format, Output, Source
from rigflow.cli.takes import process_takes
from rigflow_protocol.bone_map import read_bone_map

Choice = Literal["auto", "fix", "keep"]


def ground(
    source: Source,
    output: Output,
    tilt: Annotated[Choice, Option(help="Keep a slope as a ramp, or fix it as a tilted capture.")] = "auto",
    drift: Annotated[Choice, Option(help="Keep changes of height, as on a boat, or fix them as drift.")] = "auto",
    path: Annotated[Choice, Option(help="Keep the root's path, as on a treadmill, or rebuild it.")] = "auto",
    to: Format = None,
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    body_model: BodyModel = None,
) -> None:
    """Put a take on a level floor at height 0, and give it a root path that agrees with its feet."""
    options: dict[str, Any] = {
        "tilt": tilt,
        "drift": drift,
        "path": path,
        "bone_map": read_bone_map(bone_map) if bone_map else None,
    }
    process_takes(
        source,
        output,
        lambda clip, progress: rigflow.align_to_ground(clip, **options, progress=progress),
        "Grounded",
        options,
        to,
        animation,
        body_model,
        [bone_map],
    )
