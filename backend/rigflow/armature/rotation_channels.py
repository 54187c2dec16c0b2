"""Blender's rotation channels, in any rotation mode, to quaternions and back. Channels are (frames, ..., 4)."""

import torch
from torch import Tensor

from rigflow.geometry import euler, so3


def to_wxyz(mode: str, channels: Tensor) -> Tensor:
    if mode == "QUATERNION":
        return so3.unit(channels)
    if mode == "AXIS_ANGLE":
        half_angle, axis = 0.5 * channels[..., :1], so3.unit(channels[..., 1:])
        return so3.unit(torch.cat([half_angle.cos(), half_angle.sin() * axis], -1))
    return euler.to_wxyz(mode[::-1], channels[..., _get_axis_order(mode)])


def from_wxyz(mode: str, wxyz: Tensor, old: Tensor, separate: bool = False) -> Tensor:
    """Return curves with no sign flip or wrap between frames, keeping the `old` values wherever they are still valid.

    Frames that are `separate` poses, such as sparse keys with a spin between them, each stay near their `old` values.
    """
    if separate:
        return from_wxyz(mode, wxyz[None], old[None])[0]
    if mode in ("QUATERNION", "AXIS_ANGLE"):
        new = so3.align_signs(wxyz)
        new = torch.where((new * to_wxyz(mode, old)).nansum((0, -1), keepdim=True) < 0, -new, new)
        if mode == "QUATERNION":
            return torch.where((new - so3.unit(old)).abs().amax(-1, keepdim=True) < 1e-6, old, new)
        angle = 2 * torch.atan2(so3.length(new[..., 1:]), new[..., 0])
        new = torch.cat([angle[..., None], so3.unit(new[..., 1:])], -1)
    else:
        new = old.clone()
        new[..., _get_axis_order(mode)] = euler.compute_continuous_curves(
            mode[::-1], wxyz.double(), old[..., _get_axis_order(mode)].double()
        ).float()
    return torch.where((new - old).abs().amax(-1, keepdim=True) < 1e-5, old, new)


def _get_axis_order(mode: str) -> list[int]:
    """Return the axes in product order. Blender lists them in order of application: its XYZ is Rz @ Ry @ Rx."""
    return ["XYZ".index(axis) for axis in mode[::-1]]
