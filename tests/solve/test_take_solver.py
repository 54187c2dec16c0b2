"""The whole-take solver, its terms, and the exact conversion of a take to it and back."""

import pytest
import torch

from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.mapping.binding import bind
from rigflow.mapping.rig_motion import RigMotion
from rigflow.mapping.rig_pose import make_pose
from rigflow.motion import body
from rigflow.motion.canonical import PARTS
from rigflow.solve.take_solver import CorrectionPrior, TakeState, solve_take
from rigflow.solve.terms.position import PositionTerm
from rigflow.solve.terms.world import OrientationTerm, Points, PointTerm
from tests.support.rigs import make_rig_clip

WALK = make_walk(8)  # two chunks
POSE = make_pose(*WALK.world())
FRAME_COUNT = len(WALK.root)
PRIOR = CorrectionPrior(torch.full((PARTS, 3), 0.2), torch.tensor(3.0))
LEFT_HAND, RIGHT_HAND = body.get_joint_indices("LeftHand", "RightHand")
PALM = Points([LEFT_HAND], torch.tensor([[0.08, 0, 0]]))


@pytest.mark.parametrize(
    "term",
    [
        PointTerm(PALM, PositionTerm(2, 0.1, torch.ones(3))),
        PointTerm(PALM, PositionTerm(torch.linspace(0, 1, FRAME_COUNT - 1)[:, None], 0.1, order=1)),
        PointTerm(PALM, PositionTerm(1, 0.1, 2.0, axes=(1, 2), is_lower_bound=True)),
        PointTerm(PALM, PositionTerm(1, 0.1), origins=Points([RIGHT_HAND])),
        OrientationTerm([LEFT_HAND], POSE.world[0][:, [LEFT_HAND]], torch.ones(FRAME_COUNT, 1), 0.1),
    ],
)
def test_jacobian_matches_finite_differences(term):
    frames, columns = slice(5, 12), torch.arange(3 * PARTS)
    correction, step = torch.randn(2, 7, 3 * PARTS, generator=torch.Generator().manual_seed(0))
    before, middle, after = (
        term(TakeState(POSE[frames], 0.01 * correction + size * step, frames, columns)) for size in (-1e-3, 0, 1e-3)
    )
    predicted = sum(so3.rotate(jacobian, step[k : k + len(jacobian)]) for k, jacobian in enumerate(middle.jacobians))
    assert ((after.values - before.values) / 2e-3 - predicted).norm() < 0.05 * predicted.norm()


def test_satisfied_terms_cause_no_correction():
    term = PointTerm(PALM, PositionTerm(1, 1e-3, PALM.compute_positions(*POSE.world)))
    assert solve_take(POSE, [term], PRIOR).abs().max() < 1e-4


def test_target_across_chunk_boundary_is_met_by_smooth_local_correction():
    weight = torch.zeros(FRAME_COUNT, 1)
    weight[110:130] = 1
    target = PALM.compute_positions(*POSE.world) + torch.tensor([0, 0.15, 0.1])
    correction = solve_take(POSE, [PointTerm(PALM, PositionTerm(weight, 1e-3, target))], PRIOR)
    assert (PALM.compute_positions(*POSE.apply_step(correction).world) - target)[110:130].abs().max() < 1e-3
    assert correction.diff(2, 0).abs().max() < 0.1 * correction.abs().max()
    assert correction[:70].abs().max() < 1e-3


@pytest.mark.parametrize("frame_count", [1, 2, 3])
def test_only_free_coordinates_change(frame_count):
    std = torch.zeros(PARTS, 3)
    std[body.ARMS[0]] = 0.2
    term = PointTerm(PALM, PositionTerm(1, 0.01), origins=Points([RIGHT_HAND]))
    correction = solve_take(POSE[:frame_count], [term], CorrectionPrior(std, torch.tensor(3.0)))
    assert torch.equal(correction != 0, (std.flatten() > 0).expand(frame_count, -1))


@pytest.mark.parametrize("family", ["unreal5", "genesis8", "minimal"])
def test_solved_pose_is_exact_on_rig(family):
    clip = make_rig_clip(WALK[:30], family, "A", rolled=True, z_up=True)
    motion = RigMotion(clip, binding := bind(clip))
    free_mask = torch.cat([binding.calibration.present, torch.ones(1)]).repeat_interleave(3)
    pose = motion.pose.apply_step(
        0.2 * torch.randn(30, 3 * PARTS, generator=torch.Generator().manual_seed(0)) * free_mask
    )
    assert (RigMotion(motion.to_clip(pose), binding).pose.world[1] - pose.world[1]).abs().max() < 1e-4
