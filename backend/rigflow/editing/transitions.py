"""The generation of a transition by the prior, with its contacts held."""

import torch
from torch import Tensor

from rigflow.denoising.inpainting import inpaint_motion
from rigflow.editing.contacts import find_still_contacts
from rigflow.editing.seams import compute_ease, concatenate_clips, from_channels, smooth_seam, to_channels
from rigflow.geometry import series
from rigflow.mapping.binding import Binding
from rigflow.mapping.conversion import from_body, to_body
from rigflow.models.context import Context
from rigflow.motion.canonical import PARTS
from rigflow.motion.clip import Clip
from rigflow.solve.contact_locking import lock_contacts

_CONTEXT_SECONDS, _HOLD_SECONDS = 2.0, 0.3


def generate_transition(clip: Clip, binding: Binding, frames: range, context: Context) -> Clip:
    """Return `clip` with the body generated on `frames`. Frames more than _CONTEXT_SECONDS from them do not change."""
    margin = round(_CONTEXT_SECONDS * clip.fps)
    start = max(frames.start - margin, 0)
    section, inside = clip[start : frames.stop + margin], slice(frames.start - start, frames.stop - start)
    section = smooth_seam(section, (inside.start + inside.stop) // 2)  # for the bones that the prior does not generate
    missing = torch.zeros(len(section), PARTS, dtype=torch.bool)
    missing[inside] = True
    motion = inpaint_motion(to_body(section, binding), missing, clip.fps, 0, context.scale_progress(0, 0.5))
    section = from_body(section, binding, motion)
    for frame in (inside.start - 1, inside.stop):
        section = smooth_seam(section, frame)

    hold = round(_HOLD_SECONDS * clip.fps)
    held = slice(max(inside.start - hold, 0), inside.stop + hold)
    planted = _select_contacts(find_still_contacts(motion, clip.fps, context.scale_progress(0.5, 0.7)), held)
    locked = lock_contacts(section, binding, planted, context.scale_progress(0.7, 1).progress)
    indices = torch.arange(len(section))
    weights = torch.ones(len(section))
    if start > 0:
        weights *= compute_ease(indices / held.start)
    if start + len(section) < len(clip):
        weights *= compute_ease(indices.flip(0) / (len(section) - held.stop))
    return concatenate_clips([clip.with_frames(start, _crossfade_clips(section, locked, weights))])


def _select_contacts(planted: Tensor, frames: slice) -> Tensor:
    """Return the contacts of `planted` that overlap `frames`."""
    selected = torch.zeros_like(planted)
    for point, mask in enumerate(planted.T):
        for span in series.find_spans(mask):
            selected[span, point] = span.start < frames.stop and span.stop > frames.start
    return selected


def _crossfade_clips(first: Clip, second: Clip, weights: Tensor) -> Clip:
    """Return `first` where `weights` (frames,) is 0, and `second`, a slightly changed version, where it is 1."""
    return from_channels(first, to_channels(first).lerp(to_channels(second), weights[:, None, None]))
