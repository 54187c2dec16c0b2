"""A first placement of linear keys, for many tracks at once, from each track's own error."""

import numpy as np
import torch

from rigflow.geometry import hermite, so3

_ROUNDS, _ERROR_ORDER, _INITIAL_SPACING = 4, 2.0, 4
_CHUNK_SAMPLES = 30_000  # which fit in the CPU cache


def estimate_keys(tracks: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Return the key mask (tracks, frames) with which each track's error, times `weights` of that shape, is about 1.

    A track is quaternions (frames, 4), whose error is in radians, or translations (frames, 3).
    """
    keyed, chunk_size = np.empty(weights.shape, bool), max(_CHUNK_SAMPLES // weights.shape[1], 1)
    for width in (3, 4):
        indices = [index for index, track in enumerate(tracks) if track.shape[1] == width]
        for chunk in (indices[start : start + chunk_size] for start in range(0, len(indices), chunk_size)):
            keyed[chunk] = _estimate_chunk(np.stack([tracks[index] for index in chunk], 1), weights[chunk])
    return keyed


def measure_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def _estimate_chunk(samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The tracks of `samples` (frames, tracks, width) are fitted as one polyline, which has keys at their ends."""
    if is_rotation := samples.shape[2] == 4:
        samples = so3.align_signs(so3.unit(torch.from_numpy(samples))).numpy()
    values, anchors = np.concatenate(samples.swapaxes(0, 1), dtype=float), np.zeros(weights.shape, bool)
    anchors[:, [0, -1]] = True
    keyed, indices = anchors | (np.arange(len(samples)) % _INITIAL_SPACING == 0), np.arange(len(values))
    for _ in range(_ROUNDS):
        key_values = hermite.fit_lines(values, keys := np.flatnonzero(keyed))
        key_values[anchors.ravel()[keys]] = values[anchors.ravel()]
        played = np.column_stack([np.interp(indices, keys, column) for column in key_values.T])
        errors = (
            2 * measure_norms(played / measure_norms(played)[:, None] - values)
            if is_rotation
            else measure_norms(played - values)
        )
        keyed = hermite.distribute_keys(errors.reshape(weights.shape) * weights, keyed, anchors, _ERROR_ORDER)
    return keyed
