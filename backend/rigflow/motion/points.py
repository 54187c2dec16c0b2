"""Measured points, in an image or in 3D, in the order of a skeleton template."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.motion.skeleton_template import SkeletonTemplate
from rigflow_protocol.armature import MAX_FRAMES

_MIN_CONFIDENCE = 0.1  # detectors still write a position for a point that they did not detect
_PLACEHOLDERS = (0, -1, *(sign * (10**digits - 1) for digits in range(3, 9) for sign in (1, -1)))  # in every coordinate
_MIN_VALID_FRACTION = 0.1  # of the frames with a body, below which a point is reported as missing


@dataclass(frozen=True, eq=False)
class Points:
    template: SkeletonTemplate
    positions: Tensor  # (frames, points, 2 or 3): pixels with Y down, or the file's own units and axes
    confidence: Tensor  # (frames, points), at most 1, and 0 where the point is missing
    fps: float | None = None  # None if the file does not specify it, as for the next two fields
    size: tuple[float, float] | None = None  # of the image
    metres: float | None = None  # per unit of a 3D position
    note: str = ""  # a message for the user, such as which other people are in the image
    hands: Sequence["Points"] = ()  # none, or the left and the right hand's points

    def add_note(self, note: str) -> "Points":
        return replace(self, note="; ".join(filter(None, (note, self.note))))

    def transform(self, function: Callable[[Tensor], Tensor]) -> "Points":
        """Return these points, and those of the hands, with `function` applied to their positions."""
        return replace(
            self, positions=function(self.positions), hands=[hand.transform(function) for hand in self.hands]
        )


def find_valid_points(positions: np.ndarray, confidence: np.ndarray | float = 1) -> np.ndarray:
    """Return the mask of the `positions` (..., 2 or 3) that were measured: finite, confident and no placeholder."""
    is_placeholder = (positions == positions[..., :1]).all(-1) & np.isin(positions[..., 0], _PLACEHOLDERS)
    return (confidence >= _MIN_CONFIDENCE) & (np.abs(positions) < 1e9).all(-1) & ~is_placeholder


def gather_points(
    template: SkeletonTemplate, names: list[str], positions: ArrayLike, confidence: ArrayLike = 1
) -> tuple[Tensor, Tensor]:
    """Return positions and confidences in `template`'s order, from columns with `names`. Duplicates are averaged."""
    values = torch.from_numpy(np.array(positions, np.float64))
    if len(values) > MAX_FRAMES:
        raise RigFlowError(f"it has more than {MAX_FRAMES:,} frames; split it")
    scores = torch.from_numpy(np.array(confidence, np.float64)).nan_to_num(0).expand(values.shape[:2])
    scores = scores / scores.max().clamp(min=1) if scores.numel() else scores
    valid_mask = torch.from_numpy(find_valid_points(values.numpy(), scores.numpy()))
    columns = torch.tensor(
        [[name == template_name for name in names] for template_name in template.names], dtype=torch.float64
    )
    counts = valid_mask.double() @ columns.T
    positions = columns @ torch.where(valid_mask[..., None], values, 0) / counts.clamp(min=1)[..., None]
    return positions.float(), ((scores * valid_mask) @ columns.T / counts.clamp(min=1)).float()


def describe_missing_points(template: SkeletonTemplate, names: list[str], confidence: Tensor) -> str:
    """Return a note on the core points and those of `names` that are missing almost throughout, or ""."""
    is_rare = confidence.count_nonzero(0) < _MIN_VALID_FRACTION * confidence.any(1).sum()
    expected = {*template.core, *(name for name in names if not name.endswith(("Ear", "Eye")))}  # a profile hides one
    missing = [name.removesuffix("Joint") for name in compress(template.names, is_rare) if name in expected]
    return f"there is little or no data for {', '.join(missing)}, so that motion is a guess" if missing else ""
