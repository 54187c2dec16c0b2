"""Touches: where a source hand rests on the body, on the other hand or on a prop, the target's hand does too."""

import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.mapping.volume import CAPSULE_PARTS
from rigflow.motion import body
from rigflow.retargeting.posed_body import HANDS, PosedBody

_TOUCH_METRES, _RELEASE_METRES = 0.035, 0.08  # of the source's gap, between which a touch's weight falls to 0
_GAP_TOLERANCE = 0.025  # metres; the volumes are approximate, so a smaller gap is a contact
_HAND_OVERLAP = 0.008  # metres; a hand's capsule is convex, and its palm is not
_REST_SPEEDS = 0.25, 0.6  # m/s over the body, between which a hand stops resting on it and only passes it
_CONTACT_METRES = 0.015  # the softness of the choice of the nearest point and capsule
_TRACE_METRES, _TRACE_STEPS = 0.5, 6
_PROP_SECONDS, _PROP_METRES, _MAX_PROP_SPAN, _MIN_PROP_TRAVEL = 0.25, 0.012, 0.9, 0.12


def ramp_down(values: Tensor, start: float, end: float) -> Tensor:
    """Return 1 up to `start`, 0 from `end`, and a smoothstep between."""
    return series.smoothstep((end - values) / (end - start))


def find_touches(source: PosedBody, target: PosedBody, side: int, fps: float) -> tuple[Tensor, Tensor]:
    """Return one hand's weights (frames, capsules), and the displacements that make it touch each capsule."""
    hand, skin = HANDS[side], source.compute_skin(HANDS[side])
    distances = source.volume.compute_distances(*source.pose.world, skin)
    gaps = distances.amin(2).masked_fill(torch.tensor([part in body.ARMS[side] for part in CAPSULE_PARTS]), torch.inf)
    weights = ramp_down(gaps, _TOUCH_METRES, _RELEASE_METRES) * _weight_resting(source, side, fps)
    displacements, target_skin = torch.zeros(*weights.shape, 3), target.compute_skin(hand)
    for index in weights.any(0).nonzero()[:, 0].tolist():
        frames = weights[:, index] > 0
        source_points, points = (
            _to_capsule(source, index, skin, frames),
            _to_capsule(target, index, target_skin, frames),
        )
        source_capsule, capsule = source.volume.capsules[[index]], target.volume.capsules[[index]]
        if CAPSULE_PARTS[index] in HANDS:  # a hand is too thin to show a side, so the palms keep their direction
            source_contact, contact = (
                _to_capsule(each, index, each.palm_positions[:, [side]], frames) for each in (source, target)
            )
            anchor, normal = capsule.centres, so3.unit(source_contact - source_capsule.centres)
        else:
            nearest = (-distances[frames, index] / _CONTACT_METRES).softmax(1)[:, None]
            scale = capsule.extents / source_capsule.extents
            anchor, contact = (
                capsule.centres + scale * (nearest @ source_points - source_capsule.centres),
                nearest @ points,
            )
            normal = so3.unit(source_capsule.compute_normals(nearest @ source_points) / scale)
        # Sphere tracing: the hand approaches along the normal until it is as far from the capsule as the source's.
        shift, gap = anchor - contact + _TRACE_METRES * normal, (gaps[frames, index] - _GAP_TOLERANCE).relu()
        gap = gap - _HAND_OVERLAP * (CAPSULE_PARTS[index] in HANDS)
        identity, origin = torch.eye(3).expand(len(points), 1, 3, 3), torch.zeros(len(points), 1, 3)
        for _ in range(_TRACE_STEPS):
            distance = capsule.compute_distances(identity, origin, points + shift).amin((1, 2))
            shift = shift - (distance - gap)[:, None, None] * normal
        rotations = target.pose.world[0][frames, target.volume.capsule_joints[index]]
        displacements[frames, index] = so3.rotate(rotations, shift[:, 0])
    # The nearest capsules share the touch.
    scores = weights * (-(gaps.clamp(0, 1) - gaps.clamp(0, 1).amin(1, keepdim=True)) / _CONTACT_METRES).exp()
    return scores / (scores.amax(1, keepdim=True) + 1e-9) * weights, displacements


def find_prop_grip(source: PosedBody, fps: float) -> Tensor:
    """Return (frames,) weights: 1 while the hands are rigid relative to each other, and move together on the chest."""
    (rotations, positions), palms, chest = source.pose.world, source.palm_positions, body.SPINE[2]
    between = so3.rotate(rotations[:, HANDS].mT, (palms[:, 0] - palms[:, 1])[:, None])
    deviations = (between - series.gaussian_filter(between, _PROP_SECONDS * fps)).square().sum(-1).amin(1)
    is_rigid = series.gaussian_filter(deviations, _PROP_SECONDS * fps).sqrt() < _PROP_METRES
    on_chest = (palms - positions[:, chest, None]) @ rotations[:, chest]
    weights = torch.zeros(len(palms))
    for span in series.find_spans(is_rigid & (so3.length(between[:, 0]) < _MAX_PROP_SPAN)):
        travel = (on_chest[span].amax(0) - on_chest[span].amin(0)).norm(dim=1).min()
        drift = (between[span].amax(0) - between[span].amin(0)).norm(dim=1).min()
        weights[span] = float(travel > max(_MIN_PROP_TRAVEL, 3 * float(drift)))
    return series.gaussian_filter(weights, 0.5 * _PROP_SECONDS * fps)


def _to_capsule(posed: PosedBody, index: int, points: Tensor, frames: Tensor) -> Tensor:
    rotations, positions = (tensor[frames, posed.volume.capsule_joints[index]] for tensor in posed.pose.world)
    return (points[frames] - positions[:, None]) @ rotations


def _weight_resting(source: PosedBody, side: int, fps: float) -> Tensor:
    """Return (frames, capsules): 0 where a hand only passes a capsule, or hangs beside the thigh. A clap is fast."""
    rotations, positions = (tensor[:, source.volume.capsule_joints] for tensor in source.pose.world)
    local = so3.rotate(rotations.mT, source.palm_positions[:, [side]] - positions)
    speeds = fps * so3.length(series.compute_differences(series.gaussian_filter(local, 0.04 * fps)[None])[0])
    arm, leg = (source.pose.world[1][:, limbs[side]].diff(dim=1) for limbs in (body.ARMS, body.LEGS))
    alignment = (so3.unit(arm) * so3.unit(leg[:, :1])).sum(-1).amin(1, keepdim=True)
    is_low = torch.tensor([part == 0 or part in body.LOWER_BODY for part in CAPSULE_PARTS])
    weights = ramp_down(speeds, *_REST_SPEEDS) * ramp_down(alignment * is_low, 0.7, 0.82)
    return weights.masked_fill(torch.tensor([part in HANDS for part in CAPSULE_PARTS]), 1)
