from dataclasses import replace

import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.denoising.pose_repair import repair_impossible_joints
from rigflow.geometry import kinematics, so3
from rigflow.mapping.take import prepare_take
from rigflow.models import weights
from rigflow.models.pose_prior import PosePrior
from rigflow.motion import body
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.solve.plausibility import compute_outlier_logits
from tests.support.takes import add_jitter, add_pop


@pytest.fixture(scope="module")
def prior():
    return weights.load(PosePrior, torch.device("cpu"))


def roll_bone(motion, joint, radians):
    """Return `motion` with one bone rolled in place, by an angle for each frame."""
    rotation_vectors, joint_index = torch.zeros(motion.rotations.shape[:-1]), body.NAMES.index(joint)
    rotation_vectors[:, joint_index] = radians[:, None] * body.LIMB_AXES[joint_index]
    return replace(motion, rotations=kinematics.rotate_bones(motion.rotations, so3.exp(rotation_vectors), body.PARENTS))


def measure_max_error_degrees(motion, ground_truth, fps=30):
    cleaned = rigflow.clean(make_standard_clip(motion, fps))
    return so3.angle(cleaned.world()[0], make_standard_clip(ground_truth, fps).world()[0]).rad2deg().max()


@pytest.mark.parametrize("fps", [30, 120])
@pytest.mark.parametrize("joint", ["LeftUpLeg", "RightLeg", "RightArm"])
def test_three_second_flip_is_repaired(joint, fps):
    ground_truth, seconds = make_walk(10, fps), torch.arange(10 * fps) / fps
    flipped = roll_bone(add_jitter(ground_truth, 0.5), joint, torch.pi * ((seconds >= 3) & (seconds < 6)))
    assert measure_max_error_degrees(flipped, ground_truth, fps) < 12


@pytest.mark.parametrize(
    ("joint", "rotation"), [("LeftLeg", (-2.0, 0, 0)), ("Head", (0, 2.8, 0)), ("RightFoot", (0, 0, 2.0))]
)
@pytest.mark.parametrize("frames", [slice(90, 180), slice(0, 80), slice(220, 300)])
def test_joint_stuck_in_impossible_pose_is_repaired(joint, rotation, frames):
    assert measure_max_error_degrees(add_pop(make_walk(10), joint, frames, rotation), make_walk(10)) < 25


def test_smooth_excess_twist_is_reduced():
    winding = 2.8 * (torch.pi * ((torch.arange(300) - 100) / 60).clamp(0, 1)).sin().sqrt().nan_to_num()
    assert measure_max_error_degrees(roll_bone(make_walk(10), "LeftArm", winding), make_walk(10)) < 70


def test_impossible_pose_is_reported_as_contortion():
    faults = rigflow.inspect(
        make_standard_clip(add_pop(make_walk(10), "LeftLeg", slice(90, 180), (-2.0, 0, 0)), 30)
    ).faults
    assert ("LeftLeg", "contortion", 90, 180) in [(f.bone, f.kind, f.start, f.stop) for f in faults]


def test_constant_joint_offset_is_kept(prior):
    motion = add_pop(make_walk(4), "LeftHand", slice(None), (0, 0, 2.5))
    assert torch.equal(repair_impossible_joints(prior, motion, 30).rotations, motion.rotations)


@pytest.mark.parametrize("pop_frames", [(), (62, 177)], ids=["smooth", "between two pops"])
def test_rare_pose_within_joint_limits_is_kept(prior, pop_frames):
    """A hand goes behind the back and up between the shoulder blades, as in yoga."""
    motion, (upper, lower, hand) = make_walk(8), body.ARMS[0]
    weight = ((60 - (torch.arange(240) - 120).abs()) / 25).clamp(0, 1)[:, None]
    target = so3.exp(torch.tensor([[0, 0.9, -1.3], [0, -2.5, 0], [1.2, 0, 1.4]]))
    target[0] @= so3.exp(torch.tensor([2.1, 0, 0]))
    for joint, rotation in zip((upper, lower, hand), target, strict=True):
        motion.rotations[:, joint] = so3.slerp(motion.rotations[:, joint], rotation, weight)
    assert compute_outlier_logits(prior, motion.rotations)[120].max() > 1.5
    for frame in pop_frames:
        motion = add_pop(motion, "LeftForeArm", slice(frame, frame + 3))
    assert torch.equal(repair_impossible_joints(prior, motion, 30).rotations, motion.rotations)


def test_real_captures_are_unchanged(prior, real_clips):
    for path in real_clips:
        take = prepare_take(rigflow.load(path))
        assert torch.equal(
            repair_impossible_joints(prior, take.motion, take.gap_filled_clip.fps).rotations, take.motion.rotations
        ), path
