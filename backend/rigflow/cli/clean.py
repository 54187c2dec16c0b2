"""rigflow clean."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import rigflow
from rigflow.cli.animation_sets import is_animation_set
from rigflow.cli.journal import FileResult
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
    Tolerance,
    Weights,
    parse_bones,
    parse_frames,
)
from rigflow.cli.pages import Pages
from rigflow.cli.retarget import OntoMapFile, load_target
from rigflow.cli.steps import Steps
from rigflow.cli.takes import process_takes
from rigflow.errors import RigFlowError
from rigflow.progress import Progress, scale_progress
from rigflow_protocol.bone_map import read_bone_map


class Method(StrEnum):
    RIGFLOW = "rigflow"
    PAPER = "paper"


def clean(
    source: Source,
    output: Output,
    extra_bones: ExtraBones = None,
    strength: Annotated[
        float, Option(min=0, max=2, help="Lower keeps some of the noise; higher smooths further.")
    ] = 1.0,
    frames: Frames = None,
    bones: Bones = None,
    fingers: Annotated[bool, Option(help="Clean the fingers too.")] = True,
    smooth_others: Annotated[
        bool, Option("--smooth-others", help="Also smooth bones outside the bone map, such as a tail.")
    ] = False,
    keep_steps: Annotated[
        bool, Option("--keep-steps", help="Repeated poses are stepped on purpose, as on twos, and stay stepped.")
    ] = False,
    avoid_collisions: Annotated[bool, Option("--avoid-collisions", help="Also move the arms out of the body.")] = False,
    lock_feet: Annotated[
        bool, Option("--lock-feet", help="Then lock the contacts exactly. With --strength 0, do only that.")
    ] = False,
    ground: Annotated[bool, Option("--ground", help="Then put the take on a level floor.")] = False,
    onto: Annotated[Path | None, Option(metavar="RIG", help="Then retarget it onto this character.")] = None,
    onto_map: OntoMapFile = None,
    fps: Annotated[float | None, Option(min=1, max=1000, help="Then resample it to this frame rate.")] = None,
    loop: Annotated[bool, Option("--loop", help="Then close its best cycle.")] = False,
    root: Annotated[
        Literal["travelling", "in-place", "root-bone"] | None, Option(help="Then convert its root motion.")
    ] = None,
    reduce: Annotated[bool, Option("--reduce", help="Write glTF or FBX with few keys.")] = False,
    tolerance: Tolerance = 0.01,
    to: Format = None,
    animation: Animation = None,
    bone_map: BoneMapFile = None,
    report: Annotated[
        Path | None,
        Option(
            help="Write a before/after page to this .html file or, for a directory, pages and an index into this one."
        ),
    ] = None,
    method: Annotated[
        Method, Option(help="paper runs PoseD-Flow's own denoising, as a slow baseline.")
    ] = Method.RIGFLOW,
    weights: Weights = None,
    body_model: BodyModel = None,
    device: Device = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Clean a directory on a Ray cluster: auto, local or its address.")
    ] = None,
) -> None:
    """Clean a take, or every take in a directory. No tuning is needed."""
    if ray:  # its workers have other working directories
        source, weights = source.absolute(), weights and [path.absolute() for path in weights]
        report, body_model = (p and p.absolute() for p in (report, body_model))
    options: dict[str, Any] = {
        "strength": strength,
        "frames": parse_frames(frames),
        "bones": parse_bones(bones, extra_bones),
        "fingers": fingers,
        "smooth_others": smooth_others,
        "keep_steps": keep_steps,
        "avoid_collisions": avoid_collisions,
        "bone_map": read_bone_map(bone_map) if bone_map else None,
        "method": method.value,
        "weights": weights,
        "device": device,
    }
    if lock_feet and bones:
        raise RigFlowError("--lock-feet moves the legs and hips, whatever --bone says; leave one of them out")
    steps = Steps(ground, lock_feet, None, fps, loop, root and root.replace("-", "_"), tolerance if reduce else None)
    pages = Pages(source, report) if report else None
    cleaner = _Cleaner(
        options,
        replace(steps, target=load_target(onto, onto_map, body_model)) if onto else steps,
        pages,
        source.is_dir() and bool(pages or not is_animation_set(source, output)),
    )
    process_takes(
        source,
        output,
        cleaner.clean_clip,
        "Cleaned",
        [options, vars(steps), report],
        to or (onto.suffix if onto else None),
        animation,
        body_model,
        (bone_map, *(weights or ()), onto, onto_map),
        cleaner.describe_results,
        cluster=ray,
        device=device,
        on_summary=partial(_write_index, pages) if pages else None,
    )


@dataclass(frozen=True)
class _Cleaner:
    options: dict[str, Any]
    steps: Steps
    pages: Pages | None
    has_summary: bool
    # Pages and quality figures show cleaning alone, since later steps change a take's frames and skeleton.
    cleaned_clips: dict["rigflow.Clip", "rigflow.Clip"] = field(default_factory=dict)

    def clean_clip(self, clip: "rigflow.Clip", progress: Progress) -> "rigflow.Clip":
        fraction = 1 if self.steps == Steps() else 0.5
        cleaned = rigflow.clean(clip, **self.options, progress=scale_progress(progress, 0, fraction))
        result = self.steps.apply(
            cleaned, self.options["frames"], self._get_common_options(), scale_progress(progress, fraction, 1)
        )
        self.cleaned_clips[clip] = result if self.steps == Steps(lock_feet=True) else cleaned
        return result

    def describe_results(self, source: Path, pairs: list[tuple["rigflow.Clip", "rigflow.Clip"]]) -> FileResult:
        from rigflow.jobs.inspect import compare_quality

        result = FileResult()
        for index, (clip, _) in enumerate(pairs):
            cleaned, row = self.cleaned_clips.pop(clip), dict[str, Any](animation=clip.name)
            if self.pages:
                page = self.pages.write_take(source, index, clip, cleaned, **self._get_common_options())
                result.attachments.append(page)
                row["page"] = self.pages.get_url(page)
            if self.has_summary:
                before, after = compare_quality(clip, cleaned, self.options["bone_map"])
                result.takes.append(row | {"quality": vars(before), "quality_after": vars(after)})
        return result

    def _get_common_options(self) -> dict[str, Any]:
        """The other jobs need only the motion prior."""
        from rigflow.models.motion_prior import MotionPrior
        from rigflow.models.weights import read_kind

        weights = [path for path in self.options["weights"] or () if read_kind(path) is MotionPrior]
        return {"bone_map": self.options["bone_map"], "device": self.options["device"], "weights": weights}


def _write_index(pages: Pages, summary: dict[str, Any]) -> None:
    files = summary["files"]
    pages.write_index([{"path": file["file"], **take} for file in files for take in file.get("takes", [file])])
