"""The height of a take's floor, once its tilt and drift are removed."""

import torch
from torch import Tensor

from rigflow.geometry import series
from rigflow.grounding.supports import SOLE_COUNT, Supports

_MIN_LEVEL_SECONDS, _MIN_STEP_METRES = 0.2, 0.07
_MIN_LEVEL_FRACTION, _NOISE_FACTOR, _MAX_TRACKING_ERROR = 0.2, 15, 0.12
_SOLE_MARGIN, _MIN_SOLE_FRACTION = 0.05, 0.1
_QUANTILES = torch.tensor([0.04, 0.4])
_MAX_PENETRATION, _MAX_LIFT = 0.015, 0.03  # of the lowest contacts, and of a typical one to achieve that


def find_floor_height(supports: Supports, levels: Tensor, is_level: bool) -> tuple[float, float]:
    """Return the height of the lowest of `levels` (frames,), and the height above it of the first one.

    Unless the ground `is_level` between its steps, the lowest contact counts and not a typical one.
    """
    heights, min_count = supports.heights, round(_MIN_LEVEL_SECONDS * supports.fps) + 1
    lowest, soles = heights.amin(1), heights[:, :SOLE_COUNT].amin(1)
    counts, candidates = levels[levels >= 0].bincount(), []
    for level in (counts >= min(min_count, int(counts.max()))).nonzero()[:, 0].tolist():
        # The soles' positions are known better than the skin's.
        on_level = levels == level
        on_soles = on_level & (soles < lowest + _SOLE_MARGIN)
        values = soles[on_soles] if on_soles.sum() > _MIN_SOLE_FRACTION * on_level.sum() else lowest[on_level]
        low, typical = values.quantile(_QUANTILES).tolist()
        height = max(min(typical, low + _MAX_PENETRATION), typical - _MAX_LIFT)
        candidates.append((int(counts[level]), height))
    # A brief level that is only a little lower than the main one is a tracking error.
    min_brief_step = min(_MIN_STEP_METRES + _NOISE_FACTOR * supports.noise, _MAX_TRACKING_ERROR)
    main_height = max(candidates)[1]
    floor_height = min(
        height
        for count, height in candidates
        if count > _MIN_LEVEL_FRACTION * counts.max() or height < main_height - min_brief_step
    )
    if not is_level:
        floor_height = float(series.running_median(lowest[levels >= 0], min_count // 3).min())
    start_height = float(lowest[levels >= 0][:min_count].median()) - floor_height
    return floor_height, start_height * (start_height > _MIN_STEP_METRES)
