from dataclasses import replace

import numpy as np
import pytest
import torch

import rigflow
from rigflow import RigFlowError
from rigflow.demo.takes import measure_error_mm
from rigflow.demo.walk import make_walk
from rigflow.geometry import series, so3
from rigflow.mapping.take import prepare_take
from rigflow.models import devices
from rigflow.motion import body
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.rigs import add_bone, make_rig_clip
from tests.support.takes import add_jitter, add_pop, make_noisy_walk


def make_clips(corrupt, seconds=4, fps=30):
    ground_truth = make_walk(seconds, fps)
    return make_standard_clip(ground_truth, fps), make_standard_clip(corrupt(ground_truth), fps)


def measure_distances(clip, ground_truth):
    """Centimetres, (frames, bones)."""
    return (clip.world()[1] - ground_truth.world()[1]).norm(dim=-1)


def add_flip(motion):
    rotations, rotation = motion.rotations.clone(), so3.exp(torch.tensor([0, torch.pi, 0]))
    thigh, shin, _ = body.LEGS[0]
    rotations[50:58, thigh] @= rotation
    rotations[50:58, shin] = rotation.T @ rotations[50:58, shin]
    return replace(motion, rotations=rotations)


def add_freeze(motion):
    rotations = motion.rotations.clone()
    rotations[50:66, body.LEGS[1]] = rotations[49, body.LEGS[1]]
    return replace(motion, rotations=rotations)


def add_swap(motion):
    rotations, legs = motion.rotations.clone(), body.LEGS[0] + body.LEGS[1]
    rotations[48:54, legs] = motion.mirror().rotations[48:54, legs]
    return replace(motion, rotations=rotations)


def add_drift(motion):
    drift = series.blur(torch.randn(1, len(motion.root), 3, generator=torch.Generator().manual_seed(0)), 7)[0]
    return replace(motion, root=motion.root + drift * torch.tensor([0.2, 0.04, 0.2]))


@pytest.mark.parametrize(
    ("corrupt", "max_error_ratio"),
    [(add_jitter, 0.4), (add_pop, 0.2), (add_freeze, 0.5), (add_swap, 0.3), (add_drift, 0.7)],
)
def test_each_fault_is_repaired(corrupt, max_error_ratio):
    ground_truth, noisy = make_clips(corrupt)
    assert measure_error_mm(rigflow.clean(noisy), ground_truth) < max_error_ratio * measure_error_mm(
        noisy, ground_truth
    )


def test_drift_is_repaired_at_the_root_and_the_arms_keep_their_keys():
    _, noisy = make_clips(add_drift)
    arms = [noisy.skeleton.index(name) for name in noisy.skeleton.names if "Arm" in name]
    assert np.array_equal(rigflow.clean(noisy).rotations[:, arms], noisy.rotations[:, arms])


def test_a_flip_that_moves_no_joint_is_reverted():
    ground_truth, noisy = make_clips(add_flip)
    assert so3.angle(rigflow.clean(noisy).world()[0], ground_truth.world()[0]).rad2deg().max() < 20


@pytest.mark.parametrize(
    ("fps", "max_error_ratio"), [(12, 0.8), (24, 0.45), (50, 0.35), (60, 0.35), (100, 0.3), (120, 0.3)]
)
def test_every_rate_is_cleaned_and_clean_input_is_left_alone(fps, max_error_ratio):
    ground_truth, noisy = make_clips(add_jitter, 3.1, fps)
    assert measure_error_mm(rigflow.clean(noisy), ground_truth) < max_error_ratio * measure_error_mm(
        noisy, ground_truth
    )
    assert measure_error_mm(rigflow.clean(ground_truth), ground_truth) < 2


