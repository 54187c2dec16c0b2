"""The vertical, and rotations about it. Y is up."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import so3

UP, HORIZONTAL = torch.tensor([0.0, 1, 0]), torch.tensor([1.0, 0, 1])


def make_yaw_rotation(yaw: Tensor) -> Tensor:
    return so3.exp(pad(yaw[..., None], (1, 1)))


def measure_yaw(rotations: Tensor) -> Tensor:
    """Return the angle of the rotation about Y that is nearest to `rotations` (..., 3, 3), or to a sum of rotations."""
    return torch.atan2(rotations[..., 0, 2] - rotations[..., 2, 0], rotations[..., 0, 0] + rotations[..., 2, 2])


def compute_heading(rotations: Tensor) -> Tensor:
    """Return the rotations about Y that are nearest to `rotations` (..., 3, 3)."""
    return make_yaw_rotation(measure_yaw(rotations))
