"""The manifolds on which flows are defined. A tangent vector is (..., parts, 3), in each part's local frame."""

from typing import Protocol

import torch
from torch import Tensor

from rigflow.geometry import so3


class Manifold(Protocol):
    dimensions: int  # of one part

    def exp(self, point: Tensor, tangent: Tensor) -> Tensor:
        """Return the end of the geodesic that starts at `point` with velocity `tangent`."""

    def log(self, point: Tensor, other: Tensor) -> Tensor:
        """Return the tangent vector from `point` to `other`: the inverse of `exp`."""

    def embed(self, point: Tensor, tangent: Tensor) -> Tensor:
        """Return `tangent` in the ambient coordinates, in which points are stored."""

    def gradient(self, point: Tensor, ambient: Tensor) -> Tensor:
        """Return the Riemannian gradient, given the gradient in ambient coordinates."""

    def project(self, ambient: Tensor) -> Tensor:
        """Return the point on the manifold that is nearest to `ambient`."""

    def preimages(self, point: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        """Return the shortest tangent vectors (windings, ..., parts, 3) to `other`, and log |det d exp| at each."""


class Flat:
    """Euclidean space, in which a point and a tangent vector have the same shape."""

    dimensions = 3

    def exp(self, point: Tensor, tangent: Tensor) -> Tensor:
        return point + tangent

    def log(self, point: Tensor, other: Tensor) -> Tensor:
        return other - point

    def embed(self, point: Tensor, tangent: Tensor) -> Tensor:
        return tangent

    def gradient(self, point: Tensor, ambient: Tensor) -> Tensor:
        return ambient

    def project(self, ambient: Tensor) -> Tensor:
        return ambient

    def preimages(self, point: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        return (other - point)[None], torch.zeros_like(other[None, ..., 0])


class Sphere:
    """S^2. A point is (..., parts, 3), of unit length, and a tangent vector is orthogonal to it."""

    dimensions = 2

    def exp(self, point: Tensor, tangent: Tensor) -> Tensor:
        tangent = self.gradient(point, tangent)
        angle = so3.length(tangent)[..., None]
        return angle.cos() * point + angle.sin() / angle * tangent

    def log(self, point: Tensor, other: Tensor) -> Tensor:
        direction = self.gradient(point, other)
        return so3.unit(direction) * torch.atan2(so3.length(direction), (point * other).sum(-1))[..., None]

    def embed(self, point: Tensor, tangent: Tensor) -> Tensor:
        return tangent

    def gradient(self, point: Tensor, ambient: Tensor) -> Tensor:
        return ambient - point * (point * ambient).sum(-1, keepdim=True)

    def project(self, ambient: Tensor) -> Tensor:
        return so3.unit(ambient)

    def preimages(self, point: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        tangents, angles = _add_windings(self.log(point, other))
        return tangents, (angles.sin() / angles).abs().log()


class Rotations:
    """SO(3)^K. A point is (..., K, 3, 3)."""

    dimensions = 3

    def exp(self, point: Tensor, tangent: Tensor) -> Tensor:
        return point @ so3.exp(tangent)

    def log(self, point: Tensor, other: Tensor) -> Tensor:
        return so3.log(point.mT @ other)

    def embed(self, point: Tensor, tangent: Tensor) -> Tensor:
        return point @ so3.hat(tangent)

    def gradient(self, point: Tensor, ambient: Tensor) -> Tensor:
        return 2 * so3.vee(point.mT @ ambient)

    def project(self, ambient: Tensor) -> Tensor:
        return so3.project(ambient)

    def preimages(self, point: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        tangents, angles = _add_windings(self.log(point, other))
        return tangents, 2 * (2 * (angles / 2).sin() / angles).abs().log()


class RootedRotations:
    """SO(3)^K x R^3: a pose and its root position. A point is (..., 3K + 1, 3), a tangent vector (..., K + 1, 3)."""

    dimensions = 3

    def join(self, rotations: Tensor, position: Tensor) -> Tensor:
        return _append_row(rotations.flatten(-3, -2), position)

    def split(self, point: Tensor) -> tuple[Tensor, Tensor]:
        rows, position = _split_last_row(point)
        return rows.unflatten(-2, (-1, 3)), position

    def exp(self, point: Tensor, tangent: Tensor) -> Tensor:
        (rotations, position), (rotvecs, translation) = self.split(point), _split_last_row(tangent)
        return self.join(ROTATIONS.exp(rotations, rotvecs), position + translation)

    def log(self, point: Tensor, other: Tensor) -> Tensor:
        (rotations, position), (other_rotations, other_position) = self.split(point), self.split(other)
        return _append_row(ROTATIONS.log(rotations, other_rotations), other_position - position)

    def embed(self, point: Tensor, tangent: Tensor) -> Tensor:
        rotvecs, translation = _split_last_row(tangent)
        return self.join(ROTATIONS.embed(self.split(point)[0], rotvecs), translation)

    def gradient(self, point: Tensor, ambient: Tensor) -> Tensor:
        rotation_gradient, position_gradient = self.split(ambient)
        return _append_row(ROTATIONS.gradient(self.split(point)[0], rotation_gradient), position_gradient)

    def project(self, ambient: Tensor) -> Tensor:
        rotations, position = self.split(ambient)
        return self.join(ROTATIONS.project(rotations), position)

    def preimages(self, point: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        (rotations, position), (other_rotations, other_position) = self.split(point), self.split(other)
        rotvecs, log_volumes = ROTATIONS.preimages(rotations, other_rotations)
        translation_log_volumes = torch.zeros_like(log_volumes[..., :1])
        translation_log_volumes[1:] = torch.inf
        return _append_row(rotvecs, (other_position - position).expand_as(rotvecs[..., 0, :])), torch.cat(
            [log_volumes, translation_log_volumes], -1
        )


def _add_windings(tangent: Tensor) -> tuple[Tensor, Tensor]:
    """Return `tangent` with 0, -1 and +1 full revolutions added, and the signed lengths of the three."""
    angles = torch.stack([so3.length(tangent) + 2 * torch.pi * winding for winding in (0, -1, 1)])
    return so3.unit(tangent) * angles[..., None], angles


def _append_row(rows: Tensor, last: Tensor) -> Tensor:
    return torch.cat([rows, last.unsqueeze(-2)], -2)


def _split_last_row(rows: Tensor) -> tuple[Tensor, Tensor]:
    rest, last = rows.split([rows.shape[-2] - 1, 1], -2)
    return rest, last.squeeze(-2)


FLAT = Flat()
SPHERE = Sphere()
ROTATIONS = Rotations()
ROOTED_ROTATIONS = RootedRotations()
