"""Temporal repair of point tracks, shape (frames, points, 2 or 3), in metres: smoothing and left/right swaps."""

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import series
from rigflow.models.gaussian import FPS
from rigflow.motion.skeleton_template import SkeletonTemplate

_ACCELERATION_STD = 0.009  # metres per frame squared, at FPS
_MIN_NOISE = 1e-3
_MAX_STEP_COST = 0.35  # metres; a longer step is no less likely
_SWAP_COST_PER_SECOND, _SWAP_TRANSITION_COST = 1.0, 0.1  # in metres of displacement that a swap must save


def estimate_noise(positions: Tensor, valid_mask: Tensor) -> float:
    """Return the standard deviation of white noise, from third differences, to which movement contributes little."""
    jerks = positions.diff(n=3, dim=0)[valid_mask.unfold(0, 4, 1).all(-1)] if len(positions) > 3 else positions[:0]
    return max(float(jerks.abs().median()) / 0.6745 / 20**0.5, _MIN_NOISE) if len(jerks) else _MIN_NOISE


def smooth_tracks(positions: Tensor, weight: Tensor, noise: float, fps: float) -> tuple[Tensor, Tensor]:
    """Return smooth tracks without gaps, and each point's robust weight in [0, 1], which is small for outliers."""
    bend = torch.full(weight.T.shape, (noise / _ACCELERATION_STD) ** 2 * (fps / FPS) ** 3)
    values, data_weight, robust_weight = positions.transpose(0, 1), weight.T + 1e-9, torch.ones_like(bend)
    for stiffness, loss_scale in ((bend + (fps / FPS) ** 3, 0.08), (bend, 0.05), (bend, 0.05)):
        previous_robust_weight = robust_weight
        smooth = series.smooth(values, data_weight * robust_weight, 0.03 * stiffness * FPS / fps, stiffness)
        robust_weight = 1 / (1 + ((smooth - values).norm(dim=-1) / (3 * noise + loss_scale)) ** 4)
    return smooth.transpose(0, 1), previous_robust_weight.T


def undo_swaps(template: SkeletonTemplate, positions: Tensor, confidence: Tensor, fps: float) -> tuple[Tensor, Tensor]:
    """Return `positions` and `confidence`, permuted on each frame so that left and right limbs keep their sides."""
    order = _decode_orders(template, positions, confidence > 0, fps)
    return positions.take_along_dim(order[..., None], 1), confidence.gather(1, order)


def _decode_orders(template: SkeletonTemplate, positions: Tensor, valid_mask: Tensor, fps: float) -> Tensor:
    """Return the most likely permutation of the points on each frame, shape (frames, points), by Viterbi decoding."""
    orders, limbs = template.swaps, torch.arange(len(template.limbs))
    frames = valid_mask.any(1).nonzero()[:, 0]
    swapped = (torch.arange(len(orders))[:, None] >> limbs & 1).float()
    last = torch.where(valid_mask, torch.arange(len(valid_mask))[:, None], 0).cummax(0).values[frames[:-1]]
    previous, previous_valid = (
        positions.gather(0, last[..., None].expand(-1, -1, positions.shape[2])),
        valid_mask.gather(0, last),
    )

    # Only the relative permutation between frames matters, so costs are computed per change of order, not per pair.
    steps = (positions[frames[1:]][:, orders] - previous[:, None]).norm(dim=-1).clamp(max=_MAX_STEP_COST)
    both_valid = valid_mask[frames[1:]][:, orders] & previous_valid[:, None]
    steps = torch.where(both_valid.all(1, keepdim=True), steps, 0).sum(2) + _SWAP_TRANSITION_COST * swapped.sum(1)
    states = np.arange(len(orders))
    costs, state_costs = (
        steps.numpy()[:, states[:, None] ^ states],
        (_SWAP_COST_PER_SECOND / fps * swapped.sum(1)).numpy(),
    )
    total, backpointers = _SWAP_TRANSITION_COST * swapped.sum(1).numpy() + state_costs, []
    for cost in costs:
        backpointers.append((total + cost).argmin(1))
        total = (total + cost).min(1) + state_costs
    path = [int(total.argmin())]
    for choice in reversed(backpointers):
        path.append(int(choice[path[-1]]))
    return orders[torch.zeros(len(positions), dtype=torch.long).index_copy(0, frames, torch.tensor(path[::-1]))]
