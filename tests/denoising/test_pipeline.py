"""The whole-take analysis and the pipeline around the prior. Distances are in centimetres."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.takes import measure_error_mm
from rigflow.demo.walk import make_walk
from rigflow.denoising.burst_filter import filter_bursts
from rigflow.geometry import kinematics, series, so3
from rigflow.motion import body
from rigflow.motion.canonical import PARTS, Motion
from rigflow.motion.clip import Clip, Skeleton
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.rigs import make_rig_clip
from tests.support.takes import add_jitter, make_noisy_walk, make_stair_walk


def measure_distances(clip, other):
    return (clip.world()[1] - other.world()[1]).norm(dim=-1)


def measure_jerk(clip):
    return clip.world()[1].diff(n=3, dim=0).norm(dim=-1).mean(1)


def get_notes(clip):
    return " ".join(rigflow.inspect(clip).notes)


def rotate_about_y(motion, angles):
    rotation, rotations = (
        so3.exp(torch.as_tensor(angles)[..., None] * torch.tensor([0, 1.0, 0])),
        motion.rotations.clone(),
    )
    rotations[:, 0] = rotation @ rotations[:, 0]
    displacements = motion.root.diff(dim=0, prepend=0 * motion.root[:1])
    return replace(motion, rotations=rotations, root=so3.rotate(rotation, displacements).cumsum(0))


def make_standing(seconds):
    """Return the walk's upper body on static legs."""
    motion = make_walk(seconds)
    motion.rotations[:, [0, *body.LOWER_BODY]] = torch.eye(3)
    return replace(motion, root=torch.tensor([0, 0.96, 0]).repeat(len(motion.root), 1))


@pytest.mark.parametrize("start", [0, 50, 119], ids=["at the start", "in mid-take", "at the end"])
@pytest.mark.parametrize("degrees", [0, 1.5])
def test_held_pose_stays_held(start, degrees):
    frames = torch.arange(165)
    frames -= (frames - start).clamp(0, 45)
    expected, take = (
        make_standard_clip(motion[frames], 30) for motion in (make_walk(4), add_jitter(make_walk(4), degrees))
    )
    cleaned = rigflow.clean(take)
    assert measure_distances(cleaned, expected).mean() < (1.2 if degrees else 0.05)
    assert not np.ptp(cleaned.world()[1][start : start + 46].numpy(), axis=0).any()
    assert "is held" in get_notes(take)


def test_brief_hold_is_kept_and_brief_stall_is_filled():
    frames = torch.arange(120)
    held, stalled = frames - (frames - 50).clamp(0, 4), torch.where((frames > 50) & (frames < 55), 50, frames)
    for source, expected_frames in ((held, held), (stalled, frames)):
        take, expected = (make_standard_clip(make_walk(4)[indices], 30) for indices in (source, expected_frames))
        assert measure_distances(rigflow.clean(take), expected).mean(1).max() < 1.5


def test_range_inside_long_hold_is_unchanged():
    take = make_standard_clip(make_walk(2)[torch.arange(400).clamp(max=59)], 30)
    assert np.array_equal(rigflow.clean(take, frames=(250, 260)).rotations, take.rotations)


def test_strength_0_keeps_gaps_and_lock_feet_warns_of_interpolation(caplog):
    take = make_standard_clip(make_walk(2), 30)
    take.rotations[20:30, take.skeleton.index("LeftArm")] = np.nan
    assert np.array_equal(rigflow.clean(take, strength=0).rotations, take.rotations, equal_nan=True)
    assert np.isfinite(rigflow.lock_feet(take).rotations).all()
    assert "gaps are interpolated linearly" in caplog.text


def test_stray_key_after_end_does_not_extend_walk():
    motion = make_walk(3)[torch.arange(120).clamp(max=89)]
    motion.rotations[90:, body.NAMES.index("Head")] @= so3.exp(torch.linspace(0, 0.5, 30)[:, None] * torch.eye(3)[1])
    take = make_standard_clip(motion, 30)
    assert measure_distances(rigflow.clean(take), take).max() < 0.5


