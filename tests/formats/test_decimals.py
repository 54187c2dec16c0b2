import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from rigflow.formats.decimals import format_rows


@given(arrays(np.int64, array_shapes(min_dims=2, max_dims=2), elements=st.integers(-(10**14), 10**14)))
def test_format_rows_matches_python_formatting(millionths):
    table = millionths / 1e6
    assert format_rows(table) == "".join(" ".join(f"{number:.6f}" for number in row) + "\n" for row in table)


def test_format_rows_rounds_and_writes_invalid_values_as_nan():
    table = np.array([[0.99999951, -4e-7, -12.3456789], [np.nan, -np.inf, 1e30]])
    assert format_rows(table) == "1.000000 -0.000000 -12.345679\nnan nan nan\n"
