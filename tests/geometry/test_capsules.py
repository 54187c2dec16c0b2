"""Capsules: their distances, their normals and their fit."""

import pytest
import torch

from rigflow.geometry import so3
from rigflow.geometry.capsules import Capsules, fit_capsules


@pytest.mark.parametrize("seed", range(3))
def test_projection_along_normal_reaches_surface_and_fit_recovers_capsule(seed):
    generator = torch.Generator().manual_seed(seed)
    centres, cores, rotvec = torch.rand(3, 1, 3, generator=generator)
    capsule, rotation, origin = (
        Capsules(centres, cores, torch.tensor([0.5])),
        so3.exp(rotvec)[None],
        torch.ones(1, 1, 3),
    )

    def measure_distances(local):
        return capsule.compute_distances(rotation, origin, origin + local @ rotation[0].mT)[0, 0]

    points = centres + 3 * so3.unit(torch.randn(3000, 3, generator=generator))
    surface = points - measure_distances(points)[:, None] * capsule.compute_normals(points)
    assert measure_distances(surface).abs().max() < 1e-3
    assert float(measure_distances(centres)) == pytest.approx(-0.5 - float(cores.min()), abs=1e-5)
    fitted = fit_capsules([torch.cat([surface, 0.5 * (surface + centres)])])
    assert (fitted.extents - capsule.extents).abs().max() < 0.05
    assert (fitted.centres - centres).abs().max() < 0.02
