"""Options that several commands take."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rigflow.cli.destinations import parse_output
from rigflow.errors import RigFlowError

Device = Annotated[str | None, Option(help="cuda, mps or cpu. By default, the first of them that is available.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Weights = Annotated[
    list[Path] | None, Option(help="A file made by rigflow train, instead of the shipped one. Repeat it for each kind.")
]
BoneMapFile = Annotated[Path | None, Option("--map", help="A bone map file, to correct the automatic mapping.")]
BodyModel = Annotated[
    Path | None,
    Option(
        envvar="RIGFLOW_BODY_MODEL",
        help="For SMPL motion in .npz files: your SMPL-H or SMPL-X model's file or directory.",
    ),
]
Source = Annotated[Path, Argument(metavar="SRC", help="A BVH, FBX, glTF or AMASS .npz file, or a directory of them.")]
Output = Annotated[
    Path,
    Option(
        "--output",
        "-o",
        parser=parse_output,
        metavar="PATH",
        help="The file to write, or a directory to write the same names into.",
    ),
]
Animation = Annotated[str | None, Option(metavar="NAME", help="Only this animation of a glTF or FBX file.")]
Format = Annotated[
    str | None, Option(metavar="FORMAT", help="The format of a directory's results: bvh, fbx, glb, gltf, trc or csv.")
]
Tolerance = Annotated[float, Option(help="How far any joint may move, in metres on a body of ordinary size.")]
Frames = Annotated[
    str | None, Option(metavar="A:B", help="Change only these frames. They count from 0, and B is excluded.")
]
Bones = Annotated[list[str] | None, Option("--bones", "--bone", metavar="NAME...", help="Change only these bones.")]
ExtraBones = Annotated[list[str] | None, Argument(hidden=True, metavar="")]  # the names after the first of --bones


def parse_bones(bones: list[str] | None, extra_bones: list[str] | None) -> list[str] | None:
    if extra_bones and not bones:
        raise RigFlowError(f"{extra_bones[0]!r} is not an option; give one file or directory, and bones after --bones")
    return [*bones, *(extra_bones or ())] if bones else None


def parse_frames(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    start, _, stop = text.partition(":")
    if not (start.isdecimal() and stop.isdecimal()):
        raise RigFlowError(f"--frames is {text!r}; give two frame numbers, such as 10:50")
    return int(start), int(stop)


def parse_vector(option: str, text: str, size: int = 3) -> list[float]:
    with suppress(ValueError):
        if len(values := [float(value) for value in text.split(",")]) == size:
            return values
    raise RigFlowError(f"{option} has {text!r}; give {size} numbers between commas")
