"""The floor as a linear model of the heights of the points that bear weight.

A point k at the horizontal position x has the height f(t) + g(t) . (x - c(t)) + b(k) + l(t). Here c is the body's path,
f and g are the floor's height and gradient under it, b is the point's error on this rig, and l the height of a step.
The floor's drift is the part of f's change that g and the path do not explain.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rigflow.geometry import series
from rigflow.grounding.balance import Balance
from rigflow.grounding.least_squares import Array, Rows, make_matrix, solve_rows
from rigflow.grounding.samples import Samples
from rigflow.grounding.stance import Stance
from rigflow.grounding.supports import SOLE_COUNT, Supports

Model = Literal["horizontal", "plane", "drift", "varying"]  # each adds to the one before: g, drift, and changes of g

_KNOT_SECONDS = 0.3
# Each pair is the std of a residual in SI units, and the seconds for which it stays correlated.
_HEIGHT, _SINKING, _BALANCE = (0.012, 0.5), (0.04, 0.2), (0.035, 1.0)
_DRIFT_RATE, _DRIFT_ACCELERATION, _TILT_RATE = (0.08, 1.0), (0.08, 0.5), (0.01, 1.0)
_JOINT_FACTOR, _LOSS_SCALE, _BALANCE_LOSS_SCALE = 2.5, 2.0, 0.15
_STEP_STD, _FOOT_BIAS, _BALL_BIAS, _POINT_BIAS, _JOINT_BIAS = 0.02, 0.015, 0.06, 0.015, 0.04  # metres
# The last unknowns: a rolling foot's rise per metre of travel, and the balance's error forwards, sideways, in X and Z.
_OTHER_BIASES = (0.025, 0.055, 0.04, 0.025, 0.025)
_UNCONFIRMABLE_RATE, _MAX_SINKING_ERROR = 0.02, 0.15  # m/s; a slower drift is lost in the feet's own movement


@dataclass(frozen=True, eq=False)
class FloorFit:
    heights: Array  # (frames,): f
    gradients: Array  # (frames, 2): g
    drift: Array  # (frames,), from 0 at the first frame
    level_heights: Array  # (levels,): l
    covariance: Array  # (2, 2), of g's mean
    unknowns: Array  # without l
    error: float  # metres, the weighted mean absolute residual of the heights


class FloorProblem:
    """The unknowns are f, g along X and g along Z at each knot, the biases, and the heights of the levels."""

    def __init__(self, supports: Supports, stance: Stance, balance: Balance) -> None:
        self.fps, self.noise, self.frames = supports.fps, supports.noise, np.arange(len(supports.root))
        count = self.knot_count = round(len(self.frames) / self.fps / _KNOT_SECONDS) + 2
        self.knot_frames, spacing = np.linspace(0, self.frames[-1], count, retstep=True)
        self.spacing, self.size = float(spacing) / self.fps, 3 * count + len(supports.radii) + len(_OTHER_BIASES)
        path = series.gaussian_filter(supports.centre[:, ::2], _KNOT_SECONDS * self.fps).double().numpy()
        self.path = np.stack([np.interp(self.knot_frames, self.frames, axis) for axis in path.T], 1)

        samples = self.samples = Samples(supports, stance)
        times = samples.frames[:, None] / spacing
        knots = np.minimum(times.astype(int), count - 2) + np.arange(2)
        fractions, levers = 1 - np.abs(times - knots), samples.positions[:, None] - self.path[knots]
        biases = np.c_[3 * count + samples.points, np.full(len(knots), self.size - len(_OTHER_BIASES))]
        self.design = make_matrix(
            [knots, knots + count, knots + 2 * count, biases],
            [fractions, *(fractions * levers.transpose(2, 0, 1)), np.c_[np.ones(len(knots)), samples.travel]],
            self.size,
        )
        later = np.flatnonzero(samples.is_continued)
        sinking_std = (_SINKING[0] + 5 * self.noise) / self.fps
        self.sinking = self._make_differences(later, later - 1, sinking_std, _SINKING[1] * self.fps)
        self.sinking_knots = knots[later, 0]
        columns = np.arange(count - 1)[:, None] + [0, 1, count, 2 * count]
        steps = np.c_[np.tile([-1, 1], (count - 1, 1)), -np.diff(self.path, axis=0)]
        self.drift_rate = make_matrix([columns], [steps / self.spacing], self.size)
        self.fixed_rows = [self.sinking, self._make_balance_rows(balance), self._make_bias_prior()]
        columns = np.r_[count : 2 * count - 1, 2 * count : 3 * count - 1][:, None] + [0, 1]
        tilt_rate = make_matrix([columns], [np.tile([-1, 1], (len(columns), 1)) / self.spacing], self.size)
        self.rate_priors = [
            self._make_prior(tilt_rate, *_TILT_RATE),
            self._make_prior(self.drift_rate, *_DRIFT_RATE),
            self._make_prior((self.drift_rate[1:] - self.drift_rate[:-1]) / self.spacing, *_DRIFT_ACCELERATION),
        ]

    def fit_relative_heights(self) -> FloorFit:
        """Fit only each contact's height relative to the one before, so that a step is an outlier."""
        dominant, switches = self.samples.dominant, np.flatnonzero(self.samples.is_switch)
        rows = self._make_differences(dominant[switches + 1], dominant[switches], _STEP_STD + 2 * self.noise, 1)
        return self._solve(rows, "drift")

    def fit_levels(self, levels: NDArray[np.int_], model: Model, rate_factor: float = 1) -> FloorFit:
        """Fit one height for each value of `levels` (frames,). `rate_factor` lets the drift and tilt change faster."""
        samples = self.samples
        indices = levels[samples.frames, None].clip(0)
        membership = make_matrix([indices], [np.ones(indices.shape)], int(indices.max()) + 1)
        stds = (_HEIGHT[0] + 2 * self.noise) * np.where(samples.is_sole, 1, _JOINT_FACTOR)
        weights = samples.weights * ~samples.is_raised / (stds**2 * _HEIGHT[1] * self.fps)
        matrix = sparse.hstack([self.design, membership], "csr")
        return self._solve(Rows(matrix, weights, samples.heights, _LOSS_SCALE * stds), model, rate_factor)

    def compute_residuals(self, fit: FloorFit) -> Array:
        """Return the height of each frame's dominant sample above the floor of `fit`, without its levels."""
        return (self.samples.heights - self.design @ fit.unknowns)[self.samples.dominant]

    def measure_confirmation(self, fit: FloorFit) -> float:
        """Return the fraction of the drift by which planted points move: 1 if it is real, and 0 on uneven ground."""
        weights, rates = self.sinking.weights, (self.drift_rate @ fit.unknowns)[self.sinking_knots]
        errors = self.fps * (self.sinking.matrix @ fit.unknowns - self.sinking.targets)
        unexplained = np.sum(weights * rates * errors.clip(-_MAX_SINKING_ERROR, _MAX_SINKING_ERROR))
        return float(1 - unexplained / (np.sum(weights * (rates**2 + _UNCONFIRMABLE_RATE**2)) + 1e-9))

    def _solve(self, heights: Rows, model: Model, rate_factor: float = 1) -> FloorFit:
        count, size = self.knot_count, heights.matrix.shape[1]
        priors = [replace(rows, weights=rows.weights / rate_factor**2) for rows in self.rate_priors]
        unknowns, apply_covariance = solve_rows([heights, *self.fixed_rows, *priors], self._make_basis(model, size))
        means = (np.arange(size)[:, None] // count == [1, 2]) / count
        drift = self.spacing * np.append(0, self.drift_rate @ unknowns[: self.size]).cumsum()
        f, *g, drift = (
            np.interp(self.frames, self.knot_frames, v) for v in (*unknowns[: 3 * count].reshape(3, -1), drift)
        )
        covariance = means.T @ apply_covariance(means)
        errors = heights.weights * np.abs(heights.matrix @ unknowns - heights.targets)
        error = float(errors.sum() / (np.sum(heights.weights) + 1e-9))
        return FloorFit(f, np.stack(g, 1), drift, unknowns[self.size :], covariance, unknowns[: self.size], error)

    def _make_basis(self, model: Model, size: int) -> sparse.csr_array:
        """Return the matrix from the unknowns of `model` to all `size` of them."""
        if model == "varying":
            return sparse.eye_array(size, format="csr")
        count, knots, rows, values = self.knot_count, np.arange(self.knot_count), np.arange(size), np.ones(size)
        first = count if model == "drift" else 1
        values[count : 3 * count] = model != "horizontal"
        columns = np.r_[knots % first, first + np.repeat([0, 1], count), first + 2 + rows[: size - 3 * count]]
        if model == "plane":
            rows, columns = np.r_[rows, knots, knots], np.r_[columns, np.repeat([1, 2], count)]
            values = np.append(values, (self.path - self.path.mean(0)).T)
        return sparse.csr_array((values, (rows, columns)))

    def _make_differences(self, later: NDArray, earlier: NDArray, std: float, correlated_count: float) -> Rows:
        """Return rows for the change of height between pairs of samples."""
        weights, heights = self.samples.weights, self.samples.heights
        weights = np.minimum(weights[later], weights[earlier]) / (std**2 * correlated_count)
        return Rows(
            self.design[later] - self.design[earlier], weights, heights[later] - heights[earlier], _LOSS_SCALE * std
        )

    def _make_balance_rows(self, balance: Balance) -> Rows:
        frames, count = self.knot_frames.round().astype(int), self.knot_count
        x, z = balance.forward.double().numpy()[frames].T
        columns = [count + np.arange(2 * count)[:, None], np.tile(np.arange(self.size - 4, self.size), (2 * count, 1))]
        values = np.c_[np.ones(2 * count), np.r_[x, z], np.r_[z, -x], np.eye(2).repeat(count, 0)]
        weights = np.tile(balance.weights.double().numpy()[frames], 2) * self.spacing / (_BALANCE[0] ** 2 * _BALANCE[1])
        targets = balance.gradients.double().numpy()[frames].T.ravel()
        return Rows(make_matrix(columns, [values], self.size), weights, targets, _BALANCE_LOSS_SCALE)

    def _make_bias_prior(self) -> Rows:
        count = self.knot_count
        joint_count = self.size - 3 * count - SOLE_COUNT - len(_OTHER_BIASES)
        covariance = np.diag([*[_POINT_BIAS] * SOLE_COUNT, *[_JOINT_BIAS] * joint_count, *_OTHER_BIASES]) ** 2
        sides, pitch = np.arange(SOLE_COUNT) % 2, _BALL_BIAS * (np.arange(SOLE_COUNT) // 2 - 0.5)
        covariance[:SOLE_COUNT, :SOLE_COUNT] += _FOOT_BIAS**2 * (sides[:, None] == sides) + np.outer(pitch, pitch)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        biases = make_matrix([np.tile(np.arange(3 * count, self.size), (len(whitening), 1))], [whitening], self.size)
        return Rows(biases, 1.0)

    def _make_prior(self, matrix: sparse.csr_array, std: float, seconds: float) -> Rows:
        return Rows(matrix, self.spacing / (std**2 * seconds))
