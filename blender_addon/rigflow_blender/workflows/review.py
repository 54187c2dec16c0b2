"""Change a result's strength for a limb and a frame range, after cleaning."""

import json
from typing import Any

import bpy

from ..properties.corrections import apply_corrections, prepare_corrections
from ..properties.lookup import get_delivered_action
from ..scene.actions import is_cleaned_active, set_active_action
from ..scene.selection import get_selected_bones
from ..scene.snapshot import check_not_tweaking
from ..steps import JobError


def require_result(rig: bpy.types.Object) -> Any:
    """Return the `ResultState` of the active action or of its result, which must not have been put in the NLA."""
    check_not_tweaking(rig)
    if not (result := rig.rigflow.get_result()):
        raise JobError(f"the action that {rig.name!r} plays has no result; press Clean Motion first")
    if get_delivered_action(rig) and not is_cleaned_active(rig):
        raise JobError(f"the result {result.id_data.name!r} is already in the NLA; press Restore the Original first")
    return result


def add_strength(
    scene: bpy.types.Scene, rig: bpy.types.Object, limb: str, strength: float, frames: tuple[float, float] | None
) -> None:
    """Add a row to the result's strengths, and activate the result. `limb` is an identifier of LIMB_ITEMS."""
    result, bones = require_result(rig), get_selected_bones(rig)
    if limb == "BONES" and not bones:
        raise JobError("no bone is selected; select some in Pose Mode, or choose a limb")
    prepare_corrections(scene, rig, result)
    set_active_action(rig, result.load())
    row = result.strengths.add()
    first, last = frames or result.id_data.curve_frame_range
    # Item assignment calls no update function.
    row["first"], row["last"], row["strength"], row["use_range"] = (
        float(first),
        float(last),
        float(strength),
        bool(frames),
    )
    row["limb"], row.bones = row.bl_rna.properties["limb"].enum_items[limb].value, json.dumps(bones)
    apply_corrections(scene, rig, result)


def remove_strength(scene: bpy.types.Scene, rig: bpy.types.Object, index: int) -> None:
    result = require_result(rig)
    if index >= len(result.strengths):
        raise JobError(f"there is no strength with index={index}; the result has {len(result.strengths)}")
    prepare_corrections(scene, rig, result)
    result.strengths.remove(index)
    apply_corrections(scene, rig, result)
