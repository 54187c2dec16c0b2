import numpy as np
import pytest
import torch

import rigflow
from rigflow.mapping.binding import bind
from rigflow.mapping.hand_conversion import to_hand
from rigflow.motion import body, hand
from rigflow.motion.hand_limits import measure_excess
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.posing.markers import find_markers
from tests.jobs.test_pose_weight import start_session
from tests.support.hands import add_hands, make_hand_motion
from tests.support.stances import make_stance

BODY = make_standard_clip(make_stance("standing"), 30)
BODY_BONE_COUNT = len(BODY.skeleton.names)


def make_curled_hand(index_curl, other_curl):
    angles = torch.zeros(1, hand.COUNT, 3)
    angles[0, 4:, 0] = torch.tensor([1, 1.2, 0.8]).repeat(4) * torch.tensor([index_curl] * 3 + [other_curl] * 9)
    return hand.from_angles(angles)


def get_tip_position(session, clip, name):
    ((bone, _, offset),), (rotations, heads) = find_markers(session.weight.skin, session.hands)[name], clip.world()
    return heads[0, bone] + rotations[0, bone] @ offset


@pytest.mark.parametrize(("style", "side"), [("unreal5", "Left"), ("daz", "Right")])
def test_reachable_fingertip_target_moves_only_fingers_of_its_hand(style, side):
    clip, name = add_hands(BODY, make_curled_hand(0.3, 0.3), style, rolled=True), f"{side}HandIndexTip"
    session = start_session(clip)
    target = get_tip_position(session, add_hands(BODY, make_curled_hand(0.7, 0.3), style, rolled=True), name)
    posed = session.solve({name: target}, {})
    assert (get_tip_position(session, posed, name) - target).norm() < 0.1
    changed = np.flatnonzero((posed.rotations != clip.rotations).any((0, 2)))
    assert {*changed} <= {*bind(clip).hands[body.SIDES.index(side)].bones[1:]}


def test_arm_follows_fingertip_beyond_reach_of_its_finger():
    clip = add_hands(BODY, make_hand_motion(1))
    tip = clip.skeleton.index("RightHandIndex4")
    target = clip.world()[1][0, tip] + torch.tensor([0, 25, 20])
    posed = rigflow.pose(clip, targets={"RightHandIndexTip": target})
    assert (posed.world()[1][0, tip] - target).norm() < 0.2
    assert measure_excess(to_hand(posed, bind(clip).hands[1])).max() < 1e-3


def test_hand_is_completed_from_two_held_fingers_and_body_stays():
    flexions, hold = [], [f"LeftHand{finger}{number}" for finger in ("Middle", "Ring") for number in (1, 2, 3)]
    for curl in (0.05, 1.2):
        poses = make_curled_hand(0.6, curl)
        poses[:, hand.CHAINS[4]] = torch.eye(3)
        clip = add_hands(BODY, poses)
        posed, (left, right) = rigflow.pose(clip, keep=0, hold=hold), bind(clip).hands
        unchanged = [*range(BODY_BONE_COUNT), *right.bones, *map(clip.skeleton.index, hold)]
        assert np.array_equal(posed.rotations[:, unchanged], clip.rotations[:, unchanged])
        flexions.append(hand.to_angles(to_hand(posed, left))[0, hand.CHAINS[4], 0].sum())
    assert flexions[1] > flexions[0] + 1.5


def test_holding_every_bone_changes_nothing():
    clip = add_hands(BODY, make_hand_motion(1))
    hold = [bone for bone in bind(clip).full_bone_map.values() if bone]
    assert np.array_equal(rigflow.pose(clip, keep=0, hold=hold).rotations, clip.rotations)
