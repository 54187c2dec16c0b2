"""Create an armature for an imported take that has no target rig."""

from typing import Any

import bpy
import numpy as np
from mathutils import Vector

from rigflow_protocol.armature import LOCATION, ROTATION

from ..steps import Steps
from . import curves, key_writing

_Z_UP_FROM_Y_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
_LEAF_LENGTH_FRACTION = 0.4  # a leaf bone extends its offset from its parent by this fraction


def create_armature(name: str, response: dict[str, Any], times: np.ndarray) -> Steps[bpy.types.Object]:
    """Create the animated armature, and make it the active object. On failure or cancellation it is removed."""
    context, data = bpy.context, bpy.data.armatures.new(name)
    rig, previous_active = bpy.data.objects.new(name, data), context.view_layer.objects.active
    if previous_active and previous_active.mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")
    context.collection.objects.link(rig)
    context.view_layer.objects.active = rig
    action = bpy.data.actions.new(name)
    try:
        _add_bones(rig, response)
        rig.animation_data_create().action = action
        targets = [rig, *(rig.pose.bones[bone] for bone in response["bones"])]
        for bone, target in enumerate(targets[1:], 1):
            # The take's rest rotations are all the identity, so a rotation only needs a change to the bone's axes.
            to_bone, wxyz = (
                _Z_UP_FROM_Y_UP.T @ np.array(target.bone.matrix_local)[:3, :3],
                response["rotations"][:, bone - 1],
            )
            samples = dict(enumerate(np.c_[wxyz[:, 0], wxyz[:, 1:] @ to_bone].T, ROTATION.start))
            if bone == 1:
                samples |= dict(enumerate(((response["root"] - response["offsets"][0]) @ to_bone).T, LOCATION.start))
            for channel in samples:
                curves.add_curve(targets, (bone, channel))
            transforms = curves.find_transform_curves(targets)
            for channel, values in samples.items():
                key_writing.replace_all_keys(transforms[bone, channel], times, values)
                yield bone / len(targets), "Writing keys"
    except BaseException:
        bpy.data.batch_remove([rig, data, action])
        context.view_layer.objects.active = previous_active
        raise
    for obj in context.view_layer.objects:
        obj.select_set(obj == rig)
    return rig


def _add_bones(rig: bpy.types.Object, response: dict[str, Any]) -> None:
    parents, offsets = response["parents"].tolist(), response["offsets"] @ _Z_UP_FROM_Y_UP.T
    bpy.ops.object.mode_set(mode="EDIT")
    bones: list[Any] = []
    for joint, (name, parent) in enumerate(zip(response["bones"], parents, strict=True)):
        bones.append(bone := rig.data.edit_bones.new(name))
        children = offsets[response["parents"] == joint]
        to_tail = children[np.abs(children[:, 0]).argmin()] if len(children) else _LEAF_LENGTH_FRACTION * offsets[joint]
        bone.parent = bones[parent] if joint else None
        bone.head = offsets[joint] + (bone.parent.head if joint else 0)
        bone.tail = bone.head + Vector(to_tail if np.linalg.norm(to_tail) > 1e-3 else (0, 0, 0.02))
    bpy.ops.object.mode_set(mode="OBJECT")
