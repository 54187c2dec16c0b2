"""Fill between hand-blocked poses."""

import copy
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.takes import measure_error_mm
from rigflow.demo.walk import make_walk
from rigflow.editing.inbetweens import footfalls
from rigflow.geometry import series, so3
from rigflow.models import weights
from rigflow.models.inbetweener import Inbetweener
from rigflow.motion import body
from rigflow.motion.mass import compute_centre_of_mass
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.blocking import BLOCKINGS, X_AXIS, Y_AXIS, Z_AXIS, block_motion, make_key_pose, measure_floor_travel
from tests.support.rigs import get_body_positions, make_rig_clip

FLOOR_HEIGHTS = torch.tensor([0.08, 0.08, 0.02, 0.02])  # of body.FEET, when they are flat on the floor


def read_positions(clip):
    """Return the joints' positions in metres."""
    return clip.world()[1][:, [clip.skeleton.index(name) for name in body.NAMES]] / 100


def fill_poses(poses, fps=30, **options):
    motion, keys = block_motion(poses, fps)
    clip = make_standard_clip(motion, fps)
    filled = rigflow.fill(clip, keys=keys, **options)
    assert np.array_equal(filled.rotations[keys], clip.rotations[keys])
    assert np.array_equal(filled.translations[keys], clip.translations[keys])
    return read_positions(filled)


def measure_clearances(positions):
    """Return (frames, 2): the height of each foot's lowest point."""
    return (positions[:, body.FEET, 1] - FLOOR_HEIGHTS).view(-1, 2, 2).amin(1)


def measure_range(path):
    return float((path - path[0]).norm(dim=-1).max())


def rotate_joints(pose, **rotvecs):
    rotations = pose[0].clone()
    for name, rotvec in rotvecs.items():
        rotations[body.NAMES.index(name)] = so3.exp(rotvec) @ rotations[body.NAMES.index(name)]
    return rotations, pose[1]


@pytest.mark.parametrize("fps", [12, 24, 120])
def test_step_lifts_one_foot_and_holds_the_other(fps):
    positions = fill_poses(BLOCKINGS["step"], fps)
    assert measure_range(positions[:, body.FEET[1::2]]) < 0.002
    assert measure_clearances(positions)[:, 0].max() > 0.03
    assert measure_clearances(positions).min() > -0.002


@pytest.mark.parametrize("variation", [0, 1])
@pytest.mark.parametrize(("name", "min_steps", "max_steps"), [("move", 4, 8), ("sidestep", 2, 6), ("turn", 2, 5)])
def test_long_move_takes_steps_with_one_foot_always_planted(name, min_steps, max_steps, variation):
    positions = fill_poses(BLOCKINGS[name], variation=variation)
    clearances = measure_clearances(positions)
    assert min_steps <= sum(len(series.find_spans(mask)) for mask in (clearances > 0.015).T) <= max_steps
    assert clearances.min() > -0.003
    assert positions[:, body.FEET].diff(dim=0).norm(dim=2).amin(1).max() < 0.005
    on_floor, travel = measure_floor_travel(positions[:, body.FEET], FLOOR_HEIGHTS)
    assert on_floor < 0.2 * travel


@pytest.mark.parametrize(
    ("family", "rest", "unit", "z_up"), [("unreal5", "A", 1.0, True), ("metarig", "T", 39.0, False)]
)
def test_steps_do_not_depend_on_rig(family, rest, unit, z_up):
    motion, keys = block_motion(BLOCKINGS["step"])
    filled = rigflow.fill(make_rig_clip(motion, family, rest, True, unit, z_up), keys=keys)
    positions = get_body_positions(filled, family, unit, z_up)
    expected = fill_poses(BLOCKINGS["step"])[:, body.REQUIRED]
    assert (positions[:, :-1] - expected).norm(dim=2).max() < 0.02


def test_move_starts_and_ends_at_rest():
    speeds = 30 * fill_poses(BLOCKINGS["move"])[:, 0].diff(dim=0).norm(dim=1)
    assert speeds[[0, -1]].max() < 0.3 * speeds.max()


def test_sidestep_does_not_cross_feet():
    positions = fill_poses(BLOCKINGS["sidestep"])
    assert (positions[:, body.FEET[0], 0] - positions[:, body.FEET[1], 0]).min() > 0.08


@pytest.mark.parametrize("variation", [0, 2])
def test_feet_in_one_position_on_both_keys_stay(variation):
    assert measure_range(fill_poses(BLOCKINGS["squat"], variation=variation)[:, body.FEET]) < 0.002


