"""Each defect raises its own measure and the score, and is listed as a fault."""

from dataclasses import replace

import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.jobs.inspect import compare_quality
from rigflow.motion import body
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.takes import add_jitter, add_pop, make_stair_walk

WALK = make_walk(3)
FRAMES = torch.arange(90)


def inspect_motion(motion):
    return rigflow.inspect(make_standard_clip(motion, 30))


def freeze_arm(motion):
    rotations = motion.rotations.clone()
    rotations[:, body.ARMS[0]] = rotations[0, body.ARMS[0]]
    return replace(motion, rotations=rotations)


def translate_root(motion, translation):
    return replace(motion, root=motion.root + translation)


@pytest.mark.parametrize("motion", [WALK, make_stair_walk(3, 0.1), WALK[:1]], ids=["level", "stairs", "one frame"])
def test_clean_take_scores_near_zero(motion):
    inspection = inspect_motion(motion)
    assert (inspection.quality.score < 1, inspection.faults) == (True, [])


@pytest.mark.parametrize(
    ("motion", "measure", "expected", "kind"),
    [
        (add_jitter(WALK, 5), "noise", 5, "noise"),
        (freeze_arm(WALK), "dead_limbs", 100, "dead"),
        (WALK[FRAMES - (FRAMES % 7 == 3).long()], "repeated_frames", 100 / 7, "repeat"),
        (WALK[FRAMES % 7 != 3], "dropped_frames", 100 / 7, "skip"),
        (add_pop(WALK), "outliers", 200 / 90, "pop"),
        (translate_root(WALK, torch.tensor([0.01, 0, 0]) * FRAMES[:, None]), "foot_slide", 30, None),
    ],
)
def test_defect_is_measured_and_listed(motion, measure, expected, kind):
    inspection = inspect_motion(motion)
    assert getattr(inspection.quality, measure) == pytest.approx(expected, rel=0.2)
    assert inspection.quality.score > 2 * inspect_motion(WALK).quality.score + 0.3
    assert not kind or kind in {fault.kind for fault in inspection.faults}


def test_floor_penetration_is_depth_below_zero_unless_origin_is_elsewhere():
    lowest = float(WALK.positions[..., 1].min())
    depths = [
        inspect_motion(translate_root(WALK, torch.tensor([0, -lowest - depth, 0]))).quality.floor_penetration
        for depth in (0.05, 1)
    ]
    assert depths == pytest.approx([50, 0], abs=2)


def test_slight_blip_is_not_listed():
    blips = add_pop(add_pop(WALK, "LeftToeBase", slice(20, 22), (0.3, 0, 0)), "LeftHand", slice(60, 61), (0, 0.2, 0))
    assert inspect_motion(blips).faults == []


def test_result_quality_measures_what_remains():
    clip = make_standard_clip(add_jitter(WALK), 30)
    (before, partial), (_, full) = (compare_quality(clip, rigflow.clean(clip, strength=s), None) for s in (0.3, 1))
    assert before.noise > partial.noise > 5 * full.noise
    assert before.score > partial.score > 3 * full.score
