"""rigflow convert and rigflow reduce, which write the same motion in another form."""

import rigflow
from rigflow.cli.options import Animation, BodyModel, BoneMapFile, Device, Format, Output, Source, Tolerance
from rigflow.cli.takes import process_takes
from rigflow_protocol.bone_map import read_bone_map


def convert(
    source: Source, output: Output, to: Format = None, animation: Animation = None, body_model: BodyModel = None
) -> None:
    """Write a take in another format, or a directory of takes as the named animations of one file."""
    process_takes(source, output, lambda clip, _: clip, "Converted", [], to, animation, body_model)


def reduce(
    source: Source,
    output: Output,
    tolerance: Tolerance = 0.01,
    to: Format = None,
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    body_model: BodyModel = None,
    device: Device = None,
) -> None:
    """Write glTF or FBX with as few keys as the tolerance allows."""
    corrections = read_bone_map(bone_map) if bone_map else None
    process_takes(
        source,
        output,
        lambda clip, _: rigflow.reduce_keys(clip, tolerance, bone_map=corrections, device=device),
        "Reduced",
        [tolerance, corrections],
        to,
        animation,
        body_model,
        inputs=[bone_map],
    )
