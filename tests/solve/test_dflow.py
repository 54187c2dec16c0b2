from functools import partial

import pytest
import torch

from rigflow.demo.walk import make_walk
from rigflow.denoising import paper, window_solver
from rigflow.flows.flow import Euler, Flow
from rigflow.geometry import series, so3
from rigflow.geometry.manifolds import ROTATIONS
from rigflow.models import weights
from rigflow.models.motion_prior import Hints, MotionPrior
from rigflow.models.pose_prior import FlatPosePrior, PosePrior
from rigflow.motion import body
from rigflow.motion.canonical import PARTS
from rigflow.motion.standard_skeleton import make_standard_motion
from rigflow.progress import ignore_progress
from rigflow.solve.dflow import Settings, solve
from rigflow.solve.optimisers import LBFGS, Adam
from rigflow.solve.terms.paper import make_position_term
from rigflow.solve.terms.source import compute_source_loss
from tests.support import baselines
from tests.support.takes import add_jitter

CPU = torch.device("cpu")
REST = torch.eye(3).expand(1, body.COUNT, 3, 3)
VELOCITY = 0.1 * torch.randn(1, body.COUNT, 3, generator=torch.Generator().manual_seed(0))
STUB = Flow(ROTATIONS, REST, torch.ones(1, body.COUNT, 3), lambda x, t: VELOCITY)


def decode(rotations):
    return make_standard_motion(rotations, torch.zeros(1, 3))


@pytest.mark.parametrize("optimiser", [partial(Adam, 0.03), partial(LBFGS, 0.01), partial(baselines.SGD, 0.012)])
def test_solve_moves_source_until_sample_satisfies_term(optimiser):
    target = decode(so3.exp(-VELOCITY)).world()[1]
    solved = solve(STUB, REST, decode, [make_position_term(target, 100.0)], Settings(Euler(2), optimiser, 600))
    before, after = ((motion.world()[1] - target).norm(dim=-1).mean() for motion in (decode(so3.exp(VELOCITY)), solved))
    assert after < 0.05 * before


def test_satisfied_terms_cause_no_motion_and_end_the_solve_early():
    sample, calls = decode(so3.exp(VELOCITY)), []
    terms = [lambda trial: make_position_term(sample.positions, 1.0)(trial)[None], compute_source_loss]
    solved = solve(
        STUB,
        REST,
        decode,
        terms,
        Settings(Euler(1), partial(LBFGS, 0.1), 50, 0.01),
        lambda *arguments: calls.append(arguments),
    )
    assert torch.allclose(solved.rotations, sample.rotations, atol=1e-6)
    assert len(calls) <= 3


def make_batch(motion):
    frames = len(motion.root)
    masks = (torch.zeros(1, frames, count, dtype=torch.bool) for count in (PARTS, len(body.SUPPORTS)))
    return motion.windows(torch.arange(frames)[None]), Hints(*masks)


@torch.no_grad()
def test_default_solve_slides_less_than_prior_alone():
    ground_truth, (noisy, hints) = make_walk(4), make_batch(add_jitter(make_walk(4), 3))
    prior = weights.load(MotionPrior, CPU)
    planted = series.compute_differences(ground_truth.world()[1][None, :, body.FEET]).norm(dim=-1) < 1e-4

    def measure_sliding(motion):
        return series.compute_differences(motion.world()[1][:, :, body.FEET]).norm(dim=-1)[planted].mean()

    solved = window_solver.solve_windows(prior, window_solver.DEFAULT_SETTINGS, 1, noisy, hints, ignore_progress).motion
    assert measure_sliding(solved) < 0.9 * measure_sliding(prior.estimate(noisy, hints.missing).mean)


@torch.no_grad()
def test_paper_denoising_converges_to_observations():
    assert (paper.DENOISING.ode.steps, paper.DENOISING.iterations) == (100, 300)
    (noisy, hints), prior = make_batch(add_jitter(make_walk(0.2))), weights.load(PosePrior, CPU)

    def measure_residual(iterations):
        settings = Settings(Euler(10, "last"), paper.DENOISING.optimiser, iterations)
        return (
            (paper.denoise(prior, settings, noisy, hints, ignore_progress).motion.positions - noisy.positions)
            .norm(dim=-1)
            .mean()
        )

    assert measure_residual(80) < 0.5 * measure_residual(0)


@pytest.mark.parametrize("kind", [PosePrior, FlatPosePrior])
@torch.no_grad()
def test_paper_completion_approaches_and_restores_known_joints(kind):
    prior, poses, iterates = weights.load(kind, CPU), make_walk(1).rotations[::10, 1:], []
    hidden = body.make_joint_mask(body.LEGS[0])[1:]
    completed = baselines.complete(
        prior, Settings(Euler(10, "last"), baselines.COMPLETION.optimiser, 40), poses, hidden, callback=iterates.append
    )
    first, last = (so3.angle(each, poses)[:, ~hidden].mean() for each in (iterates[0], iterates[-1]))
    assert last < 0.6 * first
    assert torch.equal(completed[:, ~hidden], poses[:, ~hidden])
    assert 0.02 < so3.angle(completed, poses)[:, hidden].mean() < 1
