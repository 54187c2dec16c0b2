"""The motion prior's training batches and losses."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from rigflow.flows.flow import compute_matching_loss
from rigflow.geometry import series, so3
from rigflow.geometry.constants import get_constant, select_indices
from rigflow.geometry.manifolds import ROOTED_ROTATIONS
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.training.corruption.corrupt import corrupt_motion
from rigflow.training.library import Library
from rigflow.training.tracked import TrackedPairs
from rigflow.training.variation import vary_pose, vary_skeleton, vary_style

_WINDOW_PROBABILITIES = {32: 0.1, 64: 0.3, 128: 0.38, 256: 0.22}
_TRACKED_FRACTION = 0.12  # of all windows, for each tracker
_CHUNK_FRAMES = 2048  # which stay in a core's cache
_PLANTED_STEP = 0.005  # metres per frame
_MAX_CONTACT_HEIGHT = 0.2  # metres above the lowest joint
_LOSS_WEIGHTS = {
    "motion": 1,
    "acceleration": 0.2,
    "joints": 0.08,
    "outlier": 1.5,
    "contact": 0.3,
    "std": 0.04,
    "flow": 0.2,
}


@dataclass(frozen=True, eq=False)
class MotionData:
    library: Library
    trackers: tuple[TrackedPairs, ...] = ()

    @property
    def minutes(self) -> float:
        return self.library.minutes


def draw_window_shape(library: Library, frame_count: int, rng: np.random.Generator) -> tuple[int, int]:
    """Return how many windows a batch of `frame_count` frames gets, and their length."""
    limit = max(min(library.max_window_length, frame_count), min(_WINDOW_PROBABILITIES))
    lengths, weights = np.array([item for item in _WINDOW_PROBABILITIES.items() if item[0] <= limit]).T
    length = int(rng.choice(lengths, p=weights / weights.sum()))
    return max(frame_count // length, 1), length


def vary_windows(windows: Motion, rng: np.random.Generator) -> Motion:
    windows = vary_skeleton(vary_pose(windows, rng), rng)
    return replace(windows, root=windows.root - windows.root[:, :1])


def draw_motion_batch(data: MotionData, frame_count: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
    """Return the arguments of `compute_motion_losses`."""
    count, length = draw_window_shape(data.library, frame_count, rng)
    chunks = []
    for tracker in data.trackers:
        # A tracker with short takes gets its full fraction from the short windows.
        usable = sum(p for window, p in _WINDOW_PROBABILITIES.items() if window <= tracker.tracked.max_window_length)
        if length <= tracker.tracked.max_window_length and (
            size := round(count * min(_TRACKED_FRACTION / usable, 0.3))
        ):
            clean, observed = tracker.draw_windows(size, length, rng)
            unlabelled = torch.zeros(size, length, body.COUNT + 1, dtype=torch.bool)
            chunks.append(_pack(clean, observed, unlabelled, unlabelled, has_labels=False))
    remaining, chunk_size = count - sum(len(chunk[0]) for chunk in chunks), max(_CHUNK_FRAMES // length, 1)
    for start in range(0, remaining, chunk_size):
        windows = data.library.draw_windows(min(chunk_size, remaining - start), length, rng)
        clean = vary_windows(vary_style(windows, rng), rng)
        residuals = data.trackers[rng.integers(len(data.trackers))].residuals if data.trackers else None
        corrupted = corrupt_motion(clean, rng, residuals=residuals)
        chunks.append(_pack(clean, corrupted.motion, corrupted.missing, corrupted.outlier, has_labels=True))
    return tuple(map(torch.cat, zip(*reversed(chunks), strict=True)))


def _pack(clean: Motion, observed: Motion, missing: Tensor, outlier: Tensor, has_labels: bool) -> tuple[Tensor, ...]:
    labelled = torch.full((len(missing),), has_labels)
    return clean.channels(), observed.channels(), clean.offsets, clean.present, missing, outlier, labelled


def compute_motion_losses(
    model: MotionPrior,
    clean_channels: Tensor,
    observed_channels: Tensor,
    offsets: Tensor,
    present: Tensor,
    missing: Tensor,
    outlier: Tensor,
    labelled: Tensor,
) -> dict[str, Tensor]:
    """Return the named losses. There are no host transfers, so this can be captured as a CUDA graph."""
    clean, observed = (Motion.from_channels(c, offsets, present) for c in (clean_channels, observed_channels))
    expected_rotations, expected_positions = clean.world()
    estimate = model.estimate(observed, missing)

    error = estimate.world[1] - expected_positions
    position_error, velocity_error = so3.length(error).mean((1, 2)), so3.length(error.diff(dim=1))
    acceleration_error = so3.length(error.diff(n=2, dim=1)).mean((1, 2))
    planted = _label_contacts(expected_positions, present).float()
    slide = (select_indices(velocity_error, body.SUPPORTS, 2) * planted[:, 1:]).sum(2).mean(1) / len(body.FEET)
    window_error = (
        position_error
        + 0.12 * so3.length((estimate.world[0] - expected_rotations).flatten(-2)).mean((1, 2))
        + 1.2 * velocity_error.mean((1, 2))
        + 1.5 * slide
        + 1.5 * acceleration_error
    )
    smoother_error = 0.25 * so3.length((estimate.smoothed.rotations - clean.rotations).flatten(-2)).mean((1, 2))
    smoother_error = smoother_error + 0.5 * so3.length(estimate.smoothed.root - clean.root).mean(1)
    part_error = so3.length(estimate.mean.channels() - clean_channels).mean(1)

    subset = slice(max(len(error) // 4, 1))  # the small velocity field needs fewer examples
    flow = model.flow(estimate, subset)
    with torch.no_grad():
        residual = flow.manifold.log(flow.mean, ROOTED_ROTATIONS.join(clean.rotations[subset], clean.root[subset]))
        # Clamp the target, or a fault that the estimate missed would dominate the squared loss.
        target = flow.manifold.exp(flow.mean, residual.clamp(-5 * flow.std, 5 * flow.std))
    outlier_loss = binary_cross_entropy_with_logits(estimate.outlier_logit, outlier.float(), reduction="none")
    losses = {
        # The logarithm weights a millimetre more on a nearly clean window, as perception does.
        "motion": (window_error + 0.01).log().mean() + 0.1 * (smoother_error + 0.01).log().mean(),
        "acceleration": (acceleration_error + 6e-4).log().mean(),
        "joints": (part_error + 0.003).log().mean(),  # preserves a clean joint, however noisy the others are
        "outlier": (outlier_loss.mean((1, 2)) * labelled).mean(),
        "contact": binary_cross_entropy_with_logits(estimate.contact, planted),
        "std": compute_student_loss(residual, estimate.std[subset]),
        "flow": compute_matching_loss(flow, target),
    }
    total = torch.stack([_LOSS_WEIGHTS[name] * loss for name, loss in losses.items()]).sum()
    return {"loss": total, "mm": 1000 * position_error.mean(), **losses}


def compute_student_loss(residual: Tensor, scale: Tensor) -> Tensor:
    """Return the negative log-likelihood under Student's t with four degrees of freedom."""
    return (scale.log() + 2.5 * (residual / scale).square().div(2).log1p()).mean()


def _label_contacts(positions: Tensor, present: Tensor) -> Tensor:
    """Return (batch, frames, SUPPORTS) bool: feet that are still, and hands and knees that are still and low."""
    points = select_indices(positions, body.SUPPORTS, 2)
    is_foot = get_constant(tuple(joint in body.FEET for joint in body.SUPPORTS), present)
    is_low = points[..., 1] < positions[..., 1].amin(2, keepdim=True) + _MAX_CONTACT_HEIGHT
    has_legs = present[:, None, body.LEGS[0][0], None]
    return (is_foot | is_low) & has_legs & (so3.length(series.compute_differences(points)) < _PLANTED_STEP)
