"""Repair of anatomically impossible poses. Such motion may be perfectly smooth, so only the pose prior detects it.

A pose may just be rare, so a repair also needs jumps into and out of it, or a joint beyond its anatomical limits.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rigflow.geometry import kinematics, series, so3
from rigflow.models.pose_prior import PosePrior
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.joint_limits import exceeds_joint_limits
from rigflow.solve.plausibility import complete_poses, compute_outlier_logits

_HIGH_LOGIT, _LOW_LOGIT = 4.0, 1.5  # the critic's thresholds; the lower one suffices between two jumps
_MIN_SECONDS = 0.3  # the motion prior repairs shorter faults better
_MAX_OUTLIER_FRACTION = 0.7  # a joint that is an outlier on more of the take reflects how the rig was built
_JUMP_RADIANS = 0.5
_COST_PER_METRE = 8


def repair_impossible_joints(prior: PosePrior, motion: Motion, fps: float) -> Motion:
    rotations = motion.rotations.clone()
    outlier_logits = compute_outlier_logits(prior, rotations)
    is_checked = motion.present & ((outlier_logits > 0).float().mean(0) < _MAX_OUTLIER_FRACTION)
    for chain in body.CHAINS:
        joints = [joint for joint in chain if is_checked[joint]]
        for span in _find_outlier_spans(outlier_logits[:, joints], rotations, joints, fps) if joints else ():
            # One valid frame on each side, where the take has one, gives the limb's boundary conditions.
            padded_span = slice(max(span.start - 1, 0), span.stop + 1)
            inner = slice(span.start - padded_span.start, span.stop - padded_span.start)
            outlier_joints = [joint for joint in joints if outlier_logits[span, joint].max() > 0]
            captured = replace(motion[padded_span], rotations=rotations[padded_span])
            rotations[padded_span] = _choose_repair(prior, captured, inner, joints, outlier_joints)
    return replace(motion, rotations=rotations)


def _choose_repair(
    prior: PosePrior, captured: Motion, inner: slice, joints: list[int], outlier_joints: list[int]
) -> Tensor:
    """Return the repair of lowest cost. Moving joints that never jumped is penalised; rolling a bone is not."""
    positions = captured.positions
    max_step = positions.diff(dim=0).norm(dim=-1).max()

    def compute_cost(candidate: tuple[float, Tensor]) -> float:
        penalty, poses = candidate
        displacement = (replace(captured, rotations=poses).positions - positions).norm(dim=-1).max()
        return (
            penalty
            + _score_implausibility(prior, poses, inner, joints)
            + _COST_PER_METRE * float((displacement - max_step).relu())
        )

    return min(_generate_repairs(prior, captured.rotations, inner, outlier_joints), key=compute_cost)[1]


def _find_outlier_spans(outlier_logits: Tensor, poses: Tensor, joints: list[int], fps: float) -> Iterator[slice]:
    """Yield the spans in which one of a chain's joints is an outlier, extended to the jumps that bound them."""
    max_logits, margin, search_radius, previous_stop = outlier_logits.amax(1), max(round(0.1 * fps), 1), round(fps), 0
    rotations = poses[:, joints]
    min_frames = max(_MIN_SECONDS * fps, 2 * margin + 1)

    def find_jump(start: int, stop: int) -> int | None:
        frames = torch.arange(max(start, previous_stop + 1), min(stop, len(max_logits)))
        steps = so3.angle(rotations[frames - 1], rotations[frames]).amax(1)
        return int(frames[steps.argmax()]) if (steps > _JUMP_RADIANS).any() else None

    for span in series.find_spans(max_logits > 0, max_gap=margin):
        if span.start < previous_stop or span.stop - span.start < min_frames:
            continue
        entry_frame, exit_frame = (
            find_jump(span.start - search_radius, span.start + margin),
            find_jump(span.stop - margin, span.stop + search_radius),
        )
        if (max_logits[span] > (_LOW_LOGIT if entry_frame and exit_frame else _HIGH_LOGIT)).sum() < min_frames:
            continue
        # A span that touches either end of the take has no jump on that side.
        sides = [(entry_frame, span.start <= margin), (exit_frame, span.stop >= len(max_logits) - margin)]
        jumped = [
            find_isolated_jumps(rotations, frame, round(min_frames)) if frame else torch.tensor(at_end)
            for frame, at_end in sides
        ]
        exceeds_limits = exceeds_joint_limits(poses[span])[:, joints].any(1)
        if ((entry_frame or exit_frame) and (jumped[0] & jumped[1]).any()) or exceeds_limits.sum() >= min_frames / 2:
            start, previous_stop = (
                entry_frame or max(span.start - margin, previous_stop),
                exit_frame or min(span.stop + margin, len(max_logits)),
            )
            yield slice(start, previous_stop)


