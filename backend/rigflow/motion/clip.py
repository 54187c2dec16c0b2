"""A skeleton and its motion, in the file's own units and axes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.geometry import kinematics, so3

Floats: TypeAlias = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Skeleton:
    """Bones, parents first, and their rest pose relative to the parent. A root's parent is -1."""

    names: tuple[str, ...]
    parents: tuple[int, ...]
    rest_rotations: Floats  # (bones, 4) WXYZ
    rest_translations: Floats  # (bones, 3)
    default_up_axis: tuple[float, float, float] | None = None  # of the program that it came from, if that has one
    bone_map: Mapping[str, str] = field(default_factory=dict)  # from joint name to label, if the file declares one
    unit_metres: float | None = None  # the length of one unit, if the file declares it

    def __post_init__(self) -> None:
        for name in ("rest_rotations", "rest_translations"):
            object.__setattr__(self, name, np.asarray(getattr(self, name), np.float32))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The names, made unique: a second bone called Hand is "Hand#2"."""
        counts: Counter[str] = Counter()
        labels = []
        for name in self.names:
            counts[name] += 1
            labels.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
        return tuple(labels)

    def index(self, label: str) -> int:
        if label not in self.labels:
            nearest = ", ".join(get_close_matches(label, self.labels, 3, cutoff=0))
            raise RigFlowError(f"there is no bone called {label!r}; the nearest names are {nearest}")
        return self.labels.index(label)


class KeyTolerances(NamedTuple):
    """How far a file's keys may leave each bone from its samples, in the clip's units."""

    distances: Floats  # (frames, bones)
    twist_radii: Floats  # (bones,): a rotation counts as the displacement of a point this far from the bone


@dataclass(frozen=True, eq=False)
class Clip:
    """Each bone's whole transform relative to its parent, rest pose included, on evenly spaced frames.

    NaN marks a gap.
    """

    skeleton: Skeleton
    rotations: Floats  # (frames, bones, 4) WXYZ
    translations: Floats  # (frames, bones, 3)
    fps: float
    path: Path | None = None  # the file that it came from
    source: object = field(default=None, repr=False)  # what a reader keeps so that its writer can reproduce the file
    name: str = ""  # the animation's, in a format that has several
    start_time: float | None = 0.0  # in seconds after the first frame of the source's animation; None for new motion
    key_tolerances: KeyTolerances | None = field(default=None, repr=False)  # with these, saving reduces the keys

    def __post_init__(self) -> None:
        for name, width in (("rotations", 4), ("translations", 3)):
            object.__setattr__(self, name, values := np.asarray(getattr(self, name), np.float32))
            if values.shape != (expected := (*self.rotations.shape[:1], len(self.skeleton.names), width)):
                raise RigFlowError(f"{name} has shape {values.shape}; give (frames, bones, {width}), here {expected}")

    def __len__(self) -> int:
        return len(self.rotations)

    def __getitem__(self, frames: int | slice | np.ndarray) -> "Clip":
        """Return some frames as a clip. A slice's step divides the frame rate, so that the duration is kept."""
        if isinstance(frames, slice):
            first_frame = frames.indices(len(self))[0]
            return replace(
                self,
                rotations=self.rotations[frames],
                translations=self.translations[frames],
                fps=self.fps / abs(frames.step or 1),
                start_time=None if self.start_time is None else self.start_time + first_frame / self.fps,
            )
        indices = np.atleast_1d(frames)
        return replace(self, rotations=self.rotations[indices], translations=self.translations[indices])

    def copy(self) -> "Clip":
        return replace(self, rotations=self.rotations.copy(), translations=self.translations.copy())

    def with_motion(self, rotations: Floats, translations: Floats, fps: float, name: str = "") -> "Clip":
        """Return a new animation of this skeleton. Saved with the source's character, it replaces its animations."""
        return replace(self, rotations=rotations, translations=translations, fps=fps, name=name, start_time=None)

    def repeat_frames(self, times: int) -> "Clip":
        return replace(self, rotations=self.rotations.repeat(times, 0), translations=self.translations.repeat(times, 0))

    def world(self) -> tuple[Tensor, Tensor]:
        """World rotations (frames, bones, 3, 3) and head positions (frames, bones, 3)."""
        local = so3.from_wxyz(torch.tensor(self.rotations))
        return kinematics.forward(local, torch.tensor(self.translations), self.skeleton.parents)

    def with_frames(self, start: int, part: "Clip") -> "Clip":
        result, frames = self.copy(), slice(start, start + len(part))
        result.rotations[frames], result.translations[frames] = part.rotations, part.translations
        return result

    def with_bones(self, rotations: dict[int, Tensor]) -> "Clip":
        """The clip with new rotations (frames, 3, 3) on some bones. What differs only by rounding stays."""
        quaternions = self.rotations.copy()
        if rotations:
            old, new = quaternions[:, list(rotations)], so3.to_wxyz(torch.stack(list(rotations.values()), 1)).numpy()
            new = np.where((old * new).sum(-1, keepdims=True) < 0, -new, new)
            quaternions[:, list(rotations)] = np.where(np.abs(new - old).max(-1, keepdims=True) > 1e-5, new, old)
        return replace(self, rotations=quaternions)

    def local(self, bone: int) -> Tensor:
        """One bone's rotations, (frames, 3, 3)."""
        return so3.from_wxyz(torch.tensor(self.rotations[:, bone]))
