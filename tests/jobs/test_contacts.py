from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rigflow
from rigflow import Contact, RigFlowError
from rigflow.demo.walk import make_walk
from rigflow.denoising.contact_detection import detect_contacts
from rigflow.geometry import series, so3
from rigflow.jobs.lock import LockOptions, lock_take
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.contacts import contacts_to_masks, mask_to_contacts
from rigflow.motion.standard_skeleton import make_standard_clip, make_standard_motion
from rigflow.solve.contact_locking import lock_motion_contacts
from rigflow_protocol.contacts import JOINTS
from tests.support.rigs import make_rig_clip
from tests.support.takes import add_jitter, make_crawl, make_stair_walk


def measure_steps_mm(motion):
    """Return each support's displacement per frame, (frames - 1, SUPPORTS)."""
    return 1000 * motion.world()[1][:, body.SUPPORTS].diff(dim=0).norm(dim=-1)


def measure_distances_mm(a, b):
    return 1000 * (a.world()[1] - b.world()[1]).norm(dim=-1)


def run_job(job, motion, fps=30, **options):
    take = prepare_take(make_standard_clip(motion, fps))
    return take.convert_to_body(job(take.clip, **options))


def scale_root_motion(motion, scale):
    return replace(motion, root=motion.root * torch.tensor([scale, 1, scale]))


def test_contacts_are_detected_in_noisy_walk():
    ground_truth = make_walk(6)
    detected, _ = contacts_to_masks(rigflow.inspect(make_standard_clip(add_jitter(ground_truth), 30)).contacts, 180)
    in_contact, speeds = detected[1:] & detected[:-1], measure_steps_mm(ground_truth)
    assert in_contact[speeds < 1].float().mean() > 0.9
    assert not in_contact[speeds > 20].any()
    assert not detected[:, len(body.FEET) :].any()


def test_noise_is_not_classified_as_foot_slide():
    ground_truth = make_walk(8)
    noisy, standing = add_jitter(ground_truth), measure_steps_mm(ground_truth) < 0.01
    assert (measure_steps_mm(run_job(rigflow.lock_feet, noisy))[standing] < 1).float().mean() > 0.5


def test_weight_bearing_hands_and_knees_are_planted():
    detected = rigflow.inspect(make_standard_clip(add_jitter(make_crawl(4)), 30)).contacts
    assert {"LeftHand", "RightHand", "LeftLeg", "RightLeg"} <= {contact.joint for contact in detected}


@pytest.mark.parametrize("fps", [24, 30, 120])
@pytest.mark.parametrize("scale", [0.8, 1.2])
def test_lock_feet_removes_retargeting_slide_without_knee_pop(scale, fps):
    ground_truth = make_walk(6, fps)
    sliding, standing = scale_root_motion(ground_truth, scale), measure_steps_mm(ground_truth) < 0.01
    locked = run_job(rigflow.lock_feet, sliding, fps)
    assert measure_steps_mm(locked)[standing].mean() < 0.1 * measure_steps_mm(sliding)[standing].mean()
    knees = [
        so3.log(motion.rotations[:, body.LEGS[0][1]]).diff(n=2, dim=0).abs().max() for motion in (locked, ground_truth)
    ]
    assert knees[0] < 1.5 * knees[1]


@pytest.mark.parametrize("family", ["mixamo", "cmu", "unreal5"])
def test_locked_contacts_are_exact_on_original_rig(family):
    clip = make_rig_clip(scale_root_motion(make_walk(4), 1.15), family)
    inspection = rigflow.inspect(clip)
    heel = clip.skeleton.index(inspection.bone_map["LeftFoot"])
    trajectory = rigflow.lock_feet(clip, contacts=[Contact("LeftFoot", 36, 44)]).world()[1][36:44, heel]
    assert (trajectory - trajectory[0]).norm(dim=-1).max() < 1e-4 * inspection.leg_length


@settings(max_examples=15)
@given(st.integers(0, 2**31))
def test_approximate_contacts_become_exact(seed):
    generator, ground_truth = torch.Generator().manual_seed(seed), make_walk(2)
    stationary = torch.cat([measure_steps_mm(ground_truth) < 1, torch.zeros(1, len(JOINTS), dtype=torch.bool)])
    planted = stationary & (series.blur(torch.randn(1, *stationary.shape, generator=generator), 4)[0] > -0.1)
    result = lock_motion_contacts(add_jitter(ground_truth, 1, seed), planted, 30)
    assert (measure_steps_mm(result) * (planted[1:] & planted[:-1])).max() < 0.1
    assert measure_distances_mm(result, ground_truth).mean() < 40


def make_straight_stance(frame_count):
    """Return a body that stands on almost straight legs, while its root drifts by 4 cm on each axis."""
    rotations = torch.eye(3).repeat(frame_count, body.COUNT, 1, 1)
    rotations[:, [leg[1] for leg in body.LEGS]] = so3.exp(torch.tensor([0.03, 0, 0]))
    drift = 0.02 * (torch.arange(frame_count)[:, None] / torch.tensor([11, 7, 17])).sin()
    return make_standard_motion(rotations, torch.tensor([0, 0.96, 0]) + drift)


