"""The law of each term, and its effect in the solve that uses it."""

import math
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from rigflow.demo.walk import make_walk
from rigflow.denoising import window_solver
from rigflow.flows.flow import Flow
from rigflow.geometry import so3
from rigflow.geometry.manifolds import FLAT
from rigflow.models.context import Context
from rigflow.models.motion_prior import Hints, MotionPrior
from rigflow.motion import body
from rigflow.motion.body_shape import make_mean_shape
from rigflow.motion.canonical import PARTS
from rigflow.motion.skeleton_template import HUMAN
from rigflow.progress import ignore_progress
from rigflow.reconstruction import refinement
from rigflow.solve.dflow import Trial
from rigflow.solve.observations import PositionObservations
from rigflow.solve.skeleton_fit import Fit
from rigflow.solve.terms.bending import compute_hyperextension, make_bending_term
from rigflow.solve.terms.observations import make_observation_term, make_point_observation_term
from rigflow.solve.terms.paper import compute_trajectory_loss, make_angular_speed_term, make_position_term
from rigflow.solve.terms.position import (
    estimate_floor_heights,
    make_contact_term,
    make_floor_term,
    make_smoothness_term,
)
from rigflow.solve.terms.source import compute_source_loss
from tests.support.takes import add_jitter

FRAME_COUNT = 12
REST = HUMAN.rest_world[1].expand(1, FRAME_COUNT, -1, -1)
IDENTITY = torch.eye(3).expand(1, FRAME_COUNT, body.COUNT, 3, 3)
TIME = torch.arange(float(FRAME_COUNT))[:, None, None]
X, Y, _ = torch.eye(3)
KNEE = body.LEGS[0][1]


def evaluate(term, positions=REST, rotations=IDENTITY):
    motion = SimpleNamespace(positions=positions, rotations=rotations, world=lambda: (rotations, positions))
    return float(term(Trial(None, [], motion)))


def translate_joint(joint, translation):
    return REST + body.make_joint_mask([joint])[:, None] * translation


def rotate_joint(joint, rotvec):
    return so3.exp(body.make_joint_mask([joint])[:, None] * rotvec).expand_as(IDENTITY)


def test_floor_term_is_zero_above_floor_then_quadratic_then_linear():
    term, toe = make_floor_term(0, 1, 0.002), body.TOES[0]

    def evaluate_at(depth):
        return evaluate(term, translate_joint(toe, -(REST[0, 0, toe, 1] + depth) * Y)) / FRAME_COUNT

    assert evaluate_at(-0.01) == evaluate(term, REST - 5 * X) == 0
    assert evaluate_at(2e-4) == pytest.approx(0.1**2 / 2, rel=0.02)
    assert evaluate_at(0.3) - evaluate_at(0.2) == pytest.approx(50, rel=0.01)


def test_floor_height_is_lower_of_neighbouring_contacts_and_absent_outside_them():
    positions = REST + 0.1 * TIME * Y
    planted = torch.zeros(1, FRAME_COUNT, len(body.SUPPORTS), dtype=torch.bool)
    planted[0, [2, 8], 0] = True
    heights = estimate_floor_heights(positions, planted).flatten()
    assert torch.equal(heights[2:9], positions[0, 2, :, 1].min().expand(7))
    assert (heights[:2] == -math.inf).all()
    assert (heights[9:] == -math.inf).all()


def test_contact_term_penalises_only_sliding_of_weighted_supports():
    weight = torch.zeros(1, FRAME_COUNT, len(body.SUPPORTS))
    weight[..., 0] = 3
    term = make_contact_term(weight, 0.002)
    assert evaluate(term, REST + X) == evaluate(term, translate_joint(body.SUPPORTS[1], TIME * X)) == 0
    expected = 3 * (FRAME_COUNT - 1) * (math.sqrt(2) - 1)
    assert evaluate(term, translate_joint(body.SUPPORTS[0], 0.002 * TIME * X)) == pytest.approx(expected, rel=1e-3)


def test_smoothness_term_penalises_acceleration_of_change_only():
    shaking = REST + (3 * TIME).sin() * X
    term = make_smoothness_term(shaking, 0.5)
    assert evaluate(term, shaking + TIME * Y) == pytest.approx(0, abs=1e-6)
    assert evaluate(term, shaking + 0.25 * TIME**2 * Y) == pytest.approx((FRAME_COUNT - 2) * body.COUNT / 2, rel=1e-3)


@pytest.mark.parametrize("joint", HUMAN.hinge_chains[1])
def test_bending_term_penalises_only_hyperextension(joint):
    term, hinge = make_bending_term(HUMAN.hinges, 1), HUMAN.hinges[joint]
    for rotvec in (0 * hinge, 2 * hinge, 0.5 * body.LIMB_AXES[joint]):
        assert evaluate(term, rotations=rotate_joint(joint, rotvec)) == pytest.approx(0, abs=1e-6)
    exponent = 10 * math.sin(0.3)
    expected = FRAME_COUNT * (math.expm1(exponent) - exponent)
    assert evaluate(term, rotations=rotate_joint(joint, -0.3 * hinge)) == pytest.approx(expected, rel=1e-3)


