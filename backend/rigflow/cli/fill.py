"""rigflow fill."""

from typing import Annotated, Any

from typer import Option

import rigflow
from rigflow.cli.options import (
    Animation,
    BodyModel,
    BoneMapFile,
    Bones,
    Device,
    ExtraBones,
    Format,
    Frames,
    Output,
    Source,
    Weights,
    parse_bones,
    parse_frames,
)
from rigflow.cli.takes import process_takes
from rigflow.errors import RigFlowError
from rigflow_protocol.bone_map import read_bone_map


def fill(
    source: Source,
    output: Output,
    extra_bones: ExtraBones = None,
    frames: Frames = None,
    bones: Bones = None,
    keys: Annotated[
        str | None, Option(metavar="A,B,...", help="Keep these frames, and regenerate those between them.")
    ] = None,
    pin: Annotated[
        list[str] | None, Option(metavar="NAME", help="A bone that stays still between keys that agree. Repeatable.")
    ] = None,
    variation: Annotated[
        int, Option(min=0, help="0 is the most likely motion, and any other number a random seed.")
    ] = 0,
    to: Format = None,
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    weights: Weights = None,
    body_model: BodyModel = None,
    device: Device = None,
) -> None:
    """Regenerate some frames and bones, ignoring their values. With no frames, bones or keys, fill the take's gaps."""
    options: dict[str, Any] = {
        "frames": parse_frames(frames),
        "bones": parse_bones(bones, extra_bones),
        "keys": _parse_keys(keys),
        "pinned": pin or [],
        "variation": variation,
        "bone_map": read_bone_map(bone_map) if bone_map else None,
        "device": device,
        "weights": weights,
    }
    process_takes(
        source,
        output,
        lambda clip, progress: rigflow.fill(clip, **options, progress=progress),
        "Filled",
        options,
        to,
        animation,
        body_model,
        (bone_map, *(weights or ())),
    )


def _parse_keys(text: str | None) -> list[int] | None:
    if text is None:
        return None
    numbers = [number.strip() for number in text.split(",")]
    if not all(number.isdecimal() for number in numbers):
        raise RigFlowError(f"--keys is {text!r}; give frame numbers with commas between them, such as 0,12,30")
    return [int(number) for number in numbers]
