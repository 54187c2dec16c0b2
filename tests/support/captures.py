"""Frame ranges of real captures, for the benchmarks."""

from functools import cache

import numpy as np

from rigflow.progress import ignore_progress
from rigflow.training.library import read_library


@cache
def read_valid_runs(directory):
    """Return (motion, fps) for each human run without capture faults, downsampled to about 30 fps."""
    runs = read_library(
        sorted(path for path in directory.rglob("*.bvh") if path.parent.name != "dog"), ignore_progress
    ).runs
    return [(run.motion[:: (stride := max(round(run.fps / 30), 1))], run.fps / stride) for run in runs]


def draw_frame_ranges(directory, count, frames, seed=0):
    """Return `count` (motion, fps) pairs of `frames` frames, sampled uniformly over the captures' duration."""
    runs = [
        (motion, fps)
        for motion, fps in read_valid_runs(directory)
        if len(motion.root) >= frames and (fps >= 20 or frames == 1)
    ]
    rng, seconds = np.random.default_rng(seed), np.array([len(motion.root) / fps for motion, fps in runs])
    chosen = [runs[run] for run in rng.choice(len(runs), count, p=seconds / seconds.sum())]
    return [
        (motion[(start := rng.integers(len(motion.root) - frames + 1)) : start + frames], fps) for motion, fps in chosen
    ]
