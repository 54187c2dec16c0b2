"""Motion of the canonical body."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import kinematics, so3
from rigflow.geometry.constants import get_constant, select_indices
from rigflow.motion import body

PARTS = body.COUNT + 1  # each joint's rotation and, last, the root's position
MIRRORED_PARTS = [*body.MIRROR, body.COUNT]
_FLIP = tuple(body.FLIP.tolist())


def mirror_rotations(rotations: Tensor) -> Tensor:
    flip = get_constant(_FLIP, rotations)
    return select_indices(rotations, body.MIRROR, -3) * (flip[:, None] * flip)


@dataclass(frozen=True, eq=False)
class Motion:
    """One take, or a batch of windows along a first axis."""

    rotations: Tensor  # (..., frames, joints, 3, 3), relative to the parent; the hips' is relative to the world
    root: Tensor  # (..., frames, 3), the hips' position
    offsets: Tensor  # (..., joints, 3)
    present: Tensor  # (..., joints) bool; a joint that the rig lacks stays at the identity

    def __getitem__(self, frames: slice | Tensor) -> "Motion":
        """Return the given `frames` of one take."""
        return Motion(self.rotations[frames], self.root[frames], self.offsets, self.present)

    def world(self) -> tuple[Tensor, Tensor]:
        """Return world rotations (..., frames, joints, 3, 3) and positions (..., frames, joints, 3)."""
        rotations, positions = kinematics.forward(self.rotations, self.offsets.unsqueeze(-3), body.PARENTS)
        return rotations, positions + self.root.unsqueeze(-2)

    @property
    def positions(self) -> Tensor:
        return self.world()[1]

    def channels(self) -> Tensor:
        """Return filterable channels (..., frames, PARTS, 6): two rows of each rotation, then the root position."""
        return torch.cat([self.rotations[..., :2, :].flatten(-2), pad(self.root, (0, 3)).unsqueeze(-2)], -2)

    @classmethod
    def from_channels(cls, channels: Tensor, offsets: Tensor, present: Tensor) -> "Motion":
        rows, root = channels.split([body.COUNT, 1], -2)
        return cls(so3.from_rows(rows.unflatten(-1, (2, 3))), root[..., 0, :3], offsets, present)

    def with_channels(self, channels: Tensor) -> "Motion":
        return self.from_channels(channels, self.offsets, self.present)

    def apply_tangent(self, tangent: Tensor) -> "Motion":
        """Rotate each present joint in its local frame, and translate the root, by (..., frames, PARTS, 3)."""
        rotvecs, translation = tangent.split([body.COUNT, 1], -2)
        rotations = so3.multiply(self.rotations, so3.exp(rotvecs * self.present[..., None, :, None]))
        return replace(self, rotations=rotations, root=self.root + translation.squeeze(-2))

    def compute_tangent(self, other: "Motion") -> Tensor:
        """Return the tangent vector that `apply_tangent` takes to `other`."""
        rotvecs = so3.log(so3.multiply(self.rotations.mT, other.rotations))
        return torch.cat([rotvecs, (other.root - self.root).unsqueeze(-2)], -2)

    def mirror(self) -> "Motion":
        """Return the mirror image in X, with left and right swapped."""
        flip = get_constant(_FLIP, self.root)
        offsets, present = (
            select_indices(self.offsets, body.MIRROR, -2) * flip,
            select_indices(self.present, body.MIRROR, -1),
        )
        return Motion(mirror_rotations(self.rotations), self.root * flip, offsets, present)

    def without_absent_joints(self) -> "Motion":
        """Reset the absent joints of a batch of windows to the identity."""
        identity = torch.eye(3, device=self.root.device)
        return replace(self, rotations=torch.where(self.present[:, None, :, None, None], self.rotations, identity))

    def windows(self, frame_indices: Tensor) -> "Motion":
        """Return a batch of windows of one take, at `frame_indices` (batch, frames)."""
        return Motion(
            self.rotations[frame_indices],
            self.root[frame_indices],
            self.offsets.expand(len(frame_indices), -1, -1),
            self.present.expand(len(frame_indices), -1),
        )

    def split_windows(self, count: int) -> list["Motion"]:
        """Return a batch of windows as batches of `count`."""
        return [Motion(*tensors) for tensors in zip(*(x.split(count) for x in vars(self).values()), strict=True)]

    @staticmethod
    def stack(takes: Sequence["Motion"]) -> "Motion":
        """Return takes of one length as a batch of windows."""
        return Motion(*map(torch.stack, zip(*(vars(take).values() for take in takes), strict=True)))

    @staticmethod
    def concatenate(takes: Sequence["Motion"]) -> "Motion":
        """Return takes of one body, one after another."""
        rotations, root = torch.cat([take.rotations for take in takes]), torch.cat([take.root for take in takes])
        return replace(takes[0], rotations=rotations, root=root)

    def to(self, device: torch.device) -> "Motion":
        return Motion(*(tensor.to(device) for tensor in (self.rotations, self.root, self.offsets, self.present)))