@pytest.mark.parametrize("fps", [30, 120])
def test_stall_ending_in_jump_is_filled(fps):
    frames = torch.arange(4 * fps)
    frames[fps + 1 : fps + fps // 2] = fps
    expected, take = (make_standard_clip(motion, fps) for motion in (make_walk(4, fps), make_walk(4, fps)[frames]))
    assert measure_error_mm(rigflow.clean(take), expected) < 0.2 * measure_error_mm(take, expected)
    assert "stalls" in get_notes(take)


@pytest.mark.parametrize(("fps", "period"), [(30, 2), (30, 3), (60, 2), (60, 4), (60, 2.5), (120, 8)])
def test_repeated_frames_are_interpolated_and_true_rate_is_reported(fps, period):
    frames = ((torch.arange(4 * fps) // period) * period).ceil().long()
    expected, take = (make_standard_clip(motion, fps) for motion in (make_walk(4, fps), make_walk(4, fps)[frames]))
    assert measure_error_mm(rigflow.clean(take), expected) < 0.25 * measure_error_mm(take, expected)
    rate = float(get_notes(take).split("true rate is ")[1].split()[0])
    assert rate == pytest.approx(fps / period, rel=0.05)


def test_linearly_upsampled_take_is_smoothed():
    times = torch.arange(236) / 5
    slow, weight = add_jitter(make_walk(4, 12), 1), (times % 1)[:, None]
    before, after = slow[times.long()], slow[times.ceil().long()]
    rotations = so3.slerp(before.rotations, after.rotations, weight[..., None])
    take = make_standard_clip(replace(slow, rotations=rotations, root=before.root.lerp(after.root, weight)), 60)
    expected, cleaned = make_standard_clip(make_walk(4, 60)[:236], 60), rigflow.clean(take)
    assert "true rate is 12" in get_notes(take)
    assert measure_error_mm(cleaned, expected) < 0.8 * measure_error_mm(take, expected)
    assert measure_jerk(cleaned).mean() < 0.4 * measure_jerk(take).mean()


def test_keep_steps_cleans_samples_and_preserves_stepping():
    frames = torch.arange(120) // 2 * 2
    expected, take = (make_standard_clip(motion[frames], 30) for motion in (make_walk(4), add_jitter(make_walk(4))))
    cleaned = rigflow.clean(take, keep_steps=True)
    assert np.array_equal(cleaned.rotations[::2], cleaned.rotations[1::2])
    assert measure_error_mm(cleaned, expected) < 0.7 * measure_error_mm(take, expected)


def test_blocked_poses_are_unchanged():
    take = make_standard_clip(make_walk(4)[torch.arange(120) // 12 * 12], 30)
    assert measure_distances(rigflow.clean(take), take).max() < 0.01


@pytest.mark.parametrize("degrees", [0, 2])
@pytest.mark.parametrize("offset", [0, 3], ids=["same position", "far apart"])
def test_each_side_of_cut_is_cleaned_independently(degrees, offset):
    second = rotate_about_y(make_standing(2.5), 2.0)
    halves = [
        add_jitter(motion, degrees)
        for motion in (
            make_walk(2),
            replace(
                second, root=second.root + make_walk(2).root[-1] * torch.tensor([1, 0, 1]) + offset * torch.eye(3)[0]
            ),
        )
    ]
    take = make_standard_clip(Motion.concatenate(halves), 30)
    separately_cleaned = torch.cat([rigflow.clean(make_standard_clip(half, 30)).world()[1] for half in halves])
    assert (rigflow.clean(take).world()[1] - separately_cleaned).norm(dim=-1).mean() < (0.3 if degrees else 0.02)
    assert "cut before frame 60" in get_notes(take)


def test_root_step_is_kept_and_nearby_spike_is_removed():
    expected, take = make_standard_clip(make_walk(4), 30), make_standard_clip(add_jitter(make_walk(4), 1), 30)
    for clip in (expected, take):
        clip.translations[60:, 0, 0] += 170
    take.translations[70, 0, 2] += 300
    assert measure_distances(rigflow.clean(take), expected)[50:80].max() < 5
    assert "root steps at frame 60" in get_notes(take)


@pytest.mark.parametrize("value", [9999999, -9999, 1e30])
@pytest.mark.parametrize("frames", [slice(30, 31), slice(0, 3), slice(50, 62)])
def test_sentinel_value_is_treated_as_gap(value, frames):
    takes = [make_standard_clip(make_walk(4), 30) for _ in range(2)]
    takes[0].translations[frames, 0, 0], takes[1].translations[frames, 0, 0] = value, np.nan
    assert np.array_equal(*(rigflow.clean(take).translations for take in takes))


def test_root_dropout_to_origin_is_filled():
    expected, take = make_standard_clip(make_walk(5), 30), make_standard_clip(make_walk(5), 30)
    take.translations[100:115, 0] = 0
    assert measure_distances(rigflow.clean(take), expected).max() < 5


@pytest.mark.parametrize("yaw", [0, 0.8], ids=["straight", "turning"])
@pytest.mark.parametrize("fps", [20, 60])
def test_noisy_loop_stays_closed_and_smooth_across_seam(yaw, fps):
    period = round(1.15 * fps)
    expected, noisy = make_walk(2, fps)[: period + 1], add_jitter(make_walk(2, fps)[: period + 1], 1.5)
    noisy.rotations[-1], noisy.root[-1] = noisy.rotations[0], noisy.root[0] + expected.root[-1] - expected.root[0]
    expected, take = (
        make_rig_clip(rotate_about_y(m, torch.linspace(0, yaw, period + 1)), "cmu", fps=fps) for m in (expected, noisy)
    )
    cleaned = rigflow.clean(take)
    assert np.abs(np.abs((cleaned.rotations[0, 1:] * cleaned.rotations[-1, 1:]).sum(-1)) - 1).max() < 1e-6
    assert measure_error_mm(cleaned, expected) < 0.75 * measure_error_mm(take, expected)
    local = so3.from_wxyz(torch.tensor(cleaned.rotations[:-1, 1:]))
    accelerations = (local.roll(1, 0) - 2 * local + local.roll(-1, 0)).flatten(1).norm(dim=1)
    assert accelerations[0] < 1.2 * accelerations[1:].max()
    assert "closed loop" in get_notes(take)


@pytest.mark.parametrize("angles", [(0.9, 2.4, 4.0), (3.0, 0, -1.5), (0, 0, 2.0)])
@pytest.mark.parametrize("variation", [0, 0.5], ids=["steady", "changing"])
def test_spine_rolls_do_not_displace_joints(angles, variation):
    motion, rolls = make_walk(4), torch.zeros(120, body.COUNT, 3)
    motion.offsets[body.CLAVICLES, 0], motion.offsets[[arm[0] for arm in body.ARMS], 0] = 0, torch.tensor([0.17, -0.17])
    rolls[:, body.SPINE, 1] = (
        torch.tensor(angles) + variation * (torch.arange(120)[:, None] / 9 + torch.arange(3)).sin()
    )
    take = make_standard_clip(
        replace(motion, rotations=kinematics.rotate_bones(motion.rotations, so3.exp(rolls), body.PARENTS)), 30
    )
    assert measure_distances(take, make_standard_clip(motion, 30)).max() < 0.01
    assert measure_distances(rigflow.clean(take), take).max() < 1
    assert "rolled" in get_notes(take)


@pytest.mark.parametrize(
    "heights",
    [0.1 * torch.arange(180) / 30, -0.5 * torch.arange(180) / 30, 0.1 * (torch.arange(180) / 19).sin()],
    ids=["lift", "descent", "boat"],
)
@pytest.mark.parametrize("degrees", [0, 1])
def test_moving_floor_is_kept(heights, degrees):
    motion = make_standing(6)
    motion.root[:, 1] += heights
    expected, take = make_standard_clip(motion, 30), make_standard_clip(add_jitter(motion, degrees), 30)
    assert measure_distances(rigflow.clean(take), expected)[:, 0].max() < 3
    assert "floor moves" in get_notes(take)


def test_stairs_and_drift_are_not_detected_as_moving_floor():
    drift = series.gaussian_filter(torch.randn(180, 3, generator=torch.Generator().manual_seed(0)), 8) * 0.3
    for motion in (make_stair_walk(6, 0.17), replace(make_standing(6), root=make_standing(6).root + drift)):
        assert "floor" not in get_notes(make_standard_clip(motion, 30))


@pytest.mark.parametrize(("fps", "hertz"), [(24, 8.3), (30, 12), (120, 25)])
def test_sensor_buzz_is_removed(fps, hertz):
    motion, seconds = make_walk(5, fps), torch.arange(5 * fps)[:, None, None] / fps
    phases = 6 * torch.rand(body.COUNT, 3, generator=torch.Generator().manual_seed(0))
    buzz = 0.02 * (1 + 0.3 * seconds.sin()) * (2 * torch.pi * hertz * seconds + phases).sin()
    expected, take = (
        make_standard_clip(m, fps) for m in (motion, replace(motion, rotations=motion.rotations @ so3.exp(buzz)))
    )
    assert measure_error_mm(rigflow.clean(take), expected) < 0.2 * measure_error_mm(take, expected)
    assert f"{hertz:.1f}" in get_notes(take)


@pytest.mark.parametrize("fps", [30, 60])
def test_clock_jitter_is_retimed(fps):
    fine, delays = make_walk(5, 600), np.random.default_rng(0).normal(0, 0.008, 4 * fps)
    frames = 30 + torch.arange(4 * fps) * 600 // fps
    expected, take = (make_standard_clip(fine[frames + torch.tensor(600 * d).round().long()], fps) for d in (0, delays))
    assert measure_error_mm(rigflow.clean(take), expected) < 0.5 * measure_error_mm(take, expected)
    assert float(get_notes(take).split("about ")[1].split()[0]) == pytest.approx(8, rel=0.6)


@pytest.mark.parametrize("fps", [30, 120])
def test_marker_swap_offset_is_removed(fps):
    motion = make_walk(4, fps)
    motion.rotations[fps : 2 * fps, body.ARMS[0][0]] @= so3.exp(torch.tensor([0.1, 0.1, 0.15]))
    expected, take = make_standard_clip(make_walk(4, fps), fps), make_standard_clip(motion, fps)
    assert measure_error_mm(rigflow.clean(take), expected) < 0.15 * measure_error_mm(take, expected)


def test_clean_joints_keep_their_keys_beside_noisy_ones():
    motion, arms = make_walk(5), body.ARMS[0] + body.ARMS[1]
    motion.rotations[:, arms] = add_jitter(motion).rotations[:, arms]
    take, names = make_standard_clip(motion, 30), [body.NAMES[joint] for joint in body.LOWER_BODY]
    legs, noise = [take.skeleton.index(name) for name in names], rigflow.inspect(take).noise
    assert np.array_equal(rigflow.clean(take).rotations[:, legs], take.rotations[:, legs])
    assert noise["LeftArm"] == pytest.approx(2, rel=0.15)
    assert max(noise[name] for name in names) < 0.15


def test_faint_noise_is_removed_from_every_joint():
    expected, take = make_standard_clip(make_walk(5), 30), make_standard_clip(add_jitter(make_walk(5), 0.25), 30)
    cleaned = rigflow.clean(take)
    assert (cleaned.rotations != take.rotations).any(-1).mean(0).min() > 0.9
    assert measure_error_mm(cleaned, expected) < 0.7 * measure_error_mm(take, expected)


def test_jump_height_is_kept_under_pelvis_sensor_shake():
    motion, time = make_standing(5), (torch.arange(150) - 30) % 40
    flight = (torch.arange(150) >= 30) * (0.5 * 9.81 / 900 * time * (14 - time)).clamp(min=0)
    motion.root[:, 1] += series.gaussian_filter(flight, 1)
    shake = series.gaussian_filter(((time == 2) | (time == 12)) * (torch.arange(150) >= 30) * 2.0, 1)[:, None]
    errors = torch.zeros(150, body.COUNT, 3)
    errors[:, 0] = shake * torch.eye(3)[0]
    rotations = kinematics.rotate_bones(motion.rotations, so3.exp(errors), body.PARENTS)
    take = make_standard_clip(
        replace(motion, rotations=rotations, root=motion.root + 0.1 * shake * torch.eye(3)[2]), 30
    )
    assert "floor" not in get_notes(take)
    heights = rigflow.clean(take).translations[30:, 0, 1].reshape(3, 40) - 96
    assert (heights.max(1) > 85 * float(flight.max())).all()
    assert np.abs(heights.argmax(1) - 7).max() <= 1
    assert np.abs(heights[:, 20:34]).max() < 3


@pytest.mark.parametrize("fps", [30, 60])
def test_short_sliding_dodge_keeps_its_root_motion(fps):
    motion = make_walk(0.5, fps)
    motion.root[:, 2] += 0.3 * torch.linspace(0, torch.pi, len(motion.root)).cos()
    take = make_standard_clip(motion, fps)
    assert np.allclose(rigflow.clean(take).translations, take.translations, atol=1e-3)


def test_result_is_nearly_invariant_to_mirroring_and_start_frame():
    motion = make_noisy_walk(12)
    mirrored = motion.mirror()
    take, other = make_standard_clip(motion, 30), make_standard_clip(mirrored, 30)
    cleaned, sides = rigflow.clean(take), [take.skeleton.index(body.mirror_name(name)) for name in take.skeleton.names]
    assert (rigflow.clean(other).world()[1][:, sides] * body.FLIP - cleaned.world()[1]).norm(dim=-1).mean() < 0.6
    assert measure_distances(rigflow.clean(take[2:]), cleaned[2:]).mean() < 0.2


def test_clean_accepts_1000_fps_and_rejects_5_fps():
    expected, take = (
        make_standard_clip(make_walk(3, 1000), 1000),
        make_standard_clip(add_jitter(make_walk(3, 1000), 1), 1000),
    )
    assert measure_error_mm(rigflow.clean(take), expected) < 0.2 * measure_error_mm(take, expected)
    with pytest.raises(rigflow.RigFlowError, match="5 fps, and cleaning needs 8 or more"):
        rigflow.clean(make_standard_clip(make_walk(4, 5), 5))


def test_root_noise_is_removed_far_from_origin():
    expected, take = make_standard_clip(make_walk(4), 30), make_standard_clip(add_jitter(make_walk(4)), 30)
    take.translations[:, 0, 0] += 1e6
    before, after = (
        clip.translations[:, 0] - [1e6, 0, 0] - expected.translations[:, 0] for clip in (take, rigflow.clean(take))
    )
    assert np.linalg.norm(after, axis=1).mean() < 0.6 * np.linalg.norm(before, axis=1).mean()


def test_leg_gap_error_is_continuous_in_gap_length():
    expected, errors = make_standard_clip(make_walk(12), 30), []
    leg = [expected.skeleton.index(body.NAMES[joint]) for joint in body.LEGS[0]]
    for length in (58, 62, 130, 280):
        take = make_standard_clip(make_walk(12), 30)
        take.rotations[40 : 40 + length, leg] = np.nan
        errors.append(float(measure_distances(rigflow.clean(take), expected)[40 : 40 + length, leg[2]].mean()))
    assert errors[1] < 1.2 * errors[0]
    assert max(errors) < 15


def test_legless_skeleton_is_cleaned_with_bone_map():
    def remove_legs(clip):
        skeleton, legs = clip.skeleton, [body.NAMES[joint] for joint in body.LOWER_BODY]
        kept = [bone for bone, name in enumerate(skeleton.names) if name not in legs]
        parents = (-1, *(kept.index(skeleton.parents[bone]) for bone in kept[1:]))
        names = tuple(skeleton.names[bone] for bone in kept)
        upper = Skeleton(names, parents, skeleton.rest_rotations[kept], skeleton.rest_translations[kept])
        return Clip(upper, clip.rotations[:, kept], clip.translations[:, kept], clip.fps)

    expected, take = (remove_legs(make_standard_clip(motion, 30)) for motion in (make_walk(4), make_noisy_walk()))
    bone_map = {name: name for name in take.skeleton.names}
    assert measure_error_mm(rigflow.clean(take, bone_map=bone_map), expected) < 0.55 * measure_error_mm(take, expected)
    assert measure_error_mm(rigflow.clean(expected, bone_map=bone_map), expected) < 1
    assert measure_error_mm(rigflow.lock_feet(expected, bone_map=bone_map), expected) < 0.01
    inspection = rigflow.inspect(take, bone_map=bone_map)
    assert (inspection.units, inspection.up_axis, inspection.contacts) == ("centimetres", "+Y", [])
    posed = rigflow.pose(expected, targets={"LeftHand": (30, 140, 20)}, bone_map=bone_map)
    assert posed.world()[1][0, take.skeleton.index("LeftHand")].tolist() == pytest.approx([30, 140, 20], abs=1)


@pytest.mark.parametrize("fps", [30, 60])
def test_sensors_with_lost_packets_are_interpolated(fps):
    expected, frames = make_walk(4, fps), torch.arange(4 * fps)[:, None]
    source = (frames - (frames + torch.arange(body.COUNT)) % (fps // 10)).clamp(min=0)
    take = replace(expected, rotations=expected.rotations[source, torch.arange(body.COUNT)])
    take, expected = (make_standard_clip(motion, fps) for motion in (take, expected))
    assert measure_error_mm(rigflow.clean(take), expected) < 0.25 * measure_error_mm(take, expected)
    assert "often repeat a sample" in get_notes(take)


def test_swapped_frames_are_reordered():
    frames = np.arange(120)
    frames[[20, 21, 50, 51, 90, 91]] = 21, 20, 51, 50, 91, 90
    expected = make_standard_clip(make_walk(4), 30)
    assert measure_distances(rigflow.clean(expected[frames]), expected).max() < 0.3
    assert "Frames 20 to 21, 50 to 51, 90 to 91 arrived in the wrong order" in get_notes(expected[frames])


def test_alternating_sources_are_averaged():
    expected, generator = make_walk(4), torch.Generator().manual_seed(0)
    offsets = 0.02 * torch.randn(body.COUNT, 3, generator=generator) * (-1) ** torch.arange(120)[:, None, None]
    take = make_standard_clip(replace(expected, rotations=expected.rotations @ so3.exp(offsets)), 30)
    assert measure_error_mm(rigflow.clean(take), make_standard_clip(expected, 30)) < 1
    assert "ring at 15.0" in get_notes(take)


def test_twist_redistributed_along_spine_leaves_hands_on_their_path():
    motion = make_walk(4)
    twist = so3.exp(torch.tensor([0, 0.4, 0]) * ((torch.arange(120) - 60).abs() < 15)[:, None])
    motion.rotations[:, body.SPINE[0]] @= twist
    motion.rotations[:, body.SPINE[1]] = twist.mT @ motion.rotations[:, body.SPINE[1]]
    take = make_standard_clip(motion, 30)
    assert measure_distances(rigflow.clean(take), take).max() < 2


@pytest.mark.parametrize(("has_bursts", "is_filtered"), [(True, True), (False, False)])
def test_burst_filter_removes_leftover_noise_only_if_it_comes_in_bursts(has_bursts, is_filtered):
    expected = make_walk(4).windows(torch.arange(120)[None])
    envelope = (torch.arange(120) % 20 < 6) if has_bursts else torch.ones(120)
    noise = 0.03 * torch.randn(1, 120, PARTS, 3, generator=torch.Generator().manual_seed(0)) * envelope[:, None, None]
    observed, cleaned = (expected.apply_tangent(scale * noise) for scale in (1, 0.5))
    filtered = filter_bursts(observed, cleaned, -0.5 * noise, torch.zeros(1, 120, PARTS, dtype=torch.bool))
    before, after = (expected.compute_tangent(motion).square().mean() for motion in (cleaned, filtered))
    assert after < 0.6 * before if is_filtered else after == before


def test_stale_frames_are_interpolated():
    frames = np.arange(120)
    frames[[20, 50, 90]] -= 7
    expected = make_standard_clip(make_walk(4), 30)
    assert measure_distances(rigflow.clean(expected[frames]), expected).max() < 1.5
    assert "Frames 20, 50, 90 disagree" in get_notes(expected[frames])


def test_periodic_glitches_are_not_taken_for_a_slower_trackers_samples():
    motion = make_walk(2, 120)
    expected = make_standard_clip(make_walk(2, 120), 60)
    motion.rotations[5::12] @= so3.exp(0.05 * torch.randn(body.COUNT, 3, generator=torch.Generator().manual_seed(0)))
    assert measure_error_mm(rigflow.clean(make_standard_clip(motion, 60)), expected) < 1
