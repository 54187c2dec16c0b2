from dataclasses import replace

import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.denoising.limb_directions import restore_limb_directions
from rigflow.geometry import kinematics, so3
from rigflow.motion import body
from rigflow.motion.canonical import PARTS


@pytest.mark.parametrize("limb", body.LIMBS[1:3])
def test_a_step_in_a_limbs_roll_does_not_swing_the_limb_aside(limb):
    walk = make_walk(4)
    deltas = torch.eye(3).repeat(len(walk.root), body.COUNT, 1, 1)
    deltas[50:62, limb[0]] = so3.exp(2.2 * so3.unit(walk.offsets[limb[1]]))
    rolled = replace(walk, rotations=kinematics.rotate_bones(walk.rotations, deltas, body.PARENTS))
    smoothed = replace(walk, rotations=walk.rotations.clone())
    smoothed.rotations[45:67, limb[0]] @= so3.exp(torch.tensor([0, 0, 0.3]))
    restored = restore_limb_directions(rolled, smoothed, torch.zeros(len(walk.root), PARTS, dtype=torch.bool), 30)
    before, after = (
        (motion.positions - walk.positions)[49:63].norm(dim=-1)[:, limb].max() for motion in (smoothed, restored)
    )
    assert before > 0.14 and after < 0.08
    assert torch.allclose(restored.rotations[:30], smoothed.rotations[:30], atol=1e-5)


def test_a_real_wrist_stays_on_its_smooth_path(material):
    clip = rigflow.load(material / "samples/noisy/kinect.bvh")[300:600]
    wrist = clip.skeleton.index("WristRight")
    before, after = (take.world()[1][150:180, wrist] for take in (clip, rigflow.clean(clip)))
    assert (before - after).norm(dim=-1).max() < 8  # centimetres
