"""The parts of PoseD-Flow that only the benchmarks run: completion, with the settings of its Table D.1, and SGD."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rigflow.flows.flow import Euler
from rigflow.geometry import so3
from rigflow.models.pose_prior import PoseFlow
from rigflow.progress import ignore_progress
from rigflow.solve.dflow import Settings, blend_sources, optimise
from rigflow.solve.optimisers import Adam
from rigflow.solve.terms.paper import compute_trajectory_loss

COMPLETION = Settings(Euler(100, "last"), partial(Adam, 0.1), iterations=200)


@dataclass
class SGD:
    """Riemannian gradient descent."""

    rate: float

    def step(self, gradient: Tensor) -> Tensor:
        return -self.rate * gradient


def complete(
    prior: PoseFlow,
    settings: Settings,
    poses: Tensor,
    hidden: Tensor,
    seed: int = 0,
    callback: Callable[[Tensor], object] = lambda poses: None,
) -> Tensor:
    """Return `poses` (batch, JOINTS, 3, 3) with the `hidden` joints (JOINTS,) resampled from an input of the mean pose.

    The other joints are matched only approximately, and then restored. `callback` gets each iteration's poses first.
    """

    def compute_loss(path: list[Tensor]) -> Tensor:
        rotations = prior.rotations(torch.stack(path))
        callback(rotations[-1].detach())
        return so3.angle(rotations[-1], poses)[:, ~hidden].mean() + 1e-3 * compute_trajectory_loss(rotations)

    flow = prior.flow(len(poses))
    start = blend_sources(flow, prior.points(poses), settings.ode, 0.25, torch.Generator().manual_seed(seed))
    return torch.where(
        hidden[:, None, None], prior.rotations(optimise(flow, start, compute_loss, settings, ignore_progress)), poses
    )
