"""The solve of the arms: they satisfy the hands' terms, and stay outside the body."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.mapping.binding import Binding
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body
from rigflow.motion.canonical import PARTS
from rigflow.motion.clip import Clip
from rigflow.motion.mesh import SkinnedMesh
from rigflow.progress import Progress, ignore_progress
from rigflow.retargeting.character import prepare_character
from rigflow.retargeting.posed_body import HANDS, PosedBody, make_posed_body
from rigflow.retargeting.solving import PriorTable, apply_correction, compute_stride, make_prior
from rigflow.solve.take_solver import TakeTerm, solve_take
from rigflow.solve.terms.bending import make_flexion_term
from rigflow.solve.terms.collision import CollisionTerm
from rigflow.solve.terms.world import PointTerm

ARM_JOINTS = [joint for arm in body.ARMS for joint in arm]
_PRIOR: PriorTable = {
    "Spine": ((0.025, 0.02, 0.02), 0.4),
    "Head": ((0.04, 0, 0.04), 0.4),
    "Shoulder": ((0, 0.07, 0.07), 0.4),
    "Arm": ((0.25, 0.25, 0.25), 0.4),
    "ForeArm": ((0, 0.3, 0), 0.35),
    "Hand": ((0.2, 0.15, 0.15), 0.3),
}
_ITERATIONS, _DAMPING, _COLLISION_STD = 7, 300.0, 0.006
_SPREAD_SECONDS, _SPREAD_GAIN, _MAX_SPREAD = 0.3, 2.0, 0.9
_MAX_CLAP_ERROR, _YIELD_SECONDS, _YIELD_SCALE = 0.15, 0.3, 0.05
_MIN_CLAP_SPEED = 0.25  # m/s between the hands


def solve_arms(
    posed: PosedBody,
    is_free: Tensor,
    fps: float,
    progress: Progress,
    terms: Sequence[TakeTerm] = (),
    clap: PointTerm | None = None,
) -> Pose:
    """`terms` and `clap`, the term between the hands, are on the frames of `compute_stride`."""
    stride = compute_stride(fps, posed.pose)
    pose, rate = posed.pose[::stride], fps / stride
    collision = CollisionTerm(posed.volume, posed.sphere_offsets[::stride], ARM_JOINTS, _COLLISION_STD)
    terms, prior = [*terms, *filter(None, [clap]), make_flexion_term(pose)], make_prior(_PRIOR, is_free, rate)
    start = spread_arms(pose, collision, rate) * prior.std.flatten().sign()
    correction = solve_take(pose, [*terms, collision], prior, _ITERATIONS, start, progress, _DAMPING)
    if clap is not None and (is_apart := _find_failed_claps(pose, correction, clap, rate)).any():
        # Short arms cannot meet around a wide chest. Forearms that sink into it show less than hands that miss.
        scales = torch.ones(len(is_apart), body.COUNT)
        scales[:, [j for j in ARM_JOINTS if j not in HANDS]] = _YIELD_SCALE ** _dilate(is_apart, _YIELD_SECONDS * rate)
        terms.append(replace(collision, scales=scales))
        correction = solve_take(
            pose, terms, prior, _ITERATIONS, correction, lambda _, stage: progress(1, stage), _DAMPING
        )
    return apply_correction(posed.pose, correction, stride)


def resolve_collisions(
    clip: Clip, binding: Binding, mesh: SkinnedMesh | None, progress: Progress = ignore_progress
) -> Clip:
    """Return `clip`, which has no gaps, with its arms outside its body. Only animated bones change."""
    character = prepare_character(clip, binding, mesh)
    motion, calibration = character.make_motion(clip), character.binding.calibration
    is_free = calibration.present & torch.from_numpy(binding.rig.has_rotation[list(calibration.bones)])
    if not is_free[ARM_JOINTS].any():
        return clip
    return motion.to_clip(solve_arms(make_posed_body(character, motion), is_free, clip.fps, progress))


def _find_failed_claps(pose: Pose, correction: Tensor, clap: PointTerm, fps: float) -> Tensor:
    """Return (frames, 1): 1 where the hands should clap, and stay far apart. Hands that rest together do not clap."""
    speeds = fps * so3.length(series.compute_differences(clap.compute_vectors(*pose.world)[None])[0])
    is_moving = series.gaussian_filter(speeds, _YIELD_SECONDS * fps) > _MIN_CLAP_SPEED
    errors = so3.length(clap.compute_vectors(*pose.apply_step(correction).world) - clap.loss.target)
    weights = torch.as_tensor(clap.loss.weight) * is_moving
    excess = series.gaussian_filter(weights * (errors - _MAX_CLAP_ERROR), _YIELD_SECONDS * fps)
    return ((weights > 0.5) & (excess > 0)).float()


def _dilate(values: Tensor, frames: float) -> Tensor:
    """Return a smooth upper envelope of `values` (frames, channels)."""
    radius = round(frames)
    return series.gaussian_filter(series.running_max(values, radius), frames / 2)


def spread_arms(pose: Pose, collision: CollisionTerm, fps: float) -> Tensor:
    """Return a correction that moves each arm towards the T-pose by as much as it is inside the body.

    From deep inside, the nearest way out changes from frame to frame. From outside, an arm stays on its own side.
    """
    (rotations, positions), correction = pose.world, torch.zeros(len(pose.root), PARTS, 3)
    depths = -collision.measure_margins(rotations, positions, slice(None))[1].amin(1).unflatten(1, (2, -1)).amin(2)
    depths = _dilate(depths.relu(), _SPREAD_SECONDS * fps)
    for depth, (upper, lower, end) in zip(depths.T, body.ARMS, strict=True):
        outward = so3.rotate(rotations[:, upper].mT @ rotations[:, body.SPINE[2]], body.LIMB_AXES[upper])
        fractions = (_SPREAD_GAIN * depth / pose.offsets[0, [lower, end]].norm(dim=1).sum()).clamp(max=_MAX_SPREAD)
        axes = torch.linalg.cross(body.LIMB_AXES[upper].expand_as(outward), outward)
        correction[:, upper] = series.gaussian_filter(fractions[:, None] * axes, 0.5 * _SPREAD_SECONDS * fps)
    return correction.flatten(1)
