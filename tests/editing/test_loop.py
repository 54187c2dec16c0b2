"""Loops, on procedural takes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.editing import make_idle, measure_foot_speeds
from tests.support.rigs import add_bone, get_body_positions, make_rig_clip


@pytest.fixture(scope="module")
def walk():
    return make_standard_clip(make_walk(4), 30)


@pytest.fixture(scope="module")
def loop(walk):
    return rigflow.make_loop(walk)


def repeat_positions(loop):
    positions = loop.world()[1]
    return torch.cat([positions[:-1], positions + positions[-1, 0] - positions[0, 0]])


def test_walk_loop_has_whole_strides_and_stays_near_the_take(walk, loop):
    strides, start = (len(loop) - 1) / 30 / 1.15, round(loop.start_time * 30)
    assert abs(strides - round(strides)) < 0.03
    assert (loop.world()[1] - walk[start : start + len(loop)].world()[1]).norm(dim=-1).mean() < 1.5


def test_seam_is_closed_and_no_jerkier_than_the_rest(loop):
    positions, period = repeat_positions(loop), len(loop) - 1
    assert np.abs(loop.rotations[-1] - loop.rotations[0]).max() < 1e-5
    jerk = positions.diff(3, 0).norm(dim=-1).mean(1)
    assert jerk[period - 2 : period].max() < jerk[: period - 2].max()


def test_seamless_loop_is_unchanged_and_a_missing_last_frame_is_added(loop):
    assert np.array_equal(rigflow.make_loop(loop).rotations, loop.rotations)
    assert len(rigflow.make_loop(loop[:-1])) == len(loop)


def test_idle_loop_lasts_seconds_and_neither_travels_nor_slides():
    loop = rigflow.make_loop(make_standard_clip(make_idle(8), 30))
    assert 2 <= (len(loop) - 1) / 30 <= 6
    assert torch.dist(*loop.world()[1][[0, -1]]) < 0.01
    assert measure_foot_speeds(loop).max() < 0.5


def test_range_closes_as_it_stands_on_any_rig_with_its_unmapped_bones():
    clip = make_rig_clip(make_walk(3), "unreal5", rest="A", rolled=True, unit=1, z_up=True)
    clip = add_bone(clip, "tail", "pelvis", (0, 0.1, 0), so3.exp(torch.linspace(0, 1, 90)[:, None] * torch.ones(3)))
    loop = rigflow.make_loop(clip, frames=(10, 47), search=False)
    assert (len(loop), loop.start_time) == (37, pytest.approx(10 / 30))
    assert np.abs((loop.rotations[-1] * loop.rotations[0]).sum(-1)).min() > 1 - 1e-6
    assert np.array_equal(loop.rotations[:, 0], clip.rotations[:37, 0])  # the static root bone
    assert 1 < torch.dist(*get_body_positions(loop, "unreal5", 1, True)[[0, -1], 0]) < 1.3


def test_cycle_excludes_gaps(walk):
    rotations = walk.rotations.copy()
    rotations[[20, 40, 60]] = np.nan
    assert rigflow.make_loop(replace(walk, rotations=rotations)).start_time > 2


@pytest.mark.parametrize(("frames", "message"), [((5, 8), "no animation to loop"), ((100, 200), "not in the clip")])
def test_unusable_range_is_refused(walk, frames, message):
    with pytest.raises(rigflow.RigFlowError, match=message):
        rigflow.make_loop(walk, frames=frames)


@pytest.mark.parametrize("mode", ["travelling", "in_place"])
def test_footsteps_of_a_loop_alternate_once_for_each_stride(loop, mode):
    events, strides = rigflow.find_footsteps(rigflow.convert_root_motion(loop, mode)), round(len(loop) / 30 / 1.15)
    landings = [event for event in events if event.event == "down"]
    assert len(events) == 2 * len(landings) == 4 * strides
    for event in landings:
        phase = (event.time + loop.start_time) / 1.15 + 0.5 * (event.foot == "right")
        assert abs(phase - round(phase)) < 0.1
