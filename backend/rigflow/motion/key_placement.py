"""Key reduction's measure of error on a skeleton, and where it adds keys to bring that error within a tolerance."""

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d
from torch import Tensor

Pose = tuple[Tensor, Tensor]  # world rotations (frames, bones, 3, 3) and positions (frames, bones, 3)


def measure_displacements(pose: Pose, reference: Pose, lengths: Tensor | float, twist_radii: np.ndarray) -> np.ndarray:
    """Return (frames, bones): the maximum displacement of a bone's head, its tail, or a point at its twist radius."""
    rotation_error, position_error = (current - expected for current, expected in zip(pose, reference, strict=True))
    tail = (position_error + lengths * rotation_error[..., 1]).norm(dim=-1)
    twist = rotation_error.flatten(-2).norm(dim=-1) * torch.from_numpy(twist_radii) / 2**0.5
    return position_error.norm(dim=-1).maximum(tail).maximum(twist).numpy()


def find_error_peaks(excess: np.ndarray, parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return frames and bones where `excess` > 1 and is maximal among nearby frames, ancestors and descendants."""
    local_max = maximum_filter1d(excess, 5, axis=0).T
    descendant_max, ancestor_max = local_max.copy(), local_max.copy()
    for bone in range(1, len(parents)):
        ancestor_max[bone] = np.maximum(ancestor_max[bone], ancestor_max[parents[bone]])
        descendant_max[parents[-bone]] = np.maximum(descendant_max[parents[-bone]], descendant_max[-bone])
    frames, bones = np.nonzero((excess > 1) & (excess >= np.maximum(ancestor_max, descendant_max).T))
    return frames, bones


def find_free_frames(keyed: np.ndarray, rows: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return at most one frame well inside each segment. At an existing key, split the longer adjacent segment."""
    key_indices, targets = np.flatnonzero(keyed), rows * keyed.shape[1] + frames
    lengths = np.diff(key_indices, append=keyed.size)
    splittable = np.flatnonzero(lengths > 1)
    if not len(splittable):
        return rows, frames
    next_indices = np.searchsorted(key_indices[splittable], targets, "right")
    sides = splittable[np.clip([next_indices - 1, next_indices], 0, len(splittable) - 1)]
    margins = np.maximum(lengths[sides] // 3, 1)
    indices = np.clip(targets, key_indices[sides] + margins, key_indices[sides] + lengths[sides] - margins)
    distances = np.maximum(key_indices[sides] - targets, targets - key_indices[sides] - lengths[sides]).clip(min=0)
    side = (distances - 0.5 * lengths[sides] / keyed.size).argmin(0), np.arange(len(targets))
    return np.divmod(indices[side][np.unique(sides[side], return_index=True)[1]], keyed.shape[1])
