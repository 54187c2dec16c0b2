"""Adapting a transferred pose to the target's body: first its height, then the legs and the root, then the arms."""

from dataclasses import replace

import torch
from torch import Tensor

from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body
from rigflow.progress import Progress, scale_progress
from rigflow.retargeting import floor
from rigflow.retargeting.arms import ARM_JOINTS, solve_arms
from rigflow.retargeting.feet import FootPaths, plan_feet
from rigflow.retargeting.hands import make_hand_terms
from rigflow.retargeting.posed_body import PosedBody
from rigflow.retargeting.solving import PriorTable, apply_correction, compute_stride, make_prior
from rigflow.retargeting.stance import reduce_foot_tilt, separate_feet
from rigflow.solve.take_solver import TakeTerm, solve_take
from rigflow.solve.terms.bending import make_flexion_term
from rigflow.solve.terms.collision import CollisionTerm

_LEGS: PriorTable = {
    "UpLeg": ((0.2, 0.15, 0.2), 0.08),
    "Leg": ((0.25, 0, 0), 0.1),
    "Foot": ((0.3, 0.2, 0.2), 0.06),
    "ToeBase": ((1.0, 0, 0), 0.05),
}
_ROOT: PriorTable = {"Root": ((0.025, 0.05, 0.025), 0.3)}
_LEG_JOINTS = [joint for leg in body.LEGS for joint in leg]
_ITERATIONS, _COLLISION_STD = 3, 0.008
_SUPPORT_RANGE_METRES = 0.4  # a support point that stays higher needs no floor residual
# Of a last correction of each frame alone. A straight knee would pop if it were as free as the other joints.
_POLISH: PriorTable = {"UpLeg": ((0.02, 0.02, 0.02), 0), "Leg": ((0.007, 0, 0), 0), "Foot": ((0.03, 0.03, 0.03), 0)}


def adapt_pose(source: PosedBody, target: PosedBody, planted: Tensor, fps: float, progress: Progress) -> Pose:
    """Return the pose of `target` with the contacts and touches of `source`, and with its limbs outside its body.

    `planted` (frames, SUPPORTS) are the source's contacts. The target's floor is at height 0.
    """
    heights = floor.find_support_points(source).compute_positions(*source.pose.world)[..., 1]
    sole_heights = heights[:, floor.SOLES].unflatten(1, (3, 2)).amin(1)
    floor_height = floor.estimate_floor(sole_heights, planted[:, :2] | planted[:, 2:4])
    source, heights = _raise_root(source, -torch.tensor(floor_height)), heights - floor_height
    if target.character.has_legs:
        target = reduce_foot_tilt(source, target, planted, fps)
    points, stride = floor.find_support_points(target), compute_stride(fps, target.pose)
    target_heights = points.compute_positions(*target.pose.world)[..., 1]
    target = _raise_root(target, floor.compute_height_offset(heights, target_heights, fps))

    is_low = points.compute_positions(*target.pose.world)[..., 1].amin(0) < _SUPPORT_RANGE_METRES
    is_arm = torch.tensor([joint in ARM_JOINTS for joint in points.joints])
    if target.character.has_legs:
        feet = separate_feet(plan_feet(source, target, planted, fps), target, fps)
        support = floor.make_support_terms(points, heights, is_low & ~is_arm, stride)
        target = replace(target, pose=_solve_legs(target, feet, support, fps, scale_progress(progress, 0, 0.35)))

    terms, clap = make_hand_terms(source[::stride], target[::stride], planted[::stride, 4:6], fps / stride)
    is_low = points.compute_positions(*target.pose.world)[..., 1].amin(0) < _SUPPORT_RANGE_METRES
    terms += floor.make_support_terms(points, heights, is_low & is_arm, stride)
    present = target.character.binding.calibration.present
    return solve_arms(target, present, fps, scale_progress(progress, 0.35, 1), terms, clap)


def _solve_legs(posed: PosedBody, feet: FootPaths, support: list[TakeTerm], fps: float, progress: Progress) -> Pose:
    stride, present = compute_stride(fps, posed.pose), posed.character.binding.calibration.present
    coarse, prior = posed[::stride], make_prior(_LEGS | _ROOT, present, fps / stride)
    collision = CollisionTerm(posed.volume, coarse.sphere_offsets, _LEG_JOINTS, _COLLISION_STD)
    terms: list[TakeTerm] = [*feet.make_terms(stride), *support, collision, make_flexion_term(coarse.pose)]
    pose = apply_correction(posed.pose, solve_take(coarse.pose, terms, prior, _ITERATIONS, progress=progress), stride)
    if stride > 1:  # the contacts are exact on the frames between too
        prior = make_prior(_POLISH, present, fps)
        pose = pose.apply_step(solve_take(pose, replace(feet, weights=feet.weights**2).make_terms(), prior, 1))
    return pose


def _raise_root(posed: PosedBody, heights: Tensor) -> PosedBody:
    return replace(posed, pose=posed.pose.translate(heights[..., None] * torch.tensor([0, 1, 0])))