@pytest.mark.parametrize("fps", [30, 120])
def test_a_sharp_hit_stays_far_sharper_than_a_filter_leaves_it(fps):
    """The forearm speeds up for a fifth of a second and stops dead. A 4 Hz Butterworth keeps 0.24 of that stop."""
    motion, elbow = make_walk(4, fps), body.ARMS[1][1]
    seconds = torch.arange(4 * fps) / fps
    bend = (
        1.3 * ((seconds - 1).clamp(0, 0.5) / 0.5 * torch.pi / 2).sin() ** 2 - 1.3 * ((seconds - 2) * 5).clamp(0, 1) ** 2
    )
    motion.rotations[:, elbow] @= so3.exp(bend[:, None] * torch.tensor([0, 1.0, 0]))
    ground_truth = make_standard_clip(motion, fps)

    def stop(clip):
        """How much the elbow slows, from the thirtieth of a second before the hit to the one after."""
        rotations = clip.local(clip.skeleton.index("RightForeArm"))[round(2.2 * fps) + fps // 30 * torch.arange(-1, 2)]
        return -so3.angle(rotations[1:], rotations[:-1]).diff()

    assert stop(rigflow.clean(ground_truth)) > 0.6 * stop(ground_truth)
    assert stop(rigflow.clean(make_standard_clip(add_jitter(motion, 0.5), fps))) > 0.4 * stop(ground_truth)


@pytest.mark.parametrize("fps", [60, 120])
def test_detail_above_the_priors_rate_is_kept(fps):
    """A hand that rings at 20 Hz after a blow, which 30 frames a second cannot hold."""
    motion, since = make_walk(4, fps), (torch.arange(4 * fps) / fps - 2).clamp(min=0)
    ring = 0.06 * (2 * torch.pi * 20 * since).sin() * (-since / 0.3).exp()
    motion.rotations[:, body.ARMS[0][2]] @= so3.exp(ring[:, None] * torch.tensor([0, 0, 1.0]))
    ground_truth = make_standard_clip(motion, fps)
    hand = ground_truth.skeleton.index("LeftHand")
    assert so3.angle(rigflow.clean(ground_truth).local(hand), ground_truth.local(hand)).norm() < 0.4 * ring.norm()


def test_real_clean_captures_move_only_near_discontinuities(real_clips):
    means = []
    for path in real_clips:
        take = prepare_take(rigflow.load(path))
        cleaned = take.convert_to_body(rigflow.clean(take.original))
        millimetres = 1000 * (cleaned.positions - take.motion.positions).norm(dim=-1)
        means.append(millimetres.mean())
        if millimetres.max() > 50:  # one capture's solver makes the spine jump, and jump back a second later
            frame, radius = int(millimetres.amax(1).argmax()), round(take.clip.fps / 2)
            spine = take.motion.rotations[max(frame - radius, 0) : frame + radius, body.SPINE]
            assert so3.angle(spine[1:], spine[:-1]).diff(dim=0).rad2deg().max() > 10, path
    assert np.mean(means) < 0.5
    assert np.median(means) < 0.1


def test_windows_leave_no_seams():
    ground_truth, noisy = make_clips(add_jitter, 40)
    error = rigflow.clean(noisy).world()[1] - ground_truth.world()[1]
    acceleration = error.diff(n=2, dim=0).norm(dim=-1).mean(1)[5:-5]
    assert acceleration.max() < 4 * acceleration.median()


def test_the_result_is_the_same_wherever_the_take_is_put():
    motion, rotation = make_noisy_walk(), so3.exp(torch.tensor([0, 2.0, 0]))
    rotations = motion.rotations.clone()
    rotations[:, 0] = rotation @ rotations[:, 0]
    moved = replace(motion, rotations=rotations, root=motion.root @ rotation.T + torch.tensor([300.0, 0, -200]))
    here, there = (rigflow.clean(make_standard_clip(each, 30)).world()[1] for each in (motion, moved))
    assert ((there - torch.tensor([30000.0, 0, -20000])) @ rotation - here).norm(dim=-1).mean() < 0.1


def test_a_processor_without_bfloat16_agrees(monkeypatch):
    noisy = make_standard_clip(make_noisy_walk(), 30)
    fast = rigflow.clean(noisy)
    monkeypatch.setattr(devices, "get_fast_dtype", lambda device: torch.float32)
    assert measure_error_mm(rigflow.clean(noisy), fast) < 1.5


def test_strength_runs_from_nothing_to_smoother_and_pops_go_first():
    ground_truth, noisy = make_clips(lambda motion: add_pop(add_jitter(motion)))
    results = [rigflow.clean(noisy, strength=strength) for strength in (0, 0.3, 1, 2)]
    assert np.array_equal(results[0].rotations, noisy.rotations)
    roughness = [float(result.world()[1].diff(n=3, dim=0).norm(dim=-1).mean()) for result in results]
    assert roughness == sorted(roughness, reverse=True)
    assert (
        measure_distances(results[1], ground_truth)[41].max() < 0.4 * measure_distances(noisy, ground_truth)[41].max()
    )


def test_bones_off_the_body_keep_their_motion_unless_asked():
    wag = so3.exp(torch.linspace(0, 6, 120).sin()[:, None] * torch.tensor([0, 0, 0.5]))
    shaky = wag @ so3.exp(0.04 * torch.randn(120, 3, generator=torch.Generator().manual_seed(0)))
    noisy = add_bone(make_rig_clip(make_noisy_walk(), "cmu"), "Prop", "LeftHand", (9, 0, 0), shaky)
    assert np.array_equal(rigflow.clean(noisy).rotations[:, -1], noisy.rotations[:, -1])
    assert (
        so3.angle(rigflow.clean(noisy, smooth_others=True).local(-1), wag).mean() < 0.6 * so3.angle(shaky, wag).mean()
    )


def test_a_pop_in_a_bone_between_joints_is_repaired():
    ground_truth = make_rig_clip(make_walk(4), "cmu")
    bone = ground_truth.skeleton.index("Neck1")
    local = ground_truth.local(bone)
    local[40:43] @= so3.exp(torch.tensor([1.0, 0, 0]))
    assert (
        so3.angle(rigflow.clean(ground_truth.with_bones({bone: local})).local(bone), ground_truth.local(bone))
        .rad2deg()
        .max()
        < 5
    )


def test_a_take_in_place_stays_in_place():
    noisy = make_standard_clip(replace(make_noisy_walk(), root=torch.tensor([0, 0.92, 0]).expand(120, 3)), 30)
    assert np.array_equal(rigflow.clean(noisy).translations, noisy.translations)


def test_a_range_blends_in_and_repairs_up_to_its_edge():
    ground_truth, noisy = make_clips(add_pop)
    tight = rigflow.clean(noisy, frames=(40, 43))
    assert measure_distances(tight, ground_truth).max() < 0.15 * measure_distances(noisy, ground_truth).max()

    ground_truth, noisy = make_clips(add_drift)
    part = rigflow.clean(noisy, frames=(30, 90))
    for frames in (slice(30), slice(90, None)):
        assert np.array_equal(part.rotations[frames], noisy.rotations[frames])
        assert np.array_equal(part.translations[frames], noisy.translations[frames])
    change = (part.translations - noisy.translations)[:, 0]
    assert np.abs(change).max() > 2
    assert np.abs(np.diff(change, 2, axis=0)).max() < 0.8


@pytest.mark.parametrize("fps", [30, 120])
def test_gaps_are_filled(fps):
    ground_truth = make_standard_clip(make_walk(4, fps), fps)
    rotations, translations = ground_truth.rotations.copy(), ground_truth.translations.copy()
    rotations[fps : fps + fps // 4] = translations[fps : fps + fps // 4] = np.nan
    rotations[: fps // 10, ground_truth.skeleton.index("LeftArm")] = rotations[
        2 * fps :, ground_truth.skeleton.index("Head")
    ] = np.nan
    filled = rigflow.clean(replace(ground_truth, rotations=rotations, translations=translations))
    assert measure_distances(filled, ground_truth)[fps : fps + fps // 4].mean() < 2.5
    assert measure_distances(filled, ground_truth).max() < 12


def test_a_leading_t_pose_stays_and_does_not_bleed():
    noisy = make_standard_clip(make_noisy_walk(), 30)
    rotations = np.concatenate([noisy.skeleton.rest_rotations[None], noisy.rotations])
    led = replace(
        noisy,
        rotations=rotations,
        translations=np.concatenate([noisy.skeleton.rest_translations[None], noisy.translations]),
    )
    result = rigflow.clean(led)
    assert np.array_equal(result.rotations[0], rotations[0])
    assert np.array_equal(result.rotations[1:], rigflow.clean(noisy).rotations)


def test_progress_rises_to_one_and_can_cancel():
    noisy, fractions = make_standard_clip(make_noisy_walk(), 30), []
    rigflow.clean(noisy, progress=lambda done, stage: fractions.append(done))
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    with pytest.raises(ZeroDivisionError):
        rigflow.clean(noisy, progress=lambda done, stage: 1 / (done < 0.1))


@pytest.mark.parametrize("frames", [4, 5, 9])
@pytest.mark.parametrize("fps", [10, 30, 120])
def test_the_shortest_takes(frames, fps):
    ground_truth = make_standard_clip(make_walk(1, fps), fps)[:frames]
    assert measure_error_mm(rigflow.clean(ground_truth), ground_truth) < 15


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"strength": 3}, "from 0 to 2"),
        ({"frames": (10, 500)}, "within 0:120"),
        ({"bones": ["Tail"]}, "no bone called 'Tail'"),
        ({"method": "magic"}, "use 'rigflow' or 'paper'"),
        ({"device": "abacus"}, "no device 'abacus'"),
    ],
)
def test_bad_options_are_rejected(options, cause):
    with pytest.raises(RigFlowError, match=cause):
        rigflow.clean(make_standard_clip(make_walk(4), 30), **options)


