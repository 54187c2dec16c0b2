"""rigflow edit."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import rigflow
from rigflow.cli.options import (
    Animation,
    BodyModel,
    BoneMapFile,
    Device,
    Format,
    Frames,
    Output,
    Source,
    Weights,
    parse_frames,
    parse_vector,
)
from rigflow.cli.takes import process_takes
from rigflow.errors import RigFlowError
from rigflow_protocol.armature import MAX_FRAMES
from rigflow_protocol.bone_map import read_bone_map

_TARGET = re.compile(r"(?P<name>.+)@(?P<start>\d{1,9})(?::(?P<stop>\d{1,9}))?=(?P<position>.+)")
_METAVAR = "JOINT@FRAME=X,Y,Z"


def edit(
    source: Source,
    output: Output,
    target: Annotated[
        list[str] | None,
        Option(metavar=_METAVAR, help="A world position, in the file's units and axes. With @A:B, it is held."),
    ] = None,
    offset: Annotated[
        list[str] | None, Option(metavar=_METAVAR, help="As --target, but relative to where the joint is.")
    ] = None,
    path: Annotated[
        str | None, Option(metavar="'X,Y,Z X,Y,Z ...'", help="The points of a line for the take to travel along.")
    ] = None,
    frames: Frames = None,
    to: Format = None,
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    weights: Weights = None,
    body_model: BodyModel = None,
    device: Device = None,
) -> None:
    """Move joints on some frames, or bend the take's path. The motion around them follows, and planted feet stay."""
    if not (target or offset or path):
        raise RigFlowError("there is nothing to edit; give --target, --offset or --path")
    options: dict[str, Any] = {
        "targets": _parse_targets("--target", target or []),
        "offsets": _parse_targets("--offset", offset or []),
        "path": [parse_vector("--path", text) for text in re.sub(r",\s+", ",", path).split()] if path else None,
        "frames": parse_frames(frames),
        "bone_map": read_bone_map(bone_map) if bone_map else None,
        "device": device,
        "weights": weights,
    }
    inputs: tuple[Path | None, ...] = (bone_map, *(weights or ()))
    process_takes(
        source,
        output,
        lambda clip, progress: rigflow.edit_motion(clip, **options, progress=progress),
        "Edited",
        options,
        to,
        animation,
        body_model,
        inputs,
    )


def _parse_targets(option: str, texts: list[str]) -> dict[int, dict[str, list[float]]]:
    targets: dict[int, dict[str, list[float]]] = {}
    for text in texts:
        match = _TARGET.fullmatch(text)
        frames = range(int(match["start"]), int(match["stop"] or int(match["start"]) + 1)) if match else range(0)
        if not (match and 0 < len(frames) <= MAX_FRAMES):
            raise RigFlowError(f"{option} is {text!r}; give {_METAVAR}, such as RightHand@75=30,160,20")
        position = parse_vector(option, match["position"])
        for frame in frames:
            targets.setdefault(frame, {})[match["name"]] = position
    return targets
