"""The canonical body: SMPL's 22 joints under Mixamo's names.

It is Y up, faces +Z and has its left along +X. With every rotation at the identity it is in a T-pose, palms down.
Lengths are metres on a body whose thigh and shin add up to LEG_METRES.
"""

from typing import NamedTuple

import torch

from rigflow.geometry import kinematics
from rigflow_protocol import armature, contacts

LEG_METRES = armature.LEG_METRES


class _Joint(NamedTuple):
    name: str
    parent: int
    offset: tuple[float, float, float]


_JOINTS = (
    _Joint("Hips", -1, (0, 0.96, 0)),
    _Joint("LeftUpLeg", 0, (0.09, -0.06, 0)),
    _Joint("RightUpLeg", 0, (-0.09, -0.06, 0)),
    _Joint("Spine", 0, (0, 0.09, 0)),
    _Joint("LeftLeg", 1, (0, -0.41, 0)),
    _Joint("RightLeg", 2, (0, -0.41, 0)),
    _Joint("Spine1", 3, (0, 0.12, 0)),
    _Joint("LeftFoot", 4, (0, -0.41, 0)),
    _Joint("RightFoot", 5, (0, -0.41, 0)),
    _Joint("Spine2", 6, (0, 0.12, 0)),
    _Joint("LeftToeBase", 7, (0, -0.06, 0.13)),
    _Joint("RightToeBase", 8, (0, -0.06, 0.13)),
    _Joint("Neck", 9, (0, 0.17, 0)),
    _Joint("LeftShoulder", 9, (0.04, 0.12, 0)),
    _Joint("RightShoulder", 9, (-0.04, 0.12, 0)),
    _Joint("Head", 12, (0, 0.1, 0.01)),
    _Joint("LeftArm", 13, (0.13, 0, 0)),
    _Joint("RightArm", 14, (-0.13, 0, 0)),
    _Joint("LeftForeArm", 16, (0.28, 0, 0)),
    _Joint("RightForeArm", 17, (-0.28, 0, 0)),
    _Joint("LeftHand", 18, (0.24, 0, 0)),
    _Joint("RightHand", 19, (-0.24, 0, 0)),
)

NAMES = tuple(joint.name for joint in _JOINTS)
PARENTS = tuple(joint.parent for joint in _JOINTS)
PARENT_OR_SELF = [max(parent, 0) for parent in PARENTS]  # the hips are their own parent
OFFSETS = torch.tensor([joint.offset for joint in _JOINTS])  # the default proportions; each rig has its own
COUNT = len(NAMES)


def get_joint_indices(*names: str) -> list[int]:
    return [NAMES.index(name) for name in names]


def make_joint_mask(joints: list[int]) -> torch.Tensor:
    """Return a (COUNT,) bool mask that is true at `joints`."""
    return torch.tensor([joint in joints for joint in range(COUNT)])


def mirror_name(name: str) -> str:
    return name.replace("Left", "Right") if "Left" in name else name.replace("Right", "Left")


SIDES = ("Left", "Right")
ARMS = [get_joint_indices(f"{side}Arm", f"{side}ForeArm", f"{side}Hand") for side in SIDES]
LEGS = [get_joint_indices(f"{side}UpLeg", f"{side}Leg", f"{side}Foot") for side in SIDES]
LIMBS = ARMS + LEGS
SPINE = get_joint_indices("Spine", "Spine1", "Spine2")
CLAVICLES = get_joint_indices("LeftShoulder", "RightShoulder")
TOES = get_joint_indices("LeftToeBase", "RightToeBase")
LOWER_BODY = [*LEGS[0], *LEGS[1], *TOES]
FEET = get_joint_indices("LeftFoot", "RightFoot") + TOES
CHAINS = [
    SPINE + get_joint_indices("Neck", "Head"),
    *([clavicle, *arm] for clavicle, arm in zip(CLAVICLES, ARMS, strict=True)),
    *([*leg, toe] for leg, toe in zip(LEGS, TOES, strict=True)),
]
SUPPORTS = get_joint_indices(*contacts.JOINTS)  # what can be planted: the feet first, then hands and knees
REQUIRED = [0, *(joint for limb in LIMBS for joint in limb)]  # a rig may lack any other, or both legs
MIRROR = get_joint_indices(*map(mirror_name, NAMES))
FLIP = torch.tensor([-1.0, 1, 1])  # multiplies a point to mirror it in X

# The direction of each limb's three bones in their local frames; zero for the other joints.
LIMB_AXES = torch.zeros(COUNT, 3)
for _limb in LIMBS:
    LIMB_AXES[_limb] = OFFSETS[_limb[1]].sign()

# For each limb, the hinge axis of its lower bone: elbows bend forwards, and knees backwards.
HINGES = torch.linalg.cross(
    LIMB_AXES[[limb[1] for limb in LIMBS]], torch.tensor([[0.0, 0, 1]] * 2 + [[0.0, 0, -1]] * 2)
)

DEPTH_FIRST_ORDER = kinematics.sort_depth_first(PARENTS)
