"""Weighted squares of some series, of their velocities and of their accelerations, as one banded quadratic in time."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad


@dataclass(frozen=True, eq=False)
class SeriesLoss:
    """The loss of a change d (frames, outputs) of the series x = `original` + d. Summed over frames and outputs, it is

        (value d^2 + ease (d'')^2 + velocity (x')^2 + acceleration (x'')^2) / 2.

    All terms on one output share its Jacobian, so their sum costs three matrix products, however many they are.
    """

    original: Tensor  # (frames, outputs)
    value: Tensor  # (outputs,)
    ease: Tensor  # (frames - 2, outputs)
    velocity: Tensor  # (frames - 1, outputs)
    acceleration: Tensor  # (frames - 2, outputs)

    def compute_gradient(self, change: Tensor) -> Tensor:
        velocities = (self.original + change).diff(dim=0)
        curvatures = (self.ease * change.diff(2, 0)).addcmul_(self.acceleration, velocities.diff(dim=0))
        slopes = pad(curvatures, (0, 0, 1, 1)).diff(dim=0).addcmul_(self.velocity, velocities, value=-1)
        return pad(slopes, (0, 0, 1, 1)).diff(dim=0).addcmul_(self.value, change)

    @cached_property
    def bands(self) -> Tensor:
        """(3, frames, outputs): the Hessian's entries between frames t and t + k, which are 0 past the last frame."""
        first, second = pad(self.velocity, (0, 0, 1, 1)), pad(self.ease + self.acceleration, (0, 0, 2, 2))
        diagonal = self.value + first[:-1] + first[1:] + second[:-2] + 4 * second[1:-1] + second[2:]
        return torch.stack([diagonal, -first[1:] - 2 * (second[1:-1] + second[2:]), second[2:]])
