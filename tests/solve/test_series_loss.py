"""The banded loss of foot locking, and the problem's degenerate cases."""

import pytest
import torch

from rigflow.demo.walk import make_walk
from rigflow.motion import body
from rigflow.solve.contact_locking import lock_motion_contacts
from rigflow.solve.series_loss import SeriesLoss


@pytest.mark.parametrize("frame_count", [3, 4, 9])
def test_gradient_and_bands_are_the_derivatives_of_the_loss(frame_count):
    generator = torch.Generator().manual_seed(frame_count)
    original, change, value, ease, velocity, acceleration = (
        torch.rand(count, 1, generator=generator, dtype=torch.float64)
        for count in (frame_count, frame_count, 1, frame_count - 2, frame_count - 1, frame_count - 2)
    )
    loss = SeriesLoss(original, value[0], ease, velocity, acceleration)

    def compute_loss(d):
        x = original + d
        terms = (value, d), (ease, d.diff(2, 0)), (velocity, x.diff(1, 0)), (acceleration, x.diff(2, 0))
        return sum((weight * values.square()).sum() for weight, values in terms) / 2

    assert torch.allclose(loss.compute_gradient(change), torch.autograd.functional.jacobian(compute_loss, change))
    hessian = torch.autograd.functional.hessian(compute_loss, change).view(frame_count, frame_count)
    for offset, band in enumerate(loss.bands[..., 0]):
        assert torch.allclose(band, torch.cat([hessian.diagonal(offset), band.new_zeros(offset)]))


@pytest.mark.parametrize("move_root", [False, True])
def test_rig_without_animated_joints_is_locked_by_its_root_alone(move_root):
    walk = make_walk(1)
    planted = torch.zeros(len(walk.root), len(body.SUPPORTS), dtype=torch.bool)
    planted[5:12, 0] = True
    locked = lock_motion_contacts(walk, planted, 30, move_root, is_animated=torch.zeros(body.COUNT, dtype=torch.bool))
    assert torch.allclose(locked.rotations, walk.rotations, atol=1e-6)
    slide = locked.positions[5:12, body.SUPPORTS[0]].diff(dim=0).norm(dim=1).max()
    assert slide < 1e-4 if move_root else torch.equal(locked.root, walk.root)
