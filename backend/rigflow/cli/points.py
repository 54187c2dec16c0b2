"""rigflow lift and rigflow fit."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import rigflow
from rigflow.cli.console import CLIP_SUFFIXES, print_message, show_progress
from rigflow.cli.options import BodyModel, BoneMapFile, Device, Weights
from rigflow.errors import RigFlowError
from rigflow.files import check_overwrite
from rigflow_protocol.bone_map import read_bone_map
from rigflow_protocol.openpose import find_calibration, frame_files, list_cameras

_OUTPUT_SUFFIXES = (*CLIP_SUFFIXES, ".trc", ".csv")
_Output = Annotated[
    Path, Option("--output", "-o", help="A BVH, glTF, FBX, TRC or CSV file, or with a body model an .npz file.")
]
_Fps = Annotated[float | None, Option(help="Frames a second. By default the file's, or else 30.")]
_Layout = Annotated[
    str | None, Option(help="The points' order, such as coco, or their names with commas. By default it is inferred.")
]
_Onto = Annotated[Path | None, Option(help="A BVH, glTF or FBX file whose skeleton is to perform the result.")]
_Person = Annotated[
    str | None,
    Option(metavar="N|all", help="Who to follow, from 1. With all, each gets a file: OUT_1.bvh, OUT_2.bvh and so on."),
]
_Calibration = Annotated[
    Path | None, Option(help="Several cameras' .qca.txt or .toml file. By default, the one in their directory.")
]


class Species(StrEnum):
    HUMAN = "human"
    QUADRUPED = "quadruped"


def lift(
    keypoints: Annotated[
        Path, Argument(help="A video, an image, a detector's file or directory, or a directory of cameras.")
    ],
    output: _Output,
    fps: _Fps = None,
    size: Annotated[str | None, Option(metavar="WxH", help="The image's size in pixels.")] = None,
    focal: Annotated[float | None, Option(help="The focal length in pixels. By default, a phone's.")] = None,
    species: Species = Species.HUMAN,
    person: _Person = None,
    layout: _Layout = None,
    still: Annotated[bool, Option("--still", help="Each frame is an independent image.")] = False,
    hypotheses: Annotated[int, Option(help="How many the lifter draws for each frame.")] = 2,
    video_model: Annotated[
        Path | None, Option(help="The directory of MediaPipe's pose model. By default it is downloaded on first use.")
    ] = None,
    calibration: _Calibration = None,
    onto: _Onto = None,
    bone_map: BoneMapFile = None,
    body_model: BodyModel = None,
    weights: Weights = None,
    device: Device = None,
) -> None:
    """Turn 2D keypoints, an image or a video into an animated skeleton."""
    width, _, height = (size or "1x1").lower().partition("x")
    if not (width.isdecimal() and height.isdecimal()):
        raise RigFlowError(f"--size is {size!r}; give the width and the height, such as 1920x1080")
    camera = {"species": species.value, "size": size and (int(width), int(height)), "focal": focal, "person": person}
    options: dict[str, Any] = {
        "fps": fps,
        "layout": layout,
        "still": still,
        "hypotheses": hypotheses,
        "weights": weights,
    }
    options |= {"calibration": calibration, "video_model": video_model, "device": device}
    _run_job("lift", keypoints, output, onto, bone_map, body_model, camera | options)


def fit(
    points: Annotated[
        Path, Argument(help="Joint positions in a TRC, C3D, CSV or NumPy file, or a directory of cameras.")
    ],
    output: _Output,
    fps: _Fps = None,
    layout: _Layout = None,
    up: Annotated[str | None, Option(help="The axis that is up, such as +Z. By default it is inferred.")] = None,
    person: _Person = None,
    calibration: _Calibration = None,
    onto: _Onto = None,
    bone_map: BoneMapFile = None,
    body_model: BodyModel = None,
    weights: Weights = None,
    device: Device = None,
) -> None:
    """Turn joint positions in space into an animated skeleton."""
    options = {"fps": fps, "layout": layout, "up": up, "person": person, "calibration": calibration}
    _run_job("fit", points, output, onto, bone_map, body_model, options | {"weights": weights, "device": device})


def _run_job(
    job: str,
    source: Path,
    output: Path,
    onto: Path | None,
    bone_map: Path | None,
    model: Path | None,
    options: dict[str, Any],
) -> None:
    if (suffix := output.suffix.lower()) not in _OUTPUT_SUFFIXES:
        raise RigFlowError(f"the output's suffix is {suffix!r}; use one of {', '.join(_OUTPUT_SUFFIXES)}")
    if (smpl := suffix == ".npz") and (onto or not model):
        raise RigFlowError(f"an .npz output needs --body-model and no --onto; or name the output {output.stem}.bvh")
    if (person := options.pop("person")) not in (None, "all") and not (person.isdecimal() and int(person)):
        raise RigFlowError(f"--person is {person!r}; give a number from 1, or all")
    inputs = [path for path in (source, onto, bone_map, model, options["calibration"]) if path]
    if person != "all":
        _check_output(output, inputs, model)
    rig = {
        "onto": onto and rigflow.load(onto),
        "bone_map": bone_map and read_bone_map(bone_map),
        "body_model": model if smpl else None,
    }
    with show_progress() as progress:
        if person == "all":
            clips = getattr(import_module(f"rigflow.jobs.{job}"), f"{job}_people")(
                source, **options, **rig, progress=progress
            )
            outputs = [output.with_stem(f"{output.stem}_{number}") for number in range(1, len(clips) + 1)]
        else:
            clips = [getattr(rigflow, job)(source, **options, **rig, person=person and int(person), progress=progress)]
            outputs = [output]
    for path in outputs:
        _check_output(path, inputs, model)
    for clip, path in zip(clips, outputs, strict=True):
        rigflow.save(clip, path)
        print_message(f"Wrote {path}")


def _list_directory_inputs(path: Path) -> list[Path]:
    return (frame_files(path) if not find_calibration(path) else []) or list_cameras(path) if path.is_dir() else []


def _check_output(output: Path, inputs: list[Path], model: Path | None) -> None:
    for path in inputs if output.exists() else ():
        # Of a directory, only frames, cameras and body models are read.
        files = path.rglob("*.npz") if path == model else _list_directory_inputs(path)
        for file in (*files, path):
            check_overwrite(file, output)
