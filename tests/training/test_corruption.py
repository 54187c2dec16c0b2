import numpy as np
import pytest
import torch

from rigflow.demo.walk import make_walk
from rigflow.training.corruption import outliers, stream
from rigflow.training.corruption.corrupt import FAULT_WEIGHTS, corrupt_motion

WINDOWS = make_walk(3).windows(torch.arange(64).expand(24, -1))
EVENTS = [fault for fault in FAULT_WEIGHTS if fault.__module__ == outliers.__name__]


@pytest.mark.parametrize("fault", FAULT_WEIGHTS)
def test_fault_changes_motion_and_keeps_rotations_valid(fault):
    original = WINDOWS.channels()
    motion = corrupt_motion(WINDOWS, np.random.default_rng(0), [fault]).motion
    assert ((motion.channels() - original).abs().amax((1, 2, 3)) > 1e-4).float().mean() > 0.9
    assert (motion.rotations @ motion.rotations.mT - torch.eye(3)).abs().max() < 1e-4
    assert torch.equal(WINDOWS.channels(), original)


@pytest.mark.parametrize("fault", [*EVENTS, stream.add_freezes, stream.add_stalls, stream.add_gaps])
def test_events_are_labelled(fault):
    corrupted = corrupt_motion(WINDOWS, np.random.default_rng(0), [fault])
    errors = (corrupted.motion.channels() - WINDOWS.channels()).norm(dim=-1)
    is_large = errors > 0.4 * errors.amax((1, 2), keepdim=True)
    assert not (is_large & ~corrupted.outlier).any()
    assert not corrupted.outlier.all((1, 2)).any()


def test_missing_frames_do_not_reveal_their_motion():
    corrupted = corrupt_motion(WINDOWS, np.random.default_rng(1), [stream.add_gaps])
    still = corrupted.motion.channels().diff(dim=1).abs().amax(-1) < 1e-6
    assert still[corrupted.missing[:, 1:] & corrupted.missing[:, :-1]].float().mean() > 0.98
