"""The solver's terms for the hands, from their touches and their contacts with the world."""

import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.mapping.surface import HEAD
from rigflow.mapping.volume import CAPSULE_PARTS, TRUNK_CAPSULES
from rigflow.motion import body
from rigflow.retargeting.feet import hold_contacts
from rigflow.retargeting.floor import LEVEL_METRES
from rigflow.retargeting.posed_body import HANDS, PosedBody
from rigflow.retargeting.touches import find_prop_grip, find_touches, ramp_down
from rigflow.solve.take_solver import TakeTerm
from rigflow.solve.terms.position import PositionTerm
from rigflow.solve.terms.world import OrientationTerm, Points, PointTerm

_POSITION_STD, _ROTATION_STD = 0.006, 0.06
_SMOOTHING_SECONDS = 0.08
_REACH_METRES = 0.08, 0.25  # beyond the arm's length, between which a touch's weight falls to 0
_MAX_EXTENSION = 0.98
_MIN_WEIGHT = 0.05  # a term whose weight stays lower is negligible, and is omitted
_IS_UPPER = torch.tensor(
    [i in range(TRUNK_CAPSULES // 2, TRUNK_CAPSULES) or p == HEAD for i, p in enumerate(CAPSULE_PARTS)]
)
_IS_ARM = torch.tensor([any(part in arm for arm in body.ARMS) for part in CAPSULE_PARTS])


def make_hand_terms(
    source: PosedBody, target: PosedBody, planted: Tensor, fps: float
) -> tuple[list[TakeTerm], PointTerm | None]:
    """Return the terms of each hand, and any between them. `planted` (frames, 2) are the source's hands."""
    (rotations, positions), palms = target.pose.world, target.palm_positions
    touches = [find_touches(source, target, side, fps) for side in range(2)]
    weights, displacements = (torch.stack(values, 1) for values in zip(*touches, strict=True))
    # A contact with the world is one more obstacle, fixed like the legs while the arms are solved.
    held = _hold_planted_hands(source, target, planted, fps)
    weights = torch.cat([weights * ~planted[..., None], planted[..., None]], 2)
    displacements = torch.cat([displacements, held[:, :, None]], 2)
    is_upper, is_arm = (torch.cat([mask, torch.tensor([False])]) for mask in (_IS_UPPER, _IS_ARM))

    terms: list[TakeTerm] = []
    total = torch.zeros(len(palms), 2)
    for mask, origin in ((is_upper, body.SPINE[2]), (~is_upper & ~is_arm, 0)):
        weight, displacement = _blend(weights * mask, displacements, fps)
        displacement, reach_weight = _limit_reach(target, displacement.where(~planted[..., None], held))
        total = total.maximum(weight := weight * reach_weight)
        vectors = palms + displacement - positions[:, [origin]]
        if weight.max() > _MIN_WEIGHT:
            terms.append(PointTerm(target.palms, _make_loss(weight, vectors), Points([origin] * 2)))

    # Between the hands, the displacement is that of the left palm relative to the right one.
    between, grip = palms[:, 0] - palms[:, 1], find_prop_grip(source, fps)
    source_length, length = (each.pose.offsets[0, body.ARMS[0][1:]].norm(dim=1).sum() for each in (source, target))
    on_prop = -source.palm_positions.diff(dim=1)[:, 0] * length / source_length - between
    mutual = (weights * is_arm).flatten(1)
    weight, displacement = _blend(
        torch.cat([mutual, (grip * (1 - mutual.amax(1)))[:, None]], 1)[:, None],
        torch.cat([displacements[:, 0], -displacements[:, 1], on_prop[:, None]], 1)[:, None],
        fps,
    )
    left, right = (Points([HANDS[side]], target.palms.offsets[[side]]) for side in range(2))  # type: ignore[index]
    if (total := total.maximum(weight)).max() > _MIN_WEIGHT:
        terms.append(OrientationTerm(HANDS, rotations[:, HANDS], total**2, _ROTATION_STD))
    clap = PointTerm(left, _make_loss(weight, between[:, None] + displacement), right)
    return terms, clap if weight.max() > _MIN_WEIGHT else None


def _make_loss(weight: Tensor, target: Tensor) -> PositionTerm:
    """The term is so much stiffer than the prior that a weight must fall steeply to release it gradually."""
    return PositionTerm(weight**4, _POSITION_STD, target, is_robust=True)


def _blend(weights: Tensor, displacements: Tensor, fps: float) -> tuple[Tensor, Tensor]:
    """Return the largest of `weights` (frames, hands, obstacles), and the mean displacement, smoothed in time."""
    total, weighted = weights.sum(2)[..., None], (weights[..., None] * displacements).sum(2)
    total, weighted = (series.gaussian_filter(values, _SMOOTHING_SECONDS * fps) for values in (total, weighted))
    return weights.amax(2), weighted / (total + 1e-6)


def _limit_reach(target: PosedBody, displacements: Tensor) -> tuple[Tensor, Tensor]:
    """Return the hands' `displacements` within reach of the arms, and weights that are 0 far beyond it."""
    bones = target.pose.world[1][:, body.ARMS].diff(dim=2)
    max_length = so3.length(bones.sum(2)).maximum(_MAX_EXTENSION * so3.length(bones).sum(2))
    spans = bones.sum(2) + displacements
    excess = (so3.length(spans) - max_length).relu()
    # The clavicle and the spine supply the first few centimetres.
    limited = displacements - (excess - _REACH_METRES[0]).relu()[..., None] * so3.unit(spans)
    return limited, ramp_down(excess, *_REACH_METRES)


def _hold_planted_hands(source: PosedBody, target: PosedBody, planted: Tensor, fps: float) -> Tensor:
    """Return displacements (frames, 2, 3) with which planted hands move as the source's, on the floor if those are."""
    if not planted.any():
        return torch.zeros(*planted.shape, 3)
    slip = series.compute_differences((source.palm_positions - target.palm_positions).transpose(0, 1))
    displacements = hold_contacts(slip, planted.T, fps).transpose(0, 1)
    source_heights, heights = (
        torch.stack([each.compute_skin(hand)[..., 1].amin(1) for hand in HANDS], 1) for each in (source, target)
    )
    on_floor = ramp_down(source_heights.abs(), LEVEL_METRES, 2 * LEVEL_METRES)
    displacements[..., 1] = displacements[..., 1].lerp(-heights, on_floor)
    return displacements
