from dataclasses import replace

import pytest
import torch

import rigflow
from rigflow import Clip, RigFlowError, Skeleton
from rigflow.demo.takes import measure_error_mm
from rigflow.demo.walk import make_walk
from rigflow.geometry import kinematics, so3
from rigflow.mapping.binding import bind
from rigflow.mapping.take import prepare_take
from rigflow.motion import body
from rigflow.motion.standard_skeleton import make_standard_clip, make_standard_motion
from tests.support.paths import unpack_mocap
from tests.support.rigs import FAMILIES, Family, add_bone, get_bone_names, make_rig_clip, remove_bone_names
from tests.support.takes import make_noisy_walk

T_POSE = make_standard_motion(torch.eye(3).expand(1, body.COUNT, 3, 3), torch.tensor([[0, 0.96, 0]]))


def get_expected_bones(clip, family):
    groups = get_bone_names(FAMILIES[family])
    return tuple(clip.skeleton.index(groups[name][0]) if groups[name] else -1 for name in body.NAMES)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rest", ["T", "A", "down", "line"])
def test_mapping_handles_every_family_with_and_without_names(family, rest):
    clip = make_rig_clip(make_noisy_walk(2), family, rest, rolled=rest == "A", z_up=rest == "down")
    for variant in (clip, remove_bone_names(clip)):
        assert bind(variant).bones == get_expected_bones(clip, family)
    assert not bind(clip).ambiguous_bones


@pytest.mark.parametrize("family", FAMILIES)
def test_mapping_handles_single_pose(family):
    clip = make_rig_clip(T_POSE, family, "A", rolled=True)
    assert bind(clip).bones == get_expected_bones(clip, family)


@pytest.mark.parametrize(
    ("legs", "arms", "trunk"), [(0.6, 0.7, 0.9), (0.45, 0.9, 1.0), (1.4, 0.8, 0.8), (0.8, 1.5, 1.2)]
)
def test_mapping_handles_child_and_cartoon_proportions_without_names(legs, arms, trunk):
    motion = make_noisy_walk(2)
    scale = torch.full((body.COUNT, 1), trunk)
    scale[[j for leg in body.LEGS for j in leg[1:]] + body.TOES] = legs
    scale[[j for arm in body.ARMS for j in arm[1:]]] = arms
    clip = make_rig_clip(replace(motion, offsets=motion.offsets * scale))
    assert bind(remove_bone_names(clip)).bones == get_expected_bones(clip, "mixamo")


def test_knee_direction_overrides_mirrored_names():
    clip = make_rig_clip(make_walk(2), replace(FAMILIES["mixamo"], sides=("Right", "Left"), prefix=""))
    assert bind(clip).bone_map["LeftHand"] == "RightHand"


@pytest.mark.parametrize("rest", ["T", "A", "down"])
@pytest.mark.parametrize(("unit", "z_up"), [(1, True), (39.37, False), (1000, True)])
def test_calibration_recovers_canonical_motion(rest, unit, z_up):
    motion = make_walk(2)
    take = prepare_take(make_rig_clip(motion, "unreal4", rest, rolled=True, unit=unit, z_up=z_up))
    assert take.binding.calibration.up_axis == ("+Z" if z_up else "+Y")
    assert so3.angle(take.motion.rotations, motion.rotations).rad2deg().max() < 1.5
    assert (take.motion.world()[1] - motion.world()[1]).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("pitch", "height"), [(-0.5, 0.3), (0.5, 1.5), (1, 1)], ids=["lying", "swimming", "upside down"]
)
def test_up_axis_is_unchanged_by_non_standing_pose(pitch, height):
    motion = make_walk(2)
    rotations = motion.rotations.clone()
    rotations[:, 0] = so3.exp(torch.tensor([pitch * torch.pi, 0, 0]))
    lying = replace(motion, rotations=rotations, root=torch.tensor([0.4, height, 2]).expand(60, 3))
    assert bind(make_rig_clip(lying)).calibration.up_axis == "+Y"


def make_clip_with_two_left_hands():
    clip = remove_bone_names(
        make_rig_clip(make_noisy_walk(2), Family("Hips|Chest|-|Head", "-,{}A,{}B,{}C,{}D,{}E,{}F,-"))
    )
    bone_map = bind(clip).bone_map
    hand = clip.skeleton.index(bone_map["LeftHand"])
    return add_bone(
        clip, "duplicate", bone_map["LeftForeArm"], clip.skeleton.rest_translations[hand] + [0, 0, 3], clip.local(hand)
    ), bone_map


