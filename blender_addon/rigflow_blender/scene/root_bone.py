"""Add a root bone to an armature."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import bpy

from ..steps import JobError


@contextmanager
def add_root_bone(rig: bpy.types.Object, child_name: str) -> Iterator[None]:
    """Give the bone `child_name` a parent at the armature's origin. No pose changes. If the block raises, undo that."""
    if rig.data.library or rig.data.override_library or not rig.visible_get():
        raise JobError(
            f"{rig.name!r} has no root bone, and it is linked or hidden, so none can be added; add one to it"
        )
    with _edit_bones(rig) as bones:
        root = bones.new("Root")
        root.tail = (0, 0.25 * max(bone.head.length for bone in bones), 0)  # along +Y, its rest matrix is the identity
        bones[child_name].parent, name = root, root.name
    try:
        yield
    except BaseException:
        with _edit_bones(rig) as bones:
            bones.remove(bones[name])
        raise


@contextmanager
def _edit_bones(rig: bpy.types.Object) -> Iterator[Any]:
    objects, mode = bpy.context.view_layer.objects, rig.mode
    previous_active, objects.active = objects.active, rig
    bpy.ops.object.mode_set(mode="EDIT")
    try:
        yield rig.data.edit_bones
    finally:
        bpy.ops.object.mode_set(mode=mode)
        objects.active = previous_active
