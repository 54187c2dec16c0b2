"""Restores the height and timing of jumps, which on a noisy take the prior partly attributes to root drift."""

from dataclasses import replace

import torch
from torch import Tensor

from rigflow.geometry import series
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.mass import GRAVITY

_MIN_FALL, _MIN_SECONDS, _MIN_CLEARANCE = 0.45, 0.12, 0.08  # of gravity, for this long, with the feet this high
_NOISE_SECONDS, _MARGIN_SECONDS, _DRIFT_SECONDS = 0.05, 0.4, 0.8


def restore_flight(observed: Motion, cleaned: Motion, missing: Tensor, fps: float) -> Motion:
    """Around each flight, correct the root's height only as fast as noise or as slowly as drift."""
    heights = series.gaussian_filter(observed.root[:, 1], 1.4 * _NOISE_SECONDS * fps)
    falling, margin = heights.diff(n=2) * fps**2 < -_MIN_FALL * GRAVITY, round(_MARGIN_SECONDS * fps)
    in_flight = torch.zeros(len(heights))
    for span in series.find_spans(falling, max_gap=round(_NOISE_SECONDS * fps)):
        padded_span = slice(max(span.start - margin, 0), span.stop + margin)
        if span.stop - span.start >= _MIN_SECONDS * fps and not missing[padded_span, -1].any():
            lowest = series.gaussian_filter(
                observed[padded_span].positions[:, body.FEET, 1].amin(1), _NOISE_SECONDS * fps
            )
            airborne = lowest[span.start - padded_span.start : span.stop - padded_span.start]
            in_flight[padded_span] += airborne.max() - lowest.min() > _MIN_CLEARANCE
    if not in_flight.any():
        return cleaned
    correction = (cleaned.root - observed.root)[:, 1]
    band = series.gaussian_filter(correction, _NOISE_SECONDS * fps) - series.gaussian_filter(
        correction, _DRIFT_SECONDS * fps
    )
    root = cleaned.root.clone()
    root[:, 1] -= series.gaussian_filter(in_flight.clamp(max=1), 2 * _NOISE_SECONDS * fps) * band
    return replace(cleaned, root=root)
