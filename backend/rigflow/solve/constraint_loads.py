"""The dual problem of one step of inverse kinematics: the Lagrange multipliers, or loads, within their bounds.

The systems have a few dozen rows, for which NumPy's overhead per call is several times lower than PyTorch's.
"""

import numpy as np

_PIN_VARIANCE = 1e-4**2  # square metres
_MAX_ITERATIONS = 12
_TOLERANCE_METRES = 1e-6


def solve_loads(
    compliance: np.ndarray, residuals: np.ndarray, max_norms: np.ndarray, load_ranges: np.ndarray
) -> np.ndarray:
    """Return the loads that minimise loads @ (compliance @ loads / 2 - residuals).

    The first rows are triples, one for each of `max_norms`. Each further row is within its `load_ranges` (rows, 2).
    """
    count = 3 * len(max_norms)
    lower, upper = np.concatenate([np.tile([-np.inf, np.inf], (count, 1)), load_ranges]).T
    variances, loads, rows = np.full(len(max_norms), _PIN_VARIANCE), np.zeros(len(residuals)), np.arange(count)
    for _ in range(_MAX_ITERATIONS):
        matrix = compliance.copy()
        matrix[rows, rows] += variances.repeat(3)
        loads, is_free = solve_box_constrained(matrix, residuals, lower, upper, loads)
        norms = np.linalg.norm(loads[:count].reshape(-1, 3), axis=1)
        excess = norms / max_norms - 1
        if ((excess < 0.01) & ((excess > -0.01) | (variances <= _PIN_VARIANCE))).all():
            break
        # For a single triple, this variance would bring its norm exactly to the limit.
        directions = np.zeros((len(loads), len(norms)))
        directions[rows, rows // 3] = loads[:count] / (norms.repeat(3) + 1e-12)
        directions = directions[is_free]
        stiffness = (directions * np.linalg.solve(matrix[is_free][:, is_free], directions)).sum(0)
        variances = np.maximum(variances + excess / (stiffness + 1e-12), _PIN_VARIANCE)
    return loads


def solve_box_constrained(
    matrix: np.ndarray, vector: np.ndarray, lower: np.ndarray, upper: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the x within the bounds that minimises x @ (matrix @ x / 2 - vector), and which entries are not at one.

    This is the primal active-set method from the feasible `start`. `matrix` is positive definite.
    """
    x, is_free = start.copy(), (start > lower) & (start < upper)
    for _ in range(4 * len(x)):
        indices = is_free.nonzero()[0]
        step = np.linalg.solve(matrix[indices][:, indices], (vector - matrix @ x)[indices])
        bounds = np.where(step > 0, upper[indices], lower[indices])
        fractions = (np.abs(bounds - x[indices]) + 1e-30) / (np.abs(step) + 1e-30)
        if (fraction := fractions.min(initial=1)) < 1:
            x[indices] += fraction * step
            blocking = fractions.argmin()
            x[indices[blocking]], is_free[indices[blocking]] = bounds[blocking], False
            continue
        x[indices] += step
        violations = (vector - matrix @ x) * np.where(x <= lower, 1, -1) * ~is_free
        if violations.max() < _TOLERANCE_METRES:
            break
        is_free[violations.argmax()] = True
    return x, is_free
