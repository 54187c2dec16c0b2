"""When each foot is planted: throughout a gap on whose keys it is in one position, and else between its steps."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.editing.inbetweens.feet import Feet
from rigflow.editing.inbetweens.footfalls import FORBIDDEN_COST, FootObservations, schedule_stances
from rigflow.editing.inbetweens.ground import Ground
from rigflow.editing.inbetweens.timeline import Timeline
from rigflow.editing.seams import compute_ease
from rigflow.geometry import series, so3
from rigflow.geometry.heading import HORIZONTAL
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body

_STATIONARY_METRES, _YAW_METRES, _TOUCH_METRES = 0.03, 0.12, 0.02  # the second is a foot's slip per radian
_UNSUPPORTED_COST, _MIN_RUNNING_SPEED, _MAX_STEPPING_SPEED = 8.0, 1.7, 9.0
_RUNNING_COST_FRACTION = 0.2
_MIN_STANDING_HIPS, _MIN_STANDING_CLEARANCE = 0.5, 0.1  # metres, of the hips and of all joints but the feet
_MAX_CLOSED_STANCE_METRES, _SIDESTEP_SECONDS, _SIDESTEP_LOGIT = 0.3, 0.3, 5.0


def lock_stationary_feet(
    feet: Feet, logits: Tensor, in_flight: Tensor, is_pinned: Tensor, timeline: Timeline
) -> tuple[Feet, Tensor]:
    """Return `feet`, each locked in the gaps on whose keys it is in one position, and the mask (frames, 2) of those.

    `logits` (frames, 2) are of contact. Next to dense motion they can tell that a foot steps on the spot.
    """
    previous, following = timeline.keys
    distances, pivots = so3.length(feet.positions[following] - feet.positions[previous]).min(2)
    is_locked = (distances < _STATIONARY_METRES) & ~timeline.known[:, None]
    for gap in timeline.gaps:
        is_blocked = timeline.is_isolated[gap.start] | timeline.is_isolated[gap.stop - 1]
        is_locked[gap] &= (is_blocked | is_pinned | (logits[gap].sigmoid().mean(0) > 0.5)) & ~in_flight[gap].any()
    rotations = so3.slerp(feet.rotations[previous], feet.rotations[following], timeline.fractions.view(-1, 1, 1, 1))
    levers = (feet.positions - feet.positions.take_along_dim(pivots[..., None, None], 2)) @ feet.rotations[:, :, 0]
    origins = timeline.interpolate(feet.positions).take_along_dim(pivots[..., None, None], 2)
    positions = origins + levers @ rotations[:, :, 0].mT
    mask = is_locked[..., None, None]
    return Feet(rotations.where(mask[..., None], feet.rotations), positions.where(mask, feet.positions)), is_locked


def find_stances(
    feet: Feet, pose: Pose, logits: Tensor, is_locked: Tensor, in_flight: Tensor, timeline: Timeline, ground: Ground
) -> Tensor:
    """Return (frames, 2) bool: whether each foot is planted since the previous frame."""
    slips = feet.measure_slips(ground).double().cumsum(0) * torch.tensor([1, 1, 1, _YAW_METRES])
    clearances = feet.measure_clearances(ground).amin(2).relu()
    is_flying = in_flight | pad(in_flight[:-1], (1, 0))
    speeds = so3.length(series.compute_differences(pose.root[None] * HORIZONTAL)[0]) * timeline.fps
    others = [joint for joint in range(body.COUNT) if joint not in body.FEET]
    needs_feet = ground.measure_clearances(pose.world[1])[:, others].amin(1) > _MIN_STANDING_CLEARANCE
    needs_feet &= (pose.root[:, 1] - ground.heights > _MIN_STANDING_HIPS) & ~is_flying
    unsupported = (
        _UNSUPPORTED_COST * needs_feet * compute_ease(2 - speeds / _MIN_RUNNING_SPEED).clamp(min=_RUNNING_COST_FRACTION)
    )
    logits = logits + _compute_sidestep_bias(pose, timeline)
    logits = torch.where(is_locked, FORBIDDEN_COST, logits)
    logits = torch.where((is_flying | (speeds > _MAX_STEPPING_SPEED))[:, None], -FORBIDDEN_COST, logits)
    # An isolated key has no velocity, but a foot that touches the ground on it is probably planted.
    contacts = torch.where(
        timeline.is_isolated[:, None], compute_ease(1.5 - clearances / _TOUCH_METRES), logits.sigmoid()
    )

    in_stance, samples = np.zeros(is_locked.shape, bool), timeline.samples.numpy()
    slips_array, heights, logit_array, contact_array, costs = (
        values.double().numpy() for values in (slips, clearances, logits, contacts, unsupported)
    )
    for gap in timeline.gaps:
        frames = samples[slice(*samples.searchsorted([gap.start, gap.stop]))]
        middles = (frames[:-1] + frames[1:] + 1) // 2
        observations = [
            FootObservations(
                frames / timeline.fps,
                slips_array[frames, side],
                heights[frames, side],
                logit_array[middles, side],
                contact_array[frames[[0, -1]], side],
            )
            for side in range(2)
        ]
        in_stance[gap.start + 1 : gap.stop] = schedule_stances(observations, costs[middles]).repeat(np.diff(frames), 0)
    return torch.from_numpy(in_stance) & ~is_flying[:, None]


def _compute_sidestep_bias(pose: Pose, timeline: Timeline) -> Tensor:
    """Return logits (frames, 2). From feet that are side by side, the leading one steps first, and lands first."""
    biases, frames = torch.zeros(len(pose.root), 2), torch.arange(len(pose.root))
    translation = (pose.root[timeline.keys[1]] - pose.root[timeline.keys[0]]) * HORIZONTAL
    for key, sign in zip(timeline.keys, (-1, 1), strict=True):
        separations = (pose.world[1][key, body.FEET[0]] - pose.world[1][key, body.FEET[1]]) * HORIZONTAL
        leftwards = (so3.unit(separations) * translation).sum(1) / so3.length(translation).clamp(
            min=_MAX_CLOSED_STANCE_METRES
        )
        is_near = ((frames - key).abs() < _SIDESTEP_SECONDS * timeline.fps) & (
            so3.length(separations) < _MAX_CLOSED_STANCE_METRES
        )
        biases += (sign * _SIDESTEP_LOGIT * leftwards**3 * is_near)[:, None] * torch.tensor([1, -1])
    return biases.relu()
