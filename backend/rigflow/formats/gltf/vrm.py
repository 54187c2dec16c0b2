"""The bone map that a VRM avatar or animation declares."""

from typing import Any

from rigflow.motion import body

_LIMB_JOINTS = {
    "Shoulder": "Shoulder", "UpperArm": "Arm", "LowerArm": "ForeArm", "Hand": "Hand",
    "UpperLeg": "UpLeg", "LowerLeg": "Leg", "Foot": "Foot", "Toes": "ToeBase",
}  # fmt: skip
_JOINTS = {"hips": "Hips", "neck": "Neck", "head": "Head"} | {
    side + bone: side.title() + joint for side in ("left", "right") for bone, joint in _LIMB_JOINTS.items()
}


def list_human_bones(content: dict[str, Any]) -> dict[str, int]:
    """Return the node of each human bone, by VRM's names. VRM 0 has a list, and VRM 1 a mapping."""
    for name in ("VRMC_vrm", "VRMC_vrm_animation", "VRM"):
        if bones := content.get("extensions", {}).get(name, {}).get("humanoid", {}).get("humanBones"):
            pairs = bones.items() if isinstance(bones, dict) else [(bone.get("bone"), bone) for bone in bones]
            return {bone: item["node"] for bone, item in pairs if item.get("node", -1) >= 0}
    return {}


def map_human_bones(nodes: dict[str, int]) -> dict[str, int]:
    """Return the node of each joint, or -1. A map that lacks a required joint is ignored."""
    joints = dict.fromkeys(body.NAMES, -1) | {joint: nodes[bone] for bone, joint in _JOINTS.items() if bone in nodes}
    if spine := [nodes[bone] for bone in ("spine", "chest", "upperChest") if bone in nodes]:
        names = [body.NAMES[joint] for joint in body.SPINE]
        joints |= dict(zip(names, spine[:-1], strict=False)) | {names[-1]: spine[-1]}
    return joints if all(joints[body.NAMES[joint]] >= 0 for joint in body.REQUIRED) else {}
