"""rigflow retarget."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import rigflow
from rigflow.cli.options import Animation, BodyModel, BoneMapFile, Device, Format, Output, Source, Weights
from rigflow.cli.takes import process_takes
from rigflow.progress import Progress
from rigflow_protocol.bone_map import read_bone_map

if TYPE_CHECKING:
    from rigflow.retargeting.character import Character

OntoMapFile = Annotated[Path | None, Option(help="A bone map file, to correct the automatic mapping of RIG.")]


def retarget(
    source: Source,
    output: Output,
    onto: Annotated[Path, Option(metavar="RIG", help="The character: a BVH, FBX, glTF or VRM file.")],
    to: Format = None,
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    onto_map: OntoMapFile = None,
    weights: Weights = None,
    body_model: BodyModel = None,
    device: Device = None,
) -> None:
    """Make a character perform a take, or every take in a directory, with its contacts kept."""
    from rigflow.jobs.retarget import retarget_motion

    target, corrections = load_target(onto, onto_map, body_model), read_bone_map(bone_map) if bone_map else None

    def retarget_clip(clip: "rigflow.Clip", progress: Progress) -> "rigflow.Clip":
        return retarget_motion(clip, target, bone_map=corrections, weights=weights, device=device, progress=progress)

    inputs = [onto, bone_map, onto_map, *(weights or ())]
    process_takes(
        source, output, retarget_clip, "Retargeted", [corrections, to], to, animation, body_model, inputs, device=device
    )


def load_target(path: Path, bone_map: Path | None, body_model: Path | None) -> "Character":
    """Read and measure the character once, for any number of takes."""
    from rigflow.retargeting.files import prepare_target

    return prepare_target(rigflow.load(path, body_model), read_bone_map(bone_map) if bone_map else None)
