import subprocess
import sys

import numpy as np
import pytest
import roma
import torch

from rigflow.flows.flow import Euler, Flow, Midpoint, compute_matching_loss
from rigflow.flows.likelihood import compute_log_likelihood
from rigflow.geometry import so3
from rigflow.geometry.manifolds import FLAT, ROTATIONS, SPHERE
from tests.support.paths import PROJECT

COUNT = 20_000
VELOCITY_MATRIX = torch.tensor([[0.3, 0.8, 0], [-0.5, 0.2, 0.4], [0.1, 0, -0.6]])


def make_rotation_flow(count):
    mean = torch.eye(3).expand(count, 1, 3, 3)
    return Flow(ROTATIONS, mean, torch.ones(count, 1, 3), lambda x, t: x[..., 0] @ VELOCITY_MATRIX + t[:, None, None])


@pytest.mark.parametrize("probes", [None, 8])
def test_likelihood_of_linear_flow_matches_gaussian(probes):
    flow = Flow(FLAT, torch.zeros(5, 2, 3), torch.ones(5, 2, 3), lambda x, t: 0.5 * x)
    data = torch.randn(5, 2, 3, generator=torch.Generator().manual_seed(0))
    expected = torch.distributions.Normal(0, np.exp(0.5)).log_prob(data).sum((1, 2))
    assert torch.allclose(compute_log_likelihood(flow, data, Midpoint(20), probes), expected, atol=1e-3)


def test_density_on_rotations_integrates_to_one():
    torch.manual_seed(0)
    density = compute_log_likelihood(make_rotation_flow(COUNT), roma.random_rotmat((COUNT, 1)), Midpoint(6)).exp()
    assert 8 * np.pi**2 * density.mean() == pytest.approx(1, abs=0.04)


def test_density_on_sphere_integrates_to_one():
    pole = torch.tensor([0.0, 0, 1]).expand(COUNT, 1, 3)
    flow = Flow(SPHERE, pole, torch.full((COUNT, 1, 3), 0.7), lambda x, t: SPHERE.gradient(x, x @ VELOCITY_MATRIX))
    uniform_points = so3.unit(torch.randn(COUNT, 1, 3, generator=torch.Generator().manual_seed(0)))
    assert 4 * np.pi * compute_log_likelihood(flow, uniform_points, Midpoint(6)).exp().mean() == pytest.approx(
        1, abs=0.04
    )


def test_exact_field_on_sphere_has_zero_loss():
    pole, data = (torch.tensor(point).expand(500, 1, 3) for point in ([0.0, 0, 1], [0.6, 0, 0.8]))
    flow = Flow(SPHERE, pole, torch.full((500, 1, 3), 0.5), lambda x, t: SPHERE.log(x, data) / (1 - t[:, None, None]))
    assert compute_matching_loss(flow, data, torch.Generator().manual_seed(0)) < 1e-5


def test_sphere_log_inverts_exp():
    points, tangents = torch.randn(2, 200, 1, 3, generator=torch.Generator().manual_seed(0))
    points = so3.unit(points)
    tangents = 0.6 * SPHERE.gradient(points, tangents)
    assert torch.allclose(SPHERE.log(points, SPHERE.exp(points, tangents)), tangents, atol=1e-4)


@pytest.mark.parametrize("retraction", ["exp", "every", "last"])
def test_retractions_end_on_manifold_and_midpoint_is_second_order(retraction):
    flow = make_rotation_flow(8)
    start = flow.draw_source(torch.Generator().manual_seed(0))
    exact = Midpoint(200).integrate(flow, start)[-1]
    for solver, gain in ((Euler, 1.7), (Midpoint, 3.3)):
        coarse, fine = (solver(steps, retraction).integrate(flow, start)[-1] for steps in (8, 16))
        assert torch.allclose(fine @ fine.mT, torch.eye(3), atol=1e-4)
        assert so3.angle(coarse, exact).mean() > gain * so3.angle(fine, exact).mean()


def test_earth_example_fills_region_with_likely_events(tmp_path):
    rng = np.random.default_rng(0)
    events = np.array([(33, 134), (-20, -60)])[rng.integers(2, size=400)] + rng.normal(0, 2, (400, 2))
    np.savetxt(tmp_path / "volcano.csv", events, delimiter=",", header="Latitude,Longitude", comments="")
    example = [sys.executable, PROJECT / "examples/earth.py", tmp_path, "-o", tmp_path / "map.png", "--steps", "400"]
    table = subprocess.run(example, check=True, capture_output=True, text=True).stdout
    uniform, _, riemannian = map(float, table.splitlines()[1].split("|")[4:7])
    assert riemannian < uniform - 1
    assert (tmp_path / "map.png").stat().st_size > 1000