def test_ambiguous_bone_raises_until_bone_map_resolves_it():
    clip, bone_map = make_clip_with_two_left_hands()
    with pytest.raises(RigFlowError, match=r"LeftHand could be the bone .*duplicate.*bone map"):
        rigflow.clean(clip)
    assert bind(clip, {"LeftHand": "duplicate"}).bone_map == bone_map | {"LeftHand": "duplicate"}
    assert len(rigflow.clean(clip, bone_map={"LeftHand": "duplicate"})) == len(clip)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"Tail": "Hips"}, "names a joint 'Tail'; the joints are Hips"),
        ({"Head": "Haed"}, "no bone called 'Haed'; the nearest names are Head"),
        ({"LeftHand": ""}, "no bone for LeftHand"),
        ({"Head": "Neck"}, "gives 'Neck' to both Neck and Head"),
        ({"LeftFoot": "RightFoot", "RightFoot": "LeftFoot"}, "LeftFoot .* is not a descendant of LeftLeg"),
    ],
)
def test_invalid_bone_map_error_names_cause(overrides, message):
    with pytest.raises(RigFlowError, match=message):
        bind(make_rig_clip(make_walk(1), "cmu"), overrides)


def test_mapping_handles_real_rigs_without_bone_map(material, real_clips):
    for path in [*real_clips, *material.glob("samples/*/*.bvh")]:
        clip = rigflow.load(path)
        binding = prepare_take(clip).binding
        assert not binding.ambiguous_bones, path
        assert "head" in binding.bone_map["Head"].lower(), path
        assert any(word in binding.bone_map["LeftHand"].lower() for word in ("hand", "wrist")), path
        without_names = prepare_take(remove_bone_names(clip)).binding.bones
        assert [without_names[j] for j in body.REQUIRED] == [binding.bones[j] for j in body.REQUIRED], path


def test_mapping_is_independent_of_motion():
    """A cartoon with short legs, running and sitting on the floor, where one spine bone is not animated."""
    running, sitting = make_walk(2), make_walk(2)
    for motion in (running, sitting):
        motion.offsets[[joint for leg in body.LEGS for joint in leg[1:]]] *= 0.45
    sitting.rotations[:, [leg[0] for leg in body.LEGS]] = (
        so3.exp(torch.tensor([-1.5, 0, 0])) @ sitting.rotations[:, 1:3]
    )
    sitting.rotations[:, body.SPINE[0]] = torch.eye(3)
    assert bind(make_standard_clip(sitting, 30)).bones == bind(make_standard_clip(running, 30)).bones


def test_mapping_pairs_arms_of_unequal_length():
    motion, (upper, lower, hand) = make_walk(2), body.ARMS[1]
    motion.offsets[[upper, lower, hand], 0] = torch.tensor([-0.18, -0.18, -0.22])
    binding = bind(make_standard_clip(motion, 30))
    assert (binding.bone_map, binding.ambiguous_bones) == ({name: name for name in body.NAMES}, {})


def test_mapping_rejects_quadruped_skeleton(material, tmp_path):
    for path in (unpack_mocap(tmp_path, "test/dog") / "test/dog").iterdir():
        with pytest.raises(RigFlowError, match="not a humanoid"):
            bind(rigflow.load(path))


def test_up_axis_follows_z_up_floor_despite_y_up_rest_pose():
    clip = make_rig_clip(make_walk(2))
    rotation = so3.exp(torch.tensor([torch.pi / 2, 0, 0]))
    translations = clip.translations.copy()
    translations[:, 0] = translations[:, 0] @ rotation.T.numpy()
    assert (
        bind(replace(clip.with_bones({0: rotation @ clip.local(0)}), translations=translations)).calibration.up_axis
        == "+Z"
    )


def test_mapping_handles_biped_with_thighs_under_spine_and_clavicles_under_neck():
    ground_truth, noisy = (make_rig_clip(motion, "biped") for motion in (make_walk(3), make_noisy_walk(3)))
    new_parents = {"Thigh": "Bip01 Spine", "Clavicle": "Bip01 Neck"}

    def reparent_bones(clip):
        old, (world, positions) = clip.skeleton, clip.world()
        order = sorted(range(len(old.names)), key=lambda bone: " L " in old.names[bone] or " R " in old.names[bone])
        parent_bones = [
            old.index(new_parents[kind]) if (kind := old.names[b].split()[-1]) in new_parents else old.parents[b]
            for b in order
        ]
        parents = [order.index(bone) if bone >= 0 else -1 for bone in parent_bones]
        world, positions = world[:, order], positions[:, order]
        offsets = so3.rotate(kinematics.get_parent_rotations(world, parents).mT, positions - positions[:, parents])
        offsets[:, 0] = positions[:, 0]
        skeleton = Skeleton(
            tuple(old.names[b] for b in order), tuple(parents), old.rest_rotations, offsets.median(0).values.numpy()
        )
        return Clip(skeleton, so3.to_wxyz(kinematics.to_local(world, parents)).numpy(), offsets.numpy(), 30)

    bone_map = bind(reparent_bones(noisy)).bone_map
    assert [bone_map[joint] for joint in ("Spine2", "Neck", "LeftShoulder")] == [
        "Bip01 Spine2",
        "Bip01 Neck",
        "Bip01 L Clavicle",
    ]
    assert measure_error_mm(
        rigflow.clean(reparent_bones(noisy)), reparent_bones(ground_truth)
    ) < 0.45 * measure_error_mm(noisy, ground_truth)
