"""Restriction of a job's result to selected frames and bones."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch

from rigflow.errors import RigFlowError
from rigflow.geometry import so3
from rigflow.mapping.take import MIN_FRAMES, Take
from rigflow.motion.clip import Clip
from rigflow.progress import Progress, scale_progress

_BLEND_SECONDS = 0.25
_CONTEXT_SECONDS = 3
_SECTION_FRAMES = 30_000  # frames


def validate_frame_range(frames: tuple[int, int] | None, length: int) -> range:
    start, stop = frames or (0, length)
    if not 0 <= start < stop <= length:
        raise RigFlowError(f"frames {start}:{stop} are not in the clip; give a range within 0:{length}")
    return range(start, stop)


def add_context(take: Take, frames: range) -> slice:
    """Return the frames of the take's motion that the prior needs as input for `frames` of the gap-filled clip."""
    margin = max(round(_CONTEXT_SECONDS * take.gap_filled_clip.fps), MIN_FRAMES)
    return slice(
        max(frames.start - take.calibration_frame_count - margin, 0),
        max(frames.stop - take.calibration_frame_count, 0) + margin,
    )


def process_sections(take: Take, frames: slice, process: Callable[[slice, Progress], Clip], progress: Progress) -> Clip:
    """Return the gap-filled clip with `frames` replaced by `process`, which runs in sections to bound memory."""
    gap_filled, (start, stop, _) = take.gap_filled_clip, frames.indices(len(take.clip))
    count, overlap = (
        math.ceil((stop - start) / _SECTION_FRAMES),
        min(round(3 * _CONTEXT_SECONDS * gap_filled.fps), _SECTION_FRAMES // 4),
    )
    result = gap_filled.copy()
    for section, (first, last) in enumerate(pairwise(np.linspace(start, stop, count + 1).astype(int).tolist())):
        overlap_count = overlap if section else 0
        part = process(
            slice(first - overlap_count, last), scale_progress(progress, section / count, (section + 1) / count)
        )
        # The outer thirds of the overlap are context only, and the sections crossfade in the middle third.
        blend_weight = np.interp(np.arange(overlap_count), [overlap_count / 3 - 1, 2 * overlap_count / 3], [0, 1])[
            :, None, None
        ]
        destination = result[take.calibration_frame_count + first - overlap_count : take.calibration_frame_count + last]
        signs = np.sign((destination.rotations[:overlap_count] * part.rotations[:overlap_count]).sum(-1, keepdims=True))
        for old, new, sign in (
            (destination.rotations, part.rotations, signs),
            (destination.translations, part.translations, 1),
        ):
            old[:overlap_count] += blend_weight * (sign * new[:overlap_count] - old[:overlap_count])
            old[overlap_count:] = new[overlap_count:]
    return result


def splice(take: Take, result: Clip, frames: range, bones: Sequence[int]) -> Clip:
    """Return `result` on `frames` and `bones`, and the original clip elsewhere.

    The result is offset to meet the frames just outside the range. If those are valid the offset is zero, so a
    fault at the very edge of the range is still repaired in full.
    """
    original, gap_filled = take.original, take.gap_filled_clip
    if len(frames) == len(result) and len(set(bones)) == len(result.skeleton.names):
        return result
    inside, bone_indices = slice(frames.start, frames.stop), list(bones)
    rotations, translations = result.rotations[inside, bone_indices], result.translations[inside, bone_indices]
    blend_length = max(min(round(_BLEND_SECONDS * result.fps), len(frames) // 2), 1)
    fade = (
        np.cos(0.5 * np.pi * np.arange(1, blend_length + 1, dtype=np.float32) / (blend_length + 1))[:, None, None] ** 2
    )
    for outside, edge_frames in (
        (frames.start - 1, np.arange(blend_length)),
        (frames.stop, -1 - np.arange(blend_length)),
    ):
        if 0 <= outside < len(result):
            cleaned, boundary, edge_rotations = (
                so3.from_wxyz(torch.tensor(q))
                for q in (
                    result.rotations[outside, bone_indices],
                    gap_filled.rotations[outside, bone_indices],
                    rotations[edge_frames],
                )
            )
            offset = torch.from_numpy(fade) * so3.log(cleaned.mT @ boundary)
            adjusted = so3.to_wxyz(edge_rotations @ so3.exp(offset)).numpy()
            adjusted = np.where((adjusted * rotations[edge_frames]).sum(-1, keepdims=True) < 0, -adjusted, adjusted)
            rotations[edge_frames] = np.where(
                (offset.norm(dim=-1, keepdim=True) > 1e-5).numpy(), adjusted, rotations[edge_frames]
            )
            translations[edge_frames] += fade * (
                gap_filled.translations[outside, bone_indices] - result.translations[outside, bone_indices]
            )
    spliced = original.copy()
    spliced.rotations[inside, bone_indices], spliced.translations[inside, bone_indices] = rotations, translations
    return spliced
