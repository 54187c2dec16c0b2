"""One set of terms in every solver, and the solvers on any skeleton template."""

from dataclasses import replace
from itertools import compress
from types import SimpleNamespace

import pytest
import torch

from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.mapping.rig_pose import Pose
from rigflow.models.context import Context
from rigflow.models.lifter import HumanLifter
from rigflow.models.pose_prior import PosePrior
from rigflow.motion import body
from rigflow.motion.body_shape import make_mean_shape
from rigflow.motion.quadruped import QUADRUPED
from rigflow.motion.skeleton_template import HUMAN
from rigflow.progress import ignore_progress
from rigflow.solve.block_banded import solve_blocks
from rigflow.solve.dflow import Trial
from rigflow.solve.gauss_newton import Kinematics, NormalEquations
from rigflow.solve.inverse_kinematics import Pin, pin_joint, satisfies_pins
from rigflow.solve.marginal_prior import MarginalPrior
from rigflow.solve.observations import PositionObservations
from rigflow.solve.pose_solver import PoseSolver
from rigflow.solve.skeleton_fit import Fit, Fitter
from rigflow.solve.terms.position import PositionTerm, make_contact_term, make_floor_term, make_smoothness_term

WALK = make_walk(0.2)
FIT = Fit(HUMAN, make_mean_shape(HUMAN), WALK.rotations, WALK.root)
FRAME_COUNT, STEP_SIZE = len(WALK.root), 3 * body.COUNT + 3


@pytest.mark.parametrize(
    "term",
    [
        PositionTerm(2, 0.1, torch.ones(3), joints=[7, 20]),
        make_floor_term(0.3, 2, 0.05),
        make_contact_term(torch.linspace(0, 1, FRAME_COUNT)[:, None].expand(-1, len(body.SUPPORTS)), 0.01),
        make_smoothness_term(torch.zeros(3), 0.01),
    ],
)
def test_normal_equations_have_gradient_of_dflow_loss(term):
    def compute_loss(step):
        rotations = FIT.rotations + FIT.rotations @ so3.hat(step[:, :-3].unflatten(1, (-1, 3)))
        positions = replace(FIT, rotations=rotations, root=FIT.root + step[:, -3:]).world()[1]
        return term(Trial(None, [], SimpleNamespace(positions=positions[None]))).sum()

    zero = torch.zeros(FRAME_COUNT, STEP_SIZE)
    equations = NormalEquations(list(torch.zeros(3, FRAME_COUNT, STEP_SIZE, STEP_SIZE)), zero.clone())
    equations.add_term(term, Kinematics(*FIT.world(), HUMAN.descendants))
    expected = torch.autograd.functional.jacobian(compute_loss, zero)
    assert expected.abs().max() > 1
    assert (equations.gradient - expected).abs().max() < 1e-3 * expected.abs().max()


@pytest.mark.parametrize("frame_count", [1, 2, 3, 4, 7, 10])
def test_banded_solve_equals_dense_solve(frame_count):
    generator, n = torch.Generator().manual_seed(frame_count), 5
    frames = torch.arange(frame_count).repeat_interleave(n)
    matrix = torch.randn(len(frames), len(frames), generator=generator) * ((frames[:, None] - frames).abs() <= 2)
    matrix, rhs = matrix + matrix.T + 20 * torch.eye(len(frames)), torch.randn(frame_count, n, generator=generator)
    bands = torch.zeros(3, frame_count, n, n)
    for k in range(min(3, frame_count)):
        bands[k, : frame_count - k] = matrix.view(frame_count, n, frame_count, n).diagonal(k, 0, 2).permute(2, 0, 1)
    assert torch.allclose(solve_blocks(bands, rhs).flatten(), torch.linalg.solve(matrix, rhs.flatten()), atol=1e-5)


def test_floor_term_lifts_skeleton_fit():
    observations = PositionObservations(FIT.points(), torch.full(FIT.points().shape[:2], 30.0))
    fitter, fit = Fitter(MarginalPrior(Context("cpu").load_model(HumanLifter).gaussian, HUMAN), observations), FIT
    for _ in range(8):
        fit = fitter.step_take(fit, 30, 1, ignore_progress, lambda frames: [make_floor_term(0.1, 5, 0.002)])
    assert FIT.world()[1][..., 1].min() < 0.05 < 0.09 < fit.world()[1][..., 1].min()


def test_unobserved_joints_minimise_full_pose_prior():
    gaussian, template = Context("cpu").load_model(HumanLifter).gaussian, HUMAN.with_points(torch.zeros(26))
    prior, is_unobserved = MarginalPrior(gaussian, template), ~template.observed_joint_mask
    assert {*compress(body.NAMES, is_unobserved)} == {
        "Neck", "Head", "LeftHand", "RightHand", "LeftToeBase", "RightToeBase"
    }  # fmt: skip
    deviations = gaussian.compute_deviations(prior.predict_unobserved(WALK.rotations))[0]
    gradient = (deviations.flatten(1) @ gaussian.compute_precisions()[0]).view_as(deviations)
    assert gradient[:, is_unobserved].abs().max() < 1e-2 < 1 < gradient.abs().max()


@torch.no_grad()
def test_floor_term_lifts_pose_that_keeps_its_pins():
    pose = Pose(WALK.rotations[0], WALK.root[0], WALK.offsets)
    solver = PoseSolver(Context("cpu").load_model(PosePrior), pose, torch.ones(body.COUNT + 1, dtype=torch.bool), 1)
    pins = [pin_joint(pose, 0, True, True)]
    solved = solver.solve(pins, 12, 6, terms=[make_floor_term(0.1, 5, 0.002)])
    assert pose.world[1][:, 1].min() < 0.05 < 0.09 < solved.world[1][:, 1].min()
    assert satisfies_pins(solved, pins, 1e-3)


def test_human_template_has_chains_of_canonical_body():
    assert sorted(HUMAN.chains) == sorted(body.CHAINS)
    assert sorted(map(list, zip(*HUMAN.hinge_chains, strict=True))) == sorted(body.LIMBS)


@torch.no_grad()
def test_pose_prior_and_solver_accept_another_template():
    joint_count, foot = len(QUADRUPED.joints), QUADRUPED.feet[0]
    poses = so3.exp(0.3 * torch.randn(200, joint_count - 1, 3, generator=torch.Generator().manual_seed(0)))
    prior = PosePrior(QUADRUPED)
    prior.fit_source(poses)
    pose = Pose(torch.eye(3).expand(joint_count, 3, 3), torch.zeros(3), QUADRUPED.offsets, QUADRUPED)
    pins = [Pin(foot, pose.world[1][foot] + torch.tensor([0, 0.06, 0.08])), pin_joint(pose, 0, True, True)]
    solved = PoseSolver(prior, pose, torch.ones(joint_count + 1, dtype=torch.bool), 1).solve(pins, 12, 6)
    assert satisfies_pins(solved, pins, 1e-3)
    assert prior.compute_outlier_logits(poses).shape == poses.shape[:2]
