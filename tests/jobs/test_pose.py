from dataclasses import replace

import numpy as np
import pytest
import torch

import rigflow
from rigflow import RigFlowError
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.jobs.pose import LIVE, PoseOptions, PoseSession
from rigflow.mapping.rig_pose import RigPose
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.solve.inverse_kinematics import LinearisedPins, Pin
from tests.support.rigs import make_rig_clip
from tests.support.takes import contort_pose

WALK = make_standard_clip(make_walk(2), 30)
END_EFFECTORS = ("Head", "LeftHand", "RightHand", "LeftFoot", "RightFoot")


def get_positions(clip, frame, names=END_EFFECTORS):
    positions = clip.world()[1][frame]
    return {name: positions[clip.skeleton.index(name)].numpy() for name in names}


def measure_max_residual(clip, frame, targets):
    return max(
        np.linalg.norm(position - targets[name]) for name, position in get_positions(clip, frame, targets).items()
    )


def test_pin_jacobian_matches_finite_differences():
    pose = RigPose(WALK[9:10], prepare_take(WALK).binding).pose
    pins = [Pin(20, torch.zeros(3), pose.world[0][20]), Pin(7, torch.ones(3))]
    model = LinearisedPins(pose, pins)
    step = 1e-3 * torch.randn(69, generator=torch.Generator().manual_seed(0))
    change = (model.residuals - LinearisedPins(pose.apply_step(step), pins).residuals).flatten()
    assert torch.allclose(change, model.jacobian @ step.double(), atol=3e-5)


@pytest.mark.parametrize("family", ["mixamo", "cmu", "unreal5"])
@pytest.mark.parametrize("keep", [0, 0.5, 1])
def test_position_targets_are_met_within_1_mm_on_original_rig(family, keep):
    clip = make_rig_clip(make_walk(2), family)
    inspection = rigflow.inspect(clip)
    names, millimetre = [inspection.bone_map[joint] for joint in END_EFFECTORS], inspection.leg_length / 820
    targets = get_positions(clip, 14, names)
    posed = rigflow.pose(clip, frame=10, targets=targets, keep=keep)
    assert measure_max_residual(posed, 10, targets) < millimetre
    assert np.array_equal(np.delete(posed.rotations, 10, 0), np.delete(clip.rotations, 10, 0))
    assert rigflow.fix_poses(posed)[1] == []


def test_orientation_target_is_met():
    hand = WALK.skeleton.index("LeftHand")
    target = WALK.world()[0][0, hand] @ so3.exp(torch.tensor([0.5, 0.2, 0.4]))
    posed = rigflow.pose(WALK, targets=get_positions(WALK, 0), orientations={"LeftHand": so3.to_wxyz(target)})
    assert so3.angle(posed.world()[0][0, hand], target) < 0.01
    assert measure_max_residual(posed, 0, get_positions(WALK, 0)) < 0.1


def test_zero_drag_changes_nothing_and_small_drag_changes_little():
    targets = get_positions(WALK, 5)
    assert np.array_equal(rigflow.pose(WALK, frame=5, targets=targets).rotations, WALK.rotations)
    targets["LeftHand"] = targets["LeftHand"] + (0, 1, 0)
    assert (rigflow.pose(WALK, frame=5, targets=targets).world()[1] - WALK.world()[1]).norm(dim=-1).max() < 3


def test_long_drag_is_smooth_and_reversible():
    session = PoseSession(RigPose(WALK[:1], prepare_take(WALK).binding), PoseOptions(1, (), 0), Context())
    feet = [session.pin_current_pose(foot, True, True) for foot in END_EFFECTORS[3:]]
    path = get_positions(WALK, 0)["LeftHand"] + np.sin(np.linspace(0, 3.4, 130).clip(max=np.pi))[:, None] * (10, 70, 35)
    evaluated = torch.cat([session.solve({"LeftHand": position}, {}, feet, LIVE).world()[1] for position in path])
    assert (evaluated[:, WALK.skeleton.index("LeftHand")] - torch.tensor(path)).norm(dim=-1).max() < 0.3
    assert (evaluated - evaluated[0])[:, WALK.skeleton.index("RightHand")].norm(dim=-1).max() < 20
    assert evaluated.diff(n=2, dim=0).norm(dim=-1).max() < 3
    assert (evaluated[-1] - WALK.world()[1][0]).norm(dim=-1).max() < 2


