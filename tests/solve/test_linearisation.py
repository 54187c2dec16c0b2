from dataclasses import replace
from functools import partial

import pytest
import torch

from rigflow.demo.walk import make_walk
from rigflow.flows.flow import Euler, Flow
from rigflow.geometry.manifolds import FLAT
from rigflow.motion import body
from rigflow.motion.canonical import PARTS
from rigflow.progress import ignore_progress
from rigflow.solve.dflow import Settings
from rigflow.solve.linearisation import Linearisation, solve_linearised
from rigflow.solve.optimisers import LBFGS
from rigflow.solve.terms.position import PositionTerm
from rigflow.solve.terms.source import compute_source_loss


@pytest.mark.parametrize("seed", range(3))
def test_linearisation_is_exact_to_first_order(seed):
    motion = make_walk(0.4).windows(torch.arange(12).view(2, 6))
    base = Linearisation(motion, motion.world())
    direction = torch.randn(2, 6, PARTS, 3, generator=torch.Generator().manual_seed(seed))

    def measure_errors(size):
        linear = base.evaluate(size * direction)
        exact = linear.to_motion()
        pairs = zip((linear.rotations, *linear.world()), (exact.rotations, *exact.world()), strict=True)
        return torch.stack([(actual - expected).abs().max() for actual, expected in pairs])

    assert measure_errors(0).max() < 1e-6
    assert (measure_errors(0.02) / measure_errors(0.01)).tolist() == pytest.approx([4] * 3, rel=0.1)


def test_absent_joint_does_not_rotate():
    motion = make_walk(0.2).windows(torch.arange(6)[None])
    motion.present[:, 3] = False
    step = torch.zeros(1, 6, PARTS, 3).index_fill(2, torch.tensor(3), 0.1)
    assert torch.equal(Linearisation(motion, motion.world()).evaluate(step).positions, motion.positions)


def test_relinearisation_satisfies_distant_world_target():
    motion, hand = make_walk(0.2).windows(torch.arange(2)[None]), [body.ARMS[0][2]]
    target = motion.positions[:, :, hand] + torch.tensor([0, 0.35, 0.3])
    std = torch.full((1, 2, PARTS, 3), 0.3).index_fill(2, torch.tensor(PARTS - 1), 0.01)
    flow = Flow(FLAT, 0 * std, std, lambda x, t: torch.full_like(x, 0.2))
    terms = [compute_source_loss, PositionTerm(1, 0.003, target, hand)]
    settings = Settings(Euler(1), partial(LBFGS, 0.1), 20)

    def measure_residual(rounds):
        base = Linearisation(motion, motion.world(), 0.2)
        solved = solve_linearised(flow, base, terms, replace(settings, rounds=rounds), ignore_progress)
        return (solved.positions[:, :, hand] - target).norm(dim=-1).max()

    assert measure_residual(8) < 0.002 < 0.02 < measure_residual(1)
