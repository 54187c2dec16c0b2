"""Skeleton templates: a skeleton, and the points on it that detectors and markerless systems report."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from rigflow.geometry import kinematics, so3
from rigflow.geometry.constants import select_indices
from rigflow.motion import body

_MAX_FOOT_HEIGHT_METRES = 0.09


class Point(NamedTuple):
    name: str
    link: str  # the adjacent point, towards the root of the body
    joint: str  # the parent joint
    offset: tuple[float, float, float] = (0, 0, 0)  # from that joint, in the rest pose
    offset_std: float = 0  # of the offset across bodies and detectors, in metres


@dataclass(frozen=True, eq=False)
class SkeletonTemplate:
    """Y up, facing +Z, its left along +X, in metres. Joints and points both list parents first."""

    joints: tuple[str, ...]
    parents: tuple[int, ...]
    offsets: Tensor  # (joints, 3); the root's is its height when standing
    hinges: Tensor  # (joints, 3): the axis of a hinge joint, which bends in one direction only, or zero
    points: tuple[Point, ...]
    core: tuple[str, ...]  # the points that nearly every detector has
    limbs: tuple[tuple[str, ...], ...]  # groups of left points that a detector may swap with the right ones together
    limb_std: float = 0.04  # the relative std of a limb bone's length across bodies of one size

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(point.name for point in self.points)

    def index(self, *names: str) -> list[int]:
        return [self.names.index(name) for name in names]

    @cached_property
    def links(self) -> list[int]:
        return self.index(*(point.link for point in self.points))

    @cached_property
    def parent_joints(self) -> list[int]:
        return [self.joints.index(point.joint) for point in self.points]

    @cached_property
    def point_offsets(self) -> Tensor:
        return torch.tensor([point.offset for point in self.points], dtype=torch.float32)

    @cached_property
    def offset_std(self) -> Tensor:
        return torch.tensor([point.offset_std for point in self.points], dtype=torch.float32)

    @cached_property
    def mirror(self) -> list[int]:
        """For each point, the index of the mirrored point, which is its own on the midline."""
        return self.index(*map(body.mirror_name, self.names))

    @cached_property
    def joint_mirror(self) -> list[int]:
        return [self.joints.index(body.mirror_name(name)) for name in self.joints]

    @cached_property
    def swaps(self) -> Tensor:
        """(2^limbs, points): the permutation of the points for each set of swapped limbs. Row 0 is the identity."""
        orders = torch.arange(len(self.points))[None]
        for limb in self.limbs:
            left = self.index(*limb)
            both_sides, swapped = left + [self.mirror[point] for point in left], orders.clone()
            swapped[:, both_sides] = orders[:, [self.mirror[point] for point in both_sides]]
            orders = torch.cat([orders, swapped])
        return orders

    @cached_property
    def descendants(self) -> Tensor:
        return kinematics.build_descendant_matrix(self.parents)

    @cached_property
    def chains(self) -> list[list[int]]:
        """The trunk and each limb, without the root. A chain ends where the skeleton branches off the midline."""
        chains: dict[int, list[int]] = {}
        for joint, parent in enumerate(self.parents[1:], 1):
            continues = parent and (self.joint_mirror[joint] == joint) == (self.joint_mirror[parent] == parent)
            chains[joint] = chains[parent] if continues else []
            chains[joint].append(joint)
        return [chain for joint, chain in chains.items() if chain[0] == joint]

    @cached_property
    def hinge_chains(self) -> tuple[list[int], list[int], list[int]]:
        """The parent of each hinge joint, the hinge joints, and their children."""
        hinges = self.hinges.any(1).nonzero()[:, 0].tolist()
        return [self.parents[joint] for joint in hinges], hinges, [self.parents.index(joint) for joint in hinges]

    @cached_property
    def coupling(self) -> Tensor:
        """(joints, joints): each column averages a joint with those that tend to move when it does."""
        related = self.descendants + self.descendants.T + 0.3
        related[0] = related[:, 0] = 1
        return related / related.sum(0)

    def with_points(self, observed_mask: Tensor) -> "SkeletonTemplate":
        """Return the template with only its core, observed and mirrored observed points, and no links or limbs."""
        names = list(compress(self.names, observed_mask))
        kept_names = {*self.core, *names, *map(body.mirror_name, names)}
        kept_points = tuple(point._replace(link=point.name) for point in self.points if point.name in kept_names)
        return replace(self, points=kept_points, limbs=())

    def compute_points(self, world: tuple[Tensor, Tensor], point_offsets: Tensor | None = None) -> Tensor:
        """Return the points (..., points, 3), given the joints' `world` rotations and positions."""
        offsets = self.point_offsets.to(world[1]) if point_offsets is None else point_offsets
        return select_indices(world[1], self.parent_joints, -2) + so3.rotate(
            select_indices(world[0], self.parent_joints, -3), offsets
        )

    @cached_property
    def rest_points(self) -> Tensor:
        """The points in the rest pose, standing."""
        return self.compute_points(self.rest_world)

    @cached_property
    def rest_world(self) -> tuple[Tensor, Tensor]:
        """The joints' world rotations and positions at rest."""
        return kinematics.forward(torch.eye(3).expand(len(self.joints), 3, 3), self.offsets, self.parents)

    @cached_property
    def feet(self) -> list[int]:
        """The indices of the joints that are on the floor in the rest pose."""
        return (self.rest_world[1][:, 1] < _MAX_FOOT_HEIGHT_METRES).nonzero()[:, 0].tolist()

    @cached_property
    def observed_joint_mask(self) -> Tensor:
        """(joints,) bool: the joints whose rotation moves a point or a foot."""
        ancestors = (self.descendants - torch.eye(len(self.joints)))[self.parent_joints + self.feet].any(0)
        ancestors[list(compress(self.parent_joints, self.point_offsets.any(1)))] = True
        return ancestors

    def measure_legs(self, offsets: Tensor) -> float:
        """Return the total length of all legs under `offsets`, from their top joints to the feet."""
        mirrored, parents = self.joint_mirror, self.parents
        leg_joints = self.descendants[self.feet].any(0).nonzero()[1:, 0].tolist()
        bones = [
            joint
            for joint in leg_joints
            if mirrored[parents[joint]] != parents[joint] and parents[joint] not in self.feet
        ]
        return float(offsets[bones].norm(dim=1).sum())

    @cached_property
    def size(self) -> float:
        """The greater of the body's height and length."""
        return float((self.rest_points.amax(0) - self.rest_points.amin(0))[1:].max())


