"""Observations of a body's points, as residuals in standard deviations. Gauss-Newton and D-Flow share them."""

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import torch
from torch import Tensor

_CAUCHY_SCALE = 3.0  # standard deviations at which a point's weight is a quarter
_MIN_DISTANCE = 0.2  # metres from the camera


class Observations(Protocol):
    effective_frame_count: ClassVar[int]  # independent frames in a take, for estimating the body shape

    def __getitem__(self, frames: slice | Tensor) -> Self: ...

    def to(self, device: torch.device) -> Self: ...

    def compute_residuals(self, points: Tensor) -> Tensor:
        """Return the residuals of `points`. Both are (..., points, 3)."""

    def compute_jacobian(self, points: Tensor, jacobian: Tensor) -> Tensor:
        """Return the residuals' Jacobian, given that of the points, shape (..., points, 3, parameters)."""


@dataclass(frozen=True, eq=False)
class PositionObservations:
    """Points measured in 3D."""

    effective_frame_count: ClassVar[int] = 20

    positions: Tensor  # (frames, points, 3)
    weight: Tensor  # (frames, points): one over the standard deviation, and zero in a gap

    def __getitem__(self, frames: slice | Tensor) -> "PositionObservations":
        return PositionObservations(self.positions[frames], self.weight[frames])

    def to(self, device: torch.device) -> "PositionObservations":
        return PositionObservations(self.positions.to(device), self.weight.to(device))

    def compute_residuals(self, points: Tensor) -> Tensor:
        return (points - self.positions) * self.weight[..., None]

    def compute_jacobian(self, points: Tensor, jacobian: Tensor) -> Tensor:
        return jacobian * self.weight[..., None, None]


@dataclass(frozen=True, eq=False)
class ImageObservations:
    """Points projected by a camera at the origin, with a lifter's depths relative to the body's centroid."""

    effective_frame_count: ClassVar[int] = 5  # a detector and a lifter repeat their errors

    camera_from_world: Tensor  # (frames, 3, 3): of a camera that looks at the body
    positions: Tensor  # (frames, points, 3): x / -z and y / -z in those axes, and then the depth
    weight: Tensor  # (frames, points, 3)
    centroid_weights: Tensor  # (points,), which sum to 1

    def __getitem__(self, frames: slice | Tensor) -> "ImageObservations":
        return replace(
            self,
            camera_from_world=self.camera_from_world[frames],
            positions=self.positions[frames],
            weight=self.weight[frames],
        )

    def to(self, device: torch.device) -> "ImageObservations":
        return ImageObservations(*(part.to(device) for part in vars(self).values()))

    def compute_residuals(self, points: Tensor) -> Tensor:
        lateral, depth = (points @ self.camera_from_world.mT).split([2, 1], -1)
        projected = torch.cat(
            [lateral / (-depth).clamp(min=_MIN_DISTANCE), depth - self.centroid_weights[None] @ depth], -1
        )
        return (projected - self.positions) * self.weight

    def compute_jacobian(self, points: Tensor, jacobian: Tensor) -> Tensor:
        lateral, depth = (points @ self.camera_from_world.mT)[..., None].split([2, 1], -2)
        by_lateral, by_depth = (self.camera_from_world[:, None] @ jacobian).split([2, 1], -2)
        distance, by_centroid = (
            (-depth).clamp(min=_MIN_DISTANCE),
            (self.centroid_weights @ by_depth[:, :, 0])[:, None, None],
        )
        return (
            torch.cat([(by_lateral + lateral / distance * by_depth) / distance, by_depth - by_centroid], -2)
            * self.weight[..., None]
        )


def compute_robust_weights(residuals: Tensor, loss_scale: float = 1) -> Tensor:
    """Return the Cauchy IRLS weights of `residuals`, shape (..., points)."""
    return 1 / (1 + residuals.square().sum(-1) / (loss_scale * _CAUCHY_SCALE) ** 2 / 3)


def compute_robust_loss(residuals: Tensor) -> Tensor:
    return -1.5 * _CAUCHY_SCALE**2 * compute_robust_weights(residuals).log()
