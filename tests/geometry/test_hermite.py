import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicHermiteSpline

from rigflow.geometry import hermite


def make_key_mask(rng, frame_count, fraction):
    keyed = rng.random((3, frame_count)) < fraction
    keyed[:, [0, -1]] = True
    return keyed


@given(st.integers(2, 60), st.floats(0, 1), st.integers(0, 99))
def test_keys_reproduce_fitted_curves_and_endpoints(frame_count, fraction, seed):
    rng = np.random.default_rng(seed)
    curves, keyed = rng.normal(size=(3, frame_count)).cumsum(1), make_key_mask(rng, frame_count, fraction)
    fitted = hermite.fit_splines(curves, keyed)
    for curve, mask, keys in zip(fitted.curves, keyed, np.split(fitted.keys, keyed.sum(1).cumsum()[:-1]), strict=True):
        assert np.allclose(CubicHermiteSpline(np.flatnonzero(mask), *keys.T)(np.arange(frame_count)), curve)
    assert np.allclose(fitted.curves[:, [0, -1]], curves[:, [0, -1]], atol=1e-4)


def test_fit_is_exact_for_cubics_and_fully_keyed_curves():
    rng = np.random.default_rng(0)
    cubics, noise = rng.normal(size=(3, 4)) @ np.vander(np.linspace(0, 1, 50), 4).T, rng.normal(size=(3, 50))
    assert np.allclose(hermite.fit_splines(cubics, make_key_mask(rng, 50, 0)).curves, cubics, atol=1e-4)
    assert np.allclose(hermite.fit_splines(noise, make_key_mask(rng, 50, 1)).curves, noise)


def test_distribute_keys_follows_error_and_keeps_anchors():
    keyed, anchors = (np.isin(np.arange(201), indices)[None] for indices in (range(0, 201, 10), (0, 30, 200)))
    new_keyed = hermite.distribute_keys(np.where(np.arange(201) < 100, 1 / 8, 8)[None], keyed, anchors, 3)[0]
    assert new_keyed[[0, 30, 200]].all()
    assert (new_keyed[:100].sum(), new_keyed[100:].sum()) in ((6, 21), (7, 20))
