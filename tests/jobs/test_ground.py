import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rigflow
from rigflow import RigFlowError
from rigflow.demo.walk import make_walk
from rigflow.denoising.analysis.floor import keep_above_floor
from rigflow.geometry import so3
from rigflow.mapping.soles import find_soles
from rigflow.mapping.take import prepare_take
from rigflow.motion import body
from rigflow.motion.mass import compute_centre_of_mass
from rigflow.motion.mesh import SkinnedMesh
from rigflow.motion.standard_skeleton import make_standard_clip, make_standard_motion
from tests.support.ground import pin_motion, raise_motion, tilt_motion
from tests.support.rigs import get_body_positions, make_rig_clip
from tests.support.takes import add_jitter, make_crawl, make_stair_walk

WALK = make_walk(6)


def ground(motion, fps=30, **options):
    take = prepare_take(make_standard_clip(motion, fps))
    return take.convert_to_body(rigflow.align_to_ground(take.clip, **options))


def measure_height_error_mm(result, expected):
    return 1000 * float((result.positions - expected.positions)[..., 1].abs().mean())


def pose_legs(knee_angles):
    """Return a body whose flat feet stay at the origin as its knees bend by `knee_angles` (frames,)."""
    rotations, half = (
        torch.eye(3).repeat(len(knee_angles), body.COUNT, 1, 1),
        knee_angles[:, None] * torch.eye(3)[0] / 2,
    )
    for thigh, shin, foot in body.LEGS:
        rotations[:, thigh], rotations[:, shin], rotations[:, foot] = so3.exp(-half), so3.exp(2 * half), so3.exp(-half)
    motion = make_standard_motion(rotations, torch.zeros(len(knee_angles), 3))
    return replace(motion, root=torch.tensor([0, 0.08, 0]) - motion.positions[:, body.FEET[:2]].mean(1))


def make_jump():
    """Return a jump of 12 frames from a crouch, whose legs extend and yield at about the speed of its flight."""
    dip = torch.tensor([0.0] * 15 + [0.01, 0.03, 0.07, 0.12, 0.17, 0.21, 0.23, 0.23, 0.21, 0.175, 0.125, 0.065])
    standing = pose_legs(2 * (0.995 - torch.cat([dip, torch.zeros(13), dip.flip(0)]) / body.LEG_METRES).acos())
    times = (torch.arange(len(standing.root)) - len(dip)) / 30
    return raise_motion(standing, (0.5 * 9.81 * times * (0.4 - times)).relu())


def make_seated():
    rotations = torch.eye(3).repeat(120, body.COUNT, 1, 1)
    for thigh, shin, _ in body.LEGS:
        rotations[:, thigh], rotations[:, shin] = so3.exp(torch.tensor([[-1.5, 0, 0], [1.5, 0, 0]]))
    rotations[:, body.SPINE[0]] = so3.exp(0.2 * (torch.arange(120)[:, None] / 15).sin() * torch.eye(3)[0])
    motion = make_standard_motion(rotations, torch.zeros(120, 3))
    return raise_motion(motion, 0.08 - motion.positions[:, body.FEET[0], 1])


def make_handstand():
    rotations = torch.eye(3).repeat(90, body.COUNT, 1, 1)
    rotations[:, 0] = so3.exp(torch.tensor([3.1, 0, 0]))
    for sign, arm, leg in zip((1, -1), body.ARMS, body.LEGS, strict=True):
        rotations[:, arm[0]] = so3.exp(torch.tensor([0, 0, 1.5 * sign]))
        rotations[:, leg[0]] = so3.exp(0.4 * sign * (torch.arange(90)[:, None] / 12).sin() * torch.eye(3)[0])
    motion = make_standard_motion(rotations, torch.zeros(90, 3))
    return raise_motion(motion, 0.035 - motion.positions[:, body.ARMS[0][2], 1])


@pytest.mark.parametrize("fps", [24, 120])
def test_grounded_take_is_unchanged(fps):
    clip = make_standard_clip(make_walk(4, fps), fps)
    result = rigflow.align_to_ground(clip)
    assert np.array_equal(result.rotations, clip.rotations)
    assert np.array_equal(result.translations, clip.translations)


@settings(max_examples=6)
@given(st.floats(-1, 1), st.floats(2, 12), st.floats(0, 6.28), st.sampled_from([-0.3, 0, 0.3]))
def test_offset_tilt_and_drift_are_removed(offset, degrees, heading, drift):
    drifts = offset + drift * (torch.arange(180) / 100).sin()
    assert measure_height_error_mm(ground(raise_motion(tilt_motion(WALK, degrees, heading), drifts)), WALK) < 10


def test_tilt_that_drifts_is_removed():
    walk = make_walk(20)
    result = ground(tilt_motion(walk, torch.linspace(-7, 7, 600), heading=1))
    assert measure_height_error_mm(result, walk) < 8
    assert so3.angle(result.rotations[:, 0], walk.rotations[:, 0]).rad2deg().mean() < 2


