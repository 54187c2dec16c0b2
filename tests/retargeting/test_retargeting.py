"""Retargeting: the pose, the contacts, the touches, the clearances and the root."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.bvh_channels import add_missing_channels
from rigflow.formats.bvh_hierarchy import parse_hierarchy
from rigflow.geometry import so3
from rigflow.jobs.retarget import retarget_motion
from rigflow.mapping.binding import bind
from rigflow.mapping.take import prepare_take
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.skeleton_template import HUMAN
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.retargeting.arms import resolve_collisions
from rigflow.retargeting.character import prepare_target_character
from rigflow.retargeting.files import prepare_target
from tests.support.characters import make_box_mesh, make_character, make_clap, make_standing
from tests.support.rigs import FAMILIES, add_bone, make_rig_clip
from tests.support.takes import make_crawl, make_stair_walk
from tests.support.views import compute_human_points

WALK = make_walk(2)
CLIP = make_standard_clip(WALK, 30)
HANDS = [arm[2] for arm in body.ARMS]
BARREL = {"mixamorig1:Spine": ((-27, -25, -20), (27, 35, 20))}


def compute_world(clip, target):
    return target.make_motion(clip).pose.world


def measure_limb_degrees(first, second):
    directions = [so3.unit(positions[:, body.LIMBS].diff(dim=2)) for positions in (first, second)]
    return (directions[0] * directions[1]).sum(-1).clamp(max=1).acos().rad2deg().mean()


@pytest.mark.parametrize(
    ("family", "rest", "options", "fps"),
    [
        ("mixamo", "T", {}, 120),
        ("unreal5", "A", {"rolled": True, "z_up": True, "unit": 1.0}, 30),
        ("genesis8", "down", {"rolled": True}, 24),
        ("cmu", "line", {}, 30),
        ("minimal", "A", {}, 30),
    ],
)
def test_walk_keeps_pose_and_contacts_on_other_build(family, rest, options, fps):
    walk, rig = make_walk(2, fps), make_character(family, rest, **options)
    result = retarget_motion(make_standard_clip(walk, fps), target := prepare_target(rig))
    assert (result.skeleton, len(result), result.fps) == (rig.skeleton, len(walk.root), fps)
    rotations, positions = compute_world(result, target)
    assert measure_limb_degrees(positions, walk.positions) < 6
    is_planted = walk.positions[:, body.TOES].diff(dim=0).norm(dim=-1) < 1e-5
    assert fps * positions[:, body.TOES, ::2].diff(dim=0).norm(dim=-1)[is_planted].mean() < 0.003
    soles = target.soles.compute_positions(rotations, positions)[1:, :, 1].unflatten(1, (3, 2)).amin(1)
    assert soles[is_planted].abs().max() < 0.01


def test_take_on_its_own_skeleton_is_unchanged():
    clip = add_bone(CLIP, "Tail", "Hips", (0, 0, -10), so3.exp(torch.linspace(0, 1, len(CLIP))[:, None].expand(-1, 3)))
    assert torch.allclose(retarget_motion(clip, clip[7]).world()[1], clip.world()[1], atol=1e-4)


@pytest.mark.parametrize("rest", ["A", "down"])
def test_same_body_in_other_rest_pose_and_unit_moves_under_a_millimetre(rest):
    target = prepare_target(make_character("unreal4", rest, {}, rolled=True, z_up=True, unit=1.0))
    assert (compute_world(retarget_motion(CLIP, target), target)[1] - WALK.positions).norm(dim=-1).max() < 1e-3


def test_root_bone_stays_on_floor_and_carries_translation():
    result = retarget_motion(CLIP, make_character("unreal4", "A", rolled=True, z_up=True))
    root, hips = result.world()[1][:, :2].unbind(1)
    assert root[:, 2].abs().max() < 1e-3
    assert (root - hips)[:, :2].abs().max() < 1e-2
    assert (root[-1] - root[0]).norm() / 100 == pytest.approx(float((WALK.root[-1] - WALK.root[0]).norm()), rel=0.03)


def test_bvh_hierarchy_gains_only_missing_channels():
    hips = "JOINT Hips {\n  OFFSET 0 9 0\n  CHANNELS 1 Xrotation\n End Site { OFFSET 0 1 0 }\n }"
    hierarchy = parse_hierarchy(f"HIERARCHY\nROOT Root\n{{\n OFFSET 0 0 0\n {hips}\n}}")
    skeleton = hierarchy.skeleton
    clip = rigflow.Clip(skeleton, skeleton.rest_rotations[None].copy(), skeleton.rest_translations[None].copy(), 30)
    assert add_missing_channels(hierarchy, clip) is hierarchy
    clip.translations[0, 0, 2], clip.rotations[0, 1] = 5, (0, 0, 1, 0)
    channels = add_missing_channels(hierarchy, clip).channels
    assert [list(names) for names in channels] == [
        ["XPOSITION", "YPOSITION", "ZPOSITION"],
        ["XROTATION", "ZROTATION", "YROTATION"],
    ]


def test_clap_meets_on_wide_shoulders():
    clap, target = make_clap(), prepare_target(make_character(factors={"Arm": 1.1, "Shoulder": 3.0}))

    def measure_gaps(rotations, positions):
        palms = positions[:, HANDS] + 0.09 * so3.rotate(rotations[:, HANDS], body.LIMB_AXES[HANDS])
        return palms.diff(dim=1).norm(dim=-1)

    expected = measure_gaps(*clap.world())
    gaps = measure_gaps(*compute_world(retarget_motion(make_standard_clip(clap, 30), target), target))
    assert expected.min() < 0.05
    assert gaps[expected.argmin()] < 0.05
    assert gaps[-1] > 0.2


def test_hands_on_one_prop_keep_their_distance():
    motion = make_clap(60)
    motion.rotations[:] = motion.rotations[:1].clone()
    swing = so3.exp(torch.linspace(0, 4, 60).sin().square()[:, None] * torch.tensor([-0.6, 0, 0]))
    motion.rotations[:, body.CLAVICLES] = swing[:, None]
    target = prepare_target(make_character(factors={"Shoulder": 3.0}))
    positions = compute_world(retarget_motion(make_standard_clip(motion, 30), target), target)[1]
    distances = [each[:, HANDS].diff(dim=1).norm(dim=-1) for each in (positions, motion.positions)]
    assert (distances[0] - distances[1]).abs().max() < 0.03


def measure_barrel_depth(clip):
    """Return how far any wrist or elbow is inside BARREL, in centimetres."""
    (rotations, positions), index = clip.world(), clip.skeleton.index
    ((name, corners),) = BARREL.items()
    joints = [index(f"mixamorig1:{side}{joint}") for side in body.SIDES for joint in ("ForeArm", "Hand")]
    local = (positions[:, joints] - positions[:, index(name), None]) @ rotations[:, index(name)]
    low, high = torch.tensor(corners)
    return float((local - low).minimum(high - local).amin(-1).max())


def test_arms_clear_barrel_chest_of_mesh():
    rig = make_character()
    target = prepare_target_character(rig, None, make_box_mesh(rig, BARREL))
    assert measure_barrel_depth(retarget_motion(CLIP, rig)) > 2
    assert measure_barrel_depth(retarget_motion(CLIP, target)) < -1


def test_collisions_are_resolved_on_own_rig_by_arms_and_trunk_only():
    clip = make_rig_clip(WALK)
    result = resolve_collisions(clip, bind(clip), make_box_mesh(clip, BARREL))
    assert measure_barrel_depth(clip) > 2 > 0 > measure_barrel_depth(result)
    legs = [bone for bone, name in enumerate(clip.skeleton.names) if "Leg" in name or "Foot" in name]
    assert np.array_equal(result.rotations[:, legs], clip.rotations[:, legs])


def make_heeled_character():
    """Return a rig whose ankles are 20 cm higher than usual, and whose toes are 2 cm above the floor."""
    motion = make_standing()
    motion.offsets[body.TOES, 1] -= 0.2
    motion.root[:, 1] += 0.2
    return make_rig_clip(motion)


def test_fit_onto_heeled_rig_keeps_toes_at_rest_height():
    rig = make_heeled_character()
    result = rigflow.fit(compute_human_points(make_clap(20))[:, HUMAN.index(*HUMAN.core)], onto=rig)
    toes = [rig.skeleton.index(f"mixamorig1:{side}ToeBase") for side in body.SIDES]
    assert (result.world()[1][:, toes, 1] - 2).abs().max() < 0.5


def test_high_ankle_does_not_amplify_foot_tilt():
    motion, target = make_standing(40), prepare_target(make_heeled_character())
    angles = 0.08 * torch.linspace(0, 8 * torch.pi, 40).sin()
    motion.rotations[:, body.FEET[:2]] = so3.exp(angles[:, None, None] * torch.tensor([0, 0, 1.0]))
    ankles = compute_world(retarget_motion(make_standard_clip(motion, 30), target), target)[1][:, body.FEET[:2], 0]
    assert (ankles.amax(0) - ankles.amin(0)).max() < 0.015


def test_wide_feet_are_separated_without_sliding():
    rig, half_width = make_character(), 18
    boots = {f"mixamorig1:{side}Foot": ((-half_width, -8, -8), (half_width, 8, 22)) for side in body.SIDES}
    target = prepare_target_character(rig, None, make_box_mesh(rig, boots))
    ankles = compute_world(retarget_motion(make_standard_clip(make_clap(), 30), target), target)[1][:, body.FEET[:2]]
    assert 100 * ankles[..., 0].diff(dim=1).abs().min() > 2 * half_width - 2
    assert (ankles - ankles[0]).abs().max() < 1e-3


def test_stairs_keep_their_height():
    stairs, target = make_stair_walk(3, 0.15), prepare_target(make_character())
    toes = compute_world(retarget_motion(make_standard_clip(stairs, 30), target), target)[1][:, body.TOES, 1]
    expected = stairs.positions[:, body.TOES, 1]
    assert ((toes - toes[0]) - (expected - expected[0])).abs().max() < 0.05


def test_planted_hands_stay_planted_in_crawl():
    crawl, target = make_crawl(3), prepare_target(make_character())
    hands = compute_world(retarget_motion(make_standard_clip(crawl, 30), target), target)[1][:, HANDS]
    is_planted = crawl.positions[:, HANDS].diff(dim=0).norm(dim=-1) < 1e-4
    assert 30 * hands.diff(dim=0).norm(dim=-1)[is_planted].median() < 0.02


def test_loop_stays_closed():
    loop = Motion.concatenate([make_clap(20), make_clap(20)[torch.arange(18, -1, -1)]])
    result = retarget_motion(make_standard_clip(loop, 30), make_character())
    assert np.abs(result.rotations[0] - result.rotations[-1]).max() < 1e-4
    assert np.abs(result.translations[0] - result.translations[-1]).max() < 1e-3


@pytest.mark.parametrize("frame_count", [1, 3, 4, 5])
def test_short_take_stands_on_floor(frame_count):
    target = prepare_target(make_character())
    result = retarget_motion(make_standard_clip(make_clap()[:frame_count], 120), target)
    assert len(result) == frame_count
    assert target.soles.compute_positions(*compute_world(result, target))[..., 1].abs().max() < 0.01


def add_finger(clip, hand, names, direction, bend):
    """Return `clip` with a finger whose second phalanx is bent by `bend` radians about Z."""
    for parent, name, angle in zip([hand, *names], names, (0, bend, 0), strict=False):
        clip = add_bone(clip, name, parent, direction, so3.exp(torch.tensor([[0.0, 0, angle]] * len(clip))))
    return clip


def test_fingers_are_transferred_across_names_and_rest_poses():
    source = add_finger(
        make_standard_clip(make_standing(), 30),
        "LeftHand",
        [f"Bip01 L Finger1{n}" for n in ("", 1, 2)],
        (4, 0, 0),
        -1.0,
    )
    rig = add_finger(make_character("unreal4"), "hand_l", [f"index_0{n}_l" for n in (1, 2, 3)], (3, -1, 0), 0)
    directions = [so3.unit(each.world()[1][0, -3:].diff(dim=0)) for each in (source, retarget_motion(source, rig))]
    assert torch.allclose(*directions, atol=0.02)


@pytest.mark.parametrize("is_link", [False, True])
def test_twist_bones_share_roll_and_move_no_joint(is_link):
    motion = make_standing()
    motion.rotations[:, HANDS[0]] = so3.exp(torch.tensor([1.0, 0, 0]))
    if is_link:
        rig, name, expected = make_character("genesis8", factors={}), "lForearmTwist", 0.75
    else:
        rig, name, expected = make_character("unreal4", factors={}), "lowerarm_twist_01_l", 0.5
        rig = add_bone(rig, name, "lowerarm_l", (12, 0, 0), torch.eye(3)[None])
    result = retarget_motion(make_standard_clip(motion, 30), target := prepare_target(rig))
    assert so3.log(result.world()[0][0, rig.skeleton.index(name)])[0] == pytest.approx(expected, abs=0.01)
    assert all(
        torch.allclose(a[:, HANDS], b[:, HANDS], atol=1e-3)
        for a, b in zip(compute_world(result, target), motion.world(), strict=True)
    )


def test_more_spine_bones_share_bend():
    motion = make_standing()
    motion.rotations[:, body.SPINE] = so3.exp(torch.tensor([0.3, 0, 0]))
    result = retarget_motion(make_standard_clip(motion, 30), make_character("humanik"))
    bends = torch.stack(
        [
            so3.log(result.local(bone))[0, 0]
            for bone in range(len(result.skeleton.names))
            if "Spine" in result.skeleton.names[bone]
        ]
    )
    assert bends.min() > 0.05
    assert bends.sum() == pytest.approx(0.9, abs=0.03)


def test_rig_without_legs_is_source_or_target():
    family = replace(FAMILIES["mixamo"], limbs="{}Shoulder,{}Arm,{}ForeArm,{}Hand,-,-,-,-")
    bust = make_rig_clip(WALK, family)
    bone_map = {name: "" if joint in body.LOWER_BODY else f"mixamorig1:{name}" for joint, name in enumerate(body.NAMES)}
    results = (
        retarget_motion(CLIP, bust, onto_bone_map=bone_map),
        retarget_motion(bust, make_character(), bone_map=bone_map),
    )
    for result, result_map in zip(results, (bone_map, None), strict=True):
        arms = so3.unit(prepare_take(result, result_map).motion.positions[:, body.ARMS].diff(dim=2))
        assert (arms * so3.unit(WALK.positions[:, body.ARMS].diff(dim=2))).sum(-1).mean() > 0.98


def test_target_that_is_not_humanoid_is_named_in_error():
    skeleton = rigflow.Skeleton(("a", "b"), (-1, 0), np.array([[1, 0, 0, 0]] * 2), np.ones((2, 3)))
    with pytest.raises(rigflow.RigFlowError, match="the target rig: this is not a humanoid"):
        retarget_motion(
            CLIP, rigflow.Clip(skeleton, skeleton.rest_rotations[None], skeleton.rest_translations[None], 30)
        )
