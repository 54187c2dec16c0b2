"""Fit against a tuned low-pass filter, at 40 mm of noise: python -m tests.benchmarks.fitting [DATA [COUNT]]

COUNT ranges of three seconds from each source, at its own rate. The filter's cut-off is tuned for each source.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import rigflow
from rigflow.motion.skeleton_template import HUMAN
from rigflow.progress import ignore_progress
from rigflow.training.library import read_library
from tests.benchmarks.paper import measure_errors, measure_tuned_filter_errors
from tests.support.paths import MATERIAL, unpack_mocap

SECONDS, NOISE_METRES = 3, 0.04
LAYOUTS = {
    "12 joints": [HUMAN.parent_joints[point] for point in HUMAN.index(*HUMAN.core)],
    "22 joints": list(range(len(HUMAN.joints))),
}


def draw_takes(runs, count):
    """Return up to `count` (motion, fps) pairs, from runs of at least a second."""
    runs, rng = [run for run in runs if len(run.motion.root) >= run.fps >= 20], np.random.default_rng(0)
    lengths, takes = np.array([len(run.motion.root) for run in runs]), []
    for index in rng.choice(len(runs), count, p=lengths / lengths.sum()):
        frame_count = min(round(SECONDS * runs[index].fps), lengths[index])
        start = rng.integers(lengths[index] - frame_count + 1)
        takes.append((runs[index].motion[start : start + frame_count], runs[index].fps))
    return takes


def benchmark_source(name, runs, count):
    takes, generator = draw_takes(runs, count), torch.Generator().manual_seed(0)
    for layout, joints in LAYOUTS.items():
        ground_truths = [motion.world()[1][:, joints] for motion, _ in takes]
        noisy = [points + NOISE_METRES * torch.randn(points.shape, generator=generator) for points in ground_truths]
        clips = [rigflow.fit(points, fps=fps, up="+Y") for points, (_, fps) in zip(noisy, takes, strict=True)]
        fitted = [clip.world()[1][:, [clip.skeleton.index(HUMAN.joints[j]) for j in joints]] / 100 for clip in clips]
        ours = measure_errors(fitted, ground_truths).mean()
        peer = measure_tuned_filter_errors(noisy, takes, ground_truths).mean()
        print(f"{name}, {layout}: {ours:.1f} mm against {peer:.1f}, or {ours / peer:.2f} of it", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as unpacked, torch.no_grad():
        directory = Path(sys.argv[1]) if sys.argv[1:] else unpack_mocap(Path(unpacked), "test")
        sources = {s: sorted((directory / "test" / s).glob("*.bvh")) for s in ("cmu24", "cmu120", "o3de", "rocketbox")}
        sources["a studio in no training set"] = [MATERIAL / "samples/rigs/four_spines.bvh"]
        for name, paths in sources.items():
            benchmark_source(name, read_library(paths, ignore_progress).runs, int(sys.argv[2]) if sys.argv[2:] else 8)