def test_a_still_pose_is_rejected():
    with pytest.raises(RigFlowError, match="no animation to clean"):
        rigflow.clean(make_standard_clip(make_walk(4), 30)[:1])


def add_root_jump(motion):
    root = motion.root.clone()
    root[80:82, 0] += 0.2
    return replace(motion, root=root)


@pytest.mark.parametrize(
    ("corrupt", "fault"),
    [
        (add_pop, ("LeftArm", "pop", 40, 43)),
        (add_flip, ("LeftUpLeg", "flip", 50, 58)),
        (add_freeze, ("RightUpLeg", "hold", 50, 66)),
        (add_root_jump, ("Hips", "jump", 80, 82)),
    ],
)
def test_inspect_names_each_fault_by_bone_and_frame(corrupt, fault):
    inspection = rigflow.inspect(make_clips(corrupt)[1])
    assert (inspection.units, inspection.up_axis, inspection.fps) == ("centimetres", "+Y", 30)
    assert fault in [(f.bone, f.kind, f.start, f.stop) for f in inspection.faults]
    assert all(fault[2] - 1 <= f.start and f.stop <= fault[3] + 1 for f in inspection.faults if f.kind != "drift")


def test_inspect_lists_gaps_and_drift_but_not_noise():
    ground_truth, noisy = make_clips(add_jitter)
    assert rigflow.inspect(ground_truth).faults == rigflow.inspect(ground_truth[:1]).faults == []
    noisy.rotations[70:75, noisy.skeleton.index("Head")] = np.nan
    assert [(f.bone, f.kind, f.start, f.stop) for f in rigflow.inspect(noisy).faults] == [("Head", "gap", 70, 75)]
    assert {f.kind for f in rigflow.inspect(make_clips(add_drift)[1]).faults} == {"drift"}