def test_noise_is_not_mistaken_for_tilt_or_drift():
    noisy = add_jitter(WALK)
    assert (ground(raise_motion(noisy, -1.0)).root - noisy.root).std(0).max() < 0.002


@pytest.mark.parametrize(
    "motion",
    [make_stair_walk(6, 0.1), make_stair_walk(6, -0.1), make_crawl(4), make_jump(), make_seated(), make_handstand()],
    ids=["up", "down", "crawl", "jump", "seated", "handstand"],
)
def test_heights_above_floor_are_kept(motion):
    result = ground(raise_motion(motion, 0.23))
    assert (result.positions - motion.positions).std((0, 1)).max() < 0.002
    assert 0 <= result.positions[..., 1].min() < 0.05


def make_jump_in_place(fps, drop=0.0):
    """Return a body that stands for 1.5 s, flies for 1 s, and stands `drop` metres lower."""
    times = (torch.arange(4 * fps) / fps - 1.5).clamp(0, 1)
    return raise_motion(pose_legs(torch.full((4 * fps,), 0.2)), (0.5 * 9.81 * times + drop) * (1 - times))


def make_lean():
    """Return a stationary body that a badly calibrated skeleton makes lean by 8 degrees, on unsteady feet."""
    standing = pose_legs(torch.full((600,), 0.2))
    return raise_motion(tilt_motion(standing, 8.0, 1.57), 0.005 * (torch.arange(600) / 3).sin())


def make_swing():
    """Return a body that stands, and then swings from a raised hand with bent knees."""
    times = (torch.arange(240) / 30 - 2).relu()
    rotations = pose_legs(0 * times).rotations
    rotations[:, body.ARMS[0][0]] = so3.exp(torch.tensor([0, 0, 1.5]))
    grip = replace(pose_legs(0 * times), rotations=rotations).positions[0, body.ARMS[0][2]]
    rotations[:, 0] = so3.exp(0.4 * (2.5 * times).sin()[:, None] * torch.eye(3)[0])
    rotations[:, [leg[1] for leg in body.LEGS]] = so3.exp((2 * times).clamp(max=1)[:, None, None] * torch.eye(3)[0])
    motion = make_standard_motion(rotations, torch.zeros(240, 3))
    return replace(motion, root=grip - motion.positions[:, body.ARMS[0][2]])


@pytest.mark.parametrize(
    ("motion", "fps"),
    [(make_jump_in_place(10, drop=2.0), 10), (make_swing(), 30), (make_lean(), 30)],
    ids=["hard landing", "hanging", "leaning"],
)
def test_correction_without_evidence_from_contacts_is_not_applied(motion, fps):
    assert (ground(motion, fps).positions - motion.positions).std((0, 1)).max() < 0.002


def test_vertical_discontinuity_is_removed():
    assert measure_height_error_mm(ground(raise_motion(WALK, 0.8 * (torch.arange(180) > 90))), WALK) < 10


def test_large_tilt_of_stationary_body_is_removed():
    standing = pose_legs(torch.full((300,), 0.2))
    result = ground(tilt_motion(standing, 15.0, 1.57))
    assert so3.angle(result.rotations[:, 0], standing.rotations[:, 0]).rad2deg().max() < 5


def test_drift_during_flight_is_not_mistaken_for_step():
    leap = raise_motion(make_jump_in_place(30), 0.012 * (torch.arange(120) / 1.5).sin())
    assert measure_height_error_mm(ground(raise_motion(leap, 0.15 * (torch.arange(120) / 22 - 2.7).sin())), leap) < 25


def test_ramp_is_kept_and_can_be_levelled(caplog):
    ramp = make_stair_walk(6, 0.065)
    with caplog.at_level(logging.INFO, "rigflow"):
        assert (ground(ramp).root - ramp.root).std(0).max() < 0.002
    assert "Assumed a ramp" in caplog.text and "set tilt to fix" in caplog.text
    assert ground(ramp, tilt="fix").root[:, 1].std() < 0.03


def test_tilt_and_drift_can_be_kept():
    tilted, rising = tilt_motion(WALK, -5.0), raise_motion(WALK, 0.15 * (torch.arange(180) / 25).sin())
    assert (ground(tilted, tilt="keep").root - tilted.root).std(0).max() < 0.002
    assert (ground(rising, drift="keep").root - rising.root).std(0).max() < 0.002


@pytest.mark.parametrize(
    "damaged",
    [pin_motion(WALK), pin_motion(WALK, True), replace(WALK, root=WALK.root * torch.tensor([1.3, 1, 1.3]))],
    ids=["pinned", "pinned height", "scaled"],
)
def test_path_is_rebuilt_from_feet(damaged):
    result = ground(damaged)
    assert (result.root - WALK.root).norm(dim=1).max() < 0.03 * (WALK.root[-1] - WALK.root[0]).norm()
    assert measure_height_error_mm(result, WALK) < 5
    assert (ground(damaged, path="keep").root - damaged.root)[:, ::2].abs().max() < 1e-5


