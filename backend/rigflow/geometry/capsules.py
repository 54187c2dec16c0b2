"""Capsules whose core is a box: all the points within a radius of it. A segment and a point are boxes too.

One shape then fits a limb, a barrel chest and a square head, with a closed-form distance.
"""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from rigflow.geometry import so3

# To the faces, edges and corners of a cube.
DIRECTIONS = so3.unit(torch.tensor([signs for signs in product((-1.0, 0, 1), repeat=3) if any(signs)]))
_OUTLIER_FRACTION = 0.005  # a buckle or a strand of hair is not the surface
_RADIUS_FRACTIONS = torch.linspace(0.3, 1.1, 17)  # of the smallest half extent


@dataclass(frozen=True, eq=False)
class Capsules:
    """Each is axis-aligned in a frame of its own."""

    centres: Tensor  # (capsules, 3)
    cores: Tensor  # (capsules, 3), the box's half extents
    radii: Tensor  # (capsules,)

    def __getitem__(self, indices: list[int] | Tensor) -> "Capsules":
        return Capsules(self.centres[indices], self.cores[indices], self.radii[indices])

    @property
    def extents(self) -> Tensor:
        return self.cores + self.radii[..., None]

    def compute_distances(self, rotations: Tensor, origins: Tensor, points: Tensor) -> Tensor:
        """Return the signed distances (frames, capsules, points) of `points`, given each capsule's frame."""
        axes = rotations.permute(0, 3, 1, 2)
        shifts = (axes * origins[:, None]).sum(-1) + self.centres.T
        local = (axes.flatten(1, 2) @ points.mT).unflatten(1, (3, -1))
        x, y, z = local.sub_(shifts[..., None]).abs_().sub_(self.cores.T[..., None]).unbind(1)
        inside = x.maximum(y).maximum(z).clamp_(max=0)
        outside = x.relu_().square_().add_(y.relu_().square_()).add_(z.relu_().square_()).sqrt_()
        return outside.add_(inside).sub_(self.radii[:, None])

    def compute_normals(self, points: Tensor) -> Tensor:
        """Return the outward direction at `points` (..., capsules, 3), each in its own capsule's frame."""
        local = points - self.centres
        excess = local.abs() - self.cores
        # Inside the core, the direction blends those of the nearest faces.
        return so3.unit(local.sign() * (excess.relu() + 1e-4 * (excess / 0.02).softmax(-1)))


def fit_capsules(point_sets: list[Tensor]) -> Capsules:
    """Fit each set's convex hull by least squares on its support function, h(u) = centre.u + core.|u| + radius.

    The result depends on neither the density of the points nor on any inside the hull.
    """
    supports = torch.stack(
        [(DIRECTIONS @ points.T).topk(1 + int(_OUTLIER_FRACTION * len(points))).values[:, -1] for points in point_sets]
    )
    centres = supports @ DIRECTIONS.pinverse().T
    widths = supports - centres @ DIRECTIONS.T
    radii = widths.amin(1, keepdim=True) * _RADIUS_FRACTIONS
    remainders = widths[:, None] - radii[..., None]
    cores = (remainders @ DIRECTIONS.abs().pinverse().T).relu()
    best = torch.arange(len(radii)), (cores @ DIRECTIONS.abs().T - remainders).square().sum(-1).argmin(1)
    return Capsules(centres, cores[best], radii[best])
