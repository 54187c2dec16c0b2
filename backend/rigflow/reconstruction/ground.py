"""Ground alignment. One camera, which may move, barely constrains the root position; planted feet on a floor do."""

from dataclasses import replace

import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.geometry.heading import HORIZONTAL, UP
from rigflow.grounding.alignment import estimate_alignment
from rigflow.grounding.findings import Choices
from rigflow.grounding.path import estimate_path
from rigflow.grounding.stance import average_over_points, estimate_stance
from rigflow.grounding.supports import MIN_FRAMES, Supports, sample_supports
from rigflow.mapping.rig_pose import Pose
from rigflow.mapping.soles import SOLE_JOINTS, Soles
from rigflow.motion import body
from rigflow.solve.skeleton_fit import Fit

_CLEARANCE = 0.04  # of a joint that lies on the floor
_UP_PRIOR_WEIGHT = 0.02  # square metres of footprint that weigh as much as the lifter's estimate
_DEPTH_SECONDS = 0.2  # faster changes of the distance to the camera come from the feet
_LEVEL_SECONDS, _MIN_DROP = 0.1, 0.3  # a lower level that lasts this long on either side, in metres, is the floor
_PAW_NOISE, _FLOOR_SECONDS = 0.003, 0.35  # of a quadruped


def estimate_up_from_paws(fit: Fit, up: Tensor) -> Tensor:
    """Return `up` (3,) adjusted towards the normal of the plane of each frame's lowest feet. It needs four feet."""
    feet, prior_up = fit.world()[1][:, fit.template.feet], so3.unit(up)
    up = prior_up
    for loss_scale in (0.5, 0.3, 0.2, 0.1, 0.1):
        heights = feet @ up
        contact_weight = (1 / (1 + ((heights - heights.amin(1, keepdim=True)) / loss_scale).square()).square())[
            ..., None
        ]
        deviations = feet - (contact_weight * feet).sum(1, keepdim=True) / contact_weight.sum(1, keepdim=True)
        up = so3.unit(
            torch.linalg.solve(
                (deviations.mT @ (contact_weight * deviations)).mean(0) + _UP_PRIOR_WEIGHT * torch.eye(3), prior_up
            )
        )
    return up


def align_up_axis(fit: Fit, up: Tensor) -> Fit:
    """Return `fit` rotated from the camera's axes to the world's, where `up` is (3,) or (frames, 3)."""
    rotation = so3.swing(up, UP)
    rotations = torch.cat([(rotation @ fit.rotations[:, 0])[:, None], fit.rotations[:, 1:]], 1)
    return replace(fit, rotations=rotations, root=so3.rotate(rotation, fit.root))


def align_to_floor(fit: Fit, fps: float | None) -> Fit:
    """Return `fit` on a level floor at height 0, with its first frame above the origin; without `fps`, every frame."""
    if not fps or len(fit.root) < MIN_FRAMES:
        root = fit.root - _measure_lowest_heights(fit)[:, None] * UP
        return replace(fit, root=root - (root[0] if fps else root) * HORIZONTAL)
    fit = _align_human(fit, fps) if fit.template.joints == body.NAMES else _align_quadruped(fit, fps)
    # A take may end just after a drop, too soon for that level to count as the floor.
    lowest = float(series.running_median(_measure_lowest_heights(fit), round(_LEVEL_SECONDS * fps)).min())
    return replace(fit, root=fit.root - fit.root[0] * HORIZONTAL - lowest * (lowest < -_MIN_DROP) * UP)


def _get_clearances(fit: Fit) -> Tensor:
    """Return the height (joints,) of each joint where it rests on the floor."""
    clearances = torch.full((len(fit.template.joints),), _CLEARANCE)
    clearances[fit.template.feet] = fit.template.rest_world[1][fit.template.feet, 1]
    return clearances


def _measure_lowest_heights(fit: Fit) -> Tensor:
    return (fit.world()[1][..., 1] - _get_clearances(fit)).amin(1)


def _align_human(fit: Fit, fps: float) -> Fit:
    pose = Pose(fit.rotations, fit.root, fit.shape.offsets.expand(len(fit.root), -1, -1))
    soles = Soles(-_get_clearances(fit)[SOLE_JOINTS, None] * UP, is_measured=True)
    supports = sample_supports(pose, soles, fps)
    slide = supports.centre - estimate_stance(supports).velocity.cumsum(0) / fps
    # The camera is at the origin. An error of distance moves the body along its ray, and so changes its height too.
    rays = so3.unit(supports.centre)
    errors = ((slide - series.low_pass(slide, _DEPTH_SECONDS * fps)) * rays * HORIZONTAL).sum(1, keepdim=True)
    pose = replace(pose, root=pose.root - errors * rays / (1 - rays[:, 1:2] ** 2).clamp(min=0.5))
    pose = estimate_alignment(pose, soles, fps, Choices(drift="fix", path="fix")).apply(pose)
    return replace(fit, rotations=pose.rotations, root=pose.root)


def _align_quadruped(fit: Fit, fps: float) -> Fit:
    """Its paws, the hind ones first, take the place of a person's heels and balls. Its tilt is already estimated."""
    (rotations, positions), template = fit.world(), fit.template
    paws = sorted(template.feet, key=lambda joint: float(template.rest_world[1][joint, 2]))
    joints = paws + [joint for joint in range(len(template.joints)) if joint not in paws]
    normals, radii = UP.expand(len(positions), 2, 3), _get_clearances(fit)[joints]
    supports = Supports(
        positions[:, joints], radii, positions.mean(1), fit.root, rotations[:, 0, :, 2], normals, fps, _PAW_NOISE
    )
    stance = estimate_stance(supports)
    supports = supports.translate(estimate_path(supports, stance).correction)
    heights = supports.heights[..., None]
    is_lowest = heights == heights.amin(1, keepdim=True)
    floor = average_over_points(heights, is_lowest[..., 0] * stance.weights.amax(1, keepdim=True), _FLOOR_SECONDS * fps)
    return replace(fit, root=supports.root - floor * UP)
