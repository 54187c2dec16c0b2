"""The denoising pipeline: preprocessing according to the diagnosis, the prior, and postprocessing."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from rigflow.denoising.analysis.buzz import remove_buzz
from rigflow.denoising.analysis.clock import remove_clock_jitter
from rigflow.denoising.analysis.diagnosis import Diagnosis
from rigflow.denoising.analysis.floor import keep_above_floor
from rigflow.denoising.analysis.noise import measure_noise
from rigflow.denoising.analysis.offsets import remove_offsets
from rigflow.denoising.analysis.packets import reorder_frames
from rigflow.denoising.analysis.repeats import interpolate_frames
from rigflow.denoising.chest_orientation import restore_chest_orientation
from rigflow.denoising.dead_zone import is_short_clean_root, limit_corrections
from rigflow.denoising.flight import restore_flight
from rigflow.denoising.limb_directions import restore_limb_directions
from rigflow.denoising.loops import unroll_loop
from rigflow.denoising.windows import Cleaned, Segment
from rigflow.mapping.take import MIN_FRAMES
from rigflow.models.motion_prior import Hints
from rigflow.motion.canonical import Motion

SegmentCleaner = Callable[[list[Segment]], list[Cleaned]]


def clean_diagnosed(
    clean: SegmentCleaner,
    repair_poses: Callable[[Motion], Motion],
    motion: Motion,
    hints: Hints,
    diagnosis: Diagnosis,
    fps: float,
) -> Cleaned:
    """Interpolate lost frames, factor out holds, root steps and floor motion, and clean each take between cuts."""
    missing = hints.missing | diagnosis.stalled[:, None]
    missing[:, -1] |= diagnosis.root_excursions
    motion = interpolate_frames(reorder_frames(motion, diagnosis.frame_offsets), diagnosis.stalled, linear=True)
    root_offset = diagnosis.root_steps.cumsum(0)
    root_offset[:, 1] += diagnosis.floor_heights
    unsampled = (diagnosis.lost | diagnosis.interpolated | diagnosis.glitched)[:, None] | diagnosis.lost_samples
    motion = interpolate_frames(replace(motion, root=motion.root - root_offset), unsampled)

    # A hold is cleaned as one frame: its first or, at the take's start, its last, from which the motion continues.
    keep_mask = ~diagnosis.held
    if not keep_mask[1:2].all() or not keep_mask[0]:
        keep_mask[0], keep_mask[int(keep_mask[1:].int().argmax())] = False, True
    observed = motion[keep_mask]
    hints = replace(hints, missing=missing).map(lambda values: values[keep_mask])
    repaired = remove_buzz(observed, torch.tensor(diagnosis.buzz_hertz), fps)
    repaired = repair_poses(remove_offsets(remove_clock_jitter(repaired, diagnosis.clock_jitter, fps), fps))
    noise = measure_noise(repaired, fps)
    hints = replace(hints, noise=noise)
    cleaned, contact = clean_between_cuts(
        clean, Segment(repaired, hints), diagnosis.cuts[keep_mask], diagnosis.is_loop, fps
    )
    cleaned = restore_flight(repaired, cleaned, hints.missing, fps)
    cleaned = restore_chest_orientation(repaired, cleaned, hints.missing, fps)
    cleaned = restore_limb_directions(repaired, cleaned, hints.missing, fps)
    cleaned = keep_above_floor(repaired, cleaned, fps)
    correction = limit_corrections(repaired.compute_tangent(cleaned), hints.missing, noise, fps)
    if is_short_clean_root(repaired.root, hints.missing, noise, fps):
        correction[:, -1] = 0
    if diagnosis.is_loop:
        correction[-1] = correction[0]
    correction = observed.compute_tangent(repaired.apply_tangent(correction))

    source = (keep_mask.cumsum(0) - 1).clamp(min=0)
    result = motion.apply_tangent(correction[source])
    return Cleaned(replace(result, root=result.root + root_offset), contact[source])


def clean_between_cuts(
    clean: SegmentCleaner, full_segment: Segment, cuts: Tensor, is_loop: bool, fps: float
) -> Cleaned:
    if is_loop and len(cuts) > MIN_FRAMES:
        unrolled, close_loop = unroll_loop(full_segment, fps)
        return close_loop(clean([unrolled])[0])
    bounds = sorted({0, *cuts.nonzero()[:, 0].tolist(), len(cuts)})
    segments = [full_segment[start:stop] for start, stop in pairwise(bounds)]
    results = iter(clean([segment for segment in segments if len(segment) >= MIN_FRAMES]))
    parts = [
        next(results) if len(segment) >= MIN_FRAMES else Cleaned(segment.motion, 0.0 * segment.hints.free)
        for segment in segments
    ]
    return Cleaned(Motion.concatenate([part.motion for part in parts]), torch.cat([part.contact for part in parts]))
