"""Interpolate and subtract a bone's channels, shape (CHANNELS, frames). Quaternions are WXYZ, shape (4, frames)."""

import numpy as np

from rigflow_protocol.armature import ROTATION


def blend_channels(mode: str, start: np.ndarray, end: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Interpolate from `start` at weight 0 to `end` at weight 1, both exactly. Rotations take the shortest arc."""
    start, weights = np.where(np.isfinite(start).all(0), start, end), weights.astype(end.dtype)
    blended = start + weights * (end - start)
    first, last = (to_quaternions(mode, channels[ROTATION]) for channels in (start, end))
    arc = multiply_quaternions(invert_quaternions(last), first)
    arc *= np.copysign(1, arc[0])
    sine = np.linalg.norm(arc[1:], axis=0)
    half_angles = (1 - weights) * np.arctan2(sine, arc[0])
    step = np.vstack([np.cos(half_angles), arc[1:] * np.sin(half_angles) / np.maximum(sine, 1e-12)])
    blended[ROTATION] = from_quaternions(mode, multiply_quaternions(last, step), end[ROTATION])
    # Another quaternion sign or a full rotation between neighbouring keys would show between the frames.
    distances = np.abs(start - end)[ROTATION].max(0)
    is_continuous = (first * last).sum(0) >= 0 if mode == "QUATERNION" else distances < np.pi
    is_start = (weights == 0) & (is_continuous | (weights == 0).all())
    is_end, blended = (weights == 1) | (start == end).all(0), np.where(is_start, start, blended)
    return np.where(is_end, end, blended).astype(np.float32)


def subtract_channels(mode: str, target: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Return the smallest values that give the transform of `target` when they are added to `lower`."""
    difference = target.astype(float) - lower
    rotations = from_quaternions(mode, to_quaternions(mode, target[ROTATION].astype(float)), lower[ROTATION])
    difference[ROTATION] = np.where(difference[ROTATION].any(0), rotations - lower[ROTATION], 0)
    return difference


def multiply_quaternions(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.array(
        [
            a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
            a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
            a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
            a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
        ]
    )


def invert_quaternions(quaternions: np.ndarray) -> np.ndarray:
    return quaternions * np.array([[1], [-1], [-1], [-1]], quaternions.dtype)


def to_quaternions(mode: str, values: np.ndarray) -> np.ndarray:
    """Convert the four rotation channels `values` of Blender's rotation `mode` to unit quaternions, of one dtype."""
    if mode == "QUATERNION":
        return _normalize_columns(values)
    if mode == "AXIS_ANGLE":
        return np.vstack([np.cos(values[0] / 2), np.sin(values[0] / 2) * _normalize_columns(values[1:])])
    factors = np.zeros((3, *values.shape), values.dtype)
    for factor, axis in zip(factors, map("XYZ".index, mode), strict=True):
        factor[0], factor[1 + axis] = np.cos(values[axis] / 2), np.sin(values[axis] / 2)
    return multiply_quaternions(factors[2], multiply_quaternions(factors[1], factors[0]))


def from_quaternions(mode: str, quaternions: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the rotation channels of `quaternions`, in the representation that is nearest to `reference`."""
    if mode == "QUATERNION":
        return np.where((quaternions * reference).sum(0) < 0, -quaternions, quaternions)
    if mode == "AXIS_ANGLE":
        sines = np.linalg.norm(quaternions[1:], axis=0)
        axes = np.where(sines > 1e-9, _normalize_columns(quaternions[1:]), reference[1:])
        values = np.vstack([2 * np.arctan2(sines, quaternions[0]), axes])
        values *= np.where((axes * reference[1:]).sum(0) < 0, -1, 1)
        values[0] = _wrap_angles(values[0], reference[0])
        return values
    # With the axes i, j, k in the order applied, two sums of components give the angles' half sum and half difference.
    i, j, k = map("XYZ".index, mode)
    parity = 1 if (j - i) % 3 == 1 else -1
    w, x, y, z = quaternions[0], quaternions[1 + i], parity * quaternions[1 + j], quaternions[1 + k]
    half_sum, half_difference = np.arctan2(z + x, w - y), np.arctan2(z - x, w + y)
    difference_norm, sum_norm = np.hypot(z - x, w + y), np.hypot(z + x, w - y)
    half_middle = np.arctan2(difference_norm, sum_norm)
    middle = parity * (2 * half_middle - np.pi / 2)
    candidates = np.array([reference, reference], quaternions.dtype)
    candidates[0, [i, j, k]] = half_sum - half_difference, middle, half_sum + half_difference
    candidates[1, [i, j, k]] = candidates[0, i] + np.pi, np.pi - middle, candidates[0, k] + np.pi
    candidates = _wrap_angles(candidates, reference)
    distances = np.abs(candidates - reference).sum(1)
    return np.where(distances[0] <= distances[1], candidates[0], candidates[1])


def _wrap_angles(angles: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return angles - 2 * np.pi * np.round((angles - reference) / (2 * np.pi))


def _normalize_columns(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-12)
