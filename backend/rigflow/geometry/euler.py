"""Euler angles in radians. An order such as "ZXY" means the product Rz @ Rx @ Ry, with the angles in that order."""

import math

import torch
from torch import Tensor

_GIMBAL_LOCK_EPSILON = 1e-7


def to_wxyz(order: str, angles: Tensor) -> Tensor:
    """Return the quaternions of `angles`, in closed form, which is several times faster than three products."""
    (c1, c2, c3), (s1, s2, s3) = (0.5 * angles).cos().unbind(-1), (0.5 * angles).sin().unbind(-1)
    parity = 1 if order in "XYZXY" else -1
    cc, ss, sc, cs = c1 * c2, parity * s1 * s2, s1 * c2, c1 * s2
    components = dict(
        zip(order, (sc * c3 + parity * cs * s3, cs * c3 - parity * sc * s3, cc * s3 + ss * c3), strict=True)
    )
    return torch.stack([cc * c3 - ss * s3, *(components[axis] for axis in "XYZ")], -1)


def from_wxyz(order: str, wxyz: Tensor) -> Tensor:
    """Return the angles whose middle one is within 90 degrees. In gimbal lock the last angle is 0."""
    parity = 1 if order in "XYZXY" else -1
    w, (first, middle, last) = wxyz[..., 0], (wxyz[..., 1 + "XYZ".index(axis)] for axis in order)
    # The outer angles are the sum and the difference of two phases.
    plus, minus = (w + middle, first + parity * last), (w - middle, first - parity * last)
    (plus_norm, half_sum), (minus_norm, half_difference) = ((x.hypot(y), y.atan2(x)) for x, y in (plus, minus))
    half_sum = half_sum.where(plus_norm > _GIMBAL_LOCK_EPSILON, half_difference)
    half_difference = half_difference.where(minus_norm > _GIMBAL_LOCK_EPSILON, half_sum)
    middle_angle = 2 * plus_norm.atan2(minus_norm) - math.pi / 2
    angles = torch.stack([half_sum + half_difference, middle_angle, parity * (half_sum - half_difference)], -1)
    return angles - math.tau * (angles / math.tau).round()


def compute_continuous_curves(order: str, wxyz: Tensor, reference: Tensor) -> Tensor:
    """Return angles (frames, ..., 3) that never wrap or switch solution, and mostly stay close to `reference`."""
    principal = from_wxyz(order, wxyz)
    alternate = math.pi + principal * principal.new_tensor([1, -1, 1])
    previous = torch.cat([principal[:1], principal[:-1]])
    switched = ((_measure_distance(alternate, previous) < _measure_distance(principal, previous)).cumsum(0) % 2).bool()[
        ..., None
    ]
    path, other_path = torch.where(switched, alternate, principal), torch.where(switched, principal, alternate)
    path = torch.where(
        (_measure_distance(other_path, reference).nansum(0) < _measure_distance(path, reference).nansum(0))[..., None],
        other_path,
        path,
    )
    path = path - math.tau * (path.diff(dim=0, prepend=path[:1]) / math.tau).round().cumsum(0)
    return path + math.tau * ((reference - path) / math.tau).round().nanmedian(0).values.nan_to_num()


def _measure_distance(a: Tensor, b: Tensor) -> Tensor:
    revolutions = (a - b).div_(math.tau)
    return revolutions.sub_(revolutions.round()).abs_() @ a.new_ones(3)
