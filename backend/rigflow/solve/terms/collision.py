"""Self-collision: the limbs' spheres stay outside the body's capsules."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.mapping.volume import TRUNK_CAPSULES, Volume
from rigflow.solve.take_solver import Residuals, TakeState

_ROWS_PER_JOINT = 5  # of a hand's or a foot's many points, only the deepest count
_DEEPEST_PAIR_COUNT = 24
_RANGE_METRES = 0.12  # a sphere with a larger clearance on every frame has no residual in this iteration


@dataclass(frozen=True, eq=False)
class CollisionTerm:
    """The sum of (depth / std)^2 / 2 of each sphere in the trunk, and in the other capsule that it is deepest in."""

    volume: Volume
    offsets: Tensor  # (frames, spheres, 3), from `Volume.compute_sphere_offsets`
    joints: list[int]  # whose spheres count
    std: float  # metres
    scales: Tensor | None = None  # (frames, all joints), on the residuals of each joint's spheres

    def __call__(self, state: TakeState) -> Residuals:
        volume, rotations, positions = self.volume, state.rotations, state.positions
        joints, frames = self._pairs[0], torch.arange(len(positions))[:, None]
        centres, distances = self.measure_margins(rotations, positions, state.frames)
        rows, margins, indices = self._select_pairs(distances)
        centres, obstacles = centres[frames, rows], torch.tensor(volume.capsule_joints)[indices]
        axes = rotations[frames, obstacles]
        normals = volume.capsules[indices].compute_normals(so3.rotate(axes.mT, centres - positions[frames, obstacles]))
        scale = torch.ones_like(margins) if self.scales is None else self.scales[state.frames][frames, joints[rows]]
        normals = so3.rotate(axes, normals) * scale[..., None] / self.std
        jacobian = state.compute_jacobian(joints[rows], normals, centres, obstacles)
        return Residuals(scale * margins.clamp(max=1) / self.std, [jacobian], is_lower_bound=True)

    def measure_margins(self, rotations: Tensor, positions: Tensor, frames: slice) -> tuple[Tensor, Tensor]:
        """Return the spheres' centres, and their clearances (frames, capsules, spheres) beyond the allowed ones."""
        volume, (_, indices, min_distances) = self.volume, self._pairs
        obstacles = torch.tensor(volume.capsule_joints)[indices]
        centres = volume.compute_centres(rotations, positions, self.offsets[frames], self.joints)
        distances = volume.capsules[indices].compute_distances(
            rotations[:, obstacles], positions[:, obstacles], centres
        )
        return centres, distances.sub_(min_distances)

    def _select_pairs(self, distances: Tensor) -> tuple[Tensor, ...]:
        """Return the sphere, the margin and the capsule of each residual, all (frames, rows)."""
        indices, frames = self._pairs[1], torch.arange(len(distances))[:, None]
        trunk_count, selections = int((indices < TRUNK_CAPSULES).sum()), []
        for first, stop in ((0, trunk_count), (trunk_count, len(indices))):
            if first < stop:
                rows = self._select_rows(distances[:, first:stop].amin(1))
                margins, nearest = distances[frames, first:stop, rows].min(2)
                selections.append((rows, margins, indices[first + nearest]))
        return tuple(torch.cat(values, 1) for values in zip(*selections, strict=True))

    def _select_rows(self, margins: Tensor) -> Tensor:
        """Return the indices (frames, rows) of each joint's deepest spheres, without those that stay out of range."""
        spheres = [(self._pairs[0] == joint).nonzero()[:, 0] for joint in self.joints]
        deepest = [each[margins[:, each].topk(min(_ROWS_PER_JOINT, len(each)), 1, False).indices] for each in spheres]
        rows = torch.cat(deepest, 1)
        min_margins = margins.gather(1, rows).amin(0)
        return rows[:, min_margins <= min_margins.min().clamp(min=_RANGE_METRES)]

    @cached_property
    def _pairs(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each sphere's joint, the indices of the capsules that any can hit, and the least distances of its centre."""
        volume = self.volume
        spheres = [index for joint in self.joints for index, each in enumerate(volume.sphere_joints) if each == joint]
        min_distances = (volume.min_distances + volume.sphere_radii)[:, spheres]
        indices = min_distances.isfinite().any(1).nonzero()[:, 0]
        return torch.tensor(volume.sphere_joints)[spheres], indices, min_distances[indices]


class DeepestCollisionTerm(CollisionTerm):
    """For a single frame: a few pairs of a sphere and a capsule, the deepest of the whole body."""

    def _select_pairs(self, distances: Tensor) -> tuple[Tensor, ...]:
        margins, pairs = distances.flatten(1).topk(_DEEPEST_PAIR_COUNT, largest=False)
        return pairs % distances.shape[2], margins, self._pairs[1][pairs // distances.shape[2]]
