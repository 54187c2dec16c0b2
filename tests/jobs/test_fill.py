from dataclasses import replace

import numpy as np
import pytest

import rigflow
from rigflow import RigFlowError
from rigflow.demo.takes import measure_error_mm
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.jobs.fill import mask_selection
from rigflow.motion.gaps import interpolate_gaps
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.hands import add_hands, list_phalanges, make_hand_motion
from tests.support.takes import add_pop

WALK = make_standard_clip(make_walk(8), 30)
ARM = ["LeftArm", "LeftForeArm", "LeftHand"]


def find_changes(a, b):
    """Return the mask (frames, bones) of transforms that differ."""
    return (a.rotations != b.rotations).any(2) | (a.translations != b.translations).any(2)


def measure_acceleration(clip, step=1):
    return clip.world()[1][::step].diff(n=2, dim=0).norm(dim=-1).amax(1)


@pytest.mark.parametrize("fps", [24, 30, 120])
def test_fill_regenerates_range_smoothly_and_preserves_other_frames(fps):
    ground_truth, frames = make_standard_clip(make_walk(6, fps), fps), (2 * fps, 3 * fps)
    filled = rigflow.fill(ground_truth, frames=frames)
    assert measure_error_mm(filled, ground_truth) < 0.6 * measure_error_mm(
        interpolate_gaps(mask_selection(ground_truth, frames, None, None)), ground_truth
    )
    assert np.flatnonzero(find_changes(filled, ground_truth).any(1)).tolist() == list(range(*frames))
    assert (
        measure_acceleration(filled, max(fps // 30, 1)).max()
        < 2 * measure_acceleration(ground_truth, max(fps // 30, 1)).max()
    )


def test_fill_ignores_original_values_in_range():
    corrupted = make_standard_clip(add_pop(make_walk(8), "LeftArm", slice(60, 90)), 30)
    first, second = (rigflow.fill(clip, frames=(60, 90), bones=ARM) for clip in (WALK, corrupted))
    assert np.allclose(first.rotations, second.rotations, atol=1e-5)
    assert {WALK.skeleton.names[bone] for bone in np.flatnonzero(find_changes(first, WALK).any(0))} == set(ARM)


@pytest.mark.parametrize("frames", [None, (30, 200)])
def test_fill_infers_arm_from_body_for_any_length(frames):
    filled = rigflow.fill(WALK, frames=frames, bones=ARM)
    hand = filled.world()[1][:, WALK.skeleton.index("LeftHand")]
    assert (hand - WALK.world()[1][:, WALK.skeleton.index("LeftHand")]).norm(dim=-1).mean() < 25
    assert np.ptp(filled.rotations[60:170, WALK.skeleton.index("LeftArm")], axis=0).max() > 0.02
    assert measure_acceleration(filled).max() < 2 * measure_acceleration(WALK).max()


@pytest.mark.parametrize("fps", [30, 60])
def test_fill_preserves_keys_and_outperforms_linear_interpolation(fps):
    ground_truth = make_standard_clip(make_walk(4, fps), fps)
    keys = list(range(0, len(ground_truth), fps // 3))
    filled = rigflow.fill(ground_truth, keys=keys)
    assert not find_changes(filled, ground_truth)[keys].any()
    assert measure_error_mm(filled, ground_truth) < 0.8 * measure_error_mm(
        interpolate_gaps(mask_selection(ground_truth, None, None, keys)), ground_truth
    )


def test_variations_are_distinct_deterministic_and_smooth():
    fills = [rigflow.fill(WALK, frames=(100, 140), variation=variation) for variation in (0, 1, 2, 1)]
    assert min(measure_error_mm(fills[a][100:140], fills[b][100:140]) for a, b in ((0, 1), (0, 2), (1, 2))) > 10
    assert np.array_equal(fills[1].rotations, fills[3].rotations)
    assert max(measure_acceleration(filled).max() for filled in fills) < 2.5 * measure_acceleration(WALK).max()


@pytest.mark.parametrize(
    ("options", "max_ratio"), [({"frames": (30, 60)}, 1.3), ({"keys": [*range(0, 89, 11), 89]}, 0.9)]
)
def test_fill_regenerates_fingers(options, max_ratio):
    ground_truth = add_hands(WALK[:90], rolled=True)
    bones = list_phalanges(ground_truth)
    masked = mask_selection(ground_truth, options.get("frames"), None, options.get("keys"))
    corrupted = replace(ground_truth, rotations=ground_truth.rotations.copy())
    corrupted.rotations[np.isnan(masked.rotations)] = 0.5
    filled, linear = rigflow.fill(corrupted, **options), interpolate_gaps(masked)
    errors = [
        np.mean([so3.angle(clip.local(b), ground_truth.local(b)).mean() for b in bones]) for clip in (filled, linear)
    ]
    assert errors[0] < max_ratio * errors[1]
    assert np.abs(filled.rotations - linear.rotations)[:, bones].max() > 0.005


def test_fill_holds_fingers_that_are_equal_on_both_keys():
    clip = add_hands(WALK[:90], make_hand_motion(1).repeat(90, 1, 1, 1))
    bones = list_phalanges(clip)
    assert np.allclose(rigflow.fill(clip, keys=[0, 20, 89]).rotations[:, bones], clip.rotations[:, bones], atol=1e-6)


def test_fill_defaults_to_gaps():
    clip_with_gap = mask_selection(WALK, (50, 60), None, None)
    assert np.array_equal(rigflow.fill(clip_with_gap).rotations, rigflow.fill(WALK, frames=(50, 60)).rotations)


@pytest.mark.parametrize("frames", [(0, 20), (220, 240)])
def test_fill_handles_start_and_end_of_take(frames):
    filled = rigflow.fill(WALK, frames=frames)
    assert measure_error_mm(filled[slice(*frames)], WALK[slice(*frames)]) < 300
    assert measure_acceleration(filled).max() < 3 * measure_acceleration(WALK).max()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "it has no gaps"),
        ({"frames": (0, 240)}, "nothing to go on"),
        ({"frames": (20, 200)}, "at most 4 s"),
        ({"bones": ["Hips"]}, "at most 4 s"),
        ({"bones": ["Tail"]}, "no bone called 'Tail'"),
        ({"frames": (20, 30), "pinned": ["Tail"]}, "not a joint"),
        ({"keys": [3]}, "two keys or more"),
        ({"keys": range(240)}, "nothing to fill"),
    ],
)
def test_invalid_options_are_rejected(options, cause):
    with pytest.raises(RigFlowError, match=cause):
        rigflow.fill(WALK, **options)
