"""From points in space to an animated skeleton."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from rigflow.errors import RigFlowError
from rigflow.formats.body_model import find_model
from rigflow.formats.keypoints import ReadOptions
from rigflow.formats.markers import read_subjects
from rigflow.formats.people import select_person
from rigflow.formats.triangulation import triangulate_cameras
from rigflow.geometry import so3
from rigflow.jobs.sources import Source, name_source
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.calibration import AXES, AXIS_NAMES
from rigflow.mapping.take import MIN_FRAMES
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.gaussian import FPS
from rigflow.models.lifter import HumanLifter
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.motion.points import Points
from rigflow.progress import Progress, ignore_progress
from rigflow.reconstruction.hand_fitting import fit_hands
from rigflow.reconstruction.point_fitting import check_handedness, find_up_axis, fit_points, measure_leg_length
from rigflow.reconstruction.resampling import validate_rate
from rigflow.reconstruction.result import Reconstruction, build_clip, record_source
from rigflow_protocol.openpose import find_calibration

log = logging.getLogger(__name__)

_UNITS = (1, 0.01, 0.001, 0.0254)  # metres in a metre, a centimetre, a millimetre and an inch
_LEGS = (0.3, 1.2)  # metres, from a small child's to the tallest adult's


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `fit`."""

    fps: float | None = None
    layout: str | None = None
    up: str | None = None
    body_model: str | Path | None = None
    person: int | None = None
    calibration: str | Path | None = None
    video_model: str | Path | None = None
    online: bool = True  # whether the pose model may be downloaded

    def __post_init__(self) -> None:
        if self.up and self.up_axis not in AXIS_NAMES:
            raise RigFlowError(f"there is no axis {self.up!r}; use one of {', '.join(AXIS_NAMES)}")

    @property
    def up_axis(self) -> str | None:
        return self.up and self.up.upper().rjust(2, "+")


@fall_back_to_cpu
def fit(
    points: Source,
    *,
    fps: float | None = None,
    layout: str | None = None,
    up: str | None = None,
    person: int | None = None,
    calibration: str | Path | None = None,
    onto: Clip | None = None,
    bone_map: BoneMap | None = None,
    body_model: str | Path | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """A clip with the body's own proportions, in the points' own world turned Y up, in centimetres.

    Args:
        points: A TRC, C3D, CSV or NumPy file, or an array (frames, points, 3) with NaN in its gaps. Or a
            directory with the keypoints or videos of several cameras, which are triangulated.
        fps: By default the file's, or else 30.
        layout: The name of the points' order, or their names with commas between. By default it is inferred.
        up: The axis that is up, such as "+Z". By default it is inferred.
        person: Who to fit, counted from 1.
        calibration: The cameras' .qca.txt or .toml file. By default it is the one in their directory.
        onto: A clip whose skeleton is to perform the result, with `bone_map` as for `clean`.
        body_model: An SMPL-H or SMPL-X model's file or directory. The result is then SMPL motion, with fitted betas.
        weights: Files made by `rigflow train`, instead of the shipped motion prior and lifter.
    """
    context = Context(device, progress, dict.fromkeys((MotionPrior, HumanLifter), weights))
    options = FitOptions(fps, layout, up, body_model, person, calibration)
    return fit_clips(points, options, onto, bone_map, context, is_everyone=False)[0]


@fall_back_to_cpu
def fit_people(
    points: Source,
    *,
    onto: Clip | None = None,
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
    **options: Any,
) -> list[Clip]:
    """A clip for each subject, in the order of `fit`'s `person`. The other arguments are those of `fit`."""
    context = Context(device, progress, dict.fromkeys((MotionPrior, HumanLifter), weights))
    return fit_clips(points, FitOptions(**options), onto, bone_map, context, is_everyone=True)


def fit_clips(
    source: Source,
    options: FitOptions,
    onto: Clip | None,
    bone_map: BoneMap | None,
    context: Context,
    is_everyone: bool,
) -> list[Clip]:
    subjects = read_points(source, options, context.scale_progress(0, 0.1))

    def fit_person(person: int | None, part: Context) -> Reconstruction:
        return fit_subject(source, subjects, replace(options, person=person), part)

    numbers = range(1, len(subjects) + 1) if is_everyone else [options.person]
    return build_person_clips(source, numbers, fit_person, onto, bone_map, context.scale_progress(0.1, 1), 0.95)


def build_person_clips(
    source: Source,
    numbers: Sequence[int | None],
    reconstruct: Callable[[int | None, Context], Reconstruction],
    onto: Clip | None,
    bone_map: BoneMap | None,
    context: Context,
    fraction: float,
) -> list[Clip]:
    """Return a clip for each person in `numbers`. `reconstruct` takes this `fraction` of each one's progress."""
    clips = []
    for index, person in enumerate(numbers):
        part = context.scale_progress(index / len(numbers), (index + 1) / len(numbers))
        reconstruction = reconstruct(person, part.scale_progress(0, fraction))
        if reconstruction.note:
            log.info("rigflow: %s.", reconstruction.note)
        clips.append(
            record_source(build_clip(reconstruction, onto, bone_map, part.scale_progress(fraction, 1)), source)
        )
    context.progress(1, "Done")
    return clips


def read_points(source: Source, options: FitOptions, context: Context) -> list[tuple[str, Points]]:
    """Return a description and the points of each subject."""
    with name_source(source) as content:
        if isinstance(content, Path) and (calibration := options.calibration or find_calibration(content)):
            reading = ReadOptions(fps=options.fps, video_model=options.video_model, is_online=options.online)
            return triangulate_cameras(content, Path(calibration), options.layout, reading, context.progress)
        return read_subjects(content, options.layout)


@torch.no_grad()
def fit_subject(
    source: Source, subjects: list[tuple[str, Points]], options: FitOptions, context: Context
) -> Reconstruction:
    """Fit `options.person` of the `subjects` that were read from `source`."""
    axis, model = options.up_axis, find_model(options.body_model) if options.body_model else None
    with name_source(source):
        index, note = select_person([description for description, _ in subjects], options.person)
        markers = subjects[index][1].add_note(note)
        fps = validate_rate(next(rate for rate in (options.fps, markers.fps, FPS) if rate is not None))
        leg = measure_leg_length(markers)
        check_handedness(markers)
        upward = AXES[AXIS_NAMES.index(axis)] if axis else find_up_axis(markers, body.LEG_METRES / leg)
        notes = [markers.note]
        if not axis and (name := AXIS_NAMES[int((AXES @ upward).argmax())]) not in ("+Y", "+Z"):
            notes.append(f"the up axis was taken as {name}, from the posture; give it if the body lies or swims")
        rotation = so3.swing(upward, torch.eye(3)[1]).round()
        markers = markers.transform(lambda positions: positions @ rotation.T * (body.LEG_METRES / leg))
        is_animated = len(markers.positions) >= MIN_FRAMES
        # A header is used only if it gives legs that a person can have.
        legs = (leg * unit for unit in (markers.metres or 0, *_UNITS) if _LEGS[0] < leg * unit < _LEGS[1])
        scale = next(legs, body.LEG_METRES) / body.LEG_METRES
        skeleton = tuple(part / scale for part in model.offsets()) if model else ()
        rate, fraction = fps if is_animated else None, 0.6 if markers.hands else 1
        fitted = fit_points(markers, rate, context.scale_progress(0, fraction), skeleton)
        fitted, fingers = fit_hands(fitted, fitted, markers.hands, rate, context.scale_progress(fraction, 1).progress)
    return Reconstruction(fitted, fps, is_animated, True, scale, model, "; ".join(filter(None, notes)), fingers=fingers)
