"""One iteration of moving a control rig's controls by their bones' residuals. Blender then evaluates the rig again."""

import torch
from torch import Tensor

from rigflow.armature import rotation_channels
from rigflow.armature.handles import Handle
from rigflow.armature.keyed_rig import compute_location_axes, get_rest_pose, split_matrices
from rigflow.geometry import kinematics, so3
from rigflow_protocol.armature import LOCATION, ROTATION, SCALE, Armature

_MIN_POLE_RADIUS = 0.3  # limb lengths from the limb's axis; a nearer pole makes the swivel ill-conditioned
_ROLL_WEIGHT = 1e-3  # of the upper bone's roll, against the squared offset of the elbow or knee in limb lengths


def solve_controls(
    armature: Armature, handles: list[Handle], matrices: Tensor, targets: dict[int, Tensor], separate: bool
) -> dict[int, Tensor]:
    """Return new channels (CHANNELS, frames) for the controls, which move each one's bone towards its target.

    `handles` has each carrier before the controls that it carries.
    """
    location_axes = compute_location_axes(armature).mT @ get_rest_pose(armature)[0]
    size, identity = float(armature.rest[:, :3, 3].std(0).max()), torch.eye(4).double().expand(len(matrices), 4, 4)
    changed: dict[int, Tensor] = {}
    displacements: dict[int, Tensor] = {}  # the predicted rigid displacement of each control, in world space
    for handle in handles:
        control, mode = handle.control, armature.modes[handle.control]
        inherited = displacements.get(handle.carrier, identity)
        old, is_writable = torch.from_numpy(armature.channels[control]), torch.from_numpy(armature.keyed[control])
        origin = matrices[:, control, :3, 3].double()
        axes = matrices[:, control, :3, :3].double() / old[SCALE].T[:, None]  # a reflection on a mirrored rig
        inverse_axes = axes.inverse()
        if handle.limb:
            rotation, point, target_point = _solve_swivel(armature, handle, matrices, targets)
        else:
            bone_rotation, point = split_matrices(matrices[:, handle.bone].double())
            target = targets[handle.bone].double()
            delta, target_point = inherited[:, :3, :3].mT @ target[:, :3, :3] @ bone_rotation.mT, target[:, :3, 3]
            rotation = so3.project(inverse_axes @ delta @ axes).float()

        rotated = _mask_significant(so3.angle(rotation, torch.eye(3)))
        may_translate = (handle.is_pole or not handle.limb) and is_writable[LOCATION].any()
        if not (rotated.any() or may_translate):  # as most controls after the first iteration
            changed[control], displacements[control] = old, inherited
            continue
        new, old_rotation = old.clone(), so3.from_wxyz(rotation_channels.to_wxyz(mode, old[ROTATION].T))
        world_rotation = identity[:, :3, :3]
        if rotated.any():
            target_wxyz = so3.to_wxyz(torch.where(rotated[:, None, None], old_rotation @ rotation, old_rotation))
            channels = rotation_channels.from_wxyz(mode, target_wxyz, old[ROTATION].T, separate).T
            new[ROTATION] = torch.where(is_writable[ROTATION, None], channels, old[ROTATION])
            applied = old_rotation.mT @ so3.from_wxyz(rotation_channels.to_wxyz(mode, new[ROTATION].T))
            world_rotation = so3.project(axes @ applied.double() @ inverse_axes)

        if handle.is_pole or not handle.limb:
            target_point = so3.rotate(inherited[:, :3, :3].mT, target_point - inherited[:, :3, 3])
            from_location = axes @ (location_axes[control] @ old_rotation).double().mT
            to_location = (location_axes[control] @ old_rotation).double() @ inverse_axes
            offset = so3.rotate(to_location, target_point - origin - so3.rotate(world_rotation, point - origin))
            offset *= _mask_significant(offset.norm(dim=1) / size)[:, None] * is_writable[LOCATION]
            new[LOCATION] += offset.T.float()
            translation = origin - so3.rotate(world_rotation, origin) + so3.rotate(from_location, offset)
            displacements[control] = inherited @ kinematics.make_rigid_transforms(world_rotation, translation)
        changed[control] = new
    return changed


def _solve_swivel(
    armature: Armature, handle: Handle, matrices: Tensor, targets: dict[int, Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the local rotation, the world position and the target position of a control that swivels an IK limb."""
    current = matrices[:, list(handle.limb)].double()
    target = torch.stack([targets[bone] for bone in handle.limb], 1).double()
    length = current[..., :3, 3].diff(dim=1).norm(dim=-1).sum(1, keepdim=True)
    (axis, directions), (target_axis, target_directions) = (_measure_limb(limb, length) for limb in (current, target))
    swing = so3.swing(axis, target_axis)
    directions = directions @ swing.mT
    sine = (torch.linalg.cross(directions, target_directions).sum(1) * target_axis).sum(1, keepdim=True)
    angle = torch.atan2(sine, (directions * target_directions).sum((1, 2))[:, None])
    position = matrices[:, handle.control, :3, 3].double()
    if not handle.is_pole:  # IK swings the limb after the control has rotated it, so the axis is the rest pose's
        rest = torch.from_numpy(armature.rest)
        local_axis = rest[handle.control, :3, :3].T @ (rest[handle.limb[2], :3, 3] - rest[handle.limb[0], :3, 3])
        handedness = matrices[:, handle.control, :3, :3].double().det().sign()[:, None]
        return so3.exp((angle * handedness).float() * so3.unit(local_axis)), position, position
    rotation = so3.exp(angle * target_axis) @ swing
    offset = so3.rotate(rotation, position - current[:, 0, :3, 3])
    radial = offset - target_axis * (offset * target_axis).sum(1, keepdim=True)
    shortfall = (_MIN_POLE_RADIUS * length - radial.norm(dim=1, keepdim=True)).clamp(min=0)
    offset += so3.unit(radial) * shortfall * _mask_significant(so3.angle(rotation, torch.eye(3).double()))[:, None]
    return torch.eye(3).expand(len(matrices), 3, 3), position, target[:, 0, :3, 3] + offset


def _measure_limb(limb: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    """Return the axis of `limb` (frames, 3, 4, 4), and weighted vectors (frames, 4, 3) that are perpendicular to it.

    The first is the offset of the elbow or knee. The upper bone's axes define the swivel where the limb is straight.
    """
    rotations, positions = split_matrices(limb)
    axis = so3.unit(positions[:, 2] - positions[:, 0])
    joint_offset = (positions[:, 1] - positions[:, 0]) / length
    vectors = torch.cat([joint_offset[:, None], _ROLL_WEIGHT**0.5 * rotations[:, 0].mT], 1)
    return axis, vectors - axis[:, None] * (vectors @ axis[..., None])


def _mask_significant(magnitudes: Tensor) -> Tensor:
    """Return the frames whose change exceeds rounding, if any change is visible. Sparse keys elsewhere stay sparse."""
    return (magnitudes > 2e-4) & (magnitudes > 2e-3).any()
