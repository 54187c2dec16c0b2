"""Cleaning of whole segments, at any frame rate and with gaps, by a `Cleaner` of windows."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rigflow.denoising.analysis.cuts import find_root_leaps
from rigflow.denoising.resampling import MODEL_FPS, resample_for_model
from rigflow.denoising.windows import BATCH, Cleaned, Cleaner, Segment, clean_windows
from rigflow.geometry import series
from rigflow.models.motion_prior import Hints
from rigflow.motion.canonical import Motion
from rigflow.progress import Progress

MAX_FILL_SECONDS = 4  # for the hips; beyond it the prior is no better than linear interpolation. Limbs have no limit


def clean_motion(
    cleaner: Cleaner, motion: Motion, hints: Hints, fps: float, device: torch.device, progress: Progress
) -> Cleaned:
    """Clean one take without a diagnosis. Only root steps are factored out, and restored afterwards."""
    root_offset = find_root_leaps(motion.root, fps).steps.cumsum(0)
    segment = Segment(replace(motion, root=motion.root - root_offset), hints)
    ((motion, contact),) = clean_segments(cleaner, [segment], fps, device, progress)
    return Cleaned(replace(motion, root=motion.root + root_offset), contact)


def clean_segments(
    cleaner: Cleaner,
    segments: Sequence[Segment],
    fps: float,
    device: torch.device,
    progress: Progress,
    batch: int = BATCH,
) -> list[Cleaned]:
    """Clean each segment independently, with their windows in shared batches."""
    resampled = [resample_for_model(segment, fps) for segment in segments]
    results = clean_windows(
        cleaner, [_fill_gaps_with_holds(segment) for segment, _ in resampled], device, progress, batch
    )
    return [restore(result) for (_, restore), result in zip(resampled, results, strict=True)]


def measure_gap_lengths(missing: Tensor) -> Tensor:
    """Return the length in frames of the gap that contains each entry of `missing`, shape (frames, parts)."""
    previous, following = _find_known_neighbours(missing)
    return (following - previous - 1).clamp(min=0)


def _find_known_neighbours(missing: Tensor) -> tuple[Tensor, Tensor]:
    previous, following = series.find_known_neighbours(~missing.T)
    return previous.T, following.T


def _fill_gaps_with_holds(segment: Segment) -> Segment:
    """Return `segment` with gaps encoded as in training: flagged, and holding the last known value."""
    motion, missing = segment.motion, segment.hints.missing
    if not missing.any():
        return segment
    previous, following = _find_known_neighbours(missing)
    lengths = following - previous - 1
    too_long = lengths > 1.4 * MAX_FILL_SECONDS * MODEL_FPS  # the model's rate is up to 1.4 times MODEL_FPS
    flagged = missing & (lengths < len(missing)) & ~too_long[:, :1]
    flagged[:, -1] &= ~too_long[:, -1]
    source_frames = torch.where(
        flagged, torch.where(previous < 0, following, previous), torch.arange(len(missing))[:, None]
    )
    held = motion.with_channels(motion.channels().take_along_dim(source_frames[..., None], 0))
    return Segment(held, replace(segment.hints, missing=flagged))
