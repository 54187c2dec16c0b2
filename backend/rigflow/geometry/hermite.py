"""Cubic Hermite splines with few keys. Curves are the rows of (curves, frames), and all are fitted at once.

A key has a value and a slope. A Bezier curve with handles at a third of each segment is the same curve.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import solveh_banded

# A segment is [1, u, u^2, u^3] @ _BASIS @ [value, length * slope, next value, length * next slope].
_BASIS = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0], [-3, -2, 3, -1], [2, 1, -2, 1]])
_SLOPE_WEIGHT = 0.01  # pulls a slope to the curve's finite difference where a segment is too short to determine it
_END_WEIGHT = 1e7
_CHUNK_SIZE = 40_000  # values per chunk, which fit in the CPU cache


@dataclass(frozen=True, eq=False)
class SplineFit:
    curves: np.ndarray  # (curves, frames)
    keys: np.ndarray  # (keys, 2): value and slope per frame, concatenated over the curves


def fit_splines(curves: np.ndarray, keyed: np.ndarray) -> SplineFit:
    """Return the least-squares fit with keys at `keyed`. The first and last frames must be keyed, and fit exactly."""
    row_count = max(_CHUNK_SIZE // curves.shape[1], 1)
    fits = [
        _fit_chunk(curves[row : row + row_count], keyed[row : row + row_count])
        for row in range(0, len(curves), row_count)
    ]
    return SplineFit(np.concatenate([fit.curves for fit in fits]), np.concatenate([fit.keys for fit in fits]))


def _fit_chunk(curves: np.ndarray, keyed: np.ndarray) -> SplineFit:
    frame_count, values = curves.shape[1], curves.ravel().astype(np.float64)
    key_indices = np.flatnonzero(keyed)
    lengths = np.diff(key_indices, append=len(values))  # the segment of a curve's last key has length 1
    u = (np.arange(len(values)) - key_indices.repeat(lengths)) / lengths.repeat(lengths)

    moments, weighted = np.empty((len(key_indices), 4)), values
    for power in range(4):
        moments[:, power], weighted = np.add.reduceat(weighted, key_indices), weighted * u
    scale = np.where(np.arange(4) % 2, lengths[:, None], 1.0)
    unique_lengths, length_indices = np.unique(lengths, return_inverse=True)
    grams, projections = (
        np.stack([_compute_gram_matrix(length) for length in unique_lengths.tolist()])[length_indices],
        moments @ _BASIS * scale,
    )

    bands, rhs = np.zeros((4, len(key_indices) + 1, 2)), np.zeros((len(key_indices) + 1, 2))
    for column in range(4):
        keys = slice(column // 2, len(key_indices) + column // 2)
        rhs[keys, column % 2] += projections[:, column]
        bands[: 4 - column, keys, column % 2] += grams[:, column:, column].T
    first, last = key_indices % frame_count == 0, key_indices % frame_count == frame_count - 1
    slopes = (values[key_indices + ~last] - values[key_indices - ~first]) / (2 - (first | last))
    prior_weights = np.stack([_END_WEIGHT * (first | last), np.full(len(key_indices), _SLOPE_WEIGHT)], 1)
    bands[0, :-1] += prior_weights
    rhs[:-1] += prior_weights * np.stack([values[key_indices], slopes], 1)
    solution = solveh_banded(bands[:, :-1].reshape(4, -1), rhs[:-1].ravel(), lower=True, check_finite=False)

    solved = solution.reshape(-1, 2)
    a, b, c, d = (row.repeat(lengths) for row in _BASIS @ (np.hstack([solved, np.roll(solved, -1, 0)]) * scale).T)
    return SplineFit((a + u * (b + u * (c + u * d))).reshape(curves.shape).astype(curves.dtype), solved)


def fit_lines(curves: np.ndarray, key_indices: np.ndarray) -> np.ndarray:
    """Return the key values (keys, curves) of the least-squares polyline through `curves` (frames, curves).

    The first and last frames must be among `key_indices`, and fit exactly.
    """
    lengths = np.diff(key_indices, append=len(curves))
    u = ((np.arange(len(curves)) - key_indices.repeat(lengths)) / lengths.repeat(lengths))[:, None]
    start_start, start_end, end_end = np.add.reduceat(np.hstack([(1 - u) ** 2, u * (1 - u), u**2]), key_indices).T
    diagonal = start_start + np.roll(end_end, 1)
    rhs = np.add.reduceat((1 - u) * curves, key_indices) + np.roll(np.add.reduceat(u * curves, key_indices), 1, 0)
    diagonal[[0, -1]] += _END_WEIGHT
    rhs[[0, -1]] += _END_WEIGHT * curves[[0, -1]]
    return solveh_banded(np.stack([diagonal, start_end]), rhs, lower=True, check_finite=False)


@lru_cache(maxsize=4096)
def _compute_gram_matrix(length: int) -> np.ndarray:
    basis = np.vander(np.arange(length) / length, 4, increasing=True) @ _BASIS * [1, length, 1, length]
    return basis.T @ basis


def distribute_keys(errors: np.ndarray, keyed: np.ndarray, anchors: np.ndarray, order: float) -> np.ndarray:
    """Return a key mask that includes `anchors` and brings each segment's maximum error to about 1.

    A segment's error is assumed to grow as its length to the power `order`.
    """
    key_indices, anchor_indices = np.flatnonzero(keyed), np.flatnonzero(anchors)
    lengths = np.diff(key_indices, append=keyed.size)
    demand = np.maximum.reduceat(errors.ravel(), key_indices) ** (1 / order) + 1e-6
    cumulative = np.concatenate([[0], np.minimum(demand, lengths).cumsum()])
    starts = cumulative[np.searchsorted(key_indices, anchor_indices)]
    span_demands = np.diff(starts, append=cumulative[-1])
    counts = np.maximum(np.ceil(span_demands - 0.15), 1).astype(int)
    steps = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    quantiles = starts.repeat(counts) + steps * (span_demands / counts).repeat(counts)
    new_keyed = anchors.copy()
    new_keyed.ravel()[np.interp(quantiles, cumulative, np.append(key_indices, keyed.size)).round().astype(int)] = True
    return new_keyed