@pytest.mark.parametrize("fps", [24, 60])
def test_jump_crouches_and_falls_with_gravity(fps):
    positions = fill_poses(BLOCKINGS["jump"], fps)
    centres, clearances = compute_centre_of_mass(positions), measure_clearances(positions)
    (flight,) = series.find_spans(clearances.amin(1) > 0.05)
    times = np.arange(flight.stop - flight.start) / fps
    assert 2 * np.polyfit(times, centres[flight].numpy(), 2)[0] == pytest.approx([0, -9.81, 0], abs=1)
    assert max(centres[: flight.start, 1].min(), centres[flight.stop :, 1].min()) < centres[0, 1] - 0.04
    assert clearances.min() > -0.003


def test_ground_may_be_at_any_height_and_change_height():
    poses = {0: make_key_pose(lift=2), 1.5: make_key_pose(z=0.6, lift=2.25), 2.5: make_key_pose(z=0.6, lift=2.25)}
    positions = fill_poses(poses)
    assert measure_clearances(positions).min() > 1.997
    assert positions[:, body.FEET].diff(dim=0).norm(dim=2).amin(1).max() < 0.005


def test_two_raised_poses_stand_on_a_platform():
    lifts = {0: 0, 0.7: 0.2, 1.4: 0.2, 2.1: 0}
    positions = fill_poses({seconds: make_key_pose(z=seconds / 2, lift=lift) for seconds, lift in lifts.items()})
    assert measure_clearances(positions).amin(1).max() < 0.23


def test_pin_holds_only_between_keys_that_agree():
    bent = rotate_joints(make_key_pose(), LeftForeArm=-1.2 * Y_AXIS)
    poses = {0: bent, 1.5: bent, 2.5: rotate_joints(bent, LeftArm=-X_AXIS)}
    free, pinned = (
        fill_poses(poses, variation=1, pinned=names)[:, body.NAMES.index("LeftHand")] for names in ([], ["LeftHand"])
    )
    assert measure_range(pinned[:46]) < 0.002 < measure_range(free[:46])
    assert measure_range(pinned[45:60]) > 0.02


def test_hand_passes_around_the_body():
    front, back = (rotate_joints(make_key_pose(), LeftArm=angle * X_AXIS - 0.6 * Z_AXIS) for angle in (-0.8, 0.8))
    positions = fill_poses({0: front, 1: back})
    offsets = positions[:, body.NAMES.index("LeftHand")] - positions[:, 0]
    assert offsets[:, ::2].norm(dim=1).min() > 0.14


def test_cycle_in_place_keeps_sliding():
    walk = make_walk(3)
    clip = make_standard_clip(replace(walk, root=walk.root * Y_AXIS), 30)
    assert measure_error_mm(rigflow.fill(clip, keys=range(0, 90, 8)), clip) < 25


def test_fill_uses_trained_inbetweener(tmp_path):
    model = copy.deepcopy(weights.load(Inbetweener, torch.device("cpu")))
    model.output.weight.mul_(0.5)
    weights.save(model, path := tmp_path / "mine.safetensors", {})
    assert (fill_poses(BLOCKINGS["step"], weights=path) - fill_poses(BLOCKINGS["step"])).abs().max() > 1e-3


@pytest.mark.parametrize("seed", range(5))
def test_schedule_has_minimum_cost(seed):
    rng, count = np.random.default_rng(seed), 5
    feet = [
        footfalls.FootObservations(
            np.arange(count + 1) / 8,
            rng.normal(0, 0.05, (count + 1, 4)).cumsum(0),
            rng.uniform(0, 0.1, count + 1),
            rng.normal(0, 8, count),
            rng.random(2),
        )
        for _ in range(2)
    ]
    unsupported, costs = rng.uniform(0, 5, count), [footfalls.compute_phase_costs(foot) for foot in feet]

    def measure_cost(in_stance):
        total = unsupported[~in_stance.any(1)].sum()
        for mask, table in zip(in_stance.T, costs, strict=True):
            bounds = [0, *np.flatnonzero(np.diff(mask)) + 1, count]
            total += table[mask[bounds[:-1]].astype(int), bounds[:-1], bounds[1:]].sum()
        return total

    minimum = min(measure_cost(np.reshape(bits, (count, 2))) for bits in product([False, True], repeat=2 * count))
    assert measure_cost(footfalls.schedule_stances(feet, unsupported)) == pytest.approx(minimum)
