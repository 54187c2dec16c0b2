"""SO(3) as 3x3 matrices acting on column vectors, over any batch shape.

Tangent vectors are rotation vectors in radians, in the body frame: a step from R is R @ exp(v).
Quaternions are WXYZ. Every function has finite gradients everywhere, 0 and 180 degrees included.

Costly functions compute on planes: one contiguous array of the batch for each component. A CPU vectorises those, and
is three times as fast on them as on many short vectors.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

_EPSILON = 1e-12
_MIN_PLANAR_SIZE = 9 * 512  # elements; below it, the transposes cost more than they save


def hat(vector: Tensor) -> Tensor:
    """Return the skew-symmetric matrix such that hat(a) @ b = a x b."""
    return (vector @ _get_tables(vector.dtype, vector.device).hat).unflatten(-1, (3, 3))


def vee(matrix: Tensor) -> Tensor:
    """Return the vector of the skew-symmetric part of `matrix`. For a rotation, it is sin(angle) * axis."""
    return matrix.flatten(-2) @ _get_tables(matrix.dtype, matrix.device).vee


def trace(matrix: Tensor) -> Tensor:
    return matrix[..., 0, 0] + matrix[..., 1, 1] + matrix[..., 2, 2]


def length(vector: Tensor) -> Tensor:
    """Return the Euclidean norm over the last axis, with a zero gradient at zero."""
    return (vector.square() @ vector.new_ones(vector.shape[-1]) + _EPSILON).sqrt()


def unit(vector: Tensor) -> Tensor:
    return vector / length(vector)[..., None]


def rotate(rotation: Tensor, vector: Tensor) -> Tensor:
    return (rotation @ vector[..., None])[..., 0]


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b` for batches of 3x3 matrices."""
    if max(a.numel(), b.numel()) < _MIN_PLANAR_SIZE:
        return a @ b
    a, b = (_to_planes(matrix, 2) for matrix in torch.broadcast_tensors(a, b))
    return _from_planes((a[:, 0, None] * b[0]).add_(a[:, 1, None] * b[1]).add_(a[:, 2, None] * b[2]), 2)


def exp(rotvec: Tensor) -> Tensor:
    """Return the rotation matrix of `rotvec`, via the quaternion, whose half angles avoid cancellation near zero."""
    planes = _to_planes(rotvec)
    angle = _measure_planes(planes)
    return _convert_quaternion_planes(torch.cat([(0.5 * angle).cos(), planes * ((0.5 * angle).sin() / angle)]))


def log(rotation: Tensor) -> Tensor:
    """Return the rotation vector, of norm at most pi. At 180 degrees it is one of two, with that branch's gradient."""
    real, imaginary = _compute_quaternion_planes(rotation).split([1, 3])
    sign, sine = torch.ones_like(real).copysign(real.detach()), _measure_planes(imaginary)
    return _from_planes(imaginary * (2 * sign * torch.atan2(sine, sign * real) / sine))


def angle(a: Tensor, b: Tensor) -> Tensor:
    """Return the geodesic distance. atan2 keeps the precision and the gradient that acos loses at 0 and 180 degrees."""
    relative = multiply(a.mT, b)
    return torch.atan2(length(vee(relative)), 0.5 * (trace(relative) - 1))


def slerp(a: Tensor, b: Tensor, fraction: Tensor | float) -> Tensor:
    """Return the point at `fraction` of the geodesic from `a` to `b`; `fraction` broadcasts against (..., 1)."""
    return multiply(a, exp(fraction * log(multiply(a.mT, b))))


def from_rows(rows: Tensor) -> Tensor:
    """Return the rotation whose first two rows are the Gram-Schmidt orthonormalisation of `rows` (..., 2, 3)."""
    first, second = _to_planes(rows, 2)
    first = first / _measure_planes(first)
    third = _cross_planes(first, second)
    third = third / _measure_planes(third)
    return _from_planes(torch.stack([first, _cross_planes(third, first), third]), 2)


def project(matrix: Tensor) -> Tensor:
    """Return the rotation nearest to `matrix` in the Frobenius norm."""
    if matrix.requires_grad:  # an SVD has no gradient at a rotation. RoMa's does, but takes a second to import
        import roma

        return roma.special_procrustes(matrix)
    left, _, right = torch.linalg.svd(matrix)
    left[..., 2] *= (left @ right).det().sign()[..., None]
    return left @ right


def swing(a: Tensor, b: Tensor) -> Tensor:
    """Return the smallest rotation from direction `a` to `b`. For opposite directions its axis is any perpendicular."""
    a, b = torch.broadcast_tensors(unit(a), unit(b))
    axis = torch.linalg.cross(a, b)
    sine = length(axis)[..., None]
    perpendicular = torch.linalg.cross(a, torch.eye(3, dtype=a.dtype, device=a.device)[a.abs().argmin(-1)])
    return exp(unit(torch.where(sine > 1e-4, axis, perpendicular)) * torch.atan2(sine, (a * b).sum(-1, keepdim=True)))