def find_isolated_jumps(rotations: Tensor, frame: int, radius: int) -> Tensor:
    """Return the joints that jump into `frame`, and move far less around it, unlike in a pop or a fast move."""
    first = max(frame - radius, 0)
    nearby = rotations[first : frame + radius]
    steps, index = so3.angle(nearby[:-1], nearby[1:]), frame - first - 1
    others = steps.masked_fill(((torch.arange(len(steps)) - index).abs() <= 1)[:, None], 0)
    return (steps[index] > _JUMP_RADIANS) & (steps[index] > 2 * others.amax(0))


def _score_implausibility(prior: PosePrior, poses: Tensor, inner: slice, joints: list[int]) -> float:
    """Return the outlier score that remains after a repair, plus the excess angle of its jumps."""
    steps = so3.angle(poses[:-1, joints], poses[1:, joints]).amax(1)
    return float(
        softplus(compute_outlier_logits(prior, poses[inner])[:, joints]).sum(1).mean()
        + (steps - _JUMP_RADIANS).relu().sum()
    )


def _generate_repairs(
    prior: PosePrior, poses: Tensor, inner: slice, outlier_joints: list[int]
) -> Iterator[tuple[float, Tensor]]:
    """Yield candidate repairs of `poses`, each with a penalty for the captured data that it discards."""
    yield 0.0, poses
    yield 0.2, splice_joints(poses, poses, inner, outlier_joints)
    yield (
        2.0,
        splice_joints(poses, complete_poses(prior, poses, body.make_joint_mask(outlier_joints)), inner, outlier_joints),
    )
    for limb in (limb for limb in body.LIMBS if set(limb) & set(outlier_joints)):
        completed = splice_joints(poses, complete_poses(prior, poses, body.make_joint_mask(limb)), inner, limb)
        for roll_mask in list(product((False, True), repeat=3))[1:]:
            yield 0.0, _roll_bones(poses, inner, limb, roll_mask, None)
            yield 0.5 + 0.1 * sum(roll_mask), _roll_bones(poses, inner, limb, roll_mask, completed)


def splice_joints(poses: Tensor, patch: Tensor, inner: slice, joints: list[int]) -> Tensor:
    """Return `poses` with `joints` taken from `patch` in the `inner` frames, offset to meet the adjacent frames."""
    patch, result = patch[inner, joints], poses.clone()
    sides = [(0, 0)] * (inner.start > 0) + [(-1, -1)] * (inner.stop < len(poses))
    offsets = [patch[end].mT @ poses[side, joints] for end, side in sides] or [torch.eye(3)]
    result[inner, joints] = patch @ so3.slerp(offsets[0], offsets[-1], torch.linspace(0, 1, len(patch))[:, None, None])
    return result


def _roll_bones(
    poses: Tensor, inner: slice, limb: list[int], roll_mask: tuple[bool, ...], target: Tensor | None
) -> Tensor:
    """Roll a limb's bones about their axes, which moves no joint: by 180 degrees, or else towards `target`."""
    rolls, parent_roll = torch.eye(3).repeat(len(poses), body.COUNT, 1, 1), torch.eye(3)
    for joint, is_rolled in zip(limb, roll_mask, strict=True):
        if is_rolled:
            axis, angle = body.LIMB_AXES[joint], torch.tensor([torch.pi])
            if target is not None:
                angle = so3.twist(poses[inner, joint].mT @ parent_roll @ target[inner, joint], axis)
            rolls[inner, joint] = so3.exp(angle[:, None] * axis)
        parent_roll = rolls[inner, joint]
    return kinematics.rotate_bones(poses, rolls, body.PARENTS)
