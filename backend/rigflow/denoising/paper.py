"""The baseline: PoseD-Flow's algorithm for denoising, with the settings of its Table D.1."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from rigflow.denoising.windows import Cleaned
from rigflow.flows.flow import Euler
from rigflow.models.motion_prior import Hints
from rigflow.models.pose_prior import PoseFlow
from rigflow.motion.canonical import Motion
from rigflow.progress import Progress
from rigflow.solve.dflow import Settings, blend_sources, solve
from rigflow.solve.optimisers import Adam
from rigflow.solve.terms.paper import compute_trajectory_loss, make_angular_speed_term, make_position_term

DENOISING = Settings(Euler(100, "last"), partial(Adam, 0.25), iterations=300)


def denoise(
    prior: PoseFlow,
    settings: Settings,
    observed: Motion,
    hints: Hints,
    progress: Progress,
    positions: Tensor | None = None,
    smoothness: float = 1e-2,
) -> Cleaned:
    """Fit a batch of windows to `positions`, by default their own. As in the paper, the root is taken as known."""

    def decode_motion(points: Tensor) -> Motion:
        joints = prior.rotations(points).unflatten(0, observed.root.shape[:2])
        return replace(observed, rotations=torch.cat([observed.rotations[:, :, :1], joints], 2)).without_absent_joints()

    poses = prior.points(observed.rotations[:, :, 1:].flatten(0, 1))
    flow = prior.flow(len(poses))
    inverse_ode = replace(settings.ode, retraction="exp")  # off the manifold, inverting an outlier pose diverges
    start = blend_sources(flow, poses, inverse_ode, 0.75, torch.Generator().manual_seed(0))
    terms = [
        make_position_term(observed.positions if positions is None else positions, (~hints.missing[..., :-1]).float()),
        make_angular_speed_term(smoothness),
        lambda trial: 1e-5 * compute_trajectory_loss(prior.rotations(torch.stack(trial.path))),
    ]
    return Cleaned(solve(flow, start, decode_motion, terms, settings, progress), torch.zeros(hints.free.shape))
