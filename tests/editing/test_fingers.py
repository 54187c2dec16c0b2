"""Fingers in Retarget, Loop and Join."""

import numpy as np
import pytest
import torch

import rigflow
from rigflow.geometry import so3
from rigflow.mapping.binding import bind
from rigflow.mapping.hand_conversion import to_hand
from rigflow.motion import hand
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.characters import make_character, make_standing
from tests.support.editing import make_idle
from tests.support.hands import add_hands, make_hand_motion

POSES = make_hand_motion(8)


def read_hands(clip):
    return [to_hand(clip, each) for each in bind(clip).hands]


def retarget_hands(source_style, style):
    source = add_hands(make_standard_clip(make_standing(len(POSES)), 30), POSES, source_style)
    rig = make_character("unreal4", "A", rolled=True)[0]
    return read_hands(rigflow.retarget_motion(source, add_hands(rig, torch.eye(3).repeat(1, 16, 1, 1), style, True)))


@pytest.mark.parametrize(("source_style", "style"), [("mixamo", "unreal5"), ("soma", "biped")])
def test_retargeted_fingers_have_the_poses_of_the_source(source_style, style):
    left, right = retarget_hands(source_style, style)
    assert max(so3.angle(left, POSES).max(), so3.angle(right, POSES).max()) < 0.05


def test_mitten_moves_every_finger_of_the_target():
    poses = retarget_hands("mitten", "mixamo")[0]
    flexions = hand.to_angles(poses)[:, hand.CHAINS[1:], 0]
    assert (flexions - hand.to_angles(POSES)[:, None, hand.CHAINS[1], 0]).abs().max() < 0.1


def make_grip(frame_count, start, stop):
    """Return poses of a hand that is closed from `start` to `stop`, and otherwise open."""
    frames = torch.arange(frame_count)
    angles = torch.zeros(frame_count, hand.COUNT, 3)
    angles[:, 4:, 0] = (torch.minimum(frames - start, stop - frames) / 6).clamp(0, 1)[:, None]
    return hand.from_angles(angles)


def test_loop_starts_and_ends_in_one_grip():
    idle = make_standard_clip(make_idle(8), 30)
    plain = rigflow.make_loop(idle)
    clip = add_hands(idle, poses := make_grip(len(idle), round(plain.start_time * 30) + len(plain) - 15, len(idle) + 6))
    loop = rigflow.make_loop(clip)
    assert np.abs(loop.rotations[-1] - loop.rotations[0]).max() < 1e-5
    start = round(loop.start_time * 30)
    assert so3.angle(*poses[[start, start + len(loop) - 1]]).max() < 0.01


def test_join_cuts_where_the_grips_agree_and_keeps_the_fingers_smooth():
    idle = make_standard_clip(make_idle(3), 30)
    first, second = add_hands(idle, make_grip(90, 72, 200)), add_hands(idle, make_grip(90, 60, 200))
    flexions = hand.to_angles(read_hands(rigflow.join_clips([first, second], cuts=[(80, 10)]))[0])[:, 5, 0]
    assert flexions[:-30].max() < 0.6 and flexions[-1] > 0.9 and flexions.diff().abs().max() < 0.17
