"""Each model's training objective: how a batch is drawn on a CPU, and its named losses on the model's device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rigflow.flows.flow import compute_matching_loss
from rigflow.geometry import series
from rigflow.models.frame_rate import RateModel
from rigflow.models.hand_prior import HandPrior
from rigflow.models.inbetweener import Inbetweener
from rigflow.models.lifter import HumanLifter, QuadrupedLifter
from rigflow.models.motion_prior import MotionPrior
from rigflow.models.pose_prior import FlatPosePrior, PosePrior
from rigflow.motion.canonical import Motion
from rigflow.training import lifter_objective as lifting
from rigflow.training.contortion import contort_poses, perturb_poses
from rigflow.training.corruption.corrupt import corrupt_motion
from rigflow.training.hand_library import HandLibrary
from rigflow.training.hand_objective import compute_denoiser_losses, draw_hand_batch, draw_hand_prior_poses
from rigflow.training.inbetween_objective import compute_gap_losses, draw_gap_batch
from rigflow.training.library import Library
from rigflow.training.motion_objective import (
    compute_motion_losses,
    draw_motion_batch,
    draw_window_shape,
    vary_windows,
)
from rigflow.training.variation import vary_pose, vary_skeleton

Batch = tuple[Tensor, ...]

_FINE_TUNING_STEPS, _FINE_TUNING_BATCH, _FINE_TUNING_RATE_FACTOR = 300, 1024, 0.1


@dataclass(frozen=True)
class Objective:
    model: type[nn.Module]
    draw_batch: Callable[[Any, int, np.random.Generator], Batch]  # from the data and a number of frames
    compute_losses: Callable[..., dict[str, Tensor]]  # from the model and a batch's tensors; "loss" is minimised
    steps: int
    batch: int  # frames
    learning_rate: float
    initialise: Callable[[Any, Any, int, np.random.Generator], None] | None = None  # a new model's statistics
    prefix: str = ""  # of the names of the parameters that are trained
    use_cuda_graph: bool = False  # only if `compute_losses` makes no host transfers


def make_fine_tuning(objective: Objective) -> Objective:
    """Return `objective` with the short, gentle schedule that adapts trained weights to a small library."""
    return replace(
        objective,
        steps=_FINE_TUNING_STEPS,
        batch=_FINE_TUNING_BATCH,
        learning_rate=_FINE_TUNING_RATE_FACTOR * objective.learning_rate,
    )


def _draw_poses(library: Library, count: int, rng: np.random.Generator) -> Batch:
    return (vary_pose(library.draw_poses(count, rng), rng).rotations[:, 0, 1:],)


def _draw_critic_batch(library: Library, count: int, rng: np.random.Generator) -> Batch:
    poses = vary_skeleton(vary_pose(library.draw_poses(count, rng), rng), rng)
    return tuple(part[:, 1:] for part in contort_poses(perturb_poses(poses.rotations[:, 0], rng), rng))


def _draw_pose_batch(library: Library, count: int, rng: np.random.Generator) -> Batch:
    return *_draw_poses(library, count, rng), *_draw_critic_batch(library, count, rng)


def _initialise_pose_prior(model: PosePrior, library: Library, count: int, rng: np.random.Generator) -> None:
    model.fit_source(*_draw_poses(library, count, rng))


def _compute_critic_losses(model: PosePrior, poses: Tensor, is_outlier: Tensor) -> dict[str, Tensor]:
    return {"loss": binary_cross_entropy_with_logits(model.compute_outlier_logits(poses), is_outlier.float())}


def _compute_pose_losses(model: PosePrior, poses: Tensor, *critic_batch: Tensor) -> dict[str, Tensor]:
    flow, close = (
        compute_matching_loss(make_flow(len(poses)), poses) for make_flow in (model.flow, model.make_posing_flow)
    )
    critic = _compute_critic_losses(model, *critic_batch)["loss"]
    return {"loss": flow + close + critic, "flow": flow, "close": close, "critic": critic}


def _initialise_hand_prior(model: HandPrior, library: HandLibrary, count: int, rng: np.random.Generator) -> None:
    model.fit_source(draw_hand_prior_poses(library, count, rng))


def _compute_hand_losses(model: HandPrior, *batch: Tensor) -> dict[str, Tensor]:
    pose_losses, motion_losses = _compute_pose_losses(model, *batch[:3]), compute_denoiser_losses(model, *batch[3:])
    return pose_losses | motion_losses | {"loss": pose_losses["loss"] + motion_losses["loss"]}


def _compute_flat_losses(model: FlatPosePrior, poses: Tensor) -> dict[str, Tensor]:
    return {"loss": compute_matching_loss(model.flow(len(poses)), model.points(poses))}


def _draw_rate_batch(library: Library, frame_count: int, rng: np.random.Generator) -> Batch:
    windows, rates = library.draw_resampled_windows(*draw_window_shape(library, frame_count, rng), rng)
    # Takes may or may not have been filtered, so smoothness must not be a cue for a high rate.
    windows = windows.with_channels(series.blur(windows.channels(), rng.choice([0.1, rng.uniform(0.4, 1.2)])))
    corrupted = corrupt_motion(vary_windows(windows, rng), rng)
    return rates, corrupted.missing, *vars(corrupted.motion).values()


def _compute_rate_losses(model: RateModel, rates: Tensor, missing: Tensor, *motion: Tensor) -> dict[str, Tensor]:
    log_rates, scale = model(Motion(*motion), missing)
    residual = (log_rates - rates.log()).abs()
    return {"loss": (scale.log() + 2**0.5 * residual / scale).mean(), "percent": 100 * residual.mean()}


OBJECTIVES = {
    "pose": Objective(PosePrior, _draw_pose_batch, _compute_pose_losses, 8500, 1024, 3e-3, _initialise_pose_prior),
    "critic": Objective(PosePrior, _draw_critic_batch, _compute_critic_losses, 8000, 1024, 3e-3, prefix="critic"),
    "flat": Objective(FlatPosePrior, _draw_poses, _compute_flat_losses, 8500, 1024, 3e-3),
    "motion": Objective(MotionPrior, draw_motion_batch, compute_motion_losses, 17_000, 2048, 3e-3, use_cuda_graph=True),
    "inbetween": Objective(Inbetweener, draw_gap_batch, compute_gap_losses, 4000, 1152, 5e-3),
    "hand": Objective(HandPrior, draw_hand_batch, _compute_hand_losses, 4000, 768, 8e-3, _initialise_hand_prior),
    "rate": Objective(RateModel, _draw_rate_batch, _compute_rate_losses, 4000, 2048, 3e-3),
    "lifter": Objective(
        HumanLifter,
        lifting.draw_human_batch,
        lifting.compute_human_losses,
        8500,
        2048,
        4e-3,
        lifting.initialise_human_lifter,
    ),
    "temporal": Objective(
        HumanLifter, lifting.draw_window_batch, lifting.compute_window_losses, 3500, 1536, 3e-3, prefix="temporal"
    ),
    "quadruped": Objective(
        QuadrupedLifter,
        lifting.draw_quadruped_batch,
        lifting.compute_frame_losses,
        3500,
        1024,
        5e-3,
        lifting.initialise_quadruped_lifter,
    ),
}