def test_a_one_frame_pop_at_120_fps_is_repaired():
    ground_truth, noisy = make_clips(
        lambda motion: add_pop(motion, "LeftFoot", slice(201, 202), (0.4, 0.4, 0.2)), 3, 120
    )
    assert so3.angle(rigflow.clean(noisy).world()[0], ground_truth.world()[0]).rad2deg().max() < 5


def test_real_flips_go_and_no_step_gets_larger(material):
    def measure_max_step(clip):
        local = so3.from_wxyz(torch.tensor(clip.rotations[1:]))  # the dance opens on a T-pose
        return so3.angle(local[1:], local[:-1]).rad2deg().max()

    for name, max_degrees in (("dance_with_flips", 50), ("kinect", 100)):
        clip = rigflow.load(material / f"samples/noisy/{name}.bvh")
        assert measure_max_step(rigflow.clean(clip)) < max_degrees < measure_max_step(clip)


@pytest.mark.parametrize("metres_a_second", [0.4, 3])
def test_a_deliberate_glide_is_not_taken_for_drift(metres_a_second):
    motion = make_walk(8)
    rotations = motion.rotations.clone()
    standing = [0, *body.LEGS[0], *body.LEGS[1], *body.TOES]
    rotations[:, standing] = so3.slerp(rotations[0, standing], rotations[:, standing], 0.03)
    root = motion.root[0] + torch.arange(240)[:, None] / 30 * torch.tensor([0, 0, metres_a_second])
    glide = replace(motion, rotations=rotations, root=root)
    ground_truth = make_standard_clip(glide, 30)
    assert measure_distances(rigflow.clean(ground_truth), ground_truth).max() < 3
    assert measure_distances(rigflow.clean(make_standard_clip(add_jitter(glide), 30)), ground_truth).mean() < 2


def test_a_slow_creep_does_not_become_a_slide_between_windows():
    ground_truth = make_walk(40)
    creep = torch.arange(1200)[:, None] / 30 * torch.tensor([0.04, 0, 0])
    cleaned = rigflow.clean(make_standard_clip(replace(ground_truth, root=ground_truth.root + creep), 30))
    off = cleaned.translations[:, 0] - 100 * ground_truth.root.numpy()
    assert np.linalg.norm(off[30:] - off[:-30], axis=1).max() < 10  # centimetres in a second, of which 4 were there
