"""Clean Motion."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from rigflow.denoising import paper
from rigflow.denoising.analysis.diagnosis import Diagnosis, describe_take, diagnose_take
from rigflow.denoising.fingers import clean_fingers, list_animated_hands
from rigflow.denoising.pipeline import clean_diagnosed
from rigflow.denoising.pose_repair import repair_impossible_joints
from rigflow.denoising.segments import clean_segments
from rigflow.denoising.selection import add_context, process_sections, splice, validate_frame_range
from rigflow.denoising.window_solver import CLEANING_SETTINGS, solve_windows
from rigflow.denoising.windows import BATCH, Cleaned, Segment
from rigflow.errors import RigFlowError
from rigflow.formats.assets.editing import snap_to_keys
from rigflow.formats.clips import load_mesh
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.conversion import from_body
from rigflow.mapping.take import Take, prepare_take
from rigflow.mapping.unmapped_bones import despike_bone
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.hand_prior import HandPrior
from rigflow.models.motion_prior import Hints, MotionPrior
from rigflow.models.pose_prior import PosePrior
from rigflow.motion.clip import Clip
from rigflow.motion.contacts import contacts_to_masks
from rigflow.progress import Progress, ignore_progress
from rigflow.retargeting.arms import resolve_collisions
from rigflow.solve.contact_locking import lock_contacts
from rigflow_protocol.contacts import Contact

log = logging.getLogger(__name__)

MIN_FPS = 8  # below this, ordinary movement between two frames looks like a pop
_HAND_PROGRESS = 0.12  # the fraction of the progress for each hand


@dataclass(frozen=True)
class CleanOptions:
    """The arguments of `clean`."""

    strength: float = 1.0
    frames: tuple[int, int] | None = None
    bones: Sequence[str] | None = None
    smooth_others: bool = False
    keep_steps: bool = False
    contacts: Sequence[Contact] = ()
    method: str = "rigflow"
    avoid_collisions: bool = False
    fingers: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.strength <= 2:
            raise RigFlowError(f"strength is {self.strength}; give a number from 0 to 2")
        if self.method not in ("rigflow", "paper"):
            raise RigFlowError(f"there is no method {self.method!r}; use 'rigflow' or 'paper'")


@fall_back_to_cpu
def clean(
    clip: Clip,
    *,
    strength: float = 1.0,
    frames: tuple[int, int] | None = None,
    bones: Sequence[str] | None = None,
    fingers: bool = True,
    smooth_others: bool = False,
    keep_steps: bool = False,
    avoid_collisions: bool = False,
    contacts: Sequence[Contact] = (),
    bone_map: BoneMap | None = None,
    method: Literal["rigflow", "paper"] = "rigflow",
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """A new clip without jitter, pops, flips, frozen or impossible limbs, gaps and drift. Valid motion is unchanged.

    Args:
        strength: 0 changes nothing. Below 1, some noise is kept; from 1 to 2, the result is smoothed further.
        frames: Change only the frames from A up to, but not including, B.
        bones: Change only these bones.
        fingers: Clean the fingers too. If false, they count as bones outside the bone map.
        smooth_others: Also smooth the bones outside the bone map, such as a tail.
        keep_steps: A bone that repeats its pose is stepped on purpose: its samples are cleaned, and stay stepped.
        avoid_collisions: Also move the arms out of the body: its file's mesh, or else a slim person's.
        contacts: Corrections to the prior's. Those that are planted are locked exactly, and the others may slide.
        bone_map: Corrections to the automatic mapping, from joint names to bone names.
        method: "paper" runs PoseD-Flow's own denoising instead, as a baseline. It is very slow, and ignores strength.
        weights: A file made by `rigflow train`, or a list with one of each kind, instead of the shipped priors.
        device: "cuda", "mps" or "cpu"; by default the first of them that is available.
    """
    progress(0, "Reading the rig")
    take = prepare_take(clip, bone_map)
    options = CleanOptions(
        strength, frames, bones, smooth_others, keep_steps, contacts, method, avoid_collisions, fingers
    )
    kinds = (PosePrior,) if method == "paper" else (MotionPrior, PosePrior, HandPrior)
    context = Context(device, progress, dict.fromkeys(kinds, weights))
    result = clean_take(take, options, context)[0]
    result = result if frames else snap_to_keys(result)
    for note in describe_take(take, keep_steps) if strength and method == "rigflow" else ():
        log.info("%s: %s.", clip.path or "rigflow", note)
    return result


@torch.no_grad()
def clean_take(take: Take, options: CleanOptions, context: Context) -> tuple[Clip, Tensor]:
    """Return the cleaned clip, and the contact probabilities (frames, SUPPORTS), which are NaN where not computed."""
    clip, binding, original = take.clip, take.binding, take.original
    span = validate_frame_range(options.frames, len(original))
    bones = [clip.skeleton.index(name) for name in (clip.skeleton.labels if options.bones is None else options.bones)]
    planted, free = (
        mask[take.calibration_frame_count :] for mask in contacts_to_masks(options.contacts, len(original))
    )
    take.require_animation()
    probabilities = torch.full(planted.shape, torch.nan)
    if not options.strength:
        context.progress(1, "Done")
        return original.copy(), probabilities
    if clip.fps < MIN_FPS:
        raise RigFlowError(
            f"the take has {clip.fps:g} fps, and cleaning needs {MIN_FPS} or more; export it at a higher rate"
        )
    hands = list_animated_hands(take) if options.fingers and options.method == "rigflow" else []
    hands = [hand for hand in hands if {*hand.finger_bones} & {*bones}]
    mapped = {*binding.chain, *(bone for hand in hands for bone in hand.finger_bones)}
    unmapped = [
        bone for bone in bones if options.smooth_others and binding.rig.has_rotation[bone] and bone not in mapped
    ]
    step_bounds = [1 - _HAND_PROGRESS * count for count in range(len(hands), -1, -1)]

    def clean_section(frames: slice, progress: Progress) -> Clip:
        hints = Hints(take.missing[frames], free[frames])
        section_context = replace(context, progress=progress)
        body_context = section_context.scale_progress(0, step_bounds[0])
        motion, probabilities[frames] = _denoise(take, frames, hints, options, body_context)
        section = from_body(clip[frames], binding, motion)
        for hand, bounds in zip(hands, pairwise(step_bounds), strict=True):
            section = clean_fingers(
                take, frames, section, hand, options.strength, section_context.scale_progress(*bounds)
            )
        if planted[frames].any():
            section = lock_contacts(section, binding, planted[frames])
        return section.with_bones({bone: despike_bone(section.local(bone), clip.fps) for bone in unmapped})

    # Before the result is allocated, which lowers the peak memory of a long take.
    diagnosis = diagnose_take(take) if options.method == "rigflow" else None
    result = process_sections(take, add_context(take, span), clean_section, context.scale_progress(0.05, 0.95).progress)
    if options.avoid_collisions:
        start = take.calibration_frame_count
        result = result.with_frames(start, resolve_collisions(result[start:], binding, load_mesh(clip)))
    if diagnosis is not None:
        result = _keep_repeats(take, result, diagnosis, options.keep_steps)
    context.progress(1, "Done")
    return splice(take, result, span, bones), probabilities


def _denoise(take: Take, frames: slice, hints: Hints, options: CleanOptions, context: Context) -> Cleaned:
    motion, fps = take.motion[frames], take.clip.fps
    solve_segments = partial(clean_segments, fps=fps, device=context.device, progress=context.progress)
    if options.method == "paper":  # one window at a time, as its gradient holds a hundred steps in memory
        solver = partial(paper.denoise, context.load_model(PosePrior), paper.DENOISING)
        return solve_segments(solver, [Segment(motion, hints)], batch=1)[0]
    solver = partial(
        solve_windows, context.load_model(MotionPrior), CLEANING_SETTINGS, options.strength, symmetric=True
    )
    repair = partial(repair_impossible_joints, context.load_model(PosePrior), fps=fps)
    return clean_diagnosed(
        partial(solve_segments, solver, batch=BATCH), repair, motion, hints, diagnose_take(take)[frames], fps
    )


def _keep_repeats(take: Take, result: Clip, diagnosis: Diagnosis, keep_steps: bool) -> Clip:
    """Values that repeat on purpose repeat exactly in the result: a hold, a step, or a loop's last frame."""
    if not (keep_steps or diagnosis.is_loop or diagnosis.held.any()):
        return result
    may_repeat = (diagnosis.held.numpy() | keep_steps)[:, None]
    for name in ("rotations", "translations"):
        before, after = getattr(take.clip, name), getattr(result, name)[take.calibration_frame_count :]
        repeats = may_repeat & (np.diff(before, axis=0, prepend=np.nan) == 0).all(-1)
        source = np.maximum.accumulate(np.where(repeats, 0, np.arange(len(before))[:, None]), 0)
        after[:] = np.take_along_axis(after, source[..., None], 0)
        if diagnosis.is_loop:
            closed = (before[-1] == before[0]).all(-1)
            after[-1, closed] = after[0, closed]
    return result
