"""The demo's corrupted walk, and a clip's position error against the ground truth."""

from collections.abc import Sequence

import numpy as np
import torch

from rigflow.demo.walk import make_walk
from rigflow.motion.clip import Clip
from rigflow.motion.standard_skeleton import make_standard_clip, make_standard_motion
from rigflow.training.corruption import noise, outliers, stream
from rigflow.training.corruption.corrupt import corrupt_motion
from rigflow.training.corruption.plan import Fault

FAULTS = (noise.add_tracker_noise, outliers.add_pops, stream.add_freezes, noise.add_root_drift)


def make_corrupted_walk(
    seconds: float = 6, seed: int = 0, faults: Sequence[Fault] = FAULTS, fps: float = 30
) -> tuple[Clip, Clip]:
    ground_truth = make_walk(seconds, fps)
    corrupted = corrupt_motion(
        ground_truth.windows(torch.arange(len(ground_truth.root))[None]), np.random.default_rng(seed), faults
    ).motion
    return make_standard_clip(ground_truth, fps), make_standard_clip(
        make_standard_motion(corrupted.rotations[0], corrupted.root[0]), fps
    )


def measure_error_mm(clip: Clip, ground_truth: Clip) -> float:
    """Return the mean joint distance in millimetres between two clips whose unit is centimetres."""
    return 10 * float((clip.world()[1] - ground_truth.world()[1]).norm(dim=-1).mean())
