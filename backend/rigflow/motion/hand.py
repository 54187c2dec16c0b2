"""The canonical hand: a left wrist, and three joints on each of five fingers. A right hand is mirrored in X.

At the identity it is flat, on the canonical body's left arm: fingers along +X, back towards +Y, thumb towards +Z.
Lengths are metres. A pose is (..., COUNT, 3, 3), each joint relative to its parent, with the wrist first.
"""

import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.geometry.constants import get_constant
from rigflow.motion import body
from rigflow.motion.skeleton_template import Point, SkeletonTemplate

FINGERS = ("Thumb", "Index", "Middle", "Ring", "Pinky")
NAMES = ("Hand", *(f"Hand{finger}{number}" for finger in FINGERS for number in (1, 2, 3)))
SIDE_NAMES = tuple(tuple(side + name for name in NAMES) for side in body.SIDES)  # Mixamo's, as in a bone map
FINGER_JOINT_NAMES = (*SIDE_NAMES[0][1:], *SIDE_NAMES[1][1:])
COUNT = len(NAMES)
CHAINS = [[first, first + 1, first + 2] for first in range(1, COUNT, 3)]
PARENTS = (-1, *(parent for chain in CHAINS for parent in (0, *chain[:2])))

# Each joint's anatomical axes as columns: X along the bone, and Y towards the nail. Flexion is about -Z.
ANATOMICAL_FRAMES = torch.eye(3).repeat(COUNT, 1, 1)
ANATOMICAL_FRAMES[CHAINS[0]] = so3.from_rows(torch.tensor([[0.74, -0.4, 0.54], [-0.49, 0.23, 0.84]])).T
BONE_AXES, HINGES = ANATOMICAL_FRAMES[..., 0], -ANATOMICAL_FRAMES[..., 2]

_KNUCKLES = (
    (0.027, -0.009, 0.029),
    (0.093, 0, 0.029),
    (0.094, 0.003, 0.007),
    (0.089, 0, -0.014),
    (0.08, -0.003, -0.033),
)
_MILLIMETRES = torch.tensor([[38, 33, 27], [39, 24, 22], [43, 28, 23], [40, 26, 23], [31, 19, 20]])
LENGTHS = torch.cat([torch.zeros(1), _MILLIMETRES.flatten() / 1000])  # of each joint's bone
OFFSETS = (LENGTHS[:, None] * BONE_AXES).roll(1, 0)
OFFSETS[0], OFFSETS[1::3] = 0, torch.tensor(_KNUCKLES)
TIP_OFFSETS = (LENGTHS[:, None] * BONE_AXES)[3::3]  # (fingers, 3), from each finger's last joint


def _list_points() -> tuple[Point, ...]:
    """Return the 21 points of OpenPose, COCO-WholeBody and MediaPipe, in their order."""
    points = [Point(NAMES[0], NAMES[0], NAMES[0])]
    for finger, chain, (x, y, z) in zip(FINGERS, CHAINS, TIP_OFFSETS.tolist(), strict=True):
        points += [Point(NAMES[joint], NAMES[PARENTS[joint]], NAMES[joint]) for joint in chain]
        points.append(Point(f"Hand{finger}Tip", NAMES[chain[-1]], NAMES[chain[-1]], (x, y, z), 0.003))
    return tuple(points)


_IS_HINGE = torch.tensor([parent > 0 and joint in PARENTS for joint, parent in enumerate(PARENTS)])
HAND = SkeletonTemplate(NAMES, PARENTS, OFFSETS, HINGES * _IS_HINGE[:, None], _list_points(), NAMES[:1], ())


def mirror_to_side(rotations: Tensor, side: int) -> Tensor:
    """Convert rotations (..., 3, 3) between the canonical hand and the left (`side` 0) or right (1) hand."""
    flip = get_constant(tuple(body.FLIP.tolist()), rotations)
    return rotations * (flip[:, None] * flip) if side else rotations


def to_anatomical(poses: Tensor) -> Tensor:
    """Express each joint's rotation in its anatomical axes."""
    return _change_thumb_axes(poses, ANATOMICAL_FRAMES[1].T)


def from_anatomical(rotations: Tensor) -> Tensor:
    return _change_thumb_axes(rotations, ANATOMICAL_FRAMES[1])


def _change_thumb_axes(poses: Tensor, frame: Tensor) -> Tensor:
    """Return `frame` @ R @ `frame`.T for the thumb's joints. The other joints' anatomical axes are the hand's."""
    wrist, thumb, fingers = poses.split([1, 3, COUNT - 4], -3)
    frame = frame.contiguous().to(poses)
    return torch.cat([wrist, (thumb.flatten(-2) @ torch.kron(frame, frame).T).unflatten(-1, (3, 3)), fingers], -3)


def to_angles(poses: Tensor) -> Tensor:
    """Return (..., COUNT, 3): each joint's flexion, lateral bend towards +Z, and twist, in radians."""
    rotations = to_anatomical(poses)
    x, y, z = rotations[..., 0].unbind(-1)
    twist = torch.atan2(rotations[..., 2, 1], rotations[..., 2, 2])
    return torch.stack([torch.atan2(-y, x), z.clamp(-1, 1).asin(), twist], -1)


def from_angles(angles: Tensor) -> Tensor:
    axes = get_constant(((0, 0, -1), (0, -1, 0), (1, 0, 0)), angles)
    flexion, lateral, twist = so3.exp(angles[..., None] * axes).unbind(-3)
    return from_anatomical(flexion @ lateral @ twist)
