import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.mapping.binding import bind
from rigflow.mapping.hand_conversion import from_hand, to_hand
from rigflow.motion import hand
from rigflow.motion.hand_limits import LIMITS, NORMAL_RANGE, clamp_poses, measure_excess
from tests.support.hands import HAND_STYLES, add_hands, make_hand_motion
from tests.support.rigs import add_bone, make_rig_clip, remove_bone_names

WALK = make_walk(0.5)
BODY = make_rig_clip(WALK, "unreal4", rest="A", rolled=True, z_up=True)
POSES = make_hand_motion(len(BODY))


@pytest.mark.parametrize("style", HAND_STYLES)
def test_hands_map_to_same_poses_on_any_rig_with_and_without_names(style):
    clip = add_hands(BODY, POSES, style, rolled=True)
    hands, layout = bind(clip).hands, HAND_STYLES[style]
    assert [binding.bones for binding in bind(remove_bone_names(clip)).hands] == [binding.bones for binding in hands]
    expected = [bool(finger) and index < len(layout.numbers) for finger in layout.fingers for index in range(3)]
    assert [binding.present[1:].tolist() for binding in hands] == [expected] * 2
    for binding in hands:
        errors = so3.angle(to_hand(clip, binding), POSES)[:, binding.present]
        assert errors.max() < (0.3 if style == "mitten" else 0.01)


def test_poses_round_trip_and_unchanged_poses_keep_exact_values():
    clip, other = add_hands(BODY, POSES, "unreal5", rolled=True), make_hand_motion(len(BODY), seed=1)
    for binding in bind(clip).hands:
        assert (from_hand(clip, binding, to_hand(clip, binding)).rotations == clip.rotations).all()
        torch.testing.assert_close(to_hand(from_hand(clip, binding, other), binding), other, atol=1e-4, rtol=0)


def test_props_and_helpers_are_not_fingers():
    identity = torch.eye(3).expand(len(BODY), 3, 3)
    clip = add_bone(add_bone(BODY, "bow", "hand_l", (8, 0, 0), identity), "bowstring", "bow", (5, 0, 0), identity)
    assert not bind(clip).hands
    clip = add_bone(add_hands(clip, POSES, "unreal5"), "index_02_half_l", "index_01_l", (1, 1, 0), identity)
    bone_map = bind(clip).full_bone_map
    assert [bone_map[f"LeftHandIndex{n}"] for n in (1, 2, 3)] == [f"index_0{n}_l" for n in (1, 2, 3)]
    assert not {"bow", "bowstring"} & {*bone_map.values()}


@pytest.mark.parametrize("seed", range(8))
def test_any_bones_below_wrist_give_valid_hand(seed):
    rng, clip, parents = np.random.default_rng(seed), BODY, ["hand_l"]
    for index in range(12):
        name = f"{rng.choice(['Thumb', 'Index', 'RingMiddle', 'Pinky', 'Finger', 'Bone'][4 * (seed % 2) :])}{index}"
        offset = rng.integers(2) * np.array([3, 0, 0]) + (seed > 3) * rng.normal(size=3)
        clip = add_bone(clip, name, str(rng.choice(parents)), offset, POSES[:, index])
        parents.append(name)
    for binding in bind(clip, bind(BODY).bone_map).hands:
        assert (binding.frames.det() - 1).abs().max() < 1e-3
        assert (from_hand(clip, binding, to_hand(clip, binding)).rotations == clip.rotations).all()


def test_bone_map_overrides_fingers_and_rejects_invalid_chains():
    clip = add_hands(BODY, POSES)
    binding = bind(clip, {"LeftHandPinky3": ""})
    assert [bound.present.sum() for bound in bind(clip, binding.bone_map).hands] == [15, 16]
    assert bind(clip, binding.full_bone_map).full_bone_map == binding.full_bone_map
    with pytest.raises(
        rigflow.RigFlowError, match=r"LeftHandIndex1 .'RightHandIndex1'. must be a descendant of LeftHand"
    ):
        bind(clip, {"LeftHandIndex1": "RightHandIndex1"})


def test_angles_round_trip_and_clamping_meets_limits():
    poses = so3.exp(torch.randn(200, hand.COUNT, 3, generator=torch.Generator().manual_seed(0)))
    torch.testing.assert_close(hand.from_angles(hand.to_angles(poses)), poses, atol=2e-3, rtol=0)
    for bounds in (LIMITS, NORMAL_RANGE):
        assert measure_excess(poses, bounds).max() > 0.5
        assert measure_excess(clamp_poses(poses, bounds), bounds).max() < 1e-3
