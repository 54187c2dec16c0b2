"""Keypoints to a skeleton: FMPose3D for the depth, a fit for the rotations, and the feet for the path."""

import copy
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from rigflow.denoising.resampling import compute_stride
from rigflow.errors import RigFlowError
from rigflow.geometry import so3
from rigflow.models.context import Context
from rigflow.models.lifter import Lifter
from rigflow.motion.body_shape import make_mean_shape
from rigflow.motion.points import Points
from rigflow.motion.skeleton_template import HUMAN, SkeletonTemplate
from rigflow.motion.standard_skeleton import Fingers
from rigflow.progress import Progress, scale_progress
from rigflow.reconstruction import camera, refinement
from rigflow.reconstruction.fit_schedule import fit_skeleton
from rigflow.reconstruction.ground import align_to_floor, align_up_axis, estimate_up_from_paws
from rigflow.reconstruction.hand_fitting import fit_hands
from rigflow.reconstruction.hypotheses import Lifted, Sampling, estimate_camera_offset, lift_frames
from rigflow.reconstruction.resampling import upsample_fit, upsample_values
from rigflow.reconstruction.tracks import Tracks, interpolate_tracks, repair_tracks
from rigflow.solve.observations import ImageObservations
from rigflow.solve.skeleton_fit import Fit

_MIN_POINTS = 5
_LEVELLING_FRAMES = 100
_BIAS = 0.02  # metres of detector error that does not vary in time
# Of the lifter's depths. In a take, neighbouring frames repeat its errors, and single-frame depths also jitter.
_STILL_DEPTH_WEIGHT, _TEMPORAL_DEPTH_WEIGHT, _TAKE_DEPTH_WEIGHT = 2.5, 2.0, 1.0
_TAKE_SCALES = (1.5,)
_DISTANCE_SECONDS = 0.1
_LOOK_AT_FRAMES = 2  # of smoothing, so that a point that vanishes does not make the others jump


class LiftedTake(NamedTuple):
    fit: Fit
    uncertainty: Tensor  # (frames, points): the likely error in metres
    contact: Tensor | None  # (frames, SUPPORTS) probabilities, of a person in a take
    fingers: Fingers | None


def lift_points(
    lifter: Lifter,
    points: Points,
    fps: float | None,
    focal: float | None,
    sampling: Sampling,
    context: Context,
    skeleton: tuple[Tensor, ...] = (),
) -> LiftedTake:
    """Without `fps`, frames are separate poses. `skeleton` is a body model's, as for `make_mean_shape`."""
    template, count, progress = points.template, len(points.positions), context.progress
    progress(0, "Lifting")
    measured, stride = _make_tracks(points, focal), compute_stride(fps, count) if fps else 1
    smoothed = replace(measured, noise=measured.noise / 2)
    if fps:
        measured, smoothed = repair_tracks(template, measured, fps, stride)
        fps /= stride
    view = _lift_view(lifter, measured, smoothed, fps, sampling, scale_progress(progress, 0, 0.25))

    used, is_visible = template.with_points(measured.confidence.any(0)), view.is_visible
    indices, gaussian = template.index(*used.names), copy.deepcopy(lifter.gaussian).cpu()
    initial = interpolate_tracks((view.points @ view.camera_from_world).flatten(1), is_visible, 0.01).view(
        view.points.shape
    )[:, indices]
    depth_weight = (
        (_TEMPORAL_DEPTH_WEIGHT if lifter.is_temporal else _TAKE_DEPTH_WEIGHT) if fps else _STILL_DEPTH_WEIGHT
    )
    smoothed_observations, observations = (
        _make_observations(view, tracks, used, indices, depth_weight) for tracks in (smoothed, measured)
    )
    start, fitting = (initial, is_visible[:, None].expand(-1, len(indices))), scale_progress(progress, 0.25, 0.75)
    shape = make_mean_shape(used, *skeleton)
    fit = fit_skeleton(used, gaussian, shape, start, (smoothed_observations, observations), fps, _TAKE_SCALES, fitting)
    fit = fit.scale(
        template.measure_legs(template.offsets) / template.measure_legs(fit.shape.offsets)
    )  # an image has no scale

    up, uncertainty = (
        so3.rotate(view.camera_from_world.mT, view.lifted.up) * is_visible[:, None],
        view.lifted.std.norm(dim=-1),
    )
    refining, contact = context.scale_progress(0.75, 0.9 if points.hands else 1), None
    if not fps:
        fit = refinement.refine_with_pose_prior(fit, observations, refining) if template is HUMAN else fit
        world = align_to_floor(align_up_axis(fit, torch.where(is_visible[:, None], up, up.sum(0))), None)
    elif template is HUMAN:
        world = align_to_floor(align_up_axis(fit, up.sum(0)), fps)
        world, contact = refinement.refine_with_motion_prior(world, fit, observations, ~is_visible, False, refining)
        contact = contact.repeat_interleave(stride, 0)[:count]
    else:
        world = align_to_floor(align_up_axis(fit, estimate_up_from_paws(fit[is_visible], up.sum(0))), fps)
    world, fingers = upsample_fit(world, count, stride), None
    if points.hands:
        hands, observed_fit = camera.convert_to_rays(points, focal).hands, upsample_fit(fit, count, stride)
        world, fingers = fit_hands(world, observed_fit, hands, fps and fps * stride, scale_progress(progress, 0.9, 1))
    return LiftedTake(world, upsample_values(uncertainty, count, stride).clamp(min=0), contact, fingers)


