"""Poses drawn from the pose prior."""

from dataclasses import replace

import torch
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.flows.flow import Midpoint
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.pose_prior import PosePrior
from rigflow.motion.clip import Clip
from rigflow.motion.standard_skeleton import make_standard_clip, make_standard_motion
from rigflow.parallel import get_batch_size, map_parallel
from rigflow.progress import Progress, ignore_progress

MAX_POSES = 1_000_000
ODE = Midpoint(10, time_exponent=1.5)  # nearer the true flow than the paper's 100 Euler steps
_BATCH = 512
_CLEARANCE = 0.02  # metres from the lowest joint to the floor


@fall_back_to_cpu
@torch.no_grad()
def sample(
    count: int,
    *,
    seed: int = 0,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """A clip with one independent pose on each frame. The prior has no root, so the hips are upright."""
    if not 1 <= count <= MAX_POSES:
        raise RigFlowError(f"{count} poses were asked for; ask for 1 to {MAX_POSES:,}")
    context = Context(device, progress, {PosePrior: weights})
    prior = context.load_model(PosePrior)
    noise = torch.randn(count, *prior.usual.shape, generator=torch.Generator().manual_seed(seed))

    def sample_batch(noise: Tensor, progress: Progress) -> Tensor:
        progress(0, "Sampling")
        flow = prior.flow(len(noise))
        return ODE.integrate(flow, flow.make_source(noise))[-1].cpu()

    batches = map_parallel(sample_batch, noise.split(get_batch_size(context.device, _BATCH)), progress, context.device)
    rotations = torch.cat([torch.eye(3).expand(count, 1, 3, 3), torch.cat(batches)], 1)
    motion = make_standard_motion(rotations, torch.zeros(count, 3))
    height = _CLEARANCE - motion.positions[..., 1].amin(1)
    return make_standard_clip(replace(motion, root=height[:, None] * torch.tensor([0.0, 1, 0])), fps=1)