def test_unreachable_target_gives_plausible_pose_with_feet_pinned():
    feet, before = get_positions(WALK, 0, END_EFFECTORS[3:]), get_positions(WALK, 0)["RightHand"]
    posed = rigflow.pose(WALK, targets=feet | {"RightHand": (-100, 200, 400)})
    assert measure_max_residual(posed, 0, feet) < 0.1
    assert get_positions(posed, 0)["RightHand"][2] > before[2] + 40
    assert rigflow.fix_poses(posed)[1] == []


def test_keep_0_ignores_input_pose_and_hold_locks_bones():
    altered = replace(WALK, rotations=WALK.rotations.copy())
    altered.rotations[0, WALK.skeleton.index("LeftArm")] = (1, 0, 0, 0)
    first, second = (rigflow.pose(clip, targets=get_positions(WALK, 0), keep=0) for clip in (WALK, altered))
    assert (first.world()[1] - second.world()[1])[0].norm(dim=-1).max() < 0.5

    hold = [name for name in body.NAMES if "Arm" not in name and "Hand" not in name]
    locked_bones, hand = [WALK.skeleton.index(name) for name in hold], WALK.skeleton.index("LeftHand")
    samples = [rigflow.pose(WALK[:1], keep=0, hold=hold, variation=variation) for variation in (0, 1, 2, 1)]
    assert all(np.array_equal(sample.rotations[0, locked_bones], WALK.rotations[0, locked_bones]) for sample in samples)
    hands = torch.cat([sample.world()[1][:, hand] for sample in samples])
    assert torch.pdist(hands[:3]).min() > 2
    assert torch.equal(hands[1], hands[3])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frame": 60}, "within 0:60"),
        ({"targets": {"Tail": (0, 0, 0)}}, "not a joint of this rig's body"),
        ({"targets": {"Head": (0, np.nan, 0)}}, "3 finite numbers"),
        ({"orientations": {"Head": (0, 0, 0, 0)}}, "WXYZ quaternion"),
        ({"keep": 2}, "from 0 to 1"),
    ],
)
def test_invalid_options_are_rejected(options, cause):
    with pytest.raises(RigFlowError, match=cause):
        rigflow.pose(WALK, **options)


def test_fix_poses_reports_and_repairs_only_impossible_poses():
    motion, rng, corrupted_bones = make_walk(2), np.random.default_rng(0), {}
    for frame in range(0, 60, 3):
        motion.rotations[frame], corrupted_bones[frame] = contort_pose(motion.rotations[frame], rng)
    clip = make_standard_clip(motion, 30)
    fixed, bad_poses = rigflow.fix_poses(clip)
    assert len({(pose.frame, pose.bone) for pose in bad_poses} & corrupted_bones.items()) >= len(bad_poses) >= 19
    assert rigflow.fix_poses(fixed)[1] == []
    changed = (fixed.rotations != clip.rotations).any(2)
    assert np.flatnonzero(changed.any(1)).tolist() == [pose.frame for pose in bad_poses]
    assert changed.sum(1).max() <= 3


def test_fix_poses_repairs_hyperextended_elbow_with_hand_pinned():
    motion = make_walk(2)[:1]
    motion.rotations[0, body.ARMS[0][1]] = so3.exp(torch.tensor([0, 1.1, 0]))
    clip = make_standard_clip(motion, 30)
    assert [pose.bone for pose in rigflow.fix_poses(clip)[1]] == ["LeftForeArm"]
    fixed, _ = rigflow.fix_poses(clip, pinned=["LeftHand"])
    assert measure_max_residual(fixed, 0, get_positions(clip, 0)) < 0.1
    assert so3.log(fixed.local(clip.skeleton.index("LeftForeArm")))[0, 1] < 0.2
