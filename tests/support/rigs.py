"""One motion on many rigs: each family's names and hierarchy, in any rest pose, bone roll, unit and up axis."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from rigflow.geometry import kinematics, so3
from rigflow.motion import body
from rigflow.motion.clip import Clip, Skeleton


@dataclass(frozen=True)
class Family:
    """Names from the hips upwards, and outwards along a limb. "-" is a bone that the family lacks."""

    trunk: str  # hips | spine | neck | head
    limbs: str  # clavicle, upper arm, forearm, hand, thigh, shin, foot, toe; "a+b" is a bone and a twist bone below it
    sides: tuple[str, str] = ("Left", "Right")
    prefix: str = ""
    root: str = ""


L_R, L_R_LOWER = ("L", "R"), ("l", "r")
_MIXAMO = "{}Shoulder,{}Arm,{}ForeArm,{}Hand,{}UpLeg,{}Leg,{}Foot,{}ToeBase"
_UNREAL = "clavicle_{},upperarm_{},lowerarm_{},hand_{},thigh_{},calf_{},foot_{},ball_{}"
_RIGIFY = "shoulder.{},upper_arm.{},forearm.{},hand.{},thigh.{},shin.{},foot.{},toe.{}"
FAMILIES = {
    "mixamo": Family("Hips|Spine,Spine1,Spine2|Neck|Head", _MIXAMO, prefix="mixamorig1:"),
    "humanik": Family("Hips|Spine,Spine1,Spine2,Spine3,Spine4,Spine5|Neck|Head", _MIXAMO, prefix="Actor_"),
    "unreal4": Family("pelvis|spine_01,spine_02,spine_03|neck_01|head", _UNREAL, L_R_LOWER, root="root"),
    "unreal5": Family(
        "pelvis|spine_01,spine_02,spine_03,spine_04,spine_05|neck_01,neck_02|head", _UNREAL, L_R_LOWER, root="root"
    ),
    "metarig": Family("spine|spine.001,spine.002,spine.003|spine.004,spine.005|spine.006", _RIGIFY, L_R),
    "rigify_controls": Family(
        "torso|spine_fk.001,spine_fk.002,spine_fk.003|neck|head",
        "shoulder.{},upper_arm_fk.{},forearm_fk.{},hand_fk.{},thigh_fk.{},shin_fk.{},foot_fk.{},toe_fk.{}",
        L_R,
        root="root",
    ),
    "auto_rig_pro": Family(
        "c_root.x|c_spine_01.x,c_spine_02.x,c_spine_03.x|c_neck.x|c_head.x",
        "c_shoulder.{},c_arm_fk.{},c_forearm_fk.{},c_hand_fk.{},c_thigh_fk.{},c_leg_fk.{},c_foot_fk.{},c_toes_fk.{}",
        L_R_LOWER,
        root="c_root_master.x",
    ),
    "character_creator": Family(
        "Hip|Waist,Spine01,Spine02|NeckTwist01,NeckTwist02|Head",
        "{}_Clavicle,{}_Upperarm,{}_Forearm,{}_Hand,{}_Thigh,{}_Calf,{}_Foot,{}_ToeBase",
        L_R,
        "CC_Base_",
    ),
    "genesis8": Family(
        "hip|abdomenLower,abdomenUpper,chestLower,chestUpper|neckLower,neckUpper|head",
        "{}Collar,{}ShldrBend+{}ShldrTwist,{}ForearmBend+{}ForearmTwist,{}Hand,{}ThighBend+{}ThighTwist,{}Shin,{}Foot,{}Toe",
        L_R_LOWER,
    ),
    "genesis9": Family(
        "hip|spine1,spine2,spine3,spine4|neck1,neck2|head",
        "{}_shoulder,{}_upperarm,{}_forearm,{}_hand,{}_thigh,{}_shin,{}_foot,{}_toes",
        L_R_LOWER,
    ),
    "vroid": Family(
        "C_Hips|C_Spine,C_Chest,C_UpperChest|C_Neck|C_Head",
        "{}_Shoulder,{}_UpperArm,{}_LowerArm,{}_Hand,{}_UpperLeg,{}_LowerLeg,{}_Foot,{}_ToeBase",
        L_R,
        "J_Bip_",
    ),
    "biped": Family(
        "Pelvis|Spine,Spine1,Spine2|Neck|Head",
        "{} Clavicle,{} UpperArm,{} Forearm,{} Hand,{} Thigh,{} Calf,{} Foot,{} Toe0",
        L_R,
        "Bip01 ",
    ),
    "smpl": Family(
        "pelvis|spine1,spine2,spine3|neck|head",
        "{}_collar,{}_shoulder,{}_elbow,{}_wrist,{}_hip,{}_knee,{}_ankle,{}_foot",
        ("left", "right"),
    ),
    "cmu": Family("Hips|LowerBack,Spine,Spine1|Neck,Neck1|Head", _MIXAMO),
    "acclaim": Family(
        "root|lowerback,upperback,thorax|lowerneck,upperneck|head",
        "{}clavicle,{}humerus,{}radius,{}wrist,{}femur,{}tibia,{}foot,{}toes",
        L_R_LOWER,
    ),
    "xsens": Family(
        "Hips|Chest,Chest2,Chest3,Chest4|Neck|Head", "{}Collar,{}Shoulder,{}Elbow,{}Wrist,{}Hip,{}Knee,{}Ankle,{}Toe"
    ),
    "mmd": Family(
        "センター|上半身,上半身2|首|頭",
        "{}肩,{}腕+{}腕捩,{}ひじ+{}手捩,{}手首,{}足,{}ひざ,{}足首,{}つま先",
        ("左", "右"),
    ),
    "soma": Family(
        "Hips|Spine1,Spine2,Chest|Neck1,Neck2|Head", "{}Shoulder,{}Arm,{}ForeArm,{}Hand,{}Leg,{}Shin,{}Foot,{}ToeBase"
    ),
    "makehuman": Family(
        "root|spine04,spine03,spine02|neck01|head",
        "clavicle.{}+shoulder01.{},upperarm01.{}+upperarm02.{},lowerarm01.{}+lowerarm02.{},wrist.{},"
        "upperleg01.{}+upperleg02.{},lowerleg01.{}+lowerleg02.{},foot.{},toe3-1.{}",
        L_R,
    ),
    "freemocap": Family("pelvis|spine,spine.001|neck|face", _RIGIFY.replace("toe.{}", "-"), L_R),
    "minimal": Family("Hips|Chest|-|Head", "-,{}Arm,{}ForeArm,{}Hand,{}UpLeg,{}Leg,{}Foot,-"),
}
_LIMB_JOINTS = ("Shoulder", "Arm", "ForeArm", "Hand", "UpLeg", "Leg", "Foot", "ToeBase")


def get_bone_names(family):
    """Return, for each canonical joint, the names of its bone and of any further bones before the next joint."""
    hips, spine, neck, head = (part.split(",") for part in family.trunk.split("|"))
    lower, half = spine[:-1], len(spine) // 2
    names = {
        "Hips": hips,
        "Spine": lower[:half],
        "Spine1": lower[half:],
        "Spine2": spine[-1:],
        "Neck": neck,
        "Head": head,
    }
    for side, letter in zip(body.SIDES, family.sides, strict=True):
        for joint, pattern in zip(_LIMB_JOINTS, family.limbs.split(","), strict=True):
            names[side + joint] = pattern.replace("{}", letter).split("+")
    return {joint: [family.prefix + name for name in bone_names if name != "-"] for joint, bone_names in names.items()}


def make_rig_clip(motion, family="mixamo", rest="T", rolled=False, unit=100.0, z_up=False, fps=30):
    """Return `motion` as a clip. `rest` is "T", "A", "down", or "line": every bone along +X, in no human shape.

    `rolled` gives each bone axes of its own, as Blender does; otherwise bones rest at the identity, as in BVH.
    """
    family = FAMILIES[family] if isinstance(family, str) else family
    groups, (world, _) = get_bone_names(family), motion.world()
    names, parents, joints, offsets = [], [], [], []

    def append_bone(name, parent, joint, offset):
        names.append(name), parents.append(parent), joints.append(joint), offsets.append(offset)
        return len(names) - 1

    def append_subtree(joint, parent, offset):
        children = [child for child, parent_joint in enumerate(body.PARENTS) if parent_joint == joint]
        bone_names = groups[body.NAMES[joint]]
        step = motion.offsets[children[0]] / len(bone_names) if len(bone_names) > 1 else torch.zeros(3)
        for k, name in enumerate(bone_names):
            parent = append_bone(name, parent, joint, step if k else offset)
        for child in children:
            append_subtree(
                child, parent, motion.offsets[child] + (-(len(bone_names) - 1) * step if bone_names else offset)
            )

    append_subtree(0, append_bone(family.root, -1, -1, torch.zeros(3)) if family.root else -1, body.OFFSETS[0])
    offsets = torch.stack(offsets)

    # posed[b] takes bone b from the T-pose to this rig's rest pose.
    posed = torch.eye(3).repeat(len(names), 1, 1)
    for b, joint in enumerate(joints):
        for sign, arm in zip((1, -1), body.ARMS, strict=True):
            if joint in arm and rest in ("A", "down"):
                posed[b] = so3.exp(torch.tensor([0, 0, -sign * {"A": 0.8, "down": 1.5}[rest]]))
        if rest == "line" and joint > 0 and b in parents:
            posed[b] = so3.swing(offsets[parents.index(b)], torch.tensor([1.0, 0, 0]))
    up = so3.exp(torch.tensor([torch.pi / 2 * z_up, 0, 0]))
    axes = so3.exp(2 * rolled * torch.randn(len(names), 3, generator=torch.Generator().manual_seed(1)))
    bone_frames = (up @ posed).mT @ axes
    world_rotations = up @ torch.cat([world, torch.eye(3).expand(len(world), 1, 3, 3)], 1)[:, joints] @ bone_frames
    parent_frames = torch.cat([bone_frames, up.mT[None]])[parents]
    rest_translations = unit * so3.rotate(parent_frames.mT, offsets)
    translations = rest_translations.repeat(len(world), 1, 1)
    translations[:, joints.index(0)] = unit * motion.root @ parent_frames[joints.index(0)]
    skeleton = Skeleton(
        tuple(names), tuple(parents), so3.to_wxyz(kinematics.to_local(axes, parents)).numpy(), rest_translations.numpy()
    )
    return Clip(
        skeleton,
        so3.align_signs(so3.to_wxyz(kinematics.to_local(world_rotations, parents))).numpy(),
        translations.numpy(),
        fps,
    )


def remove_bone_names(clip):
    return replace(clip, skeleton=replace(clip.skeleton, names=tuple(f"b{i}" for i in range(len(clip.skeleton.names)))))


def add_bone(clip, name, parent, offset, rotations):
    """Return `clip` with one more bone, which maps to no canonical joint."""
    old, offset = clip.skeleton, np.array([offset], np.float32)
    rest = np.concatenate([old.rest_rotations, np.array([[1, 0, 0, 0]], np.float32)])
    skeleton = Skeleton(
        (*old.names, name), (*old.parents, old.index(parent)), rest, np.concatenate([old.rest_translations, offset])
    )
    return Clip(
        skeleton,
        np.concatenate([clip.rotations, so3.to_wxyz(rotations).numpy()[:, None]], 1),
        np.concatenate([clip.translations, np.tile(offset, (len(clip), 1, 1))], 1),
        clip.fps,
    )


def get_body_positions(clip, family, unit=100.0, z_up=False):
    """Return the positions of the hips, head and limb joints on any rig, Y up in metres."""
    groups = get_bone_names(FAMILIES[family])
    bones = [
        clip.skeleton.index(groups[body.NAMES[joint]][0]) for joint in (*body.REQUIRED, *body.get_joint_indices("Head"))
    ]
    return clip.world()[1][:, bones] @ so3.exp(torch.tensor([torch.pi / 2 * z_up, 0, 0])) / unit
