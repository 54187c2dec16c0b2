from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear
from scipy.spatial import ConvexHull

import rigflow
from rigflow import RigFlowError
from rigflow.geometry import so3
from rigflow.jobs.pose import LIVE, PoseOptions, PoseSession
from rigflow.mapping.rig_pose import RigPose
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.mass import compute_centre_of_mass
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.motion.support import measure_hull_margins
from rigflow.solve.constraint_loads import solve_box_constrained
from rigflow.solve.inverse_kinematics import LinearisedPins
from rigflow.solve.pose_limits import PoseState
from tests.support.rigs import make_rig_clip
from tests.support.stances import make_stance

STANDING = make_standard_clip(make_stance("standing"), 30)
HIPS, HEAD, HAND, ELBOW = body.get_joint_indices("Hips", "Head", "LeftHand", "LeftForeArm")
FORWARD_TARGET = {"LeftHand": (20, 100, 110)}
seeds = st.integers(0, 2**32 - 1)


def get_pose(clip, reference=STANDING):
    return RigPose(clip, prepare_take(reference).binding).pose


def get_positions(clip, reference=STANDING):
    """Return the joints' positions in metres, Y up."""
    return get_pose(clip, reference).world[1]


def start_session(clip, **options):
    return PoseSession(RigPose(clip, prepare_take(clip).binding), PoseOptions(**options), Context())


START = get_positions(STANDING)


@settings(max_examples=30, derandomize=True)
@given(seeds)
def test_box_constrained_solver_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    factor, values, lower, upper = rng.normal(size=(12, 8)), rng.normal(size=12), -rng.random(8).round(), rng.random(8)
    solution, _ = solve_box_constrained(factor.T @ factor, factor.T @ values, lower, upper, np.zeros(8))
    assert np.allclose(solution, lsq_linear(factor, values, (lower, upper), "bvls").x, atol=1e-5)


@settings(max_examples=30, derandomize=True)
@given(seeds)
def test_first_hull_margin_is_signed_distance(seed):
    rng = np.random.default_rng(seed)
    points, centre = rng.normal(size=(5, 2)), rng.normal(size=2)
    hull, fractions = ConvexHull(points), np.linspace(0, 1, 2000)[:, None, None]
    outline = fractions * points[hull.simplices[:, 0]] + (1 - fractions) * points[hull.simplices[:, 1]]
    expected = -np.sign((hull.equations @ [*centre, 1]).max()) * np.linalg.norm(outline - centre, axis=2).min()
    assert measure_hull_margins(points, centre)[0][0] == pytest.approx(expected, abs=2e-3)


def test_floor_jacobian_matches_finite_differences():
    weight, pose = start_session(STANDING).weight, get_pose(STANDING)
    term = replace(weight.skin.make_floor_term(0, 0), range_metres=np.inf)
    term = replace(
        term,
        joints=term.joints[::12],
        offsets=term.offsets[::12],
        heights=3 * term.heights.new_ones(len(term.joints[::12])).cumsum(0),
    )
    step = 1e-3 * torch.randn(69, generator=torch.Generator().manual_seed(0))
    before, after = (term(PoseState(LinearisedPins(each, []).kinematics)) for each in (pose, pose.apply_step(step)))
    assert torch.allclose((after.values - before.values)[0], before.jacobians[0][0] @ step, atol=3e-5)


@pytest.mark.parametrize(
    ("stance", "posture"),
    [
        ("standing", "standing"),
        ("squatting", "standing"),
        ("seated", "seated"),
        ("crawling", "supported"),
        ("jumping", "airborne"),
    ],
)
def test_posture_is_classified_and_small_drag_makes_small_change(stance, posture):
    clip = make_standard_clip(make_stance(stance), 30)
    session, before = start_session(clip), clip.world()[1][0]
    hand = before[clip.skeleton.index("LeftHand")].numpy()
    assert session.weight.stance.posture == posture
    unchanged = session.solve({"LeftHand": hand}, {})
    assert np.array_equal(unchanged.rotations, clip.rotations) and np.array_equal(
        unchanged.translations, clip.translations
    )
    assert (session.solve({"LeftHand": np.add(hand, (0, 1, 0))}, {}).world()[1][0] - before).norm(dim=1).max() < 3


@pytest.mark.parametrize("family", ["cmu", "unreal5"])
def test_far_reach_shifts_hips_back_and_keeps_mass_over_planted_feet(family):
    clip = make_rig_clip(make_stance("standing"), family)
    calibration, before = prepare_take(clip).binding.calibration, get_positions(clip, clip)
    target = torch.tensor([0.2, 0.8, 1.1]) @ calibration.upright / calibration.metres
    after = get_positions(rigflow.pose(clip, targets={"LeftHand": target}), clip)
    assert after[HAND, 2] > 0.7 and after[HIPS, 2] < before[HIPS, 2] - 0.03
    assert before[body.FEET, 2].min() < compute_centre_of_mass(after)[2] < before[body.FEET, 2].max()
    assert (after - before)[body.TOES].norm(dim=1).max() < 1e-3


