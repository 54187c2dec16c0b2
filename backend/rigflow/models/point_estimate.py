"""The source distribution of the lifter's flow."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class PointEstimate:
    mean: Tensor  # (batch, points, 3), metres from the centroid of the core points
    std: Tensor  # (batch, points, 3)
    up: Tensor  # (batch, 3), against gravity
    features: Tensor  # (batch, points, 4), the normalised input
    hidden: Tensor
