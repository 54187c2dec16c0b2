"""Outlier detection and completion with the pose prior, for batches of poses (poses, joints, 3, 3)."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from rigflow.flows.flow import Euler
from rigflow.geometry import so3
from rigflow.models.pose_prior import PosePrior
from rigflow.motion import body
from rigflow.parallel import get_batch_size, map_parallel
from rigflow.progress import Progress, ignore_progress
from rigflow.solve.dflow import Settings, optimise
from rigflow.solve.optimisers import Adam

_BATCH, _DFLOW_BATCH = 4096, 320
_INLIER_LOGIT = -9.0

# Margins on the logits where rigs differ more than the training data does: some bend the spine where others tilt the
# pelvis, some put the forearm's whole twist in the wrist, and most of that data has no toes.
_LOGIT_MARGINS = 2.0 * body.make_joint_mask(
    body.SPINE + body.get_joint_indices("LeftHand", "RightHand")
) + 4.0 * body.make_joint_mask(body.TOES)
_ODE = Euler(6, time_exponent=1.5)
_COMPLETION = Settings(Euler(3, time_exponent=1.4), partial(Adam, 0.5, (0.7, 0.9), decay=0.85), 25, use_cuda_graph=True)
_JOINT_STD = 0.05  # radians by which a sample may differ from a known joint
_TEMPERATURE = 0.55


def compute_outlier_logits(prior: PosePrior, poses: Tensor) -> Tensor:
    """Return the logit that each joint is an outlier, shape (poses, joints). The hips may have any orientation."""
    parts = poses[:, 1:].to(prior.usual.device).split(_BATCH)
    logits = pad(torch.cat([prior.compute_outlier_logits(part).cpu() for part in parts]), (1, 0), value=_INLIER_LOGIT)
    is_most_bent = one_hot(so3.trace(poses[:, body.SPINE]).argmin(1), len(body.SPINE)).bool()
    logits[:, body.SPINE] = torch.where(is_most_bent, logits[:, body.SPINE].amax(1, keepdim=True), _INLIER_LOGIT)
    return logits - _LOGIT_MARGINS


def complete_poses(prior: PosePrior, poses: Tensor, free: Tensor) -> Tensor:
    """Return the poses with their `free` joints, (joints,) or (poses, joints), generated in one guided pass."""

    def complete_batch(poses: Tensor, free: Tensor) -> Tensor:
        flow = prior.make_posing_flow(len(poses))
        start = flow.mean
        known_velocity, free = so3.log(start.mT @ poses.to(start)), free.to(start.device)
        guided = replace(flow, velocity=lambda x, t: torch.where(free[..., None], flow.velocity(x, t), known_velocity))
        return _ODE.integrate(guided, start)[-1].cpu()

    free = free.expand(poses.shape[:2])
    completed = torch.cat(list(map(complete_batch, poses[:, 1:].split(_BATCH), free[:, 1:].split(_BATCH))))
    return torch.where(free[..., None, None], torch.cat([poses[:, :1], completed], 1), poses)


def complete_poses_by_dflow(
    prior: PosePrior, poses: Tensor, free: Tensor, noise: Tensor | None = None, progress: Progress = ignore_progress
) -> Tensor:
    """Complete by D-Flow, which conditions better: the source nearest the mean that flows to the known joints.

    `free` is (joints,). With standard normal `noise`, (joints - 1, 3) or one per pose, the mean is a random sample.
    """

    draws = _TEMPERATURE * (torch.zeros(1) if noise is None else noise).expand(len(poses), *prior.usual.shape)

    def complete_batch(indices: Tensor, progress: Progress) -> Tensor:
        flow = prior.make_posing_flow(len(indices))
        flow, given = replace(flow, mean=flow.make_source(draws[indices])), poses[indices, 1:].to(flow.mean)
        is_known = ~free[1:, None].to(given.device)

        def compute_loss(path: list[Tensor]) -> Tensor:
            deviations, residuals = (
                flow.manifold.log(flow.mean, path[0]) / flow.std,
                so3.vee(path[-1].mT @ given) * is_known,
            )
            return (deviations.square() + (residuals / _JOINT_STD).square()).sum((1, 2))

        return optimise(
            flow, torch.where(is_known[..., None], given, flow.mean), compute_loss, _COMPLETION, progress
        ).cpu()

    batches = torch.arange(len(poses)).split(get_batch_size(prior.usual.device, _DFLOW_BATCH))
    completed = torch.cat(map_parallel(complete_batch, batches, progress, prior.usual.device))
    return torch.where(free[:, None, None], torch.cat([poses[:, :1], completed], 1), poses)
