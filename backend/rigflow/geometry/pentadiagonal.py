"""Symmetric positive definite systems with two off-diagonals, solved in linear time with gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def solve_pentadiagonal(bands: Tensor, rhs: Tensor) -> Tensor:
    """Solve A x = rhs (..., rows, columns), where bands[..., i, :] holds A[i, i:i+3] and is 0 past the last row."""
    return _Solve.apply(bands, rhs)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bands: Tensor, rhs: Tensor) -> Tensor:
        ctx.solve = partial(solve_by_cyclic_reduction, bands.detach()) if bands.is_cuda else _factorise(bands)
        solution = ctx.solve(rhs)
        ctx.save_for_backward(solution)
        return solution

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, g = ctx.saved_tensors[0].mT, ctx.solve(gradient).mT
        upper = [pad((g[..., k:] * x[..., :-k] + g[..., :-k] * x[..., k:]).sum(-2), (0, k)) for k in (1, 2)]
        return -torch.stack([(g * x).sum(-2), *upper], -1), g.mT


def _factorise(bands: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a solver that uses LAPACK's banded Cholesky factor, with all systems of the batch joined into one."""
    from scipy.linalg import cho_solve_banded, cholesky_banded  # takes 0.1 s to import, and posing does not need it

    factor = cholesky_banded(bands.flatten(0, -2).numpy(force=True).T, lower=True, check_finite=False), True

    def solve(rhs: Tensor) -> Tensor:
        solution = cho_solve_banded(factor, rhs.flatten(0, -2).numpy(force=True), check_finite=False)
        return torch.from_numpy(solution).unflatten(0, rhs.shape[:-1])

    return solve


def solve_by_cyclic_reduction(bands: Tensor, rhs: Tensor) -> Tensor:
    """Solve the system in log2(rows) parallel steps, without reading from the device.

    Pairs of rows form a block tridiagonal system of 2x2 blocks, and each step eliminates every second block.
    """
    row_count = rhs.shape[-2]
    padding = max(1 << (row_count - 1).bit_length(), 2) - row_count
    main = pad(bands[..., 0], (0, padding), value=1.0)
    first, second = pad(bands[..., 1:], (0, 0, 0, padding)).unbind(-1)
    diagonal = torch.stack([main[..., ::2], first[..., ::2], first[..., ::2], main[..., 1::2]], -1)
    upper = torch.stack([second[..., ::2], torch.zeros_like(main[..., ::2]), first[..., 1::2], second[..., 1::2]], -1)
    pairs = pad(rhs, (0, 0, 0, padding)).unflatten(-2, (-1, 2))
    solution = _reduce_blocks(diagonal.unflatten(-1, (2, 2)), upper.unflatten(-1, (2, 2)), pairs)
    return solution.flatten(-3, -2)[..., :row_count, :]


def _reduce_blocks(diagonal: Tensor, upper: Tensor, rhs: Tensor) -> Tensor:
    """All arguments are (..., blocks, 2, n). `upper[i]` couples block i to block i + 1."""
    if rhs.shape[-3] == 1:
        return _multiply_blocks(_invert_blocks(diagonal), rhs)
    (even_diagonal, odd_diagonal), (even_upper, odd_upper), (even_rhs, odd_rhs) = (
        blocks.unflatten(-3, (-1, 2)).unbind(-3) for blocks in (diagonal, upper, rhs)
    )
    # x_odd = solved[4:] - solved[:2] x_even - solved[2:4] x_next_even, by columns.
    solved = _multiply_blocks(_invert_blocks(odd_diagonal), torch.cat([even_upper.mT, odd_upper, odd_rhs], -1))
    from_next = _multiply_blocks(even_upper, solved)
    from_previous = pad(_multiply_blocks(odd_upper.mT, solved[..., 2:]), (0, 0, 0, 0, 1, -1))
    even = _reduce_blocks(
        even_diagonal - from_next[..., :2] - from_previous[..., :2],
        -from_next[..., 2:4],
        even_rhs - from_next[..., 4:] - from_previous[..., 2:],
    )
    neighbours = torch.cat([even, pad(even, (0, 0, 0, 0, -1, 1))], -2)
    return torch.stack([even, solved[..., 4:] - _multiply_blocks(solved[..., :4], neighbours)], -3).flatten(-4, -3)


def _multiply_blocks(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)


def _invert_blocks(blocks: Tensor) -> Tensor:
    a, b, c, d = blocks.flatten(-2).unbind(-1)
    return (torch.stack([d, -b, -c, a], -1) / (a * d - b * c).unsqueeze(-1)).unflatten(-1, (2, 2))
