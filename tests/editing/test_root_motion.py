"""Root motion, frame rate, trimming and splitting, on procedural takes."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.editing import make_idle, measure_foot_speeds, move_motion
from tests.support.rigs import add_bone, get_body_positions, make_rig_clip

MOTION = move_motion(make_walk(4), 2.0, (3.0, 0, -2))
WALK = make_standard_clip(MOTION, 30)


@pytest.mark.parametrize(("family", "unit", "z_up"), [("mixamo", 100, False), ("unreal5", 1, True)])
def test_every_mode_converts_to_every_other_without_loss(family, unit, z_up):
    clip = make_rig_clip(MOTION, family, rolled=z_up, unit=unit, z_up=z_up)
    path, modes = rigflow.measure_root_path(clip), ("travelling", "in_place", "root_bone")
    versions = {mode: rigflow.convert_root_motion(clip, mode) for mode in modes}
    assert path.speed == pytest.approx(1.1 / 1.15, 0.03)
    assert len(versions["root_bone"].skeleton.names) == len(clip.skeleton.names) + (family == "mixamo")
    for source, target in itertools.permutations(modes, 2):
        converted = rigflow.convert_root_motion(versions[source], target, path=path if source == "in_place" else None)
        expected = versions[target] if target == "in_place" else clip
        errors = get_body_positions(converted, family, unit, z_up) - get_body_positions(expected, family, unit, z_up)
        assert errors.abs().max() < 1e-4


def test_root_bone_follows_the_smoothed_path_on_the_floor():
    rotations, positions = rigflow.convert_root_motion(WALK, "root_bone").world()
    root, hips = positions[:, :2].unbind(1)
    assert root[:, 1].abs().max() < 1e-3
    assert (root - hips)[:, [0, 2]].norm(dim=1).max() < 4
    assert root.diff(2, 0).norm(dim=1).mean() < 0.3 * hips[:, [0, 2]].diff(2, 0).norm(dim=1).mean()
    assert (so3.unit(root.diff(dim=0)) * rotations[1:, 0, :, 2]).sum(1).min() > 0.99


def test_gait_in_place_recovers_its_speed_from_its_feet():
    in_place = rigflow.convert_root_motion(WALK, "in_place")
    assert np.abs(in_place.translations[:, 0, [0, 2]]).max() < 4
    assert rigflow.measure_root_path(in_place).speed == pytest.approx(1.1 / 1.15, 0.05)
    assert measure_foot_speeds(rigflow.convert_root_motion(in_place, "travelling")).mean() < 10


def test_idle_in_place_does_not_slide_and_keeps_its_stance():
    idle = make_standard_clip(move_motion(make_idle(4), 0.6, (0.05, 0, 0)), 30)
    assert (rigflow.convert_root_motion(idle, "in_place").world()[1] - idle.world()[1]).abs().max() < 0.05


def test_take_moves_rigidly_to_the_origin_with_its_props_and_gaps():
    clip = add_bone(WALK, "prop", "Hips", (0, 0, 0), torch.eye(3).expand(120, 3, 3))
    clip = replace(clip, skeleton=replace(clip.skeleton, parents=(*WALK.skeleton.parents, -1)))
    clip.translations[:, -1], clip.rotations[50, 5] = clip.translations[:, 0] + 20, np.nan
    moved = rigflow.move_to_origin(clip)
    assert np.abs(moved.translations[0, 0, [0, 2]]).max() < 4
    assert moved.translations[30, 0, 2] == pytest.approx(95, abs=5)
    assert np.allclose(np.linalg.norm(moved.translations[:, -1] - moved.translations[:, 0], axis=1), 20 * 3**0.5, 1e-4)
    assert np.array_equal(moved.rotations[:, 1:-1], clip.rotations[:, 1:-1], equal_nan=True)


@pytest.mark.parametrize(("source_fps", "fps"), [(120, 30), (30, 24), (24, 60), (60, 29.97)])
def test_resampling_gives_the_same_motion(source_fps, fps):
    resampled = rigflow.resample_clip(make_standard_clip(make_walk(3, source_fps), source_fps), fps)
    expected = make_standard_clip(make_walk(4, fps), fps)[: len(resampled)]
    assert resampled.fps == fps and abs((len(resampled) - 1) / fps - 3 + 1 / source_fps) < 0.51 / fps
    assert (resampled.world()[1] - expected.world()[1]).norm(dim=-1).mean() < 0.1


@pytest.mark.parametrize(("hertz", "min_gain", "max_gain"), [(8, 0.98, 1.02), (16, 0, 0.02), (29, 0, 0.02)])
def test_resampling_removes_only_what_would_alias(hertz, min_gain, max_gain):
    angles = 0.1 * (torch.arange(360) * hertz * 2 * torch.pi / 120).sin()
    clip = add_bone(
        make_standard_clip(make_walk(3, 120), 120),
        "tail",
        "Hips",
        (0, 0, -9),
        so3.exp(angles[:, None] * torch.eye(3)[0]),
    )
    gain = so3.log(rigflow.resample_clip(clip, 30).local(-1))[15:-15, 0].std(correction=0) / angles.std()
    assert min_gain <= gain <= max_gain


def test_resampling_keeps_a_loop_closed():
    loop = rigflow.resample_clip(rigflow.make_loop(WALK, frames=(0, 36), search=False), 24)
    assert np.abs(loop.rotations[-1] - loop.rotations[0]).max() < 1e-5


def test_cut_splits_and_stays_sharp_when_resampled():
    clip = make_standard_clip(Motion.concatenate([MOTION[:60], make_idle(2)]), 30)
    parts = rigflow.split_at_cuts(clip)
    assert [(len(part), part.start_time, part.name) for part in parts] == [(60, 0, "take_01"), (60, 2, "take_02")]
    assert np.abs(rigflow.resample_clip(clip, 15).translations[30:, 0] - clip.translations[60, 0]).max() < 1e-3


def test_calibration_poses_are_trimmed_at_both_ends_and_other_takes_are_not():
    idle, weights = make_idle(5), (2 - torch.arange(150) / 20).clamp(0, 1)[:, None, None]
    rotations = so3.slerp(
        idle.rotations, torch.eye(3).expand(150, body.COUNT, 3, 3), weights * weights * (3 - 2 * weights)
    )
    rotations[-1] = torch.eye(3)
    trimmed = rigflow.trim_calibration(make_standard_clip(replace(idle, rotations=rotations), 30))
    assert 35 <= trimmed.start_time * 30 <= 42
    assert round(trimmed.start_time * 30) + len(trimmed) == 149
    assert len(rigflow.trim_calibration(WALK)) == len(WALK)


def test_bvh_gains_the_position_channels_that_a_travelling_hips_bone_needs(tmp_path):
    clip = make_rig_clip(MOTION, "unreal4")
    clip.translations[:, 0] = clip.translations[:, 1] * [1, 0, 1]
    clip.translations[:, 1] = clip.skeleton.rest_translations[1]
    rigflow.save(clip, tmp_path / "a.bvh")
    rigflow.save(rigflow.convert_root_motion(rigflow.load(tmp_path / "a.bvh"), "travelling"), tmp_path / "b.bvh")
    assert (rigflow.load(tmp_path / "b.bvh").world()[1] - clip.world()[1])[:, 1:].abs().max() < 0.01
