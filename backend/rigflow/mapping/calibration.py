"""How a rig's bones, axes and units relate to the canonical body's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rigflow.geometry import kinematics, so3
from rigflow.mapping.rig_statistics import RigStatistics
from rigflow.mapping.rolls import compute_unrolling, is_rolled
from rigflow.motion import body

AXES, AXIS_NAMES = torch.cat([torch.eye(3), -torch.eye(3)]), ("+X", "+Y", "+Z", "-X", "-Y", "-Z")
_Y_AXIS = AXES[1]


@dataclass(frozen=True, eq=False)
class Calibration:
    """A joint's canonical world rotation is upright @ (its bone's world rotation) @ frames[joint]."""

    bones: tuple[int, ...]  # for each joint; one that the rig lacks uses its parent's bone and frame
    present: Tensor  # (joints,) bool
    frames: Tensor  # (joints, 3, 3)
    upright: Tensor  # (3, 3), rotates the clip's world to Y up
    metres: float  # canonical metres per unit of the clip
    offsets: Tensor  # (joints, 3), the rig's own proportions in canonical frames and metres
    rest_positions: Tensor  # (joints, 3), of the reference pose in the hips' canonical frame, in the clip's units
    has_rolled_trunk: bool  # then `rolls.compute_unrolling` gives a further factor on the right, for each frame
    has_valid_rest: bool  # the reference pose is the rest pose; otherwise it is the mean pose

    @property
    def up_axis(self) -> str:
        return AXIS_NAMES[int((AXES @ self.upright[1]).argmax())]


def calibrate(rig: RigStatistics, mapped: tuple[int, ...], min_bend: float = 0) -> Calibration:
    """A limb whose mean bend has a sine below `min_bend` takes its hinge from the rest pose alone, if that is valid."""
    bones = list(mapped)
    for joint, parent in enumerate(body.PARENTS):
        bones[joint] = bones[parent] if bones[joint] < 0 else bones[joint]
    present = torch.tensor(mapped) >= 0
    world, positions = rig.world[:, bones], rig.positions[:, bones]

    # The rest pose defines a straight wrist or head. If it is not humanoid, the mean pose is the fallback.
    def select_joints(reference: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        pose_rotations, pose_positions = (tensor[bones] for tensor in reference)
        return pose_rotations, pose_positions if present[body.FEET[0]] else _add_legs(pose_positions)

    pose_rotations, pose_positions = select_joints(rig.rest_world)
    rest_up = _compute_body_frame(pose_positions)[:, 1] if _is_humanoid_pose(pose_positions) else None
    has_valid_rest = rest_up is not None
    if not has_valid_rest:
        mean_rotations = so3.project(rig.local.mean(0))
        pose_rotations, pose_positions = select_joints(
            kinematics.forward(mean_rotations, rig.offsets, rig.skeleton.parents)
        )
    if not present[body.FEET[0]]:
        legs = (pose_positions[body.LOWER_BODY] - pose_positions[0]) @ pose_rotations[0]
        positions[:, body.LOWER_BODY] = positions[:, :1] + legs @ world[:, 0].mT

    if rig.skeleton.default_up_axis:
        rest_up = torch.tensor(rig.skeleton.default_up_axis)

    frames = _compute_joint_frames(pose_rotations, pose_positions, world, positions, has_valid_rest, min_bend)
    world, rest_positions = world @ frames, (pose_positions - pose_positions[0]) @ pose_rotations[0] @ frames[0]
    unrolling = compute_unrolling(world, positions, rest_positions, present)
    has_rolled_trunk = bool(present[body.FEET[0]]) and is_rolled(unrolling)
    world = world @ unrolling if has_rolled_trunk else world
    offsets = (
        so3.rotate(world[:, body.PARENT_OR_SELF].mT, positions - positions[:, body.PARENT_OR_SELF]).median(0).values
    )
    metres = 2 * body.LEG_METRES / float(sum(offsets[leg[1:]].norm(dim=-1).sum() for leg in body.LEGS))
    offsets = offsets * metres
    for toe in body.TOES:  # a foot needs a forward direction even if the rig has no toe bone
        offsets[toe] = offsets[toe] if present[toe] else body.OFFSETS[toe]
    upright = so3.swing(_estimate_up_axis(positions * metres, rest_up), _Y_AXIS).round()
    return Calibration(
        tuple(bones), present, frames, upright, metres, offsets, rest_positions, has_rolled_trunk, has_valid_rest
    )


def _add_legs(positions: Tensor) -> Tensor:
    """Return a pose (joints, 3) with the canonical body's straight legs below its trunk, at the scale of its arms."""
    left, right = positions[[arm[0] for arm in body.ARMS]]
    trunk = so3.from_rows(torch.stack([left - right, left + right - 2 * positions[0]])).mT
    standing = kinematics.forward(torch.eye(3).expand(body.COUNT, 3, 3), body.OFFSETS, body.PARENTS)[1]
    arm_length, canonical_length = (pose[body.ARMS, :].diff(dim=1).norm(dim=-1).sum() for pose in (positions, standing))
    legs = positions[0] + arm_length / canonical_length * (standing[body.LOWER_BODY] - standing[0]) @ trunk.T
    return positions.index_copy(0, torch.tensor(body.LOWER_BODY), legs)


