"""Real markerless errors with their ground truth: python -m tests.benchmarks.markerless.film CLIPS OUT COUNT

It renders COUNT ranges of valid motion from the BVH files under CLIPS, tracks them with MediaPipe, and writes each to
OUT/true and OUT/tracked. It needs the `markerless` extra and Mesa's EGL. Run it again to resume.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import rigflow
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.progress import ignore_progress
from rigflow.training.library import read_library
from tests.benchmarks.markerless.actor import Actor, make_camera
from tests.benchmarks.markerless.tracker import detect_landmarks, solve_motion

FRAMES = 150


def main(clips, output_directory, count):
    runs = []
    for run in read_library(sorted(clips.rglob("*.bvh")), ignore_progress).runs:
        stride = max(round(run.fps / 30), 1)
        if run.fps >= 20 and len(run.motion.root) >= FRAMES * stride:
            runs.append((run.motion[::stride], run.fps / stride))
    order = np.random.default_rng(0).permutation(len(runs))
    for index in range(count):
        name, rng = f"{index:04}.bvh", np.random.default_rng([len(runs), index])
        if (output_directory / "tracked" / name).exists():
            continue
        motion, fps = runs[order[index % len(runs)]]
        start = rng.integers(len(motion.root) - FRAMES + 1)
        actor = Actor(motion[start : start + FRAMES], rng)
        ground_truth, camera = actor.motion, make_camera(actor.motion, fps, rng)
        if (landmarks := detect_landmarks(actor.render(camera, rng))) is None:
            print(f"{name}: MediaPipe lost the actor", flush=True)
            continue
        tracked = solve_motion(*landmarks, camera, ground_truth)
        # A constant root offset is not a fault.
        tracked = replace(tracked, root=tracked.root + (ground_truth.root - tracked.root).median(0).values)
        rigflow.save(make_standard_clip(ground_truth, fps), output_directory / "true" / name)
        rigflow.save(make_standard_clip(tracked, fps), output_directory / "tracked" / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
