"""Sparse linear least squares under Cauchy's loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

Array: TypeAlias = NDArray[np.float64]

_ITERATIONS, _RIDGE = 3, 1e-3


@dataclass(frozen=True, eq=False)
class Rows:
    """Residuals `matrix @ unknowns - targets`. Each of the others is a number, or has one for each row."""

    matrix: sparse.csr_array
    weights: Array | float
    targets: Array | float = 0.0
    loss_scales: Array | float = np.inf


def make_matrix(columns: Sequence[NDArray], values: Sequence[Array], column_count: int) -> sparse.csr_array:
    """Return the matrix whose rows have `values` in `columns`. Both are lists of (rows, any) arrays."""
    indices = np.concatenate(columns, 1)
    pointers = indices.shape[1] * np.arange(len(indices) + 1)
    return sparse.csr_array(
        (np.concatenate(values, 1).ravel(), indices.ravel(), pointers), (len(indices), column_count)
    )


def solve_rows(blocks: Sequence[Rows], basis: sparse.csr_array) -> tuple[Array, Callable[[Array], Array]]:
    """Return the best unknowns in the span of `basis`, and a function that multiplies by their covariance.

    A block with fewer columns than `basis` has rows does not depend on the last unknowns.
    """
    matrices = [rows.matrix for rows in blocks]
    widened = [sparse.csr_array((m.data, m.indices, m.indptr), (m.shape[0], basis.shape[0])) for m in matrices]
    matrix = sparse.vstack(widened, "csr") @ basis
    weights, targets, loss_scales = (
        np.concatenate([np.broadcast_to(getattr(rows, name), rows.matrix.shape[:1]) for rows in blocks])
        for name in ("weights", "targets", "loss_scales")
    )
    transposed, ridge = matrix.T.tocsr(), _RIDGE * sparse.eye_array(basis.shape[1], format="csr")
    values, residuals = transposed.data, np.zeros(len(targets))
    for _ in range(_ITERATIONS):
        transposed.data = values * (weights / (1 + (residuals / loss_scales) ** 2))[transposed.indices]
        factor = splu((transposed @ matrix + ridge).T, "COLAMD", 0)
        solution = factor.solve(transposed @ targets)
        residuals = matrix @ solution - targets
    return basis @ solution, lambda vectors: basis @ factor.solve(basis.T @ vectors)
