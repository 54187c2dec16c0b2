"""The interpretation of the floor's fits: what is tilt, drift or a ramp, and what is only a good capture's error."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rigflow.grounding.balance import Balance, measure_balance
from rigflow.grounding.floor_problem import FloorFit, FloorProblem
from rigflow.grounding.least_squares import Array
from rigflow.grounding.stance import Stance
from rigflow.grounding.steps import find_segments, merge_segments
from rigflow.grounding.supports import Supports

# An optical capture's floor deviates by less than these. Lengths are between the 0.1 and 0.9 quantiles.
_MIN_TILT, _MIN_TILT_VARIATION, _MIN_MISREAD_TILT = math.radians(1.5), math.radians(1.5), math.radians(3)
_MIN_SLOPE_METRES, _MIN_DRIFT_METRES, _MIN_FAST_DRIFT_METRES = 0.075, 0.04, 0.025
_MIN_TOTAL_DRIFT_METRES, _MIN_DRIFT_RATE, _MIN_CONFIRMATION = 0.1, 0.03, 0.5
_MIN_SIGNIFICANCE, _MIN_CONFIRMED_SIGNIFICANCE = 2.6, 1.8  # standard deviations; the second if the balance agrees
_PRECISE_STD, _MIN_CONFIRMED_TILT = math.radians(1.1), math.radians(4)
_LASTING_ERROR, _FOOT_SPACING = 0.01, 0.17  # metres
_MAX_STEP_RATE, _MIN_VARYING_SECONDS = 0.4, 8  # ground with more steps per second shows its gradient poorly
_MIN_RAMP, _RAMP_PER_SQUARED_SPEED = math.radians(4), math.radians(1.5)  # between the slope and the body's balance
_FAST_DRIFT_FACTOR, _FAST_TILT_FACTOR = 12, 2.5  # on the priors' rates, once a drift is certain
_MIN_BALANCE_SECONDS = 0.3
# A correction must reduce the contacts' height error by this ratio or these metres, or else be a tilt of this size.
_MIN_ERROR_RATIO, _MIN_ERROR_REDUCTION, _MIN_UNSUPPORTED_TILT = 2.2, 0.012, math.radians(10)
_MIN_STEP_ERROR_RATIO = 1.4  # by which steps must reduce that error, in a take that needs a correction
_MIN_STAIR_COUNT, _MIN_STAIR_DRIFT_METRES = 3, 0.15  # the heights of this many steps can absorb a drift


@dataclass(frozen=True, eq=False)
class Floor:
    gradients: Tensor  # (frames, 2): its significant slope along X and Z
    estimated_gradients: Tensor  # (frames, 2): its slope, significant or not
    heights: Tensor  # (frames,): under the body, without steps
    drift: Tensor  # (frames,): the part of `heights` that the slope does not explain
    levels: Tensor  # (frames,) int: frames with equal values are on one step; -1 where nothing bears weight
    is_ramp: bool  # the body is upright on the slope, and not perpendicular to it
    is_drifting: bool
    is_uneven: bool  # its height varies between contacts, but not during them


def estimate_floor(supports: Supports, stance: Stance, assume_drift: bool = False, is_faulty: bool = False) -> Floor:
    """`is_faulty` says that the take is known to need a correction, so that its contacts need not prove it."""
    balance, seconds = measure_balance(supports, stance), len(supports.root) / supports.fps
    problem = FloorProblem(supports, stance, balance)
    segments = find_segments(supports, problem)
    horizontal, drifting = (problem.fit_levels(segments, model) for model in ("horizontal", "drift"))
    is_supported = is_faulty or _explains_contacts_better(problem, segments, drifting, horizontal)
    if is_supported and segments.max():  # across a leap, tilt and drift can look like a step
        stepless = problem.fit_levels(segments.clip(max=0), "drift")
        if stepless.error < _MIN_STEP_ERROR_RATIO * drifting.error:
            segments, drifting = segments.clip(max=0), stepless
    plane = problem.fit_levels(segments, "plane")
    deviates = _deviates_from_plane(problem, segments, plane, drifting)
    is_uneven = deviates and problem.measure_confirmation(drifting) <= _MIN_CONFIRMATION
    is_drifting, step_count = deviates and is_supported and not is_uneven, segments.max()

    fit, levels = drifting if deviates or assume_drift else plane, segments
    if step_count:
        levels = merge_segments(segments, fit, supports.noise)
        fit = problem.fit_levels(levels, "drift" if fit is drifting else "plane")
    is_rough = is_uneven or step_count > _MAX_STEP_RATE * seconds
    gradients = np.tile(_keep_significant(fit, balance, problem.path, is_rough), (len(levels), 1))
    estimated_gradients = gradients if gradients.any() else fit.gradients
    if not is_uneven and step_count < 2 and seconds > _MIN_VARYING_SECONDS:
        varying = problem.fit_levels(levels, "varying").gradients
        if math.sqrt(varying.var(0).sum()) > _MIN_TILT_VARIATION:
            gradients = estimated_gradients = problem.fit_levels(levels, "varying", _FAST_TILT_FACTOR).gradients
    if (is_drifting or assume_drift) and step_count < 2:
        fast = problem.fit_levels(levels, "drift", _FAST_DRIFT_FACTOR)
        fit = fast if _measure_range((fast.heights - fit.heights)[levels >= 0]) > _MIN_FAST_DRIFT_METRES else fit
    if not is_supported and np.linalg.norm(gradients, axis=1).mean() < _MIN_UNSUPPORTED_TILT:
        gradients = np.zeros_like(gradients)
        fit = fit if is_uneven or assume_drift else horizontal

    arrays = gradients, estimated_gradients, fit.heights, fit.drift
    slopes, estimated_slopes, heights, drift = (torch.from_numpy(values).float() for values in arrays)
    is_ramp = _is_ramp(gradients.mean(0), problem, balance, stance)
    return Floor(slopes, estimated_slopes, heights, drift, torch.from_numpy(levels), is_ramp, is_drifting, is_uneven)


def _explains_contacts_better(
    problem: FloorProblem, segments: NDArray[np.int_], fit: FloorFit, baseline: FloorFit
) -> bool:
    """Return whether `fit` has a clearly smaller height error than `baseline`, or needs fewer levels."""
    level_count, baseline_count = (merge_segments(segments, each, problem.noise).max() for each in (fit, baseline))
    max_error = min(_MIN_ERROR_RATIO * fit.error, fit.error + _MIN_ERROR_REDUCTION)
    is_absorbed = segments.max() >= _MIN_STAIR_COUNT and np.ptp(fit.drift) > _MIN_STAIR_DRIFT_METRES
    return baseline.error > max_error or bool(is_absorbed and level_count < baseline_count)


def _deviates_from_plane(
    problem: FloorProblem, segments: NDArray[np.int_], plane: FloorFit, drifting: FloorFit
) -> bool:
    # Between two steps the floor is level, so there a deviation from the plane shows a drift directly.
    indices, deviations = segments[segments >= 0], (drifting.heights - plane.heights)[segments >= 0]
    deviations -= (np.bincount(indices, deviations) / np.bincount(indices))[indices]
    if _measure_range(deviations) > _MIN_DRIFT_METRES:
        return True
    # A plane can also mistake a drift for a tilt, or for further steps.
    plane_levels, drifting_levels = (merge_segments(segments, fit, problem.noise).max() for fit in (plane, drifting))
    return bool(np.ptp(drifting.drift) > _MIN_TOTAL_DRIFT_METRES) and bool(
        np.linalg.norm(drifting.gradients[0] - plane.gradients[0]) > _MIN_MISREAD_TILT
        or np.abs(np.diff(drifting.drift)).mean() * problem.fps > _MIN_DRIFT_RATE
        or drifting_levels < plane_levels
    )


def _keep_significant(fit: FloorFit, balance: Balance, path: Array, is_rough: bool) -> Array:
    """Return the gradient of `fit` without the components that its uncertainty or a good capture's error explains."""
    variances, axes = np.linalg.eigh(fit.covariance)
    components, leans = fit.gradients[0] @ axes, balance.mean_gradient.numpy() @ axes
    # A foot's error can last for a whole take, so only travel across the floor makes the gradient precise.
    stds = np.sqrt(variances + (_LASTING_ERROR / ((path @ axes).std(0) + _FOOT_SPACING)) ** 2)
    sizes, min_confirmed = np.abs(components), _MIN_CONFIRMED_SIGNIFICANCE * np.sqrt(variances)
    is_confirmed = (sizes > min_confirmed.clip(_MIN_CONFIRMED_TILT)) & (np.abs(leans - components) < 0.5 * sizes)
    gradient = axes @ (components * ((stds < _PRECISE_STD) | (sizes > _MIN_SIGNIFICANCE * stds) | is_confirmed))
    is_large = _measure_range(fit.heights - fit.drift) > _MIN_SLOPE_METRES and not is_rough
    return gradient * (np.linalg.norm(gradient) > _MIN_TILT * (1 + is_rough) or is_large)


def _is_ramp(gradient: Array, problem: FloorProblem, balance: Balance, stance: Stance) -> bool:
    """Return whether the body travels along the slope, and balances as if the take's vertical were the true one."""
    if (
        np.ptp(problem.path @ gradient) < _MIN_SLOPE_METRES
        or balance.weights.sum() < _MIN_BALANCE_SECONDS * problem.fps
    ):
        return False
    slope = np.linalg.norm(gradient)
    lean = balance.mean_gradient.numpy() @ gradient / slope
    tolerance = _MIN_RAMP + _RAMP_PER_SQUARED_SPEED * float(stance.velocity.square().sum(1).mean())
    return bool(slope - lean > tolerance and lean < 0.5 * slope)


def _measure_range(values: Array) -> float:
    return float(np.ptp(np.quantile(values, [0.1, 0.9])))
