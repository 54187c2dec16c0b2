"""The last correction of in-betweens: pinned joints stay, and nothing passes through the ground or the body."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rigflow.editing.inbetweens.feet import compute_swing_weights
from rigflow.editing.inbetweens.ground import Ground
from rigflow.editing.inbetweens.pins import Pins
from rigflow.editing.inbetweens.timeline import Timeline, group_ranges
from rigflow.geometry import series, so3
from rigflow.mapping.rig_pose import Pose
from rigflow.mapping.volume import Volume
from rigflow.motion import body
from rigflow.motion.canonical import PARTS
from rigflow.retargeting.arms import ARM_JOINTS, spread_arms
from rigflow.retargeting.posed_body import PosedBody
from rigflow.retargeting.solving import PriorTable, compute_stride, make_prior
from rigflow.solve.take_solver import CorrectionPrior, TakeTerm, solve_take
from rigflow.solve.terms.bending import make_flexion_term
from rigflow.solve.terms.collision import CollisionTerm
from rigflow.solve.terms.position import PositionTerm, make_floor_term
from rigflow.solve.terms.world import OrientationTerm, Points, PointTerm

_ARMS: PriorTable = {"Arm": ((0.3, 0.3, 0.3), 0.12), "ForeArm": ((0, 0.3, 0), 0.12), "Hand": ((0.2, 0.2, 0.2), 0.1)}
_LEGS: PriorTable = {"UpLeg": ((0.2, 0.2, 0.2), 0.08), "Leg": ((0.25, 0, 0), 0.08), "Foot": ((0.2, 0.2, 0.2), 0.08)}
_TRUNK: PriorTable = dict.fromkeys(("Hips", "Spine", "Spine2", "Head"), ((0.04, 0.04, 0.04), 0.15))
_ROOT: PriorTable = {"Root": ((0.02, 0.02, 0.02), 0.15)}
_LEG_JOINTS = [joint for leg in body.LEGS for joint in leg]
_TOLERANCE, _COLLISION_TOLERANCE, _STD, _COLLISION_STD, _SWING_WEIGHT = 0.002, 0.015, 0.001, 0.004, 0.1
_TAPER_SECONDS, _ITERATIONS, _DAMPING, _GROUP_SECONDS, _POLISH_FACTOR = 0.1, 4, 100.0, 10, 0.3


@dataclass(frozen=True, eq=False)
class _Targets:
    """Each field is (frames, joints, ...)."""

    positions: Tensor
    position_weights: Tensor  # from 0 to 1
    rotations: Tensor
    rotation_weights: Tensor
    floors: Tensor  # the minimum height of each joint

    def __getitem__(self, frames: slice | Tensor) -> "_Targets":
        return _Targets(*(values[frames] for values in vars(self).values()))

    def blend_with(self, pose: Pose) -> "_Targets":
        """Return targets of full weight, which are as near to `pose` as these have less."""
        world, positions = pose.world
        return _Targets(
            positions.lerp(self.positions, self.position_weights[..., None]),
            self.position_weights.sign(),
            so3.slerp(world, self.rotations, self.rotation_weights[..., None]),
            self.rotation_weights.sign(),
            self.floors,
        )

    def make_terms(self) -> list[TakeTerm]:
        fixed, aligned = (w.any(0).nonzero()[:, 0].tolist() for w in (self.position_weights, self.rotation_weights))
        return [
            PointTerm(
                Points(fixed), PositionTerm(self.position_weights[:, fixed] ** 4, _STD, self.positions[:, fixed])
            ),
            OrientationTerm(aligned, self.rotations[:, aligned], self.rotation_weights[:, aligned] ** 4, 5 * _STD),
            PointTerm(Points(range(body.COUNT)), make_floor_term(self.floors[..., None], 2, 2 * _STD)),
        ]


def satisfy_constraints(posed: PosedBody, pins: Pins, in_stance: Tensor, timeline: Timeline, ground: Ground) -> Pose:
    """Return the pose of `posed`, corrected in each gap that violates a constraint. `in_stance` is (frames, 2)."""
    (world, positions), (previous, following), binding = posed.pose.world, timeline.keys, posed.character.binding
    rotations, is_aligned = world.clone(), pins.rotations.any(0)
    key_rotations = world[:, is_aligned][previous], world[:, is_aligned][following]
    rotations[:, is_aligned] = so3.slerp(*key_rotations, timeline.fractions[:, None, None])
    floors = timeline.compute_key_minimum(positions[..., 1].minimum(ground.heights[:, None] + ground.rest_heights))
    floors[:, body.FEET] = floors[:, body.FEET].minimum(positions[:, body.FEET, 1])
    targets = _Targets(
        timeline.interpolate(positions).where(pins.positions[..., None], positions),
        pins.positions.float(),
        rotations,
        pins.rotations.float(),
        floors - _TOLERANCE,
    )
    foot_weights = (1 - compute_swing_weights(in_stance, timeline)).clamp(min=_SWING_WEIGHT)
    targets.position_weights[:, body.FEET[:2]] = targets.rotation_weights[:, body.FEET[:2]] = foot_weights
    is_violated = (positions[..., 1] < targets.floors) & binding.calibration.present | pins.positions | pins.rotations
    correction, taper = torch.zeros(len(positions), 3 * PARTS), timeline.compute_taper(_TAPER_SECONDS)
    for group in group_ranges(timeline.gaps, _GROUP_SECONDS * timeline.fps):
        volume, is_colliding = _find_collisions(posed, timeline, group)
        section = timeline[group]
        for table, mask in (
            (_ARMS, is_colliding[:, 0]),
            (_LEGS, is_colliding[:, 1]),
            (_TRUNK | _LEGS | _ARMS | (_ROOT if binding.has_root_motion else {}), is_violated[group].any(1)),
        ):
            if len(indices := group.start + section.expand_to_gaps(mask).nonzero()[:, 0]):
                frames = torch.cat([timeline.keys[0][indices], indices, timeline.keys[1][indices]]).unique()
                current = replace(posed[frames], pose=posed.pose[frames].apply_step(correction[frames]))
                solved = _solve_frames(current, volume, targets[frames], table, taper[frames], timeline.fps)
                correction[frames] = posed.pose[frames].compute_tangent(solved)
    return posed.pose.apply_step(correction * ~timeline.known[:, None]) if correction.any() else posed.pose


def _solve_frames(
    posed: PosedBody, volume: Volume, targets: _Targets, table: PriorTable, taper: Tensor, fps: float
) -> Pose:
    """Correct the joints in `table`. The frames are whole gaps with their keys, on which `taper` is 0."""
    pose, stride, has_legs = posed.pose, compute_stride(fps, posed.pose), "Leg" in table
    joints = ARM_JOINTS * ("Arm" in table) + _LEG_JOINTS * has_legs
    collision = CollisionTerm(volume, posed.sphere_offsets[::stride], joints, _COLLISION_STD)
    terms: list[TakeTerm] = [collision, make_flexion_term(pose[::stride])]
    prior = make_prior(table, posed.character.binding.calibration.present, fps / stride)
    terms += targets[::stride].make_terms() if has_legs else []
    start = None if has_legs else spread_arms(pose[::stride], collision, fps / stride) * prior.std.flatten().sign()
    steps = solve_take(pose[::stride], terms, prior, _ITERATIONS, start, damping=_DAMPING)
    pose = pose.apply_step(series.interpolate(steps, torch.arange(len(taper)) / stride) * taper[:, None])
    if not has_legs:
        return pose
    # A last correction of each frame alone makes pins and contacts exact.
    prior = CorrectionPrior(_POLISH_FACTOR * prior.std, torch.zeros(()))
    return pose.apply_step(
        solve_take(pose, [*targets.blend_with(pose).make_terms(), make_flexion_term(pose)], prior, _ITERATIONS)
    )


def _find_collisions(posed: PosedBody, timeline: Timeline, frames: slice) -> tuple[Volume, Tensor]:
    """Return a volume that allows the overlaps of the known `frames`, and where arms and legs exceed it, (frames, 2).

    The volume is estimated from the skeleton, so a slim character's own poses may be inside it.
    """
    samples = timeline.samples[(timeline.samples >= frames.start) & (timeline.samples < frames.stop)]
    volume, sampled, present = posed.volume, posed[samples], posed.character.binding.calibration.present
    centres = volume.compute_centres(*sampled.pose.world, sampled.sphere_offsets, list(volume.sphere_slices))
    clearances = volume.compute_distances(*sampled.pose.world, centres) - volume.sphere_radii
    volume = replace(volume, min_distances=volume.min_distances.minimum(clearances[timeline.known[samples]].amin(0)))
    is_deep = ((volume.min_distances - clearances).amax(1) > _COLLISION_TOLERANCE) & present[volume.sphere_joints]
    is_arm = torch.tensor([joint in ARM_JOINTS for joint in volume.sphere_joints])
    is_colliding = torch.zeros(frames.stop - frames.start, 2, dtype=torch.bool)
    is_colliding[samples - frames.start] = torch.stack([is_deep[:, is_arm].any(1), is_deep[:, ~is_arm].any(1)], 1)
    return volume, is_colliding
