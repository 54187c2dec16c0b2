import torch
from hypothesis import given
from hypothesis import strategies as st

from rigflow.geometry.pentadiagonal import solve_by_cyclic_reduction, solve_pentadiagonal


def make_system(row_count, seed):
    generator = torch.Generator().manual_seed(seed)
    bands = torch.rand(2, 3, row_count, 3, generator=generator, dtype=torch.float64) + torch.tensor([4, -0.5, -0.5])
    bands[..., -1:, 1] = bands[..., -2:, 2] = 0
    return bands, torch.randn(2, 3, row_count, 4, generator=generator, dtype=torch.float64)


@given(st.integers(3, 70), st.integers(0, 99))
def test_solvers_match_dense_solve(row_count, seed):
    bands, rhs = make_system(row_count, seed)
    upper = sum(torch.diag_embed(bands[..., :-k, k], k) for k in (1, 2))
    expected = torch.linalg.solve(torch.diag_embed(bands[..., 0]) + upper + upper.mT, rhs)
    torch.testing.assert_close(solve_pentadiagonal(bands, rhs), expected)
    torch.testing.assert_close(solve_by_cyclic_reduction(bands, rhs), expected)
