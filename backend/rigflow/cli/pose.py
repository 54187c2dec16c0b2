"""rigflow pose."""

from typing import Annotated, Any

from typer import Option

import rigflow
from rigflow.cli.options import Animation, BodyModel, BoneMapFile, Device, Format, Output, Source, Weights, parse_vector
from rigflow.cli.takes import process_takes
from rigflow.errors import RigFlowError
from rigflow_protocol.bone_map import read_bone_map


def pose(
    source: Source,
    output: Output,
    frame: Annotated[int, Option(min=0, help="The frame to pose. Frames count from 0.")] = 0,
    target: Annotated[
        list[str] | None, Option(metavar="NAME=X,Y,Z", help="A joint's world position, in the file's units. Repeat it.")
    ] = None,
    orientation: Annotated[
        list[str] | None, Option(metavar="NAME=W,X,Y,Z", help="A bone's world rotation, as a quaternion.")
    ] = None,
    pole: Annotated[list[str] | None, Option(metavar="NAME=X,Y,Z", help="Where an elbow or a knee points.")] = None,
    look_at: Annotated[str | None, Option(metavar="X,Y,Z", help="What the head faces.")] = None,
    keep: Annotated[float, Option(min=0, max=1, help="0 discards the frame's pose, except for its root.")] = 1.0,
    hold: Annotated[list[str] | None, Option(metavar="NAME", help="A bone that keeps its rotation. Repeat it.")] = None,
    variation: Annotated[int, Option(min=0, help="0 is the most likely pose, and any other number a random seed.")] = 0,
    floor: Annotated[bool, Option(help="Keep the body above the floor.")] = True,
    floor_height: Annotated[
        float | None, Option(help="In the file's units. By default, where the take stands.")
    ] = None,
    balance: Annotated[bool, Option(help="Keep a standing body's centre of mass over its feet.")] = True,
    avoid_collisions: Annotated[bool, Option(help="Keep the limbs out of the body and of each other.")] = True,
    to: Format = None,
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    weights: Weights = None,
    body_model: BodyModel = None,
    device: Device = None,
) -> None:
    """Change one frame to a natural pose that meets some targets."""
    if keep == 1 and not (target or orientation or pole or look_at):
        raise RigFlowError("there is nothing to pose; give --target, --orientation, --pole, --look-at or --keep 0")
    options: dict[str, Any] = {
        "frame": frame,
        "targets": _parse_named_vectors("--target", target),
        "orientations": _parse_named_vectors("--orientation", orientation, size=4),
        "poles": _parse_named_vectors("--pole", pole),
        "look_at": None if look_at is None else parse_vector("--look-at", look_at),
        "keep": keep,
        "hold": hold or (),
        "variation": variation,
        "floor": floor,
        "floor_height": floor_height,
        "balance": balance,
        "avoid_collisions": avoid_collisions,
        "bone_map": read_bone_map(bone_map) if bone_map else None,
        "device": device,
        "weights": weights,
    }
    inputs = (bone_map, *(weights or ()))
    process_takes(
        source,
        output,
        lambda clip, _: rigflow.pose(clip, **options),
        "Posed",
        options,
        to,
        animation,
        body_model,
        inputs,
    )


def _parse_named_vectors(option: str, texts: list[str] | None, size: int = 3) -> dict[str, list[float]]:
    if unnamed := [text for text in texts or () if "=" not in text]:
        raise RigFlowError(f"{option} is {unnamed[0]!r}; give a name and numbers, such as LeftHand=30,140,20")
    return {name: parse_vector(option, values, size) for name, values in (text.rsplit("=", 1) for text in texts or ())}
