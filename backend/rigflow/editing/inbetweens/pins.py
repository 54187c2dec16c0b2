"""The gaps in which a joint other than a foot stays still."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rigflow.editing.inbetweens.ground import Ground
from rigflow.editing.inbetweens.timeline import Timeline
from rigflow.geometry import so3
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body
from rigflow.retargeting.posed_body import HANDS

_PIN_METRES, _PIN_RADIANS = 0.05, 0.2  # the most by which a pinned joint's two keys may differ
_RESTING_METRES, _RESTING_SHOULDER_METRES, _RESTING_CLEARANCE = 0.02, 0.1, 0.06


@dataclass(frozen=True, eq=False)
class Pins:
    """Masks over the canonical joints: (joints,) as the user sets them, or (frames, joints) where they apply."""

    positions: Tensor
    rotations: Tensor


def find_active_pins(pose: Pose, pins: Pins, timeline: Timeline, ground: Ground) -> Pins:
    """A pin applies in the gaps whose keys agree with it. So does one on a hand that rests on something."""
    (world, positions), (previous, following) = pose.world, timeline.keys
    distances, is_active = so3.length(positions[following] - positions[previous]), ~timeline.known[:, None]
    is_low = timeline.compute_key_minimum(ground.measure_clearances(positions)[:, HANDS]) < _RESTING_CLEARANCE
    is_leaning = distances[:, [arm[0] for arm in body.ARMS]] > _RESTING_SHOULDER_METRES
    is_resting = torch.zeros_like(distances, dtype=torch.bool)
    is_resting[:, HANDS] = (distances[:, HANDS] < _RESTING_METRES) & (is_low | is_leaning)
    is_fixed = (pins.positions & (distances < _PIN_METRES)) | is_resting
    is_aligned = pins.rotations & (so3.angle(world[previous], world[following]) < _PIN_RADIANS)
    is_fixed[:, body.FEET] = is_aligned[:, body.FEET] = False  # `lock_stationary_feet` holds those
    return Pins(is_fixed & is_active, is_aligned & is_active)
