"""The lifters' batches and losses: single frames for the encoder and the flow, and windows for the temporal network."""

import numpy as np
import roma
import torch
from torch import Tensor

from rigflow.flows.flow import compute_matching_loss
from rigflow.geometry import so3
from rigflow.models.lifter import HumanLifter, Lifter
from rigflow.models.point_estimate import PointEstimate
from rigflow.models.temporal_lifter import TAP_SPACING
from rigflow.motion.quadruped import QUADRUPED
from rigflow.motion.skeleton_template import HUMAN, SkeletonTemplate
from rigflow.training.library import Library
from rigflow.training.lifter_data import draw_human_points, get_detector_layouts
from rigflow.training.motion_objective import compute_student_loss
from rigflow.training.projection import project_points
from rigflow.training.quadruped_dataset import QuadrupedDataset
from rigflow.training.variation import vary_pose
from rigflow.training.window_projection import project_windows

_CAMERAS_PER_POSE, _CAMERAS_PER_WINDOW = 4, 2
_GAUSSIAN_WINDOW = 32
_WINDOW_LENGTHS = (25, 49, 73, 97, 97, 129)  # frames; each is a multiple of TAP_SPACING, plus 1


def initialise_human_lifter(model: Lifter, library: Library, count: int, rng: np.random.Generator) -> None:
    model.gaussian.fit_statistics(vary_pose(library.draw_windows(count // 2, _GAUSSIAN_WINDOW, rng), rng).rotations)


def initialise_quadruped_lifter(model: Lifter, dataset: QuadrupedDataset, count: int, rng: np.random.Generator) -> None:
    model.gaussian.fit_statistics(dataset.draw_windows(2 * count, 8, rng))


def draw_human_batch(library: Library, count: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
    """Return a batch of single frames, followed by one of windows."""
    points = draw_human_points(library, count // _CAMERAS_PER_POSE, 1, rng)[:, 0]
    return *_project_points(points, HUMAN, rng), *draw_window_batch(library, count // 2, rng)


def draw_quadruped_batch(dataset: QuadrupedDataset, count: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
    return _project_points(dataset.draw_points(count // _CAMERAS_PER_POSE, rng), QUADRUPED, rng)


def _project_points(points: Tensor, template: SkeletonTemplate, rng: np.random.Generator) -> tuple[Tensor, ...]:
    return project_points(points.repeat(_CAMERAS_PER_POSE, 1, 1), template, get_detector_layouts(template), rng)


def draw_window_batch(library: Library, count: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
    """Return windows of keypoints, with the ground truth of about `count` frames that are TAP_SPACING apart."""
    length = int(rng.choice([n for n in _WINDOW_LENGTHS if n <= library.max_window_length] or _WINDOW_LENGTHS[:1]))
    window_count = max(count // (length // TAP_SPACING + 1) // _CAMERAS_PER_WINDOW, 1)
    # A library with no run of that length gives held poses.
    points = draw_human_points(library, window_count, length if length <= library.max_window_length else 1, rng)
    points = points.expand(-1, length, -1, -1).repeat(_CAMERAS_PER_WINDOW, 1, 1, 1)
    rays, confidence, *targets = project_windows(points, HUMAN, get_detector_layouts(HUMAN), rng)
    return rays, confidence, *(target[:, ::TAP_SPACING].flatten(0, 1) for target in targets)


def compute_human_losses(model: HumanLifter, *batch: Tensor) -> dict[str, Tensor]:
    frames, windows = compute_frame_losses(model, *batch[:4]), compute_window_losses(model, *batch[4:])
    return {**frames, "loss": frames["loss"] + windows["loss"], "window mm": windows["mm"]}


def compute_frame_losses(
    model: Lifter, keypoints: Tensor, confidence: Tensor, points: Tensor, up: Tensor
) -> dict[str, Tensor]:
    estimate = model.estimate(keypoints, confidence)
    residual = model.centre_points(points) - estimate.mean
    subset = slice(max(len(residual) // 16, 1))
    flow = model.flow(estimate, subset)
    target = flow.mean + residual[subset].detach().clamp(-5 * flow.std, 5 * flow.std)
    flow_loss = compute_matching_loss(flow, target)
    losses = _compute_source_losses(model, estimate, _measure_error(model, residual, confidence > 0), residual, up)
    return {**losses, "loss": losses["loss"] + 0.2 * flow_loss, "flow": flow_loss}


def compute_window_losses(
    model: HumanLifter, rays: Tensor, confidence: Tensor, points: Tensor, up: Tensor
) -> dict[str, Tensor]:
    estimate, points = model.estimate_windows(rays, confidence, TAP_SPACING), model.centre_points(points)
    is_reported = (confidence > 0).any(1, keepdim=True).expand_as(confidence)[:, ::TAP_SPACING].flatten(0, 1)
    # A body's size and lean are ambiguous in one view. Most of the loss is after alignment, so they do not dominate.
    with torch.no_grad():
        rotation, translation, scale = roma.rigid_points_registration(
            estimate.mean.cpu(), points.cpu(), is_reported.cpu() + 0.05, compute_scaling=True
        )
    rotation, translation, scale = (part.nan_to_num(1, 1, 1).to(points) for part in (rotation, translation, scale))
    residual = points - estimate.mean
    aligned = points - scale[:, None, None] * estimate.mean @ rotation.mT - translation[:, None]
    error = _measure_error(model, aligned, is_reported) + 0.3 * _measure_error(model, residual, is_reported)
    losses = _compute_source_losses(model, estimate, error, residual, up)
    return {**losses, "aligned mm": 1000 * so3.length(aligned[:, model.core]).mean()}


def _measure_error(model: Lifter, residual: Tensor, is_reported: Tensor) -> Tensor:
    """Return each frame's mean error of points and bones. Unreported points are hard to predict, and weigh less."""
    weight = torch.where(is_reported, 1, 0.25)
    weight[:, model.core] = 1
    bones = so3.length(residual - residual[:, model.template.links])
    return (weight * (so3.length(residual) + 0.5 * bones)).sum(1) / weight.sum(1)


def _compute_source_losses(
    model: Lifter, estimate: PointEstimate, error: Tensor, residual: Tensor, up: Tensor
) -> dict[str, Tensor]:
    losses = {
        "points": (error + 0.05).log().mean(),
        "std": compute_student_loss(residual.detach(), estimate.std),
        "up": so3.length(estimate.up - up).mean(),
    }
    total = losses["points"] + 0.1 * losses["std"] + 0.3 * losses["up"]
    return {"loss": total, "mm": 1000 * so3.length(residual[:, model.core]).mean(), **losses}
