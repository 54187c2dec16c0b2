"""A take's quality: one measure for each kind of defect, and one score that ranks takes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rigflow.denoising.analysis.defects import find_frame_defects, measure_footing
from rigflow.denoising.analysis.noise import measure_noise
from rigflow.mapping.take import MIN_FRAMES, Take
from rigflow.motion import body
from rigflow.motion.canonical import Motion

# The joint error in mm that one unit of each measure suggests.
_WEIGHTS = {
    "noise": 4.0,
    "foot_slide": 0.02,
    "dead_limbs": 0.2,
    "repeated_frames": 0.4,
    "dropped_frames": 0.3,
    "outliers": 0.2,
    "floor_penetration": 0.05,
    "correction": 1.0,
}
_UNITS = {"score": "", "noise": "deg", "foot_slide": "cm/s", "floor_penetration": "mm", "correction": "mm"}


@dataclass(frozen=True)
class Quality:
    """Higher is worse in every field. Lengths are those of a body of ordinary size."""

    score: float = 0.0  # the weighted norm of the others, on the scale of the mean joint error in mm
    noise: float = 0.0  # degrees of white noise about each axis, averaged over the hips and limbs
    foot_slide: float = 0.0  # cm/s, of the supporting foot
    dead_limbs: float = 0.0  # percent of the frames
    repeated_frames: float = 0.0  # percent; holds on purpose are excluded
    dropped_frames: float = 0.0  # percent: deleted, empty, or interpolated by the exporter
    outliers: float = 0.0  # percent of the frames
    floor_penetration: float = 0.0  # mm
    correction: float = 0.0  # mm that cleaning moves a joint, on average


def list_measures() -> list[tuple[str, str, str]]:
    """Return the name, the title and the unit of each field of `Quality`."""
    return [(name, name.replace("_", " ").capitalize(), _UNITS.get(name, "%")) for name in vars(Quality())]


def measure_quality(take: Take, cleaned: Motion) -> Quality:
    """Return the quality of `take`, given the result of cleaning it."""
    return _measure_motion(take.motion, cleaned, take.missing, take.gap_filled_clip.fps)


def measure_result_quality(take: Take, cleaned: Motion) -> Quality:
    """Return the quality of `cleaned`. It is not cleaned again, so its `correction` is 0."""
    return _measure_motion(cleaned, cleaned, torch.zeros_like(take.missing), take.gap_filled_clip.fps)


def _measure_motion(motion: Motion, cleaned: Motion, missing: Tensor, fps: float) -> Quality:
    if len(motion.root) < MIN_FRAMES:
        return Quality()
    positions = motion.positions
    reference = positions if cleaned is motion else cleaned.positions
    defects, joints = (
        find_frame_defects(motion, positions, missing, fps),
        [j for j in body.REQUIRED if motion.present[j]],
    )
    skipped_count, unsampled = defects.skipped.sum(), defects.interpolated | missing[:, joints].all(1)
    slide, depth = measure_footing(positions, reference, fps) if motion.present[body.FEET[0]] else (0.0, 0.0)
    measures = {
        "noise": measure_noise(motion, fps)[:, joints].mean().rad2deg(),
        "foot_slide": 100 * slide,
        "dead_limbs": 100 * defects.dead.any(1).float().mean(),
        "repeated_frames": 100 * defects.repeated.float().mean(),
        "dropped_frames": 100 * (skipped_count + unsampled.sum()) / (skipped_count + len(unsampled)),
        "outliers": 100 * defects.spikes.float().mean(),
        "floor_penetration": 1000 * depth,
        "correction": 1000 * (positions - reference)[:, motion.present].norm(dim=-1).mean(),
    }
    measures["score"] = math.hypot(*(weight * float(measures[name]) for name, weight in _WEIGHTS.items()))
    return Quality(**{name: round(float(value), 3) for name, value in measures.items()})