def test_pinned_jump_follows_parabola():
    jump = make_jump()
    result = ground(pin_motion(jump, True))
    assert abs(result.root[:, 1].max() - jump.root[:, 1].max()) < 0.04
    accelerations = compute_centre_of_mass(result.positions)[29:38, 1].diff(2) * 30**2
    assert (accelerations + 9.81).abs().max() < 0.3


def test_closed_loop_stays_closed_as_it_gains_path():
    cycle = pin_motion(make_walk(1.2, 30 / 1.15)[:31])
    cycle.rotations[:, 0] = so3.exp(torch.linspace(0, -1.1 / 9, 31)[:, None] * torch.eye(3)[1]) @ cycle.rotations[:, 0]
    cycle.rotations[-1], cycle.root[-1] = cycle.rotations[0], cycle.root[0]
    result = ground(raise_motion(cycle, -0.5), 30 / 1.15)
    assert torch.allclose(result.rotations[0], result.rotations[-1], atol=1e-5)
    assert (result.root[-1] - result.root[0]).tolist() == pytest.approx([0, 0, 1.1], abs=0.06)
    assert abs(result.root[-1, 1] - result.root[0, 1]) < 1e-5


def test_limb_below_floor_is_lifted_without_moving_body():
    crawl = make_crawl(4)
    bend = 0.5 * (-(((torch.arange(120) - 60) / 6) ** 2)).exp()
    crawl.rotations[:, body.LEGS[0][1]] @= so3.exp(-bend[:, None] * torch.eye(3)[0])
    assert crawl.positions[..., 1].min() < -0.1
    result = ground(crawl)
    assert result.positions[..., 1].min() > -0.002
    assert (result.root - crawl.root).std(0).max() < 0.003


@pytest.mark.parametrize(("family", "unit", "z_up"), [("cmu", 17.0, False), ("unreal5", 1.0, True)])
def test_any_rig_is_grounded_in_its_own_units_and_axes(family, unit, z_up):
    damaged = pin_motion(raise_motion(tilt_motion(WALK, 4.0, 1.5), -0.7))
    result = rigflow.align_to_ground(make_rig_clip(damaged, family, unit=unit, z_up=z_up), start_height=2 * unit)
    positions = get_body_positions(result, family, unit, z_up)
    assert (positions[:, 0, 1] - 2 - WALK.root[:, 1]).abs().max() < 0.02


@pytest.mark.parametrize("frame_count", [1, 3, 6, 9])
def test_shortest_takes_are_put_on_floor(frame_count):
    assert 0 <= ground(raise_motion(WALK[:frame_count], -0.5)).positions[..., 1].min() < 0.04


def test_gaps_stay_gaps():
    clip = make_standard_clip(raise_motion(WALK, 0.5), 30)
    clip.rotations[50:55, 3] = clip.translations[70:72, 0] = np.nan
    result = rigflow.align_to_ground(clip)
    assert np.array_equal(np.isnan(result.rotations), np.isnan(clip.rotations))
    assert np.array_equal(np.isnan(result.translations), np.isnan(clip.translations))


def test_soles_come_from_mesh_or_else_from_rest_pose():
    binding = prepare_take(make_standard_clip(WALK, 30)).binding
    assert find_soles(binding).offsets[:, 1].tolist() == pytest.approx([-0.08] * 2 + [-0.02] * 4, abs=1e-3)
    vertices = np.array([[x, -3, z] for x in (9, -9) for z in (-6, 20)], np.float32)
    bones = np.repeat([binding.bones[joint] for joint in body.FEET[:2]], 2)[:, None]
    soles = find_soles(binding, SkinnedMesh(vertices, np.zeros((0, 3), int), bones, np.ones((4, 1), np.float32)))
    expected = torch.tensor([[0, -0.11, -0.06], [0, -0.05, 0], [0, -0.05, 0.07]])
    assert torch.allclose(soles.offsets[::2], expected, atol=2e-3)


@pytest.mark.parametrize(
    ("motion", "words"),
    [
        (raise_motion(WALK, -1.0), "is sunk by 1"),
        (raise_motion(WALK, 0.23), "is floating by 23 cm"),
        (tilt_motion(WALK, 5.0), "is tilted by"),
        (pin_motion(WALK), "has pinned hips"),
    ],
)
def test_inspect_notices_what_ground_fixes(motion, words):
    assert any(words in note for note in rigflow.inspect(make_standard_clip(motion[:90], 30)).notes)


def test_cleaning_does_not_push_body_through_floor():
    sunk = raise_motion(WALK, -0.06 * (-(((torch.arange(180) - 90) / 10) ** 2)).exp())
    result = keep_above_floor(WALK, sunk, 30)
    assert result.positions[..., 1].min() > WALK.positions[..., 1].min() - 0.011
    assert keep_above_floor(WALK, WALK, 30) is WALK


def test_invalid_choice_is_rejected():
    with pytest.raises(RigFlowError, match="tilt is 'level'; use one of auto, fix, keep"):
        ground(WALK, tilt="level")
