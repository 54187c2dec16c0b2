"""The body's joints, and the limb to which each bone of a rig belongs."""

import json

import bpy

_SIDES = ("Left", "Right")
_LEG_JOINTS, _ARM_JOINTS = ("UpLeg", "Leg", "Foot", "ToeBase"), ("Shoulder", "Arm", "ForeArm", "Hand")
LIMB_JOINTS = {
    "HIPS": ("Hips",),
    **{f"{side.upper()}_LEG": tuple(side + joint for joint in _LEG_JOINTS) for side in _SIDES},
    "SPINE": ("Spine", "Spine1", "Spine2"),
    "HEAD": ("Neck", "Head"),
    **{f"{side.upper()}_ARM": tuple(side + joint for joint in _ARM_JOINTS) for side in _SIDES},
}
# The joints of the backend's body, in the order of its bone maps.
JOINT_NAMES = tuple(joint for joints in LIMB_JOINTS.values() for joint in joints)
FINGER_JOINT_NAMES = tuple(
    f"{side}Hand{finger}{number}"
    for side in _SIDES
    for finger in ("Thumb", "Index", "Middle", "Ring", "Pinky")
    for number in (1, 2, 3)
)
LIMB_ITEMS = [
    ("BODY", "Whole Body", ""),
    *((limb, limb.replace("_", " ").title(), "") for limb in LIMB_JOINTS),
    ("BONES", "Selected Bones", "The bones that were selected when this row was added"),
]


def get_driven_bones(rig: bpy.types.Object) -> dict[str, list[str]]:
    """Return the deforming bones that each control moves, the most distal first. Only a control rig has any."""
    return json.loads(rig.rigflow.driven_bones or "{}")


def assign_limbs(rig: bpy.types.Object) -> dict[str, str]:
    """Return each bone's limb: that of the bone that it drives, or else of its nearest ancestor that has one."""
    bone_map = {joint.name: joint.bone for joint in rig.rigflow.joints}
    known = {bone_map[joint]: limb for limb, joints in LIMB_JOINTS.items() for joint in joints if bone_map.get(joint)}

    def find_limb(name: str) -> str:
        bone = rig.data.bones.get(name)
        while bone and bone.name not in known:
            bone = bone.parent
        return known[bone.name] if bone else "HIPS"

    known = {control: find_limb(bones[0]) for control, bones in get_driven_bones(rig).items()} | known
    return {"": "HIPS"} | {name: find_limb(name) for name in rig.data.bones.keys()}  # noqa: SIM118
