"""The quadruped template: a skeleton the size of a large dog, and Animal3D's 26 points on it."""

import torch

from rigflow.motion import body
from rigflow.motion.skeleton_template import Point, SkeletonTemplate, add_mirrored_points

_JOINTS: list[tuple[str, str, tuple[float, float, float]]] = [
    ("Hips", "", (0, 0.54, 0)),
    ("Spine", "Hips", (0, 0, 0.2)),
    ("Chest", "Spine", (0, 0, 0.22)),
    ("Neck", "Chest", (0, 0.03, 0.12)),
    ("Head", "Neck", (0, 0.1, 0.13)),
    ("Nose", "Head", (0, -0.07, 0.2)),
    ("Tail", "Hips", (0, 0.03, -0.06)),
    ("Tail1", "Tail", (0, -0.06, -0.17)),
    ("TailEnd", "Tail1", (0, -0.06, -0.17)),
]
for _side, _x in zip(body.SIDES, (0.07, -0.07), strict=True):
    _JOINTS += [
        (f"{_side}Arm", "Chest", (_x, -0.08, 0.1)),
        (f"{_side}ForeArm", f"{_side}Arm", (0, -0.15, -0.06)),
        (f"{_side}Hand", f"{_side}ForeArm", (0, -0.2, 0)),
        (f"{_side}FrontPaw", f"{_side}Hand", (0, -0.09, 0.02)),
        (f"{_side}UpLeg", "Hips", (_x, -0.04, 0)),
        (f"{_side}Leg", f"{_side}UpLeg", (0, -0.18, 0.05)),
        (f"{_side}Foot", f"{_side}Leg", (0, -0.16, -0.11)),
        (f"{_side}BackPaw", f"{_side}Foot", (0, -0.14, 0.01)),
    ]
_NAMES = tuple(name for name, _, _ in _JOINTS)
_FRONT_LEG = ("LeftFrontThigh", "LeftFrontKnee", "LeftFrontPaw")
_BACK_LEG = ("LeftBackThigh", "LeftBackKnee", "LeftBackPaw")

QUADRUPED = SkeletonTemplate(
    _NAMES,
    tuple(_NAMES.index(parent) if parent else -1 for _, parent, _ in _JOINTS),
    torch.tensor([offset for _, _, offset in _JOINTS]),
    torch.zeros(len(_JOINTS), 3),
    (
        Point("TailBase", "TailBase", "Tail"),
        Point("TailMiddle", "TailBase", "Tail1"),
        Point("TailEnd", "TailMiddle", "TailEnd"),
        Point("Neck", "TailBase", "Neck", (0, 0, 0), 0.04),
        Point("Nose", "Neck", "Nose"),
        Point("Mouth", "Nose", "Nose", (0, -0.045, -0.035), 0.015),
        *add_mirrored_points(
            Point("LeftEye", "Nose", "Head", (0.035, 0.01, 0.1), 0.012),
            Point("LeftEar", "LeftEye", "Head", (0.065, 0.06, 0.02), 0.03),
            Point("LeftMouthCorner", "Mouth", "Head", (0.03, -0.07, 0.11), 0.012),
            Point("LeftShoulder", "Neck", "LeftArm", (0, 0, 0), 0.015),
            Point("LeftFrontThigh", "LeftShoulder", "LeftForeArm"),
            Point("LeftFrontKnee", "LeftFrontThigh", "LeftHand"),
            Point("LeftFrontPaw", "LeftFrontKnee", "LeftFrontPaw"),
            Point("LeftBackThigh", "TailBase", "LeftLeg"),
            Point("LeftBackKnee", "LeftBackThigh", "LeftFoot"),
            Point("LeftBackPaw", "LeftBackKnee", "LeftBackPaw"),
        ),
    ),
    (
        "TailBase",
        "Neck",
        "Nose",
        *(name.replace("Left", side) for side in body.SIDES for name in _FRONT_LEG + _BACK_LEG),
    ),
    (("LeftShoulder", *_FRONT_LEG), _BACK_LEG),
    limb_std=0.12,
)
