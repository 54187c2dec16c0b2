"""The range of motion of the canonical hand's joints, as the angles of `hand.to_angles`."""

import torch
from torch import Tensor

from rigflow.motion import hand

# For each joint, the minimum and maximum of flexion, lateral bend and twist, in degrees.
_WRIST = ((-180, 180), (-90, 90), (-180, 180))
_THUMB = (((-30, 45), (-40, 35), (-35, 35)), ((-15, 65), (-12, 12), (-8, 8)), ((-25, 85), (-5, 5), (-4, 4)))
_FINGER = (((-30, 95), (-22, 22), (-10, 10)), ((-5, 110), (-4, 4), (-4, 4)), ((-10, 85), (-4, 4), (-4, 4)))
# Margins for hypermobile joints, exaggerated keys, and errors of a rig's calibration.
_THUMB_MARGINS = (((50, 55), (40, 45), (75, 75)), ((40, 60), (55, 55), (105, 105)), ((40, 60), (60, 60), (85, 85)))
_FINGER_MARGINS = (((30, 35), (33, 33), (50, 50)), ((30, 35), (36, 36), (45, 45)), ((35, 70), (38, 38), (55, 55)))

# Both are (COUNT, 3, 2) radians. Any hand reaches the normal range, and none exceeds the limits.
NORMAL_RANGE = torch.tensor([_WRIST, *_THUMB, *_FINGER * 4]).deg2rad()
LIMITS = NORMAL_RANGE + torch.tensor([_WRIST, *_THUMB_MARGINS, *_FINGER_MARGINS * 4]).abs().deg2rad() * torch.tensor(
    [-1, 1]
)


def measure_excess(poses: Tensor, bounds: Tensor = LIMITS) -> Tensor:
    """Return (..., COUNT): the largest angle by which each joint exceeds `bounds`, which is negative within them."""
    angles, (lower, upper) = hand.to_angles(poses), bounds.to(poses).unbind(-1)
    return (lower - angles).maximum(angles - upper).amax(-1)


def clamp_poses(poses: Tensor, bounds: Tensor = LIMITS) -> Tensor:
    """Return `poses` with each angle clamped to `bounds`."""
    return hand.from_angles(hand.to_angles(poses).clamp(*bounds.to(poses).unbind(-1)))