@pytest.mark.parametrize("frame_count", [90, 700])  # the longer one takes two windows
def test_straight_knees_do_not_pop(frame_count):
    motion, planted = make_straight_stance(frame_count), torch.zeros(frame_count, len(JOINTS), dtype=torch.bool)
    planted[:, :4], planted[40:50, ::2] = True, False
    result = lock_motion_contacts(motion, planted, 30)
    toes = result.positions[:, body.TOES[1]]
    assert (toes - toes[0]).norm(dim=1).max() < 2e-4
    before, after = (each.positions[:, [4, 5]].diff(2, 0).norm(dim=-1).quantile(0.99) for each in (motion, result))
    assert after < 1.25 * before
    knees = so3.log(result.rotations[:, [4, 5]])
    assert knees[..., 0].min() > 0.02
    assert knees[..., 1:].abs().max() < 1e-4


def test_flickering_contacts_are_merged():
    motion, probabilities = make_straight_stance(90), torch.zeros(90, len(JOINTS))
    probabilities[:, 0] = (torch.arange(90) % 10 < 6) | (torch.arange(90) > 80)
    probabilities[50, 1] = 1
    planted = detect_contacts(replace(motion, root=0.2 * motion.root), 30, Context("cpu"), probabilities)
    assert mask_to_contacts(planted) == [Contact("LeftFoot", 0, 90)]


def test_contacts_are_exact_on_rig_with_unanimated_feet():
    motion = scale_root_motion(make_walk(3), 1.1)
    motion.rotations[:, body.FEET] = torch.eye(3)
    clip = make_standard_clip(motion, 30)
    edits = [Contact("LeftFoot", 36, 46), Contact("LeftToeBase", 38, 50)]
    result, planted = lock_take(prepare_take(clip), LockOptions(edits), Context("cpu"))
    assert planted[36:46, 0].all()
    assert (measure_steps_mm(prepare_take(result).motion) * (planted[1:] & planted[:-1])).max() < 0.1
    foot = clip.skeleton.index("LeftFoot")
    assert np.array_equal(result.rotations[:, foot], clip.rotations[:, foot])


def test_empty_contact_mask_leaves_motion_unchanged():
    motion = add_jitter(make_walk(2))
    assert (
        measure_distances_mm(
            lock_motion_contacts(motion, torch.zeros(60, len(JOINTS), dtype=torch.bool), 30), motion
        ).max()
        < 0.01
    )


def test_hand_and_knee_contacts_are_locked():
    planted = torch.zeros(60, len(JOINTS), dtype=torch.bool)
    planted[:, len(body.FEET) :] = True
    assert (
        measure_steps_mm(lock_motion_contacts(add_jitter(make_crawl(2), 1), planted, 30))[:, len(body.FEET) :].max() < 1
    )


def remove_root_motion(motion):
    return replace(motion, root=motion.root * torch.tensor([0, 1, 0]))


def add_drop(motion):
    """Return `motion` with its second half 1 m lower, as after a leap off a ledge."""
    fall = ((torch.arange(len(motion.root)) - 84) / 14).clamp(0, 1).square()
    return replace(motion, root=motion.root - fall[:, None] * torch.tensor([0, 1, 0]))


@pytest.mark.parametrize("job", [rigflow.clean, rigflow.lock_feet])
@pytest.mark.parametrize(
    "motion",
    [
        remove_root_motion(make_walk(6)),
        make_stair_walk(6, 0.1),
        make_stair_walk(6, -0.1),
        add_drop(make_walk(6)),
        make_crawl(6),
    ],
)
def test_treadmills_stairs_leaps_and_floor_work_are_preserved(job, motion):
    assert measure_distances_mm(run_job(job, motion), motion).mean() < 6


def test_free_contact_is_not_corrected_as_drift():
    standing = make_standard_motion(
        make_walk(1).rotations[:1].expand(120, -1, -1, -1), torch.tensor([0, 0.93, 0]).repeat(120, 1)
    )
    standing.root[:, 0] += 0.05 * (torch.arange(120) / 6).sin()
    noisy, free = add_jitter(standing, 1), [Contact(joint, 0, 120, planted=False) for joint in JOINTS]
    free_std, locked_std = (
        run_job(rigflow.clean, noisy, contacts=contacts).root[:, 0].std() for contacts in (free, [])
    )
    assert locked_std < 0.6 * standing.root[:, 0].std() < 0.7 * free_std


def test_lock_feet_changes_only_frame_range():
    clip = make_standard_clip(scale_root_motion(make_walk(4), 1.2), 30)
    changed = (rigflow.lock_feet(clip, frames=(30, 90)).rotations != clip.rotations).any((1, 2))
    assert np.flatnonzero(changed)[[0, -1]].tolist() == [30, 89]


@given(st.lists(st.booleans(), min_size=8, max_size=160))
def test_contact_masks_round_trip_through_frame_ranges(flags):
    planted = torch.tensor(flags[: len(flags) // 8 * 8]).view(-1, 8)
    assert torch.equal(contacts_to_masks(mask_to_contacts(planted), len(planted))[0], planted)


@pytest.mark.parametrize("job", [rigflow.clean, rigflow.lock_feet])
@pytest.mark.parametrize(
    ("contact", "cause"), [(Contact("Head", 0, 5), "cannot be planted"), (Contact("LeftFoot", 50, 70), "within 0:60")]
)
def test_invalid_contacts_are_rejected(job, contact, cause):
    with pytest.raises(RigFlowError, match=cause):
        job(make_standard_clip(make_walk(2), 30), contacts=[contact])