def add_mirrored_points(*points: Point) -> list[Point]:
    """Return the left `points`, followed by their mirror images on the right."""
    mirrored = [
        Point(body.mirror_name(name), body.mirror_name(link), body.mirror_name(joint), (-x, y, z), offset_std)
        for name, link, joint, (x, y, z), offset_std in points
    ]
    return [*points, *mirrored]


_HUMAN_LIMB_POINTS = [
    f"{side}{part}" for side in body.SIDES for part in ["Shoulder", "Elbow", "Wrist", "Hip", "Knee", "Ankle"]
]
HUMAN = SkeletonTemplate(
    body.NAMES,
    body.PARENTS,
    body.OFFSETS,
    torch.zeros(body.COUNT, 3).index_copy(0, torch.tensor([limb[1] for limb in body.LIMBS]), body.HINGES),
    (
        Point("Pelvis", "Pelvis", "Hips", (0, -0.04, 0), 0.03),
        Point("Spine", "Pelvis", "Spine1", (0, 0, 0), 0.04),
        Point("Thorax", "Spine", "Neck", (0, -0.03, 0), 0.05),
        Point("Neck", "Thorax", "Head", (0, -0.02, 0.02), 0.05),
        Point("Head", "Neck", "Head", (0, 0.14, 0.01), 0.07),
        Point("Nose", "Head", "Head", (0, 0.03, 0.11), 0.02),
        *add_mirrored_points(
            Point("LeftEar", "Nose", "Head", (0.075, 0.045, 0), 0.015),
            Point("LeftShoulder", "Thorax", "LeftArm"),
            Point("LeftElbow", "LeftShoulder", "LeftForeArm"),
            Point("LeftWrist", "LeftElbow", "LeftHand"),
            Point("LeftKnuckles", "LeftWrist", "LeftHand", (0.08, 0, 0), 0.01),
            Point("LeftHip", "Pelvis", "LeftUpLeg"),
            Point("LeftKnee", "LeftHip", "LeftLeg"),
            Point("LeftAnkle", "LeftKnee", "LeftFoot"),
            Point("LeftHeel", "LeftAnkle", "LeftFoot", (0, -0.05, -0.045), 0.015),
            Point("LeftToe", "LeftAnkle", "LeftFoot", (0, -0.06, 0.15), 0.015),
        ),
    ),
    tuple(_HUMAN_LIMB_POINTS),
    (
        ("LeftShoulder", "LeftElbow", "LeftWrist", "LeftKnuckles", "LeftEar"),
        ("LeftHip",),
        ("LeftKnee", "LeftAnkle", "LeftHeel", "LeftToe"),
    ),
)

# Systems that solve a skeleton of their own report its joints too.
JOINTED = replace(HUMAN, points=(*HUMAN.points, *(Point(f"{name}Joint", "Pelvis", name) for name in body.NAMES)))
