"""Which frames of a take are known, and operations on series that must not change those frames."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.editing.seams import compute_ease
from rigflow.geometry import series
from rigflow.models.gap_encoding import select_sample_frames

_FIXED_WEIGHT = 1e7


@dataclass(frozen=True, eq=False)
class Timeline:
    """A gap is a range of unknown frames, and its keys are the known frames on either side of it."""

    known: Tensor  # (frames,) bool, true on the first and the last frame
    is_isolated: Tensor  # (frames,) bool: the known frames that are single poses, with no velocity
    fps: float

    @classmethod
    def from_known(cls, known: Tensor, fps: float) -> Self:
        padded = pad(known, (1, 1))
        return cls(known, known & ~padded[:-2] & ~padded[2:], fps)

    def __getitem__(self, frames: slice) -> Self:
        return replace(self, known=self.known[frames], is_isolated=self.is_isolated[frames])

    def extend(self, before: int, after: int) -> Self:
        """Return the timeline with more known frames at each end."""
        return replace(
            self, known=pad(self.known, (before, after), value=True), is_isolated=pad(self.is_isolated, (before, after))
        )

    def expand_to_gaps(self, mask: Tensor) -> Tensor:
        """Return (frames,) bool: the unknown frames of each gap that has a frame or a key in `mask` (frames,)."""
        counts, (previous, following) = mask.cumsum(0), self.keys
        return ((counts[following] > counts[previous]) | mask[previous]) & ~self.known

    @cached_property
    def gaps(self) -> list[slice]:
        """Each gap's frames, with both of its keys."""
        return [slice(span.start - 1, span.stop + 1) for span in series.find_spans(~self.known)]

    @cached_property
    def keys(self) -> tuple[Tensor, Tensor]:
        """For each frame, the previous and the next known frame. A known frame is its own."""
        return series.find_known_neighbours(self.known)

    @cached_property
    def samples(self) -> Tensor:
        """The frames on which the in-betweener runs."""
        return torch.from_numpy(select_sample_frames(self.known.numpy(), self.fps))

    @cached_property
    def fractions(self) -> Tensor:
        """(frames,): from 0 to 1 across each gap, with zero slope at both keys."""
        previous, following = self.keys
        return compute_ease((torch.arange(len(previous)) - previous) / (following - previous).clamp(min=1))

    def interpolate(self, values: Tensor) -> Tensor:
        """Return `values` (frames, ...) with each gap eased from one key to the other."""
        previous, following = self.keys
        return values[previous].lerp(values[following], self.fractions.view(-1, *[1] * (values.ndim - 1)))

    def compute_key_minimum(self, values: Tensor) -> Tensor:
        """Return, for each frame of `values` (frames, ...), the smaller of the values on its two keys."""
        return values[self.keys[0]].minimum(values[self.keys[1]])

    def compute_taper(self, seconds: float) -> Tensor:
        """Return (frames,): 0 on known frames, and rising smoothly to 1 at `seconds` from them."""
        (previous, following), frames, length = self.keys, torch.arange(len(self.known)), seconds * self.fps
        return compute_ease((frames - previous) / length) * compute_ease((following - frames) / length)

    def solve_correction(
        self,
        decay_seconds: float,
        targets: Tensor,
        target_weights: Tensor,
        steps: Tensor | None = None,
        step_weights: Tensor | float = 0,
    ) -> Tensor:
        """Return a smooth series (frames, channels) that is 0 on known frames, and elsewhere decays towards 0.

        It follows `targets`, and its backward differences follow `steps`. The weights are relative to that of its
        acceleration, with time in seconds.
        """
        weights = (target_weights + decay_seconds**-4) / self.fps**4
        values = torch.where(self.known[:, None], 0, targets * target_weights / (target_weights + decay_seconds**-4))
        ones = torch.ones_like(targets.T)
        correction = series.smooth(
            values.T[..., None],
            torch.where(self.known, _FIXED_WEIGHT, weights.T),
            (torch.as_tensor(step_weights) * ones.T).T / self.fps**2,
            ones,
            None if steps is None else steps.T[..., None],
        )
        return correction[..., 0].T * ~self.known[:, None]


def group_ranges(ranges: list[slice], max_length: float) -> list[slice]:
    """Return the sorted `ranges` with consecutive ones merged, while a merged range is at most `max_length` long."""
    groups: list[slice] = []
    for each in ranges:
        start = groups.pop().start if groups and each.stop - groups[-1].start <= max_length else each.start
        groups.append(slice(start, each.stop))
    return groups
