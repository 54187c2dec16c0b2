"""From one camera's keypoints, an image or a video to an animated skeleton."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.formats.body_model import find_model
from rigflow.formats.keypoints import ReadOptions, convert_to_points, read_people
from rigflow.formats.people import Person, select_person
from rigflow.jobs.fit import FitOptions, build_person_clips, fit_clips
from rigflow.jobs.sources import Source, name_source
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.take import MIN_FRAMES
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.gaussian import FPS
from rigflow.models.lifter import HumanLifter, Lifter, QuadrupedLifter
from rigflow.models.motion_prior import MotionPrior
from rigflow.models.pose_prior import PosePrior
from rigflow.motion.clip import Clip
from rigflow.progress import Progress, ignore_progress
from rigflow.reconstruction.camera import estimate_relative_position
from rigflow.reconstruction.hypotheses import Sampling
from rigflow.reconstruction.lifting import lift_points
from rigflow.reconstruction.resampling import validate_rate
from rigflow.reconstruction.result import Reconstruction
from rigflow_protocol.openpose import find_calibration

MAX_HYPOTHESES = 200
_LIFTERS: dict[str, type[Lifter]] = {"human": HumanLifter, "quadruped": QuadrupedLifter}


@dataclass(frozen=True)
class LiftOptions:
    """The arguments of `lift`."""

    species: str = "human"
    fps: float | None = None
    size: tuple[float, float] | None = None
    focal: float | None = None
    layout: str | None = None
    person: int | None = None
    still: bool = False
    hypotheses: int = 2
    body_model: str | Path | None = None
    calibration: str | Path | None = None
    video_model: str | Path | None = None
    online: bool = True  # whether the pose model may be downloaded
    relative: bool = False  # start where the person is seen relative to person 1, and not at the origin

    def __post_init__(self) -> None:
        if self.species not in _LIFTERS:
            raise RigFlowError(f"there is no species {self.species!r}; use {' or '.join(_LIFTERS)}")
        if not 1 <= self.hypotheses <= MAX_HYPOTHESES:
            raise RigFlowError(f"{self.hypotheses} hypotheses were asked for; ask for 1 to {MAX_HYPOTHESES}")
        if not all(0 < number < 1e6 for number in (*(self.size or ()), self.focal) if number is not None):
            raise RigFlowError(f"size={self.size} and focal={self.focal} must be above zero, in pixels")
        if self.body_model and self.species != "human":
            raise RigFlowError("a body model is of a person; leave it out for an animal")
        if self.fps is not None:
            validate_rate(self.fps)

    @property
    def lifter_kind(self) -> type[Lifter]:
        return _LIFTERS[self.species]

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(self.size, self.fps, self.still, self.video_model, self.online)


@fall_back_to_cpu
def lift(
    keypoints: Source,
    *,
    species: Literal["human", "quadruped"] = "human",
    fps: float | None = None,
    size: tuple[float, float] | None = None,
    focal: float | None = None,
    layout: str | None = None,
    person: int | None = None,
    still: bool = False,
    hypotheses: int = 2,
    calibration: str | Path | None = None,
    video_model: str | Path | None = None,
    onto: Clip | None = None,
    bone_map: BoneMap | None = None,
    body_model: str | Path | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """A clip that stands on a level floor, with a frame for each of the keypoints'. The camera looks along -Z.

    Args:
        keypoints: A file, a directory of frames, or an array (frames, points, 2 or 3) of pixels and confidences.
            A directory of calibrated cameras is passed on to `fit`, with `calibration`.
        fps: By default the file's, or else 30.
        size: The image's width and height in pixels, and `focal` its focal length. Both are guessed if not given.
        layout: The name of the points' order, or their names with commas between. By default it is inferred.
        person: Who to follow, where 1 is the most prominent.
        still: Each frame is an independent image.
        hypotheses: How many the lifter draws for each frame.
        video_model: The directory of MediaPipe's pose model. By default it is downloaded on first use.
        onto: A clip whose skeleton is to perform the result, with `bone_map` as for `clean`.
        body_model: An SMPL-H or SMPL-X model's file or directory. The result is then SMPL motion, with fitted betas.
        weights: Files made by `rigflow train`, instead of the shipped lifter and priors.
    """
    options = LiftOptions(
        species, fps, size, focal, layout, person, still, hypotheses, body_model, calibration, video_model
    )
    return _lift_clips(keypoints, options, onto, bone_map, _make_context(options, weights, device, progress), False)[0]


@fall_back_to_cpu
def lift_people(
    keypoints: Source,
    *,
    onto: Clip | None = None,
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
    **options: Any,
) -> list[Clip]:
    """A clip for each person, in the order of `lift`'s `person`, placed relative to the first. See `lift`."""
    settings = LiftOptions(**options, relative=True)
    return _lift_clips(keypoints, settings, onto, bone_map, _make_context(settings, weights, device, progress), True)


def _make_context(options: LiftOptions, weights: Weights, device: str | None, progress: Progress) -> Context:
    priors = (MotionPrior, PosePrior) if options.species == "human" else ()
    return Context(device, progress, dict.fromkeys((options.lifter_kind, *priors), weights))


def _lift_clips(
    source: Source,
    options: LiftOptions,
    onto: Clip | None,
    bone_map: BoneMap | None,
    context: Context,
    is_everyone: bool,
) -> list[Clip]:
    if options.calibration or (isinstance(source, str | Path) and find_calibration(Path(source))):
        if options.species != "human":
            raise RigFlowError("only people are triangulated; give one camera's keypoints of the animal")
        shared = {name: value for name, value in vars(options).items() if name in vars(FitOptions())}
        return fit_clips(source, FitOptions(**shared), onto, bone_map, context, is_everyone)
    context.load_model(options.lifter_kind)  # so that unusable weights are refused before a video is read
    with name_source(source) as content:
        people = read_people(content, options.reading, context.scale_progress(0, 0.5).progress)
    lifting = context.scale_progress(0.5 if people[0].detections.load_image else 0, 1)

    def lift_one(person: int | None, part: Context) -> Reconstruction:
        return lift_person(source, people, replace(options, person=person), part)[0]

    numbers = range(1, len(people) + 1) if is_everyone else [options.person]
    return build_person_clips(source, numbers, lift_one, onto, bone_map, lifting, 0.9)


@torch.no_grad()
def lift_person(
    source: Source, people: list[Person], options: LiftOptions, context: Context
) -> tuple[Reconstruction, Tensor]:
    """Lift `options.person` of the `people` in `source`. Also return each joint's likely error in metres."""
    lifter = context.load_model(options.lifter_kind)
    model = find_model(options.body_model) if options.body_model else None
    with name_source(source):
        index, note = select_person([person.description for person in people], options.person)
        points = convert_to_points(people[index], lifter.template, options.layout, note)
        fps = validate_rate(options.fps or points.fps or FPS)
        is_animated = not options.still and len(points.positions) >= MIN_FRAMES
        fit, uncertainty, contact, fingers = lift_points(
            lifter,
            points,
            fps if is_animated else None,
            options.focal,
            Sampling(options.hypotheses),
            context,
            model.offsets() if model else (),
        )
        if options.relative and index:
            reference = convert_to_points(people[0], lifter.template, options.layout)
            fit = replace(fit, root=fit.root + estimate_relative_position(points, reference, options.focal))
    nearest = torch.cdist(lifter.template.rest_world[1], lifter.template.rest_points).argmin(1)
    reconstruction = Reconstruction(fit, fps, is_animated, False, 1.0, model, points.note, contact, fingers)
    return reconstruction, uncertainty[:, nearest]
