"""Points in space to a skeleton: their size, their up axis, and the fit."""

from dataclasses import replace

import torch
from torch import Tensor

from rigflow.denoising.resampling import compute_stride
from rigflow.errors import RigFlowError
from rigflow.geometry import so3
from rigflow.mapping.calibration import AXES, AXIS_NAMES
from rigflow.models.context import Context
from rigflow.models.lifter import HumanLifter
from rigflow.motion import body
from rigflow.motion.body_shape import BodyShape, make_mean_shape
from rigflow.motion.points import Points
from rigflow.motion.skeleton_template import SkeletonTemplate
from rigflow.motion.up_axis import estimate_up_axis
from rigflow.reconstruction import refinement
from rigflow.reconstruction.fit_schedule import fit_skeleton
from rigflow.reconstruction.resampling import downsample_points, upsample_fit
from rigflow.reconstruction.track_repair import estimate_noise, smooth_tracks, undo_swaps
from rigflow.solve.marginal_prior import MarginalPrior
from rigflow.solve.observations import PositionObservations
from rigflow.solve.skeleton_fit import Fit, Fitter

_MODEL_ERROR = 0.006  # metres by which even a perfect system's points are off a rigid skeleton
_MIN_BEND = 0.1  # radians
_STILL_NOISE = 0.015
_TAKE_SCALES = (4, 1.5)
# The initial pose ignores these points: noise can reverse a bone of a few centimetres, which no later step undoes.
_SHORT_BONE_POINTS = {f"{body.NAMES[joint]}Joint" for joint in (*body.SPINE, *body.CLAVICLES)}
_JOINT_STD, _LIMB_LENGTH_STD = 0.04, 0.015  # metres, between the skeletons of different systems


def measure_leg_length(points: Points) -> float:
    """Thigh plus shin, in the points' own units."""
    template, is_valid = points.template, points.confidence > 0
    if absent := [name for name in template.core if not is_valid[:, template.names.index(name)].any()]:
        raise RigFlowError(f"no frame has the point {absent[0]}; give all of {', '.join(template.core)}")
    total = 0.0
    for bone in (("Hip", "Knee"), ("Knee", "Ankle")):
        ends = torch.tensor([template.index(*(side + end for end in bone)) for side in body.SIDES])
        total += float(points.positions[:, ends].diff(dim=2).norm(dim=-1)[is_valid[:, ends].all(2)].median())
    if not total > 0:
        raise RigFlowError("no frame shows a whole leg; give a take with hips, knees and ankles")
    return total


def check_handedness(points: Points) -> None:
    """In left-handed axes, a body's knees seem to bend the wrong way."""
    legs = torch.tensor([points.template.index(f"{side}Hip", f"{side}Knee", f"{side}Ankle") for side in body.SIDES])
    positions = points.positions.where(points.confidence[..., None] > 0, torch.nan)[:, legs]
    thighs, shins = so3.unit(positions.diff(dim=2)).unbind(2)
    bends = (torch.linalg.cross(thighs, shins) * so3.unit(positions[:, :1, 0] - positions[:, 1:, 0])).sum(-1)
    if bends.nansum() / (bends.isfinite().sum() + 5) < -_MIN_BEND:
        raise RigFlowError("its knees bend backwards, so it is mirrored; negate one axis, or swap left and right")


def find_up_axis(points: Points, metres: float) -> Tensor:
    """Return the up axis of `points`, which `metres` scales to a body of ordinary size."""
    positions = points.positions.where(points.confidence[..., None] > 0, torch.nan)
    best, alternative = estimate_up_axis(
        metres * positions[:, points.template.index(*points.template.core)].unflatten(1, (2, 6))
    )
    if alternative is not None:
        raise RigFlowError(
            f"the body may be lying with {AXIS_NAMES[best]} up, or standing with {AXIS_NAMES[alternative]} up; "
            f"give the up axis, such as --up {AXIS_NAMES[best]}"
        )
    return AXES[best]


def fit_points(
    points: Points,
    fps: float | None,
    context: Context,
    skeleton: tuple[Tensor, ...] = (),
    root: tuple[Tensor, Tensor] | None = None,
) -> Fit:
    """`points` are Y up, in metres on a body of ordinary size. Without `fps`, each frame is an independent pose.

    `skeleton` is what is known of it, as for `make_mean_shape`, and `root` the root's known rotations and positions.
    """
    template, count = points.template, len(points.positions)
    origin = points.positions[points.confidence > 0].mean(0)  # far from the origin, float32 is too coarse
    positions, confidence, stride, noise = points.positions - origin, points.confidence, 1, _STILL_NOISE
    if fps:
        if not confidence[:, -body.COUNT :].any():  # a system that solves a skeleton does not swap its limbs
            positions, confidence = undo_swaps(template, positions, confidence, fps)
        stride, noise = compute_stride(fps, count), estimate_noise(positions, confidence > 0)
    subset = template.with_points(confidence.any(0))
    positions, confidence = (part[:, template.index(*subset.names)] for part in (positions, confidence))
    smoothed, kept = smooth_tracks(positions, confidence.square(), noise, fps or 1)
    smoothed = downsample_points(smoothed, torch.ones_like(kept), stride)[0]
    positions, confidence = downsample_points(positions, confidence * kept, stride)

    noise, rate = (noise**2 / stride + _MODEL_ERROR**2) ** 0.5, fps and fps / stride
    measured = PositionObservations(positions, confidence / noise)
    smoothed_observations = PositionObservations(
        smoothed, (0.1 + confidence) * confidence.any(0) / max(noise / 2, _STILL_NOISE)
    )
    gaussian, shape = context.load_model(HumanLifter, torch.device("cpu")).gaussian, make_mean_shape(subset, *skeleton)
    if not skeleton:
        shape = _widen_shape(shape, subset)
    observations, fitting = (
        (smoothed_observations if fps else measured, measured),
        context.scale_progress(0, 0.7).progress,
    )
    fit = fit_skeleton(
        subset,
        gaussian,
        shape,
        (smoothed, (confidence > 0) & torch.tensor([name not in _SHORT_BONE_POINTS for name in subset.names])),
        observations,
        rate,
        _TAKE_SCALES,
        fitting,
        root and (root[0], root[1] - origin),
    )
    if fps and not root:
        fit = refinement.denoise_with_motion_prior(
            fit, Fitter(MarginalPrior(gaussian, subset), measured), context.scale_progress(0.7, 1)
        )
    return upsample_fit(replace(fit, root=fit.root + origin), count, stride)


def _widen_shape(shape: BodyShape, template: SkeletonTemplate) -> BodyShape:
    """Add symmetric offsets to the basis, since systems disagree on where joints are. Limbs keep their directions."""
    limb_joints, columns = {joint for limb in body.LIMBS for joint in limb[1:3]}, []
    for joint, mirrored in enumerate(template.joint_mirror[1:], 1):
        if joint in limb_joints:
            directions = _LIMB_LENGTH_STD * so3.unit(shape.mean[joint : joint + 1])
        else:
            directions = _JOINT_STD * torch.eye(3)[int(joint == mirrored) :]
        for direction in directions if joint <= mirrored else ():
            columns.append(torch.zeros_like(shape.mean))
            columns[-1][mirrored], columns[-1][joint] = direction * body.FLIP, direction
    basis = torch.cat([shape.basis, torch.stack(columns, 2)], 2)
    return replace(shape, basis=basis, coefficients=torch.zeros(basis.shape[2]))
