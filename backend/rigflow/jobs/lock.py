"""Lock Feet."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rigflow.denoising.contact_detection import find_contacts
from rigflow.denoising.selection import splice, validate_frame_range
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.take import Take, prepare_take
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion.clip import Clip
from rigflow.progress import Progress, ignore_progress
from rigflow.solve.contact_locking import lock_contacts
from rigflow_protocol.contacts import Contact

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LockOptions:
    """The arguments of `lock_feet`."""

    contacts: Sequence[Contact] = ()
    frames: tuple[int, int] | None = None


@fall_back_to_cpu
def lock_feet(
    clip: Clip,
    *,
    contacts: Sequence[Contact] = (),
    frames: tuple[int, int] | None = None,
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """A new clip whose planted heels, toes, hands and knees do not move at all. Nothing else is cleaned.

    `contacts` correct those that the prior finds. The other arguments are those of `clean`.
    """
    take = prepare_take(clip, bone_map)
    if take.missing.any():
        log.warning("%s: locking needs a whole body, so its gaps are interpolated linearly.", clip.path or "rigflow")
    return lock_take(take, LockOptions(contacts, frames), Context(device, progress, {MotionPrior: weights}))[0]


@torch.no_grad()
def lock_take(take: Take, options: LockOptions, context: Context) -> tuple[Clip, Tensor]:
    """Return the locked clip, and its contact mask (frames, SUPPORTS)."""
    span = validate_frame_range(options.frames, len(take.original))
    take.require_animation()
    planted = find_contacts(take, take.motion, context.scale_progress(0, 0.3), options.contacts)
    locked = take.gap_filled_clip.with_frames(
        take.calibration_frame_count,
        lock_contacts(take.clip, take.binding, planted, context.scale_progress(0.3, 0.99).progress),
    )
    context.progress(1, "Done")
    return splice(take, locked, span, take.binding.chain), planted
