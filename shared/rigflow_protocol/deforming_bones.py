"""The bones of a control rig that the body is read from. The add-on evaluates them, and the backend reads them."""

import numpy as np

from rigflow_protocol.armature import Armature

_MIN_BONE_COUNT = 13  # the hips, and three bones of each limb


def find_skeleton_parents(armature: Armature) -> dict[int, int]:
    """Return the anatomical parent of each deforming bone, or of the bone that replaces it."""
    return _remove_twist_segments(armature, _find_anatomical_parents(armature))


def _find_anatomical_parents(armature: Armature) -> dict[int, int]:
    """Return each deforming bone's parent, resolving a mechanism bone to the deforming one with the same rest pose."""
    deforming = (
        np.flatnonzero(armature.deforms[1:]) + 1 if armature.deforms[1:].any() else np.arange(1, len(armature.names))
    )
    placements = armature.rest[:, :3, 1::2].reshape(-1, 6)  # the direction and the head
    tolerance = 1e-4 * max(float(np.abs(placements[1:]).max(initial=0)), 1)
    parent_by_bone = {}
    for bone in deforming.tolist():
        ancestor = int(armature.parents[bone])
        while ancestor > 0 and ancestor not in deforming:
            coincident = deforming[np.abs(placements[deforming] - placements[ancestor]).max(1) < tolerance]
            if len(coincident) and np.abs(placements[bone] - placements[ancestor]).max() >= tolerance:
                ancestor = int(coincident[0])
            else:
                ancestor = int(armature.parents[ancestor])
        parent_by_bone[bone] = ancestor
    return parent_by_bone


def _remove_twist_segments(armature: Armature, parent_by_bone: dict[int, int]) -> dict[int, int]:
    """Replace Rigify's DEF- bones, which distribute a limb's twist, with the plain skeleton under ORG- names."""
    index = {name: bone for bone, name in enumerate(armature.names)}
    original_bones = {bone: index.get(armature.names[bone].replace("DEF-", "ORG-", 1)) for bone in parent_by_bone} | {
        0: 0
    }
    kept = {}
    for bone, parent in parent_by_bone.items():
        while (new_parent := original_bones[parent]) is None:
            parent = parent_by_bone[parent]
        if (new_bone := original_bones[bone]) is not None:
            kept[new_bone] = new_parent
    return kept if len(kept) >= _MIN_BONE_COUNT else parent_by_bone
