"""A hand's points, in 3D or in an image, as observations of the canonical hand on a fitted body's forearm."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.motion import body
from rigflow.motion.points import Points
from rigflow.reconstruction import camera
from rigflow.reconstruction.track_repair import estimate_noise
from rigflow.solve.skeleton_fit import Fit

_MAX_WRIST_METRES = 0.3  # from the body's wrist to the hand's centroid; a hand further away is not this arm's
_MODEL_ERROR, _STILL_NOISE = 0.002, 0.004  # metres


@dataclass(frozen=True, eq=False)
class HandObservations:
    """Positions relative to their own centroid, so that an error of the body's wrist does not bend the fingers."""

    effective_frame_count: ClassVar[int] = 10

    axes: Tensor  # (frames, 3, 3), from the forearm's to those of `positions`. For an image, the last row is zero
    positions: Tensor  # (frames, points, 3), in metres
    weight: Tensor  # (frames, points): one over the standard deviation, and zero in a gap

    def __getitem__(self, frames: slice | Tensor) -> "HandObservations":
        return HandObservations(*(part[frames] for part in vars(self).values()))

    def to(self, device: torch.device) -> "HandObservations":
        return HandObservations(*(part.to(device) for part in vars(self).values()))

    def compute_residuals(self, points: Tensor) -> Tensor:
        return self._centre_and_weight(points @ self.axes.mT - self.positions)

    def compute_jacobian(self, points: Tensor, jacobian: Tensor) -> Tensor:
        return self._centre_and_weight((self.axes[:, None] @ jacobian).flatten(2)).view_as(jacobian)

    def _centre_and_weight(self, values: Tensor) -> Tensor:
        fractions = self.weight / (self.weight.sum(1, keepdim=True) + 1e-9)
        return (values - fractions[:, None] @ values) * self.weight[..., None]


def observe_hand(fit: Fit, side: int, points: Points, is_animated: bool) -> HandObservations:
    """`points` are positions in the coordinates of `fit`, or the rays (frames, points, 2) of a camera at its origin."""
    (rotations, positions), (_, forearm, wrist) = fit.world(), body.ARMS[side]
    axes, wrists, confidence = rotations[:, forearm], positions[:, wrist], points.confidence
    if points.positions.shape[2] == 2:
        look_at = camera.compute_look_at(wrists[:, :2] / (-wrists[:, 2:]).clamp(min=0.1))
        offsets = pad(camera.transform_rays(look_at, points.positions), (0, 1)) * wrists.norm(dim=1)[:, None, None]
        axes = pad((look_at @ axes)[:, :2], (0, 0, 0, 1))
    else:
        offsets = points.positions - wrists[:, None]
    offsets = offsets * (confidence > 0)[..., None]
    centroid = (confidence[:, None] @ offsets) / (confidence.sum(1)[:, None, None] + 1e-9)
    confidence = confidence * (centroid.norm(dim=2) < _MAX_WRIST_METRES)
    confidence = (confidence / confidence[confidence > 0].median()).nan_to_num(0).clamp(max=1.2)
    measured = (offsets - centroid)[..., : points.positions.shape[2]]
    noise = estimate_noise(measured, confidence > 0) if is_animated else _STILL_NOISE
    observations = HandObservations(axes, offsets - centroid, confidence / (noise**2 + _MODEL_ERROR**2) ** 0.5)
    return replace(observations, axes=axes * body.FLIP) if side else observations
