"""How the bones and axes of a rig's hand relate to the canonical hand's. It depends on the rig's shape alone."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import so3
from rigflow.mapping.calibration import Calibration
from rigflow.mapping.finger_matching import compute_reference_pose, map_fingers
from rigflow.mapping.rig_statistics import RigStatistics
from rigflow.motion import body, hand

_LAST_BEND_RATIO = 0.7  # of a relaxed finger's last joint to its middle joint
_DEFAULT_AXIS_WEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class HandBinding:
    """A joint's world rotation is its bone's world rotation @ frames[joint], mirrored on the right side."""

    side: int  # 0 left, 1 right
    bones: tuple[int, ...]  # for each joint; -1 where the rig lacks it
    segments: tuple[list[int], ...]  # for each joint, the bones after its nearest mapped ancestor's, ending in its own
    frames: Tensor  # (joints, 3, 3); an absent joint has its parent's
    offsets: Tensor  # (joints, 3), the rig's own proportions, mirrored to the left hand, in canonical metres
    tip_offsets: Tensor  # (fingers, 3), from each finger's last joint

    @property
    def names(self) -> tuple[str, ...]:
        return hand.SIDE_NAMES[self.side]

    @property
    def present(self) -> Tensor:
        return torch.tensor(self.bones) >= 0

    @property
    def calibrated(self) -> Tensor:
        """The mask (joints,) of joints whose frames are certain enough for the joint limits to apply.

        A finger's direction needs two bones, and the palm's needs two fingers.
        """
        present = self.present[1:].view(len(hand.CHAINS), -1)
        has_palm = present.any(1).sum() > 1 and present[1:].any()
        return pad((present & (present.sum(1, keepdim=True) > 1) & has_palm).flatten(), (1, 0))

    @property
    def finger_bones(self) -> list[int]:
        """The phalanges, and the bones between them and the wrist, parents first."""
        return sorted({bone for segment in self.segments for bone in segment})


def bind_hand(rig: RigStatistics, calibration: Calibration, side: int, overrides: Mapping[str, str]) -> HandBinding:
    bones, (rotations, positions) = (
        map_fingers(rig, calibration, side, overrides),
        compute_reference_pose(rig, calibration),
    )
    wrist, flip = bones[0], body.FLIP if side else torch.ones(3)
    # The columns of `axes` are the canonical hand's in the world. On the right side they are left-handed.
    axes = rotations[wrist] @ calibration.frames[body.ARMS[side][2]] * flip
    chains = [[joint for joint in chain if bones[joint] >= 0] for chain in hand.CHAINS]
    axes = axes @ _estimate_palm_frame((positions[bones] - positions[wrist]) @ axes, chains)
    heads = (positions - positions[wrist]) @ axes * calibration.metres
    scale = (
        float(heads[bones][chain[0]].norm() / hand.OFFSETS[chain[0]].norm()) if (chain := _get_longest(chains)) else 1
    )

    frames, offsets = (rotations[wrist].T @ axes * flip).repeat(hand.COUNT, 1, 1), scale * hand.OFFSETS
    segments: list[list[int]] = [[] for _ in bones]
    for full_chain, joints in zip(hand.CHAINS, chains, strict=True):
        parent, world = 0, torch.eye(3)
        directions = _measure_directions(rig, [bones[joint] for joint in joints], heads, axes.T @ rotations)
        for joint, direction in zip(joints, directions, strict=True):
            bone, skipped = bones[joint], full_chain[full_chain.index(parent) + 1 if parent else 0 : (joint - 1) % 3]
            offsets[joint] = (heads[bone] - heads[bones[parent]]) @ world - offsets[skipped].sum(0)
            world = so3.swing(world @ hand.BONE_AXES[joint], direction) @ world
            frames[joint : full_chain[-1] + 1] = rotations[bone].T @ axes @ world * flip
            segments[joint], parent = [*rig.between(bones[parent], bone), bone], joint
    return HandBinding(side, tuple(bones), tuple(segments), frames, offsets, scale * hand.TIP_OFFSETS)


def _get_longest(chains: list[list[int]]) -> list[int]:
    """Return the longest chain, preferring the middle finger and its neighbours."""
    return max((chains[digit] for digit in (2, 1, 3, 4, 0)), key=len)


def _estimate_palm_frame(heads: Tensor, chains: list[list[int]]) -> Tensor:
    """Return the rotation that aligns the canonical hand's knuckles with `heads` (joints, 3), relative to the wrist."""
    knuckles = [chain[0] for chain in chains[1:] if chain]
    if not knuckles:
        return torch.eye(3)
    template = hand.HAND.rest_world[1]

    def compute_frame(points: Tensor) -> Tensor:
        if len(knuckles) > 1:
            across = points[knuckles[0]] - points[knuckles[-1]]
        else:
            across = points[chains[0][-1]] if chains[0] else torch.eye(3)[2]
        # The body's frame for the hand decides where the knuckles are coincident, or collinear with the wrist.
        rows = so3.unit(torch.stack([points[knuckles].mean(0), across]))
        return so3.from_rows(rows + _DEFAULT_AXIS_WEIGHT * torch.eye(3)[::2])

    if len(knuckles) == 1:  # a mitten is in the middle of the hand, whichever finger it is named after
        template = template.index_copy(0, torch.tensor(knuckles), template[hand.CHAINS[2][:1]])
    return compute_frame(heads).T @ compute_frame(template)


def _measure_directions(rig: RigStatistics, bones: list[int], heads: Tensor, rotations: Tensor) -> list[Tensor]:
    """Return the direction of each of a finger's `bones`. All bones' `heads` and `rotations` are in the palm."""
    if not bones:
        return []
    directions = list(so3.unit(heads[bones].diff(dim=0)))
    last = directions[-1] if directions else so3.unit(heads[bones[0]])
    tips = [so3.unit(heads[child] - heads[bones[-1]]) for child in rig.children[bones[-1]]]
    if len(bones) > 1:
        # Without a tip, the last bone is as in the rest pose, which need not be the reference pose.
        rest = rig.rest_world[0]
        local = [rotations[bone].T @ direction for bone, direction in zip(bones, directions, strict=False)]
        first, previous = rest[bones[0]] @ local[0], rest[bones[-2]] @ local[-1]
        extrapolated = so3.exp(_LAST_BEND_RATIO * so3.log(so3.swing(first, previous))) @ previous
        # Bones that all have one local axis show the last one's direction exactly.
        is_aligned = len(local) > 1 and local[0] @ local[-1] > 0.9995 and (rest[bones[-1]] @ local[-1]) @ previous > 0.5
        last = rotations[bones[-1]] @ (local[-1] if is_aligned else rest[bones[-1]].T @ extrapolated)
    return [
        *directions,
        max((tip for tip in tips if tip @ last > 0.8), key=lambda tip: float(tip @ last), default=last),
    ]
