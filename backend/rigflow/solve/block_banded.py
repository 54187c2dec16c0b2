"""Symmetric positive definite systems in which each frame's unknowns are coupled to those of the next two frames."""

from collections.abc import Sequence

import torch
from torch import Tensor


def solve_blocks(bands: Sequence[Tensor], rhs: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Solve A x = rhs (frames, n), where bands[k][t] is the block A[t, t + k] for k in 0, 1, 2.

    LAPACK's banded Cholesky factorises it in `dtype`, which by default is that of `rhs`.
    """
    from scipy.linalg import solveh_banded

    frame_count, n = rhs.shape
    diagonals = torch.zeros(frame_count, n, 3 * n, dtype=dtype or rhs.dtype)
    # Row i of `diagonals` starts at column i, so the lower triangle of band 0 aliases the end of the previous row.
    for band, blocks in enumerate((bands[0].triu(), *bands[1:])):
        diagonals.as_strided((frame_count, n, n), (3 * n * n, 3 * n - 1, 1), band * n).copy_(blocks)
    width = 3 * n if diagonals[..., 2 * n + 1 :].any() else 2 * n + 1
    matrix, values = diagonals.flatten(0, 1)[:, :width].numpy().T, rhs.flatten().to(diagonals).numpy()
    return torch.from_numpy(solveh_banded(matrix, values, True, lower=True, check_finite=False)).view_as(rhs).to(rhs)


def solve_narrow_blocks(bands: Sequence[Tensor], rhs: Tensor) -> Tensor:
    """As `solve_blocks` in float64, which costs little more with under about 40 unknowns."""
    return solve_blocks(bands, rhs, torch.float64)