def _compute_body_frame(positions: Tensor) -> Tensor:
    """Return the columns left, up and forward, from the hips and shoulders of `positions` (..., joints, 3)."""
    hips, shoulders = (positions[..., [limb[0] for limb in pair], :] for pair in (body.LEGS, body.ARMS))
    return so3.from_rows(torch.stack([hips[..., 0, :] - hips[..., 1, :], (shoulders - hips).sum(-2)], -2)).mT


def _is_humanoid_pose(positions: Tensor) -> bool:
    """Return whether a pose has straight legs, square shoulders, mirrored arms and forward-pointing toes."""
    pose = positions @ _compute_body_frame(positions)
    directions = so3.unit(pose - pose[body.PARENT_OR_SELF])
    (left_arm, right_arm), shins = body.ARMS, [joint for leg in body.LEGS for joint in leg[1:]]
    return bool(
        (directions[shins, 1] < -0.8).all()
        and so3.unit(pose[left_arm[0]] - pose[right_arm[0]])[0] > 0.8
        and (directions[left_arm[1:]] * body.FLIP - directions[right_arm[1:]]).norm(dim=-1).max() < 0.5
        and directions[left_arm[1], 1] < 0.7
        and all(directions[toe, 2] > 0.3 or not directions[toe].any() for toe in body.TOES)
    )


def _compute_joint_frames(
    pose_rotations: Tensor,
    pose_positions: Tensor,
    world: Tensor,
    positions: Tensor,
    has_valid_rest: bool,
    min_bend: float,
) -> Tensor:
    """Return each joint's frame in its bone, from a reference pose and the sampled motion (`world`, `positions`).

    With `has_valid_rest`, a limb that bends against the reference pose is a fault, not a convention of the rig.
    """
    trunk, (uppers, lowers, ends) = _compute_body_frame(pose_positions), map(list, zip(*body.LIMBS, strict=True))
    bone_axes, (upper_directions, lower_directions) = (
        body.LIMB_AXES[uppers],
        so3.unit(pose_positions[body.LIMBS, :].diff(dim=1)).unbind(1),
    )
    # Knees bend backwards and elbows forwards, which determines the upper bone's roll.
    hinge = so3.rotate(so3.swing(bone_axes @ trunk.T, upper_directions) @ trunk, body.HINGES)
    bends = torch.linalg.cross(*so3.unit(positions[:, body.LIMBS].diff(dim=2)).unbind(2))
    observed_axes = so3.rotate(pose_rotations[uppers], so3.rotate(world[:, uppers].mT, bends).mean(0))
    if has_valid_rest and min_bend:
        observed_axes = observed_axes * (so3.length(observed_axes)[:, None] / min_bend - 1).clamp(0, 1)
    backwards = ((so3.unit(observed_axes) * hinge).sum(1, keepdim=True) < -0.7) & has_valid_rest
    axes = torch.where(backwards, -observed_axes, observed_axes) + 0.1 * hinge
    upper = so3.from_rows(torch.stack([upper_directions, axes], 1)).mT @ so3.from_rows(
        torch.stack([bone_axes, body.HINGES], 1)
    )
    canonical = trunk.repeat(body.COUNT, 1, 1)
    canonical[uppers], canonical[lowers] = upper, so3.swing(so3.rotate(upper, bone_axes), lower_directions) @ upper
    canonical[ends] = canonical[lowers]
    canonical[body.TOES] = canonical[ends[2:]]
    return pose_rotations.mT @ canonical


def _estimate_up_axis(positions: Tensor, expected: Tensor | None) -> Tensor:
    """Return the world's up axis. A body may swim or lie down, so only standing on a floor overrides `expected`."""
    upright_scores = (AXES @ _compute_body_frame(positions)[..., 1].mean(0)).clamp(min=0)
    min_heights = (positions @ AXES.T).amin(1).median(0).values
    floor_scores = (-((min_heights - 0.05) / 0.12).square()).exp()
    prior_scores = 0.6 * (AXES @ _Y_AXIS > 0.7) if expected is None else 1.2 * (AXES @ expected > 0.7)
    return AXES[(upright_scores + 0.6 * floor_scores + prior_scores).argmax()]