def test_mass_leaves_support_without_balance():
    feet = {body.NAMES[joint]: 100 * START[joint] for joint in body.FEET[:2]}
    after = get_positions(rigflow.pose(STANDING, targets=feet | FORWARD_TARGET, balance=False))
    assert compute_centre_of_mass(after)[2] > START[body.TOES, 2].max() + 0.1


def test_high_reach_lifts_heels_only_of_unpinned_feet():
    target = {"LeftHand": (20, 260, 20)}
    assert (get_positions(rigflow.pose(STANDING, targets=target)) - START)[body.FEET[:2], 1].min() > 0.03
    feet = {body.NAMES[joint]: 100 * START[joint] for joint in body.FEET[:2]}
    assert (get_positions(rigflow.pose(STANDING, targets=feet | target)) - START)[body.FEET].abs().max() < 1e-3


def test_lifting_foot_shifts_mass_gradually_over_other_foot():
    session = start_session(STANDING)
    path = 100 * START[body.FEET[0]].numpy() + np.linspace(0, 25, 26)[:, None] * (0, 1, 0.4)
    poses = torch.stack([get_positions(session.solve({"LeftFoot": position}, {}, (), LIVE)) for position in path])
    centres = compute_centre_of_mass(poses)[:, 0]
    assert centres.diff().abs().max() < 0.03 and abs(centres[-1] - START[body.FEET[1], 0]) < 0.02


def test_floor_stops_foot_unless_it_is_off_or_lower():
    target = {"LeftFoot": 100 * START[body.FEET[0]].numpy() + (0, -15, 10)}
    assert get_positions(rigflow.pose(STANDING, targets=target))[:, 1].min() > START[:, 1].min() - 0.005
    for options in ({"floor": False}, {"floor_height": -30}):
        assert get_positions(rigflow.pose(STANDING, targets=target, **options))[body.FEET[0], 1] < -0.06


def test_hips_target_carries_unpinned_feet_sideways_and_bends_knees_downwards():
    after = get_positions(rigflow.pose(STANDING, targets={"Hips": 100 * START[HIPS].numpy() + (40, -20, 0)}))
    assert (after[HIPS] - START[HIPS] - torch.tensor([0.4, -0.2, 0])).norm() < 1e-3
    assert ((after - START)[body.TOES] - torch.tensor([0.4, 0, 0])).abs().max() < 1e-3


def test_hand_stays_outside_trunk_unless_collisions_are_off():
    distances = []
    for avoid_collisions in (True, False):
        target = {"LeftHand": 100 * START[body.SPINE[1]].numpy() + (3, 0, 4), "Hips": 100 * START[HIPS]}
        after = get_positions(rigflow.pose(STANDING, targets=target, avoid_collisions=avoid_collisions))
        distances.append((after[HAND] - after[body.SPINE[1]])[::2].norm())
    assert distances[0] > 0.1 > distances[1]


def test_head_faces_look_at_target():
    rotations, positions = get_pose(rigflow.pose(STANDING, look_at=(100, 120, 60))).world
    assert rotations[HEAD, :, 2] @ so3.unit(torch.tensor([1, 1.2, 0.6]) - positions[HEAD]) > np.cos(0.01)


@pytest.mark.parametrize(("stance", "limb", "offset"), [("standing", 0, (0.5, 0, 0)), ("squatting", 2, (0.4, 0, 0.5))])
def test_pole_swivels_limb_about_its_stationary_end(stance, limb, offset):
    clip = make_standard_clip(make_stance(stance), 30)
    before, joints = get_positions(clip), body.LIMBS[limb]
    pole = before[joints[1]] + torch.tensor(offset)
    upper, middle, end = get_positions(rigflow.pose(clip, poles={body.NAMES[joints[1]]: 100 * pole}))[joints]
    normals = so3.unit(torch.linalg.cross((end - upper)[None], torch.stack([middle, pole]) - upper))
    assert normals[0] @ normals[1] > 0.99 and (end - before[joints[2]]).norm() < 0.01


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"poles": {"Head": (0, 0, 0)}}, "no elbow or knee"),
        ({"look_at": (0, 1)}, "3 finite numbers"),
        ({"floor_height": np.nan}, "finite height"),
    ],
)
def test_invalid_options_are_rejected(options, cause):
    with pytest.raises(RigFlowError, match=cause):
        rigflow.pose(STANDING, **options)
