"""Join: takes one after another, aligned, with generated transitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from rigflow.editing.joining import Cut, join_pair, measure_acceleration_limits
from rigflow.editing.root_bone import find_root_bone, is_animated
from rigflow.editing.seams import concatenate_clips
from rigflow.errors import RigFlowError, prefix_errors
from rigflow.jobs.resample import resample_clip
from rigflow.jobs.retarget import retarget_motion
from rigflow.jobs.root_motion import convert_root_motion
from rigflow.mapping.binding import BoneMap, bind
from rigflow.mapping.conversion import to_body
from rigflow.mapping.take import MIN_FRAMES, Take, prepare_take
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion.clip import Clip
from rigflow.progress import Progress, ignore_progress

_MAX_TRANSITION_SECONDS, _MAX_SEARCH_SECONDS = 3, 10
_MAX_OFFSET_METRES = 0.002  # between two takes' versions of a bone of the same skeleton


@dataclass(frozen=True)
class JoinOptions:
    """The arguments of `join_clips`."""

    cuts: Sequence[tuple[int, int]] | None = None
    search_seconds: float = 1.0
    transition_seconds: float | None = None


@fall_back_to_cpu
def join_clips(
    clips: Sequence[Clip],
    *,
    cuts: Sequence[tuple[int, int]] | None = None,
    search_seconds: float = 1.0,
    transition_seconds: float | None = None,
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """The takes as one, on the skeleton and at the rate of the first. Each is moved and turned to continue the last.

    Args:
        cuts: For each join, a frame of the take before it and one of the take after it. By default, their ends.
        search_seconds: How far from those frames the cut may be, to where poses and foot phase agree best.
        transition_seconds: By default, as long as the difference between the poses needs.
        bone_map: As for `clean`, and so are `weights`, `device` and `progress`.
    """
    options = JoinOptions(cuts, search_seconds, transition_seconds)
    return join_takes(clips, bone_map, options, Context(device, progress, {MotionPrior: weights}))[0]


@torch.no_grad()
def join_takes(
    clips: Sequence[Clip], bone_map: BoneMap | None, options: JoinOptions, context: Context
) -> tuple[Clip, list[tuple[range, int]]]:
    """Return the joined clip and, for each join, its generated frames and the frame at which its second take ends."""
    _validate_options(options, clips)
    takes = []
    for number, clip in enumerate(clips, 1):
        with prefix_errors(clip.path or Path(clip.name or f"take {number}")):
            takes.append(take := prepare_take(clip, bone_map))
            take.binding.require_unambiguous()
            if len(take.clip) < MIN_FRAMES:
                raise RigFlowError(f"it has only {len(take.clip)} frames; give takes of {MIN_FRAMES} frames or more")
    parts, fps = _conform_takes(takes, context), clips[0].fps
    binding = bind(concatenate_clips(parts), takes[0].binding.bone_map)
    limits = measure_acceleration_limits([to_body(part, binding).positions for part in parts], fps)

    def find_frames(index: int, is_end: bool) -> tuple[int, range]:
        """Return the preferred frame of a cut in parts[index], and the frames to search, which spare most of it."""
        take, last = takes[index], len(parts[index]) - 1
        frame = last if is_end else 0
        if options.cuts:
            given = options.cuts[index][0] if is_end else options.cuts[index - 1][1]
            frame = min(max(round((given - take.calibration_frame_count) * fps / take.clip.fps), 0), last)
        radius = min(round(options.search_seconds * fps), last // 3)
        frame = max(frame, 2) if is_end else min(frame, last - 2)
        return frame, range(max(frame - radius, 2 * is_end), min(frame + radius, last - 2 * (not is_end)) + 1)

    joined, joins = parts[0], list[tuple[range, int]]()
    for index in range(1, len(parts)):
        (left_frame, left_frames), (right_frame, right_frames) = find_frames(index - 1, True), find_frames(index, False)
        offset, earliest = len(joined) - len(parts[index - 1]), joins[-1][0].stop if joins else 0
        left_frames = range(max(left_frames.start + offset, earliest), max(left_frames.stop + offset, earliest + 1))
        cut = Cut(left_frames, right_frames, (left_frame + offset, right_frame))
        step_context = context.scale_progress((index - 1) / (len(parts) - 1), index / (len(parts) - 1))
        joined, frames = join_pair(joined, parts[index], binding, cut, limits, options.transition_seconds, step_context)
        joins.append((frames, len(joined)))
    context.progress(1, "Done")
    return clips[0].with_motion(joined.rotations, joined.translations, fps), joins


def _validate_options(options: JoinOptions, clips: Sequence[Clip]) -> None:
    if len(clips) < 2:
        raise RigFlowError(f"joining needs two takes or more, not {len(clips)}")
    if not 0 <= options.search_seconds <= _MAX_SEARCH_SECONDS:
        raise RigFlowError(f"search_seconds is {options.search_seconds:g}; give 0 to {_MAX_SEARCH_SECONDS}")
    if (seconds := options.transition_seconds) is not None and not 0 < seconds <= _MAX_TRANSITION_SECONDS:
        raise RigFlowError(f"transition_seconds is {seconds:g}; give more than 0, up to {_MAX_TRANSITION_SECONDS}")
    if options.cuts and len(options.cuts) != len(clips) - 1:
        raise RigFlowError(f"{len(clips)} takes need {len(clips) - 1} cuts, not {len(options.cuts)}")
    start = 0
    for index, (end, next_start) in enumerate(options.cuts or ()):
        if not (start < end < len(clips[index]) and 0 <= next_start < len(clips[index + 1])):
            raise RigFlowError(
                f"cut {index + 1} is {end}:{next_start}; give a frame from {start + 1} to {len(clips[index]) - 1}, "
                f"and one from 0 to {len(clips[index + 1]) - 1}"
            )
        start = next_start


def _conform_takes(takes: list[Take], context: Context) -> list[Clip]:
    """Return the takes on the skeleton and at the rate of the first. If one uses the root bone, all do."""
    first, parts = takes[0], []
    root = find_root_bone(first.clip, first.binding)
    is_same = [_has_same_skeleton(take, first) for take in takes]
    uses_root = [
        root is not None and same and is_animated(t.binding, root) for t, same in zip(takes, is_same, strict=True)
    ]
    for take, same, has_root_motion in zip(takes, is_same, uses_root, strict=True):
        clip = take.clip
        if not same:
            clip = retarget_motion(
                clip,
                first.clip,
                bone_map=take.binding.bone_map,
                onto_bone_map=first.binding.bone_map,
                weights=context.weight_paths.get(MotionPrior),
                device=context.device_name,
            )
        clip = replace(clip, skeleton=first.clip.skeleton)
        if any(uses_root) and not has_root_motion:
            clip = convert_root_motion(clip, "root_bone", bone_map=first.binding.bone_map)
        parts.append(clip if clip.fps == first.clip.fps else resample_clip(clip, first.clip.fps))
    return parts


def _has_same_skeleton(take: Take, other: Take) -> bool:
    a, b = take.clip.skeleton, other.clip.skeleton
    if (a.names, a.parents, take.binding.calibration.up_axis) != (
        b.names,
        b.parents,
        other.binding.calibration.up_axis,
    ):
        return False
    limbs = np.setdiff1d(range(len(a.names)), take.binding.rig.ancestors(take.binding.bones[0]))
    distances = np.linalg.norm(a.rest_translations - b.rest_translations, axis=1)[limbs]
    return bool(distances.max() * other.binding.calibration.metres < _MAX_OFFSET_METRES)
