"""The statistics of a clip that bone mapping needs, measured on a bounded sample of its frames."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rigflow.geometry import kinematics, so3
from rigflow.motion.clip import Clip, Floats, Skeleton

_MAX_SAMPLES = 128


@dataclass(frozen=True, eq=False)
class RigStatistics:
    skeleton: Skeleton
    children: list[list[int]]
    has_rotation: NDArray[np.bool_]  # (bones,) whose rotation is animated
    has_translation: NDArray[np.bool_]  # (bones,) whose translation is animated
    local: Tensor  # (samples, bones, 3, 3)
    world: Tensor  # (samples, bones, 3, 3)
    positions: Tensor  # (samples, bones, 3)
    offsets: Tensor  # (bones, 3), the median translation, which position channels may make differ from the rest pose

    def ancestors(self, bone: int) -> list[int]:
        """Return `bone`, its parent, and so on up to a root."""
        return self._ancestor_chains[bone]

    @cached_property
    def _ancestor_chains(self) -> dict[int, list[int]]:
        chains: dict[int, list[int]] = {-1: []}
        for bone, parent in enumerate(self.skeleton.parents):
            chains[bone] = [bone, *chains[parent]]
        return chains

    @cached_property
    def rest_world(self) -> tuple[Tensor, Tensor]:
        """The rest pose's world rotations and positions."""
        rest = so3.from_wxyz(torch.tensor(self.skeleton.rest_rotations))
        return kinematics.forward(rest, self.offsets, self.skeleton.parents)

    def between(self, ancestor: int, descendant: int) -> list[int]:
        """Return the bones strictly between `ancestor` and `descendant`, parents first."""
        chain = self.ancestors(descendant)
        return chain[1 : chain.index(ancestor)][::-1]

    def common_ancestor(self, a: int, b: int) -> int:
        """Return the nearest common ancestor of `a` and `b`, or -1."""
        parents = self.skeleton.parents
        while a != b:
            a, b = min(a, b), parents[max(a, b)]
        return a

    def span(self, start: int, end: int) -> Tensor:
        """Return the vector from the head of bone `start` to that of `end`, (samples, 3)."""
        return self.positions[:, end] - self.positions[:, start]

    def distance(self, a: int, b: int) -> float:
        return float(self.span(a, b).norm(dim=-1).median())


def measure_rig(clip: Clip) -> RigStatistics:
    """Return the statistics of `clip`, which must have no gaps."""
    parents = clip.skeleton.parents
    frames = np.linspace(0, len(clip) - 1, min(len(clip), _MAX_SAMPLES)).round().astype(int)
    local, translations = so3.from_wxyz(torch.tensor(clip.rotations[frames])), torch.tensor(clip.translations[frames])
    children: list[list[int]] = [[] for _ in parents]
    for bone, parent in enumerate(parents):
        if parent >= 0:
            children[parent].append(bone)
    offsets = translations.median(0).values
    lengths = offsets.norm(dim=-1)
    size = float(lengths.clamp(max=10 * lengths.quantile(0.75)).mean())  # a root may be far from the origin
    has_rotation, has_translation = (
        _measure_range(clip.rotations) > 1e-4,
        _measure_range(clip.translations) > 1e-3 * size,
    )
    return RigStatistics(
        clip.skeleton,
        children,
        has_rotation,
        has_translation,
        local,
        *kinematics.forward(local, translations, parents),
        offsets,
    )


def _measure_range(values: Floats) -> Floats:
    return np.ptp(values, axis=0).max(-1)
