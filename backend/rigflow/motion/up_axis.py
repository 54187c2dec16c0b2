"""The up axis of a file that does not state it, from the limb joints over the whole take."""

from typing import NamedTuple

import torch
from torch import Tensor

from rigflow.geometry import so3

_AXES = torch.cat([torch.eye(3), -torch.eye(3)])
_IS_CONVENTIONAL = torch.tensor([False, True, True, False, False, False])
_CAMERA_UP = 4  # -Y
_JOINT_WEIGHTS = torch.tensor([2.0, -1, 1, -1, -1])  # of all but the elbow; the sum points from the limbs to the trunk
_FLOOR_STD = 0.164  # metres
_MIN_HEIGHT, _MAX_HEIGHT = -0.03, 0.15  # metres, of the lowest joint of a body that rests on a floor at height 0


class UpAxis(NamedTuple):
    """Indices into +X, +Y, +Z, -X, -Y, -Z."""

    best: int
    alternative: int | None  # one that the take supports about as well


def estimate_up_axis(limbs: Tensor, allowed: Tensor | None = None) -> UpAxis:
    """Return the axis along which the trunk is above the limbs, unless the body rests on a floor across another.

    `limbs` (frames, 2, 6, 3) holds each side's shoulder, elbow, wrist, hip, knee and ankle, in metres on a body of
    ordinary size, with NaN in its gaps. `allowed` (6,) masks the candidates.
    """
    midpoints = limbs.nanmean(1)[:, [0, 2, 3, 4, 5]]
    posture = _AXES @ so3.unit(_JOINT_WEIGHTS @ midpoints).nanmean(0).nan_to_num()
    lowest = (limbs.flatten(1, 2) @ _AXES.T).nan_to_num(torch.inf).amin(1)
    lowest = lowest[lowest[:, 0] < 1e30]
    if not len(lowest):
        return UpAxis(1, None)
    on_floor = (-(lowest.median(0).values / _FLOOR_STD).square()).exp()
    scores = posture + 0.5 * on_floor + 0.3 * _IS_CONVENTIONAL
    scores = scores if allowed is None else scores.masked_fill(~allowed, -torch.inf)
    upright = int(scores.argmax())
    resting_fraction = ((lowest > _MIN_HEIGHT) & (lowest < _MAX_HEIGHT)).float().mean(0)
    is_resting = (resting_fraction > 0.9) & _IS_CONVENTIONAL
    if not is_resting.any() or resting_fraction[upright] > 0.5:
        return UpAxis(upright, None)
    # The body lies on that floor, or by coincidence it stands beside that plane, on a floor at another height.
    lying = int(scores.masked_fill(~is_resting, -torch.inf).argmax())
    is_plausible = _IS_CONVENTIONAL[upright] or upright == _CAMERA_UP
    return UpAxis(lying, upright if is_plausible else None)