def _make_tracks(points: Points, focal: float | None) -> Tracks:
    """Return the camera rays, without the frames that have too few points."""
    template = points.template
    has_enough = (points.confidence[:, template.index(*template.core)] > 0).sum(1, keepdim=True) >= _MIN_POINTS
    if not has_enough.any():
        raise RigFlowError(
            f"no frame shows {_MIN_POINTS} of the points {', '.join(template.core)}; "
            "check the species and the layout, or give a view of more of the body"
        )
    points = replace(points, confidence=points.confidence * has_enough)
    return Tracks(camera.compute_rays(points, focal), points.confidence)


@dataclass(frozen=True, eq=False)
class _View:
    """The lifter's output for each frame, through a virtual camera that looks at the body."""

    is_visible: Tensor  # (frames,) bool
    camera_from_world: Tensor  # (frames, 3, 3)
    lifted: Lifted
    points: Tensor  # (frames, points, 3), in that camera's axes
    distance: Tensor  # (frames, 1)


def _lift_view(
    lifter: Lifter, measured: Tracks, tracks: Tracks, fps: float | None, sampling: Sampling, progress: Progress
) -> _View:
    """`tracks` is `measured` after smoothing. A temporal lifter does its own."""
    confidence = tracks.confidence
    is_visible = confidence.any(1)
    centroid = (confidence[..., None] * tracks.rays).sum(1) / (confidence.sum(1, keepdim=True) + 1e-9)
    is_temporal = bool(fps) and lifter.is_temporal
    camera_from_world = camera.compute_look_at(
        interpolate_tracks(centroid, is_visible, _LOOK_AT_FRAMES if is_temporal else 0.01)
    )
    if fps:  # a take shows how the camera is rolled, which one image does not
        subset = is_visible.nonzero()[:: max(int(is_visible.sum()) // _LEVELLING_FRAMES, 1), 0]
        first = lift_frames(
            lifter, camera.transform_rays(camera_from_world[subset], tracks.rays[subset]), confidence[subset], sampling
        )
        camera_from_world = camera.level_camera(
            camera_from_world, so3.rotate(camera_from_world[subset].mT, first.up).sum(0)
        )
    rays = camera.transform_rays(camera_from_world, tracks.rays)
    inputs = (
        (camera.transform_rays(camera_from_world, measured.rays), measured.confidence)
        if is_temporal
        else (rays, confidence)
    )
    lifted = lift_frames(lifter, *inputs, sampling, progress, is_temporal)
    offset = estimate_camera_offset(lifted.points, rays, confidence)
    distance = interpolate_tracks(-offset[:, 2:], is_visible, _DISTANCE_SECONDS * fps if fps else 0.01)
    return _View(
        is_visible, camera_from_world, lifted, lifted.points + (offset * distance / -offset[:, 2:])[:, None], distance
    )


def _make_observations(
    view: _View, tracks: Tracks, used: SkeletonTemplate, indices: list[int], depth_weight: float
) -> ImageObservations:
    """`indices` are those of the `used` points. An undetected point gets the lifter's prediction."""
    is_detected, confidence = tracks.confidence[..., None] > 0, tracks.confidence[..., None]
    predicted = view.points[..., :2] / -view.points[..., 2:].clamp(max=-0.2)
    predicted_weight = view.is_visible[:, None, None] * depth_weight / view.lifted.std
    rays = torch.where(is_detected, camera.transform_rays(view.camera_from_world, tracks.rays), predicted)
    lateral_weight = torch.where(
        is_detected, confidence / math.hypot(tracks.noise, _BIAS), 0.5 * predicted_weight[..., :2]
    )
    positions = torch.cat([rays, view.lifted.points[..., 2:]], 2)
    weight = torch.cat([lateral_weight * view.distance[:, None], predicted_weight[..., 2:]], 2)
    centroid = torch.tensor([name in used.core for name in used.names]) / len(used.core)
    return ImageObservations(view.camera_from_world, positions[:, indices], weight[:, indices], centroid)
