"""The goals of an edit as terms of the whole-take solver."""

import torch
from torch import Tensor

from rigflow.editing.motion_edits.goals import ANKLES, Goals
from rigflow.motion import body
from rigflow.solve.take_solver import TakeTerm
from rigflow.solve.terms.position import PositionTerm
from rigflow.solve.terms.world import OrientationTerm, Points, PointTerm

_CONTACT_STD, _TARGET_STD, _FLOOR_STD, _EXACT_STD = 5e-4, 1e-3, 3e-3, 5e-5  # metres
_METRES_PER_RADIAN = 0.2  # converts an orientation's residual to a length
_TARGET_FORCE = 5e4  # the limit of a target's gradient, so that an unreachable one does not contort the body
_MAX_OVERREACH, _MIN_FORCE_FRACTION = 0.6, 0.3  # metres, beyond which that limit falls to this fraction
_TARGET_ROTATION_WEIGHT = 0.003
_FOOT_STD, _OFFSET_STD = 0.05, 0.12  # metres by which a foot in the air, and an edited joint, may change
_SWING_SECONDS, _STEP_SECONDS, _JITTER_SECONDS, _ELBOW_WEIGHT = 0.1, 0.25, 0.33, 0.4
_, _ELBOWS, _HANDS = map(list, zip(*body.ARMS, strict=True))
_FLOOR_JOINTS = sorted({0, *body.SUPPORTS})


def make_smooth_terms(goals: Goals, ease_seconds: float, fps: float) -> list[TakeTerm]:
    """Return soft terms for the goals, the floor, and the acceleration of each joint's offset in the world."""
    is_target = goals.is_target[..., 0]
    # A foot eases within a step, and a held joint as fast as it would have moved.
    is_fast = body.make_joint_mask(body.LOWER_BODY) | (is_target[1:] & is_target[:-1]).any(0)
    seconds = torch.where(is_fast, min(_STEP_SECONDS, ease_seconds), ease_seconds)
    floor = PositionTerm(1, _FLOOR_STD, goals.min_heights[:, _FLOOR_JOINTS, None], axes=(1, 2), is_lower_bound=True)
    forces = _TARGET_FORCE * is_target * (_MAX_OVERREACH / goals.measure_overreach()).clamp(_MIN_FORCE_FRACTION, 1)
    rotation_weights = goals.weights[..., 1].maximum(_TARGET_ROTATION_WEIGHT * goals.is_target[..., 1])
    return [
        *_make_position_terms(goals.weights[..., 0], _CONTACT_STD, goals.positions),
        *_make_position_terms(forces * _TARGET_STD, _TARGET_STD, goals.positions + goals.offsets, is_robust=True),
        *_make_offset_terms(goals, seconds, fps),
        *_make_rotation_terms(rotation_weights, _CONTACT_STD, goals.rotations),
        PointTerm(Points(_FLOOR_JOINTS), floor),
    ]


def make_exact_terms(goals: Goals, positions: Tensor, ease_seconds: float, fps: float) -> list[TakeTerm]:
    """Return hard terms for the contacts and targets of `goals`, with `positions` instead of its own.

    A bent elbow amplifies the jitter of the upper arm's twist, so the offsets are smoothed at the take's rate too.
    """
    is_required = goals.is_target | (goals.weights == 1)
    return [
        *_make_position_terms(is_required[..., 0].float(), _EXACT_STD, positions),
        *_make_rotation_terms(is_required[..., 1].float(), _EXACT_STD, goals.rotations),
        *_make_offset_terms(goals, torch.tensor(min(_JITTER_SECONDS, ease_seconds)), fps),
    ]


def _make_offset_terms(goals: Goals, seconds: Tensor, fps: float) -> list[TakeTerm]:
    """Penalise the acceleration of the feet's offsets, and of the edited joints' with the time constants `seconds`."""
    is_target = goals.is_target[..., 0]
    is_held = is_target[:-2] & is_target[1:-1] & is_target[2:]
    stiffness = is_target.any(0) * ~is_held * (seconds * fps) ** 4 / _OFFSET_STD**2
    stiffness[:, _ELBOWS] += _ELBOW_WEIGHT * stiffness[:, _HANDS]
    stiffness[:, ANKLES] += (_SWING_SECONDS * fps) ** 4 / _FOOT_STD**2
    return _make_position_terms(stiffness, 1, goals.positions, order=2)


def _make_position_terms(
    weights: Tensor, std: float, positions: Tensor, order: int = 0, is_robust: bool = False
) -> list[TakeTerm]:
    joints = _list_weighted_joints(weights)
    loss = PositionTerm(weights[:, joints], std, positions[:, joints], order=order, is_robust=is_robust)
    return [PointTerm(Points(joints), loss)] if joints else []


def _make_rotation_terms(weights: Tensor, metres: float, rotations: Tensor) -> list[TakeTerm]:
    joints, std = _list_weighted_joints(weights), metres / _METRES_PER_RADIAN
    return [OrientationTerm(joints, rotations[:, joints], weights[:, joints], std)] if joints else []


def _list_weighted_joints(weights: Tensor) -> list[int]:
    return torch.nonzero(weights.any(0))[:, 0].tolist()
