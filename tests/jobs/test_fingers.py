import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.denoising.hand_cleaning import fill_hand
from rigflow.geometry import so3
from rigflow.mapping.binding import bind
from rigflow.mapping.hand_conversion import to_hand
from rigflow.models import weights
from rigflow.models.hand_prior import HandPrior
from rigflow.motion import hand
from rigflow.motion.hand_limits import NORMAL_RANGE, measure_excess
from tests.support.hands import add_finger_noise, add_hands, list_phalanges, make_hand_motion
from tests.support.rigs import make_rig_clip

BODY = make_rig_clip(make_walk(3), "unreal4", rest="A", rolled=True)
POSES = make_hand_motion(len(BODY))
CLEAN = add_hands(BODY, POSES, "unreal5", rolled=True)
FINGERS = slice(len(BODY.skeleton.names), None)
INDEX_MIDDLE_JOINT = hand.CHAINS[1][1]


def measure_degrees(clip, expected=POSES):
    """Return (hands, frames, finger joints)."""
    return torch.stack([so3.angle(to_hand(clip, binding), expected)[:, 1:].rad2deg() for binding in bind(clip).hands])


def bend_backwards(envelope):
    poses = POSES.clone()
    poses[:, INDEX_MIDDLE_JOINT] @= so3.exp(-2.2 * envelope[:, None] * hand.HINGES[INDEX_MIDDLE_JOINT])
    return add_hands(BODY, poses, "unreal5", rolled=True)


@pytest.mark.parametrize(("style", "fps"), [("unreal5", 30), ("mitten", 120)])
def test_noise_and_pops_are_removed(style, fps):
    body = make_rig_clip(make_walk(2, fps), fps=fps)
    poses = make_hand_motion(len(body), fps=fps)
    clean = add_hands(body, poses, style, rolled=True)
    bones = [bone for binding in bind(clean).hands for bone in binding.finger_bones]
    noisy = add_finger_noise(clean, bones, pops_per_second=2)
    before, after = (
        measure_degrees(clip, to_hand(clean, bind(clean).hands[0])) for clip in (noisy, rigflow.clean(noisy))
    )
    assert after.mean() < 0.4 * before.mean()
    assert after.max() < 20 < before.max()


def test_clean_fingers_and_keyed_signs_keep_exact_values():
    angles = torch.zeros(3, hand.COUNT, 3)
    angles[1:, 4:, 0] = 1.5  # a fist
    angles[2, hand.CHAINS[1] + hand.CHAINS[4], 0] = 0  # with the index and little fingers raised
    progress = (torch.arange(len(BODY))[:, None] - torch.tensor([20, 55])).div(6).clamp(0, 1)
    keyed = hand.from_angles(torch.einsum("tk,kji->tji", progress**2 * (3 - 2 * progress), angles.diff(dim=0)))
    for clip in (CLEAN, add_hands(BODY, keyed)):
        assert (rigflow.clean(clip).rotations[:, FINGERS] == clip.rotations[:, FINGERS]).all()
        assert not rigflow.fix_poses(clip[::10])[1]


def test_fingers_switch_and_bone_selection_limit_changes():
    noisy = add_finger_noise(CLEAN, list_phalanges(CLEAN))
    assert (rigflow.clean(noisy, fingers=False).rotations[:, FINGERS] == noisy.rotations[:, FINGERS]).all()
    is_changed = (rigflow.clean(noisy, bones=["ring_02_r"], frames=(20, 50)).rotations != noisy.rotations).any(-1)
    assert np.argwhere(is_changed).tolist() == [[frame, noisy.skeleton.index("ring_02_r")] for frame in range(20, 50)]


def test_freeze_and_gap_are_filled():
    poses = POSES.clone()
    poses[30:42, hand.CHAINS[2]] = poses[29, hand.CHAINS[2]]
    frozen = add_hands(BODY, poses, "unreal5", rolled=True)
    error = measure_degrees(frozen).max()
    frozen.rotations[60:70, frozen.skeleton.index("ring_01_l")] = np.nan
    assert measure_degrees(rigflow.clean(frozen)).max() < 0.5 * error


@pytest.mark.parametrize(("ramp_frames", "max_degrees"), [(1, 12), (8, 40)])
def test_impossible_bend_is_repaired_and_reported(ramp_frames, max_degrees):
    bent = bend_backwards(((21 - (torch.arange(len(BODY)) - 45).abs()) / ramp_frames).clamp(0, 1))
    errors = measure_degrees(rigflow.clean(bent))
    assert errors.max() < max_degrees
    assert errors[..., 6:].max() < 1
    assert {("index_02_l", "contortion")} <= {(fault.bone, fault.kind) for fault in rigflow.inspect(bent).faults}


def test_fix_poses_changes_only_impossible_joint():
    bent = bend_backwards(torch.ones(len(BODY)))[int(hand.to_angles(POSES)[:, INDEX_MIDDLE_JOINT, 0].argmin())]
    fixed, bad_poses = rigflow.fix_poses(bent)
    changed = [bent.skeleton.names[bone] for bone in np.flatnonzero((fixed.rotations != bent.rotations).any((0, 2)))]
    assert changed == [pose.bone for pose in bad_poses] == ["index_02_l", "index_02_r"]
    assert all(measure_excess(to_hand(fixed, binding), NORMAL_RANGE).max() < 0.01 for binding in bind(fixed).hands)
    assert [pose.bone for pose in rigflow.fix_poses(bent, pinned=["index_03_l"])[1]] == ["index_02_r"]
    assert not rigflow.fix_poses(bent, fingers=False)[1]


def test_finger_missing_throughout_follows_its_neighbours():
    missing, poses = torch.zeros(POSES.shape[:2], dtype=torch.bool), POSES.clone()
    missing[:, hand.CHAINS[3]], poses[:, hand.CHAINS[3]] = True, torch.eye(3)
    prior, present = weights.load(HandPrior, torch.device("cpu")), torch.ones(hand.COUNT, dtype=torch.bool)
    filled = fill_hand(prior, poses, missing, present, 30)
    assert (filled[~missing] == poses[~missing]).all()
    assert so3.angle(filled, POSES)[missing].mean() < 0.5 * so3.angle(poses, POSES)[missing].mean()