def test_observation_term_ignores_root_translation_high_frequencies_and_unreliable_joints():
    reliability = (~body.make_joint_mask([5])).expand(1, FRAME_COUNT, -1).float()
    term = make_observation_term(REST, torch.full(reliability.shape, 0.01), reliability, 1)
    assert evaluate(term, REST + X) == evaluate(term, translate_joint(5, X)) == pytest.approx(0, abs=1e-4)
    constant = evaluate(term, translate_joint(4, 0.01 * X))
    assert constant == pytest.approx(FRAME_COUNT * (math.sqrt(2) - 1), rel=1e-3)
    assert evaluate(term, translate_joint(4, 0.01 * (-1) ** TIME * X)) < 0.1 * constant


def test_point_observation_term_is_cauchy_loss_in_standard_deviations():
    points = HUMAN.compute_points((IDENTITY, REST))
    observations = PositionObservations(points, torch.full(points.shape[:-1], 100.0))
    term = make_point_observation_term(observations, HUMAN, HUMAN.point_offsets, lambda points, trial: points, 1)
    losses = [evaluate(term, REST + metres * X) / points[..., 0].numel() for metres in (0, 0.005, 1, 2)]
    assert losses[:2] == pytest.approx([0, 0.5**2 / 2], rel=0.01)
    assert losses[3] - losses[2] == pytest.approx(13.5 * math.log(4), rel=0.01)


def test_source_loss_is_gaussian_negative_log_density():
    flow = Flow(FLAT, torch.ones(2, 4, 3), torch.full((2, 4, 3), 0.5), None)
    source = flow.mean + torch.tensor([0, 1.0])[:, None, None]
    assert compute_source_loss(Trial(flow, [source, 9 * source], None)).tolist() == [0, 24]


def test_paper_terms_match_their_equations():
    assert evaluate(make_position_term(REST, 2.0), REST + 0.5 * X) == pytest.approx(0.5)
    rotations = so3.exp(0.1 * TIME * Y).expand_as(IDENTITY)
    assert evaluate(make_angular_speed_term(2), rotations=rotations) == pytest.approx(0.2, rel=1e-3)
    assert compute_trajectory_loss(rotate_joint(3, X)) == pytest.approx(2 - 2 * math.cos(1))


@torch.no_grad()
def solve_walk(motion):
    masks = (torch.zeros(1, len(motion.root), count, dtype=torch.bool) for count in (PARTS, len(body.SUPPORTS)))
    windows, prior = motion.windows(torch.arange(len(motion.root))[None]), Context("cpu").load_model(MotionPrior)
    hints = Hints(*masks)
    solved = window_solver.solve_windows(prior, window_solver.DEFAULT_SETTINGS, 1, windows, hints, ignore_progress)
    return prior.estimate(windows, hints.missing), solved.motion.positions


def measure_penetration(estimate, positions):
    return (estimate_floor_heights(estimate.world[1], estimate.contact > 1) - positions[..., 1:2]).relu().sum()


def measure_sliding(estimate, positions):
    return positions[:, :, body.SUPPORTS].diff(dim=1).norm(dim=-1)[estimate.contact[:, 1:] > 1].sum()


def measure_acceleration_change(estimate, positions):
    return (positions - estimate.world[1]).diff(n=2, dim=1).norm()


@pytest.mark.parametrize(
    ("constant", "disabled", "measure"),
    [
        ("_FLOOR_WEIGHT", 0, measure_penetration),
        ("_CONTACT_WEIGHT", 0, measure_sliding),
        ("_ACCELERATION_STD", 1e3, measure_acceleration_change),
    ],
)
def test_window_solve_is_worse_without_each_term(monkeypatch, constant, disabled, measure):
    noisy = add_jitter(make_walk(4), 3)
    with_term = measure(*solve_walk(noisy))
    monkeypatch.setattr(window_solver, constant, disabled)
    assert with_term < 0.9 * measure(*solve_walk(noisy))


@pytest.mark.parametrize(
    ("is_animated", "gain"), [(False, 1), (True, 30_000)]
)  # in a take, the motion prior and 3D observations allow only small changes
@torch.no_grad()
def test_refinement_hyperextends_more_without_bending_term(monkeypatch, is_animated, gain):
    walk = make_walk(1 if is_animated else 0.1)
    rotations = walk.rotations.clone()
    rotations[:, KNEE] = so3.exp(-0.3 * HUMAN.hinges[KNEE])
    fit = Fit(HUMAN, make_mean_shape(HUMAN), add_jitter(replace(walk, rotations=rotations), 3).rotations, walk.root)
    observations = PositionObservations(fit.points(), torch.full(fit.points().shape[:2], 100.0))
    refine = partial(refinement.refine_with_pose_prior, fit, observations)
    if is_animated:
        empty = torch.zeros(len(walk.root), dtype=torch.bool)
        refine = partial(refinement.refine_with_motion_prior, fit, fit, observations, empty, True)

    def measure_hyperextension():
        refined = refine(Context("cpu"))
        return compute_hyperextension((refined[0] if is_animated else refined).rotations, HUMAN.hinges)[:, KNEE].mean()

    monkeypatch.setattr(refinement, "_BENDING_WEIGHT", gain * refinement._BENDING_WEIGHT)
    with_term = measure_hyperextension()
    monkeypatch.setattr(refinement, "_BENDING_WEIGHT", 0)
    assert with_term < 0.9 * measure_hyperextension()
