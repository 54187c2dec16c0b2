from itertools import pairwise

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rigflow.geometry import series


def make_problem(frame_count, seed):
    torch.manual_seed(seed)
    return [
        torch.randn(2, frame_count, 3).double(),
        *torch.randn(3, 2, frame_count).double().exp(),
        torch.randn(2, frame_count, 3).double(),
    ]


@given(st.integers(2, 20), st.integers(0, 99))
def test_smooth_minimises_documented_cost(frame_count, seed):
    values, weight, slope, curvature, step = make_problem(frame_count, seed)
    x = series.smooth(values, weight, slope, curvature, step).requires_grad_()
    cost = (weight[..., None] * (x - values) ** 2).sum() + (
        slope[:, 1:, None] * (x.diff(dim=1) - step[:, 1:]) ** 2
    ).sum()
    cost = cost + (curvature[:, 1:-1, None] * x.diff(n=2, dim=1) ** 2).sum()
    assert torch.autograd.grad(cost, x)[0].abs().max() < 1e-9


def test_smooth_gradients_match_finite_differences():
    assert torch.autograd.gradcheck(series.smooth, [argument.requires_grad_() for argument in make_problem(6, 0)])


def test_interpolate_preserves_integer_frames_and_extrapolates_linearly():
    values = torch.randn(9, 2, generator=torch.Generator().manual_seed(0))
    assert torch.equal(series.interpolate(values, torch.arange(9.0)), values)
    times = torch.linspace(-0.9, 8.9, 40)
    assert np.allclose(series.interpolate(2 * torch.arange(9.0), times), 2 * times, atol=1e-5)


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(0, 4))
def test_find_spans_covers_mask_and_merges_only_short_gaps(flags, max_gap):
    spans = series.find_spans(torch.tensor(flags), max_gap)
    assert sum(sum(flags[span]) for span in spans) == sum(flags)
    assert all(flags[span.start] and flags[span.stop - 1] for span in spans)
    assert all(after.start - before.stop > max_gap for before, after in pairwise(spans))
    assert not any("0" * (max_gap + 1) in "".join(str(int(flag)) for flag in flags[span]) for span in spans)
