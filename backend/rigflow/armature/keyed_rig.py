"""Conversion between a clip and a Blender armature whose keys are its pose."""

import numpy as np
import torch
from torch import Tensor

from rigflow.armature import rotation_channels
from rigflow.geometry import so3
from rigflow.motion.clip import Clip, Skeleton
from rigflow_protocol.armature import LOCATION, ROTATION, SCALE, Armature

BLENDER_UP_AXIS = (0.0, 0.0, 1.0)
_MIN_VISIBLE_ROTATION = 1e-3  # of a quaternion's components: about a tenth of a degree


def to_clip(armature: Armature, fps: float) -> Clip:
    """Return `armature` as a clip in world units. Scales must be uniform, and are folded into the translations."""
    rest_rotations, rest_translations = get_rest_pose(armature)
    values = torch.from_numpy(armature.channels)
    rotations = torch.empty(values.shape[2], len(values), 4)
    for mode in set(armature.modes):
        bones = [bone for bone, bone_mode in enumerate(armature.modes) if bone_mode == mode]
        rotations[:, bones] = rotation_channels.to_wxyz(mode, values[bones, ROTATION].permute(2, 0, 1))
    rest_wxyz = so3.to_wxyz(rest_rotations)
    offsets = rest_translations[..., None] + compute_location_axes(armature) @ values[:, LOCATION]
    scales = _compute_parent_scales(armature)
    rest_offsets = rest_translations * scales[:, :1]
    skeleton = Skeleton(
        tuple(armature.names),
        tuple(armature.parents.tolist()),
        rest_wxyz.numpy(),
        rest_offsets.numpy(),
        BLENDER_UP_AXIS,
    )
    translations = (offsets * scales[:, None]).permute(2, 0, 1).contiguous()
    return Clip(skeleton, _multiply_quaternions(rest_wxyz, rotations).numpy(), translations.numpy(), fps)


def compute_changed_channels(
    armature: Armature, before: Clip, after: Clip, separate: bool = False
) -> dict[int, Tensor]:
    """Return new channels (CHANNELS, frames) for the bones that visibly changed. The others keep their keys.

    If the frames are `separate` poses, there are no keys to preserve, and every change counts.
    """
    inverse_rest = torch.from_numpy(before.skeleton.rest_rotations) * torch.tensor([1, -1, -1, -1])
    threshold = 1e-7 if separate else _MIN_VISIBLE_ROTATION
    size = float(np.linalg.norm(before.skeleton.rest_translations[1:], axis=1).mean())
    rotated = ~(np.abs(after.rotations - before.rotations).max(0).max(1) < threshold) & armature.keyed.any(1)
    translated = ~(
        np.abs(after.translations - before.translations).max(0).max(1) < threshold * size
    ) & armature.keyed.any(1)
    changed = {bone: torch.tensor(armature.channels[bone]) for bone in np.flatnonzero(rotated | translated).tolist()}
    for mode in set(armature.modes):
        if bones := [bone for bone in changed if rotated[bone] and armature.modes[bone] == mode]:
            differs = after.rotations[:, bones] != before.rotations[:, bones]
            frames = np.flatnonzero(differs.reshape(len(after), -1).any(1) | (not separate))
            local_wxyz = _multiply_quaternions(
                inverse_rest[bones], torch.from_numpy(after.rotations[np.ix_(frames, bones)])
            )
            old = torch.from_numpy(armature.channels[bones, ROTATION][..., frames]).permute(2, 0, 1)
            new = rotation_channels.from_wxyz(mode, local_wxyz, old, separate)
            if separate:
                new = torch.where(torch.from_numpy(differs[frames].any(2, keepdims=True)), new, old)
            for bone, values in zip(bones, new.permute(1, 2, 0).numpy(), strict=True):
                changed[bone].numpy()[ROTATION, frames] = values
    if translated.any():
        axes, scales, rest_translations = (
            compute_location_axes(armature),
            _compute_parent_scales(armature),
            get_rest_pose(armature)[1],
        )
    for bone in np.flatnonzero(translated).tolist():
        offsets = torch.from_numpy(after.translations[:, bone]).T / scales[bone] - rest_translations[bone, :, None]
        unchanged = (after.translations[:, bone] == before.translations[:, bone]).all(1)
        changed[bone][LOCATION] = torch.where(
            torch.from_numpy(unchanged), changed[bone][LOCATION], axes[bone].T @ offsets
        )
    return changed


def get_rest_pose(armature: Armature) -> tuple[Tensor, Tensor]:
    """Return each bone's rest rotation (bones, 3, 3) and translation (bones, 3), relative to its parent."""
    rest = torch.from_numpy(armature.rest)
    parent_rest = torch.where(
        torch.from_numpy(armature.parents > 0)[:, None, None], rest[armature.parents], torch.eye(4)
    )
    return split_matrices(parent_rest.inverse() @ rest)


def split_matrices(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rotations and translations of `matrices` (..., 4, 4) at any scale. Y, along the bone, is exact."""
    y, z, x = so3.from_rows(matrices[..., :3, 1:3].mT).unbind(-2)
    return torch.stack([x, y, z], -1), matrices[..., :3, 3]


def compute_location_axes(armature: Armature) -> Tensor:
    """Return the matrices (bones, 3, 3) from a bone's location channels to a translation in its parent's frame."""
    axes = torch.where(
        torch.from_numpy(armature.local_location)[:, None, None], get_rest_pose(armature)[0], torch.eye(3)
    )
    return axes * torch.from_numpy(~armature.connected)[:, None, None]


def _compute_parent_scales(armature: Armature) -> Tensor:
    """Return (bones, frames): the world scale of the space that each bone's translation is in."""
    scales, local_scales = (
        np.ones_like(armature.channels[:, 0]),
        np.nan_to_num(armature.channels[:, SCALE.start], nan=1),
    )
    for bone, parent in enumerate(armature.parents[1:], 1):
        scales[bone] = scales[parent] * local_scales[parent]
    return torch.from_numpy(scales)


def _multiply_quaternions(a: Tensor, b: Tensor) -> Tensor:
    """Multiply `a` (bones, 4) by `b` (frames, bones, 4). The product is linear in `b`: one matrix serves all frames."""
    w, x, y, z = a.unbind(1)
    matrices = torch.stack([w, x, y, z, -x, w, z, -y, -y, -z, w, x, -z, y, -x, w], 1).view(-1, 4, 4)
    return (b.transpose(0, 1) @ matrices).transpose(0, 1).contiguous()
