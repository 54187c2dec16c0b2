"""Forward kinematics and its inverse, over any batch shape. Parents come before their children; a root's is -1."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.geometry.constants import get_constant


def forward(rotations: Tensor, translations: Tensor, parents: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return world rotations (..., joints, 3, 3) and positions (..., joints, 3) from parent-relative transforms."""
    # The batch is the last axis, which a CPU vectorises: each product is then two large operations.
    shape = rotations.shape[:-2]
    columns = rotations.reshape(-1, shape[-1], 3, 3), translations.expand(*shape, 3).reshape(-1, shape[-1], 3, 1)
    local = torch.cat([values.permute(1, 2, 3, 0) for values in columns], 2)
    local = torch.cat([local, get_constant((0, 0, 0, 1), local)[:, None].expand_as(local[:, :1])], 1)
    world: list[Tensor] = []
    for transform, parent in zip(local, parents, strict=True):
        world.append(transform[:3] if parent < 0 else (world[parent][:, :, None] * transform).sum(1))
    stacked = torch.stack(world).permute(3, 0, 1, 2).view(*shape, 3, 4)
    return stacked[..., :3], stacked[..., 3].contiguous()


def make_rigid_transforms(rotations: Tensor, positions: Tensor) -> Tensor:
    """Return homogeneous matrices (..., 4, 4), so that one product composes rotation and translation."""
    top_rows = torch.cat([rotations, positions[..., None]], -1)
    return torch.cat([top_rows, get_constant((0, 0, 0, 1), top_rows).expand_as(top_rows[..., :1, :])], -2)


def to_local(world: Tensor, parents: Sequence[int]) -> Tensor:
    """Return the parent-relative rotations of the `world` rotations."""
    return so3.multiply(get_parent_rotations(world, parents).mT, world)


def rotate_bones(rotations: Tensor, deltas: Tensor, parents: Sequence[int]) -> Tensor:
    """Rotate each bone by `deltas` in its local frame, preserving its children's world orientation."""
    return so3.multiply(get_parent_rotations(deltas, parents).mT, so3.multiply(rotations, deltas))


def build_descendant_matrix(parents: Sequence[int]) -> Tensor:
    """Return (joints, joints): 1 where the row's joint is the column's joint or a descendant of it."""
    descendants = torch.eye(len(parents))
    for joint, parent in enumerate(parents[1:], 1):
        descendants[joint] += descendants[parent]
    return descendants


def sort_depth_first(parents: Sequence[int], root: int = 0) -> list[int]:
    """Return `root` and its descendants in depth-first order."""
    children = [child for child, parent in enumerate(parents) if parent == root]
    return [root, *(joint for child in children for joint in sort_depth_first(parents, child))]


def get_parent_rotations(world: Tensor, parents: Sequence[int]) -> Tensor:
    """Return the `world` rotation of each joint's parent, or the identity for a root."""
    identity = torch.eye(3, dtype=world.dtype, device=world.device).expand_as(world[..., :1, :, :])
    return torch.cat([world, identity], -3)[..., list(parents), :, :]
