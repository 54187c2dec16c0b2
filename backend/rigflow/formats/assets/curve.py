"""An animation curve: keys at arbitrary times, with step, linear or cubic segments."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rigflow.errors import RigFlowError

STEP, LINEAR, CUBIC, STEP_TO_NEXT = range(4)
TIME_EPSILON = 2e-4  # seconds; times this close are equal, since glTF stores them as float32
_DERIVATIVE_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Curve:
    """Each array has a row for each key. Modes, slopes and weights describe the segment that starts at the key."""

    times: np.ndarray  # (keys,) in seconds
    values: np.ndarray  # (keys, components); 4 components are a quaternion if `is_quaternion`
    modes: np.ndarray  # (keys,)
    slopes: np.ndarray  # (keys, 2, components) per second, at the segment's start and end
    is_quaternion: bool = False
    weights: np.ndarray | None = None  # (keys, 2): the lengths of Bezier handles, as fractions of the segment
    attributes: np.ndarray | None = None  # (keys, ...) of the file format, which an inserted key inherits
    is_coarse: bool = False  # its values need only 16 bits

    def __post_init__(self) -> None:
        if not (len(self.times) == len(self.values) > 0 and np.isfinite(self.times).all()):
            raise RigFlowError("one of its curves has no keys, or no time for each value; export it again")
        if (self.times[1:] < self.times[:-1]).any():
            raise RigFlowError("the key times of one of its curves decrease; export it again")

    @cached_property
    def is_constant(self) -> bool:
        return bool((self.values == self.values[0]).all() and not self.slopes.any())

    def evaluate(self, times: np.ndarray) -> np.ndarray:
        """Return the values (times, components). At a key it is the key's own, and beyond the ends it is constant."""
        indices = self.find_segments(times)
        values = self.values[indices]
        is_between = (times - self.times[indices] > TIME_EPSILON) & (indices + 1 < len(self.times))
        if is_between.any() and not self.is_constant:
            with np.errstate(all="ignore"):  # a gap, NaN or a zero quaternion, gives NaN
                values[is_between] = self._interpolate(indices[is_between], times[is_between])
        return values

    def find_segments(self, times: np.ndarray) -> np.ndarray:
        """Return the index of the last key at or before each of `times`, or 0."""
        return np.maximum(np.searchsorted(self.times, times + TIME_EPSILON, "right") - 1, 0)

    def measure_key_distances(self, times: np.ndarray) -> np.ndarray:
        """Return the seconds from each of `times` to the nearest key."""
        indices = self.find_segments(times)
        return np.abs(self.times.take([indices, indices + 1], mode="clip") - times).min(0)

    def select_keys(self, indices: np.ndarray) -> "Curve":
        arrays = {name: value[indices] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)

    def insert_keys(self, times: np.ndarray) -> "Curve":
        """Return a curve of the same shape that also has keys at `times`."""
        times = times[self.measure_key_distances(times) > TIME_EPSILON]
        order = np.argsort(merged := np.append(self.times, times), kind="stable")
        curve = self.select_keys(np.append(np.arange(len(self.times)), self.find_segments(times))[order])
        new = np.flatnonzero(order >= len(self.times))
        curve.times[:] = merged[order]
        curve.values[new] = self.evaluate(times)
        ahead, behind = (self.evaluate(times + offset) for offset in (_DERIVATIVE_STEP, -_DERIVATIVE_STEP))
        curve.slopes[new, 0] = curve.slopes[new - 1, 1] = (ahead - behind) / (2 * _DERIVATIVE_STEP)
        curve.slopes[(curve.times < self.times[0]) | (curve.times >= self.times[-1])] = 0
        if curve.weights is not None:
            curve.weights[new] = curve.weights[new - 1] = 1 / 3
        return curve

    def crop(self, start: float, stop: float, new_start: float) -> "Curve":
        """Return the part from `start` to `stop`, shifted so that it begins at `new_start`."""
        curve = self.insert_keys(np.unique([start, stop]))
        curve = curve.select_keys(np.flatnonzero(np.abs(curve.times.clip(start, stop) - curve.times) <= TIME_EPSILON))
        return replace(curve, times=np.maximum(curve.times - start, 0) + new_start)

    def _interpolate(self, indices: np.ndarray, times: np.ndarray) -> np.ndarray:
        lengths = (self.times[indices + 1] - self.times[indices])[:, None]
        fractions = (times - self.times[indices])[:, None] / lengths
        start, end, modes = self.values[indices], self.values[indices + 1], self.modes[indices, None]
        values = _slerp(start, end, fractions) if self.is_quaternion else start + fractions * (end - start)
        if (modes == CUBIC).any():
            first = second = np.array(1 / 3)
            if self.weights is not None:
                first, second = self.weights[indices].T[..., None]
                fractions = _invert_bezier(first, 1 - second, fractions)
            start_slopes, end_slopes = self.slopes[indices].swapaxes(0, 1) * lengths
            cubic = _evaluate_bezier(start, start + first * start_slopes, end - second * end_slopes, end, fractions)
            values = np.where(modes == CUBIC, cubic, values)
        values = np.where(modes == STEP, start, np.where(modes == STEP_TO_NEXT, end, values))
        return values / np.linalg.norm(values, axis=1, keepdims=True) if self.is_quaternion else values


def make_curve(times: ArrayLike, values: ArrayLike, mode: int = LINEAR, is_quaternion: bool = False) -> Curve:
    """Return a curve with one interpolation `mode`, and slopes of zero."""
    values = np.asarray(values, float)
    slopes = np.broadcast_to(0.0, (len(values), 2, values.shape[1]))
    return Curve(np.asarray(times, float), values, np.full(len(values), mode, np.int8), slopes, is_quaternion)


def _slerp(start: np.ndarray, end: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return the spherical interpolation along the shorter arc, not normalised."""
    start, end = (quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True) for quaternions in (start, end))
    cosines = (start * end).sum(1, keepdims=True)
    angles = np.arccos(np.abs(cosines).clip(max=1)).clip(min=1e-6)
    return np.sin((1 - fractions) * angles) * start + np.copysign(np.sin(fractions * angles), cosines) * end


def _evaluate_bezier(
    a: np.ndarray | float, b: np.ndarray, c: np.ndarray, d: np.ndarray | float, u: np.ndarray
) -> np.ndarray:
    return (1 - u) ** 3 * a + 3 * u * (1 - u) * ((1 - u) * b + u * c) + u**3 * d


def _invert_bezier(b: np.ndarray, c: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the parameter at which the monotonic Bezier curve (0, `b`, `c`, 1) equals `x`, by bisection."""
    u = np.full_like(x, 0.5)
    for power in range(2, 26):
        u -= np.sign(_evaluate_bezier(0, b, c, 1, u) - x) * 0.5**power
    return u
