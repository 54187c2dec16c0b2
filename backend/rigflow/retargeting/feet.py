"""The paths of the target's feet: where a source foot is on the ground, the target's sole moves exactly as it does."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body
from rigflow.retargeting.floor import LEVEL_METRES
from rigflow.retargeting.posed_body import PosedBody
from rigflow.solve.take_solver import TakeTerm
from rigflow.solve.terms.position import PositionTerm
from rigflow.solve.terms.world import OrientationTerm, Points, PointTerm

ANKLES = body.FEET[:2]
# In m/s and metres: a foot below the first of both is planted, and below the second it is grounded but may slide.
_STANCE_SPEEDS, _STANCE_HEIGHTS = (0.15, 0.3), (0.04, 0.06)
_MAX_ROCKING_SPEED = 1.0  # radians per second
_EASE_SECONDS, _HEIGHT_SECONDS, _LEVEL_SECONDS = 0.07, 0.03, 0.1
_STANCE_SECONDS = 45.0
# The source's own creep is removed only briefly, or it would accumulate.
_CREEP_SECONDS, _CREEP_EASE_SECONDS = 0.4, 0.13
_NEAR_FLOOR_METRES, _ROCKER_METRES = 0.15, 0.003
_POSITION_STD, _ROTATION_STD, _SWING_WEIGHT = 1e-3, 5e-3, 1e-3


@dataclass(frozen=True, eq=False)
class FootPaths:
    positions: Tensor  # (frames, 2, 3), of the ankles
    rotations: Tensor  # (frames, 2, 3, 3)
    weights: Tensor  # (frames, 2), 1 on the ground

    def make_terms(self, stride: int = 1) -> list[TakeTerm]:
        positions, rotations, weights = (values[::stride] for values in vars(self).values())
        return [
            PointTerm(Points(ANKLES), PositionTerm(weights, _POSITION_STD, positions)),
            OrientationTerm(ANKLES, rotations, weights, _ROTATION_STD),
        ]


def plan_feet(source: PosedBody, target: PosedBody, planted: Tensor, fps: float) -> FootPaths:
    """Both poses are above a floor at height 0, and `planted` (frames, SUPPORTS) are the source's contacts."""
    is_flat, is_planted = (planted[:, :2] & planted[:, 2:4]).T, (planted[:, :2] | planted[:, 2:4]).T
    rotations, positions = _steady_feet(target.pose, is_flat, fps)
    (source_pivots, clearance), (pivots, target_clearance) = (
        _measure_soles(source, *source.pose.world),
        _measure_soles(target, rotations, positions),
    )
    steps = series.compute_differences(source_pivots)  # (feet, frames, heel and ball, 3)
    speeds = fps * so3.length(steps)
    is_planted = is_planted | ((speeds.amin(2) < _STANCE_SPEEDS[0]) & (clearance < _STANCE_HEIGHTS[0]))
    is_grounded = is_planted | ((speeds.amin(2) < _STANCE_SPEEDS[1]) & (clearance < _STANCE_HEIGHTS[1]))

    # The foot pivots on its heel or on its ball, whichever is slower.
    weights = (-4 * (speeds + 0.02).log()).softmax(2)[..., None]
    shifts = hold_contacts((weights * (steps - series.compute_differences(pivots))).sum(2), is_grounded, fps)
    shifts -= _accumulate_creep((weights * steps).sum(2), _STANCE_SPEEDS[0], is_planted, fps)

    # The source's contacts are off its floor by a centimetre or two, which is subtracted around them too.
    is_level = is_grounded & (clearance.abs() < LEVEL_METRES)
    error = _smooth(clearance * is_level, torch.where(is_planted, 30, 1e-2), _LEVEL_SECONDS * fps)
    expected = torch.where(is_planted & is_level, 0, clearance - error)
    expected = torch.where(clearance > -2 * LEVEL_METRES, expected.relu(), expected)
    proximity = (-(clearance / _NEAR_FLOOR_METRES).square()).exp().maximum(is_grounded)
    shifts[..., 1] = _smooth(proximity * (expected - target_clearance), 0.1 + is_planted, _HEIGHT_SECONDS * fps)

    stance = series.gaussian_filter(is_grounded.T.float(), _EASE_SECONDS * fps).maximum(is_grounded.T)
    return FootPaths(positions[:, ANKLES] + shifts.transpose(0, 1), rotations[:, ANKLES], _SWING_WEIGHT ** (1 - stance))


def hold_contacts(
    steps: Tensor, is_held: Tensor, fps: float, targets: Tensor | float = 0, weights: Tensor | float = 1
) -> Tensor:
    """Return the smooth series (..., frames, 3) nearest to `targets` that has these `steps` while `is_held`."""
    slope = (_STANCE_SECONDS * fps) ** 2 * (is_held & is_held.roll(1, -1)) * torch.as_tensor(weights).max()
    ones = torch.ones_like(slope)
    curvature = ones * (_EASE_SECONDS * fps) ** 4
    return series.smooth(torch.zeros_like(steps) + targets, ones * weights, slope, curvature, steps)


def _steady_feet(pose: Pose, is_flat: Tensor, fps: float) -> tuple[Tensor, Tensor]:
    """Return the world pose without the feet's slow rocking while `is_flat`, which a high ankle would amplify."""
    feet = pose.world[0][:, ANKLES].transpose(0, 1)
    steps = so3.log(feet @ series.shift(feet, -1).mT)
    steadied = so3.exp(-_accumulate_creep(steps, _MAX_ROCKING_SPEED, is_flat, fps)) @ feet
    rotations = pose.rotations.clone()
    rotations[:, ANKLES] = rotations[:, ANKLES] @ (feet.mT @ steadied).transpose(0, 1)
    return replace(pose, rotations=rotations).world


def _measure_soles(posed: PosedBody, rotations: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Return each foot's heel and toe joint (feet, frames, 2, 3), and a smooth minimum of its sole's heights."""
    soles = posed.character.soles
    points = soles.compute_positions(rotations, positions).unflatten(1, (3, 2)).permute(2, 0, 1, 3)
    heels = positions[:, ANKLES] + rotations[:, ANKLES, :, 1] * soles.offsets[:2, 1:2]
    heights = points[..., 1]
    if posed.character.mesh is not None:  # a foot may rest on its edge or its instep
        skin = posed.volume.compute_centres(rotations, positions, posed.sphere_offsets, ANKLES)
        heights = torch.cat([heights, skin[..., 1].unflatten(1, (2, -1)).transpose(0, 1)], 2)
    pivots = torch.stack([heels, positions[:, body.TOES]], 2).transpose(0, 1)
    return pivots, (heights * (-heights / _ROCKER_METRES).softmax(-1)).sum(-1)


def _accumulate_creep(steps: Tensor, max_speed: float, is_held: Tensor, fps: float) -> Tensor:
    """Return the recent sum of the slow `steps` while `is_held`. Cancelling jitter too would pass it to the knee."""
    steps = steps / (1 + (fps * so3.length(steps) / max_speed) ** 4)[..., None]
    slope = (_CREEP_SECONDS * fps) ** 2 * is_held
    ones = torch.ones_like(slope)
    return series.smooth(torch.zeros_like(steps), ones, slope, ones * (_CREEP_EASE_SECONDS * fps) ** 4, steps)


def _smooth(values: Tensor, weights: Tensor, frames: float) -> Tensor:
    ones = torch.ones_like(values)
    return series.smooth(values[..., None], weights * ones, 0 * ones, ones * frames**4)[..., 0]
