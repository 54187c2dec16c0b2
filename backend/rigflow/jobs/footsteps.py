"""Footsteps: the times at which each foot lands and lifts."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from rigflow.denoising.contact_detection import detect_contacts
from rigflow.editing.cycles import extend_if_closed
from rigflow.editing.footsteps import Footstep, list_events
from rigflow.editing.placement import move_clip
from rigflow.editing.root_path import estimate_treadmill_path
from rigflow.files import write_atomically
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.conversion import to_body
from rigflow.mapping.take import Take, prepare_take
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion.clip import Clip
from rigflow.progress import Progress, ignore_progress

_LOOP_CONTEXT_SECONDS = 1.5


@fall_back_to_cpu
def find_footsteps(
    clip: Clip,
    *,
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> list[Footstep]:
    """The take's footstep events in order, also if it is in place. A loop's last frame has none: it is its first.

    The arguments are those of `clean`.
    """
    return find_take_footsteps(prepare_take(clip, bone_map), Context(device, progress, {MotionPrior: weights}))


@torch.no_grad()
def find_take_footsteps(take: Take, context: Context) -> list[Footstep]:
    clip, binding = take.clip, take.binding
    if not take.is_animated:
        return []
    if (placements := estimate_treadmill_path(clip, binding, torch.eye(4).double())) is not None:
        clip = move_clip(clip, binding, placements)
    extended, margin = extend_if_closed(clip, binding, _LOOP_CONTEXT_SECONDS)
    motion, offset = to_body(extended, binding), take.calibration_frame_count - margin
    return [
        Footstep(round((frame + offset) / clip.fps, 4), frame + offset, foot, event)
        for frame, foot, event in list_events(detect_contacts(motion, clip.fps, context), motion.positions)
        if 0 <= frame - margin < len(clip) - bool(margin)
    ]


def save_footsteps(footsteps: Mapping[str, Sequence[Footstep]], path: str | Path) -> None:
    """Write JSON: an object with the list of events for each animation's name."""
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_text(json.dumps(footsteps, default=asdict, indent=1) + "\n")