def twist(rotation: Tensor, axis: Tensor) -> Tensor:
    """Return the twist angle about the unit `axis` in the swing-twist decomposition, within 180 degrees."""
    quaternion = to_wxyz(rotation)
    return 2 * ((quaternion[..., 1:] * axis).sum(-1) / quaternion[..., 0]).atan().nan_to_num()


def from_wxyz(quaternion: Tensor) -> Tensor:
    planes = _to_planes(quaternion)
    return _convert_quaternion_planes(planes / _measure_planes(planes))


def to_wxyz(rotation: Tensor) -> Tensor:
    """Return a unit quaternion of either sign."""
    return _from_planes(_compute_quaternion_planes(rotation))


def align_signs(quaternions: Tensor) -> Tensor:
    """Return `quaternions` (frames, ..., 4), each with the sign that is nearest to the previous frame's."""
    flips = (quaternions * torch.cat([quaternions[:1], quaternions[:-1]])).sum(-1, keepdim=True) < 0
    return torch.where(flips.cumsum(0) % 2 == 1, -quaternions, quaternions)


def _to_planes(values: Tensor, axis_count: int = 1) -> Tensor:
    """Move the last `axis_count` axes to the front."""
    return values.movedim(tuple(range(-axis_count, 0)), tuple(range(axis_count))).contiguous()


def _from_planes(planes: Tensor, axis_count: int = 1) -> Tensor:
    return planes.movedim(tuple(range(axis_count)), tuple(range(-axis_count, 0))).contiguous()


def _measure_planes(planes: Tensor) -> Tensor:
    """Return `length`, with a first axis of size 1."""
    return ((planes * planes).sum(0, keepdim=True) + _EPSILON).sqrt()


def _cross_planes(a: Tensor, b: Tensor) -> Tensor:
    return (a * b.roll(-1, 0) - a.roll(-1, 0) * b).roll(-1, 0)


def _convert_quaternion_planes(quaternion: Tensor) -> Tensor:
    """Return the rotations (..., 3, 3) of unit quaternions (4, ...)."""
    tables = _get_tables(quaternion.dtype, quaternion.device)
    products = (quaternion[:, None] * quaternion[1:]).flatten(0, 1).reshape(12, -1)
    planes = (tables.matrix @ products).add_(tables.identity)  # the rounding of addmm depends on the thread count
    return _from_planes(planes.view(3, 3, *quaternion.shape[1:]), 2)


def _compute_quaternion_planes(rotation: Tensor) -> Tensor:
    """Return (4, ...): the best-conditioned row of 4 q q^T, which is linear in the matrix, normalised."""
    tables = _get_tables(rotation.dtype, rotation.device)
    outer = (tables.outer @ rotation.reshape(-1, 9).T).add_(tables.outer_of_zero)
    best_row = outer[::5].max(0).indices
    quaternion = outer.unflatten(0, (4, 4)).gather(0, best_row.expand(1, 4, -1)).view(4, *rotation.shape[:-2])
    return quaternion / _measure_planes(quaternion)


class _Tables(NamedTuple):
    """Linear maps. One large product with such a table is several times faster than many 3x3 products."""

    hat: Tensor  # (3, 9)
    vee: Tensor  # (9, 3)
    matrix: Tensor  # (9, 12): from the products q_i q_j, for j in XYZ, to R - I
    identity: Tensor  # (9, 1)
    outer: Tensor  # (16, 9): from R to 4 q q^T - I
    outer_of_zero: Tensor  # (16, 1)


@cache
def _get_tables(dtype: torch.dtype, device: torch.device) -> _Tables:
    identity_3, identity_4 = torch.eye(3), torch.eye(4)
    skews = torch.linalg.cross(identity_3[:, None], identity_3[None]).mT
    # R = I + 2 w hat(v) + 2 hat(v)^2, for q = (w, v).
    matrix = 2 * torch.cat([skews[None], skews[:, None] @ skews]).view(12, 9).T
    # 4 w^2 = 1 + tr R, 4 w v = 2 vee(R), and 4 v v^T = R + R^T + (1 - tr R) I.
    basis, outer = torch.eye(9).view(9, 3, 3), torch.empty(9, 4, 4)
    outer[:, 0, 0], outer[:, 1:, 1:] = trace(basis), basis + basis.mT - trace(basis)[:, None, None] * identity_3
    outer[:, 0, 1:] = outer[:, 1:, 0] = skews.flatten(1).T
    tables = skews.flatten(1), skews.flatten(1).T / 2, matrix, identity_3.view(9, 1), outer.flatten(1).T
    return _Tables(*(table.contiguous().to(device, dtype) for table in (*tables, identity_4.view(16, 1))))
