"""The controls of a rig's IK limbs, which must move together even if only some of them are animated."""

from typing import Any

import bpy
import numpy as np

from rigflow_protocol.armature import CHANNELS, LOCATION, ROTATION


def list_chain(bone: bpy.types.PoseBone, constraint: bpy.types.Constraint) -> list[bpy.types.PoseBone]:
    """Return the bones that `constraint` on `bone` moves, from the tip."""
    if constraint.type not in ("IK", "SPLINE_IK"):
        return [bone]
    chain = [bone, *bone.parent_recursive][0 if getattr(constraint, "use_tail", True) else 1 :]
    return chain[: constraint.chain_count or None]


def get_unlocked_mask(targets: list[Any]) -> np.ndarray:
    """Return the location and rotation channels that an animator can transform, shape (bones, CHANNELS)."""
    mask = np.zeros((len(targets), CHANNELS), bool)
    for row, target in zip(mask, targets, strict=True):
        unlocked_axes = [not is_locked for is_locked in target.lock_rotation]
        row[LOCATION] = [not is_locked for is_locked in target.lock_location]
        row[ROTATION] = [*unlocked_axes, False] if len(target.rotation_mode) == 3 else any(unlocked_axes)
    return mask


def get_ik_control_mask(targets: list[Any], is_animated: np.ndarray) -> np.ndarray:
    """Return the channels (bones, CHANNELS) of the main target and the swivel control of each animated IK limb."""
    rig, indices = targets[0], {bone.name: i for i, bone in enumerate(targets) if i}
    mask = np.zeros((len(targets), CHANNELS), bool)

    def list_controls(target: bpy.types.Object | None, name: str) -> list[int]:
        """Return the bone and its ancestors that are controls, except a root that they hang from."""
        if target != rig or name not in indices:
            return []
        bone = targets[indices[name]]
        bones = [bone, *(ancestor for ancestor in bone.parent_recursive if ancestor.parent)]
        return [indices[b.name] for b in bones if b.custom_shape or (b == bone and not b.parent)] or [indices[name]]

    for bone in targets[1:]:
        for constraint in (constraint for constraint in bone.constraints if constraint.type == "IK"):
            controls, chain = list_controls(constraint.target, constraint.subtarget), list_chain(bone, constraint)
            if not (chain and is_animated[controls].any()):
                continue
            if not any(targets[controls[-1]] == ancestor for ancestor in bone.parent_recursive):
                mask[controls[-1]] = True
            if poles := list_controls(constraint.pole_target, constraint.pole_subtarget):
                mask[poles[0], LOCATION] = True
            elif chain[-1].custom_shape:
                mask[indices[chain[-1].name], ROTATION] = True
    return mask & get_unlocked_mask(targets)
