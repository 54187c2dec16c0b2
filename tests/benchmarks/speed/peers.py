"""The paper's settings and the floor of each job.

The floor is the arithmetic of the networks' layers, gradients included, at this machine's rate on large matrices.
The papers' algorithms would take hours, so a few iterations are timed on some of the frames, and scaled.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

import rigflow
from rigflow.denoising import paper
from rigflow.flows.flow import Euler
from rigflow.jobs import sample
from rigflow.mapping.take import prepare_take
from rigflow.models import weights
from rigflow.models.devices import get_fast_dtype, select_device
from rigflow.models.layers import PartBlock
from rigflow.models.pose_prior import PosePrior
from rigflow.motion import body
from tests.benchmarks.speed import ARM, IMAGE_SIZE
from tests.benchmarks.speed.in_python import make_call
from tests.benchmarks.speed.processes import serve_tasks
from tests.support import baselines
from tests.support.timing import time_call

DEVICE = select_device()
MAX_FRAMES, TIMED_ITERATIONS = 1800, 4


def measure_matmul_flops():
    matrix = torch.randn(1024, 1024, dtype=get_fast_dtype(DEVICE), device=DEVICE)
    return 20 * 2 * 1024**3 / time_call(lambda: [(matrix @ matrix)[0, 0].item() for _ in range(20)], 3)[0]


def count_operations(call):
    counts = []

    def count(module, inputs, output):
        layer = module.look if isinstance(module, PartBlock) else module  # which runs as a convolution
        if isinstance(layer, nn.Linear):
            counts.append(2 * output.numel() * layer.in_features * (1 + output.requires_grad))

    with nn.modules.module.register_module_forward_hook(count):
        call()
    return sum(counts)


def extrapolate_seconds(run, settings):
    """Return the seconds of `run(settings)`, extrapolated from one iteration and from a few, after a warm-up."""
    _, one, few = (time_call(lambda n=n: run(replace(settings, iterations=n)))[0] for n in (1, 1, 1 + TIMED_ITERATIONS))
    return one + (few - one) * (settings.iterations - 1) / TIMED_ITERATIONS


@torch.no_grad()
def time_paper_method(job, path, frames):
    clip = rigflow.load(path.with_name("corrupted.bvh"))[:MAX_FRAMES]

    def denoise(settings):
        with patch.object(paper, "DENOISING", settings):
            rigflow.clean(clip, method="paper")

    if job == "clean" and frames < 100:
        return time_call(lambda: denoise(paper.DENOISING))[0]
    if job in ("clean", "fit"):
        return extrapolate_seconds(denoise, paper.DENOISING) * frames / len(clip)
    if job in ("fill", "fix", "pose"):
        count = {"fill": frames, "fix": -(-frames // 100), "pose": 1}[job]
        poses, hidden = (
            prepare_take(clip).motion.rotations[: min(count, 600), 1:],
            body.make_joint_mask(body.get_joint_indices(*ARM))[1:],
        )
        prior, poses, hidden = weights.load(PosePrior, DEVICE), poses.to(DEVICE), hidden.to(DEVICE)
        seconds = extrapolate_seconds(
            lambda settings: baselines.complete(prior, settings, poses, hidden).cpu(), baselines.COMPLETION
        )
        return seconds * count / len(poses)
    if job == "lift":
        with TemporaryDirectory() as directory:
            np.save(shorter := Path(directory, path.name), np.load(path)[:MAX_FRAMES])
            return time_call(lambda: rigflow.lift(shorter, size=IMAGE_SIZE, hypotheses=40))[0] * frames / len(clip)
    if job == "sample":
        with patch.object(sample, "ODE", Euler(100, "last")):
            return time_call(lambda: rigflow.sample(len(clip)))[0] * frames / len(clip)
    return None


def time_task(case, path, frame_count):
    floor = count_operations(make_call(case.job, path, frame_count)) / measure_matmul_flops()
    return {"floor": floor or None, "paper": time_paper_method(case.job, path, frame_count)}


if __name__ == "__main__":
    serve_tasks(time_task)
