"""Joins, on procedural takes."""

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.editing import make_idle, measure_foot_speeds, move_motion
from tests.support.rigs import add_bone, get_body_positions, make_rig_clip

WALK = make_standard_clip(make_walk(4), 30)
ELSEWHERE = make_standard_clip(move_motion(make_walk(4.5)[13:], 2.5, (7.0, 0.3, -3)), 30)


def measure_peak_acceleration(clip):
    return clip.world()[1].diff(2, 0).norm(dim=-1).max() * clip.fps**2


def test_second_walk_continues_the_first_on_its_floor_without_sliding():
    joined = rigflow.join_clips([WALK, ELSEWHERE])
    assert len(WALK) + len(ELSEWHERE) - 60 <= len(joined) < len(WALK) + len(ELSEWHERE)
    assert np.array_equal(joined.translations[:10], WALK.translations[:10])
    assert np.allclose(joined.rotations[-10:, 1:], ELSEWHERE.rotations[-10:, 1:], atol=1e-5)
    assert np.ptp(joined.translations[:, 0, 1]) < 6
    assert measure_foot_speeds(joined).mean() < 2
    assert measure_peak_acceleration(joined) < 1.05 * measure_peak_acceleration(WALK)


def test_walk_stops_and_starts_around_an_idle_of_another_rate():
    joined = rigflow.join_clips([WALK, make_standard_clip(make_idle(3, 60), 60), ELSEWHERE])
    assert joined.fps == 30
    assert 8 < len(joined) / 30 < 11
    assert measure_foot_speeds(joined).mean() < 2
    assert measure_peak_acceleration(joined) < 1.05 * measure_peak_acceleration(WALK)


def test_given_cut_and_duration_are_used_and_unmapped_bones_blend():
    bent = so3.exp(torch.tensor([[0.0, 0, 0], [1, 0, 0]]))[:, None].expand(2, 120, 3, 3)
    clips = [add_bone(WALK, "tail", "Hips", (0, 0, -10), rotations) for rotations in bent]
    joined = rigflow.join_clips(clips, cuts=[(79, 10)], search_seconds=0, transition_seconds=0.6)
    angles = so3.log(joined.local(-1))[:, 0]
    assert len(joined) == 79 + 110
    assert angles[:66].max() < 1e-3 and angles[93:].min() > 0.999 and angles.diff().abs().max() < 0.12


def test_take_without_root_motion_gets_it_from_one_that_has_it():
    clip = make_rig_clip(make_walk(3), "unreal4", rolled=True, unit=1, z_up=True)
    joined = rigflow.join_clips([rigflow.convert_root_motion(clip, "root_bone"), clip])
    root, hips = joined.world()[1][:, :2, :2].unbind(1)
    assert (root - hips).norm(dim=1).max() < 0.1
    assert get_body_positions(joined, "unreal4", 1, True).diff(dim=0).norm(dim=-1).max() < 0.15


@pytest.mark.parametrize(
    ("clips", "options", "message"),
    [
        ([WALK], {}, "two takes or more"),
        ([WALK, WALK[:2]], {}, "take 2: it has only 2 frames"),
        ([WALK, WALK], {"cuts": [(500, 0)]}, "cut 1 is 500:0"),
        ([WALK, WALK], {"cuts": [(50, 0), (50, 0)]}, "need 1 cuts"),
        ([WALK, WALK], {"transition_seconds": 9}, "transition_seconds is 9"),
    ],
)
def test_unusable_input_is_refused(clips, options, message):
    with pytest.raises(rigflow.RigFlowError, match=message):
        rigflow.join_clips(clips, **options)


def test_shortest_takes_join():
    assert np.isfinite(rigflow.join_clips([WALK[:4], ELSEWHERE[:4], WALK[:4]]).rotations).all()


def test_take_on_another_skeleton_is_retargeted_onto_the_first():
    joined = rigflow.join_clips([WALK[:60], make_rig_clip(make_walk(2), "unreal5", rolled=True, unit=1, z_up=True)])
    assert joined.skeleton is WALK.skeleton
    assert np.ptp(joined.translations[:, 0, 1]) < 6
    assert measure_foot_speeds(joined).mean() < 2
