"""Stairs, boxes and ledges: where the height of the support changes from one contact to the next."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from rigflow.grounding.floor_problem import FloorFit, FloorProblem
from rigflow.grounding.supports import Supports

_MIN_STEP_METRES, _STEP_SECONDS, _MIN_HEEL_FRACTION = 0.07, 0.3, 0.4
_GAP_RISE_RATE, _MAX_GAP_RISE = 0.15, 0.07  # m/s and metres


def find_segments(supports: Supports, problem: FloorProblem) -> NDArray[np.int_]:
    """Return for each frame the number of steps before it, or -1 where nothing bears weight.

    A step needs a new contact, must last, and moves the lower heel too, which a toe's tracking error does not.
    """
    samples, radius = problem.samples, max(round(_STEP_SECONDS * supports.fps), 1)
    frames, heights = samples.frames[samples.dominant], problem.compute_residuals(problem.fit_relative_heights())
    heel_heights = heights + supports.heights[frames, :2].amin(1).numpy() - samples.heights[samples.dominant]
    padded = np.pad([heights, heel_heights], ((0, 0), (radius, radius)), "reflect")
    medians = np.median(sliding_window_view(padded, radius, 1), 2)
    rises, heel_rises = (medians[:, radius + 1 : -1] - medians[:, 1 : -radius - 1]) * samples.is_switch
    # Across a flight or between brief contacts, tilt and drift can make a larger rise.
    padded_frames = np.pad(frames, radius, "edge")
    gaps = (padded_frames[2 * radius : -1] - padded_frames[1 : -2 * radius] - 2 * radius).clip(0) / supports.fps
    min_rises = _MIN_STEP_METRES + supports.noise + np.minimum(_GAP_RISE_RATE * gaps, _MAX_GAP_RISE)
    is_candidate = (np.abs(rises) > min_rises) & (heel_rises * rises > _MIN_HEEL_FRACTION * rises**2)
    strengths = np.append(0, is_candidate * np.abs(rises) * (np.abs(np.diff(heights)) + 0.01))
    segments = np.full(len(supports.root), -1)
    segments[frames] = np.cumsum((strengths > 0) & (strengths == maximum_filter1d(strengths, radius // 2 * 2 + 3)))
    return segments


def merge_segments(segments: NDArray[np.int_], fit: FloorFit, noise: float) -> NDArray[np.int_]:
    """Return `segments` with one index for all those at one height in `fit`. The longest ones define the levels."""
    heights, level_count = fit.level_heights, 0
    levels = np.full(len(heights), -1)
    for index in np.argsort(-np.bincount(segments[segments >= 0])).tolist():
        if levels[index] < 0:
            levels[(levels < 0) & (np.abs(heights - heights[index]) < _MIN_STEP_METRES + noise)] = level_count
            level_count += 1
    return np.where(segments < 0, -1, levels[segments])
