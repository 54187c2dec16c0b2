"""A temporary scene in which a rig is evaluated alone, as a copy that has only the bones that matter.

Blender evaluates a whole scene for each frame, and Rigify has several times as many bones as a job reads.
"""

from collections.abc import Collection
from contextlib import ExitStack

import bpy

from ..steps import Steps
from .bone_dependencies import BoneGraph, get_bone_name
from .scene_dependencies import depends_on_scene, list_dependencies, list_drivers
from .varying_properties import freeze_constant_drivers

_NAME = ".RigFlow"  # menus hide a name that starts with a dot


def isolate_rig(
    stack: ExitStack, scene: bpy.types.Scene, rig: bpy.types.Object, is_static: bool
) -> Steps[tuple[bpy.types.Scene, bpy.types.Object]]:
    """Return the cheapest scene and object that evaluate as `rig` does. Closing `stack` removes any that are new.

    With `is_static`, they keep the current pose, whether it is keyed or not.
    """
    dependencies = list_dependencies(rig)
    has_constraints = any(bone.constraints for bone in rig.pose.bones)
    has_other_work = any(each.modifiers or each.animation_data for each in scene.objects if each != rig)
    if not (has_constraints or has_other_work) or any(map(depends_on_scene, {rig, rig.data, *dependencies})):
        return scene, rig
    # A new scene evaluates the animation, which would discard the unkeyed edits of all but a copy.
    if is_static and any(block == rig or getattr(block, "animation_data", None) for block in dependencies):
        return scene, rig
    if rig not in dependencies and (has_constraints or is_static):
        rig = _copy_rig(stack, rig)
        if is_static and (animation := rig.animation_data):
            animation.use_tweak_mode = animation.use_nla = False
            animation.action = None
    yield 0, "Preparing the rig"
    scene = _create_scene(stack, scene, rig)
    yield 0, "Preparing the rig"
    return scene, rig


def remove_unused_bones(
    scene: bpy.types.Scene, copy: bpy.types.Object, required: Collection[str], controls: Collection[str]
) -> Steps[dict[str, str]]:
    """Keep only what determines the `required` bones of the evaluated `copy` while its keys or `controls` change.

    Return for each bone a remaining one that it moves with: exactly if it is required, and otherwise approximately.
    """
    varying_paths = yield from freeze_constant_drivers(copy)
    yield 0, "Preparing the rig"
    graph = BoneGraph(copy, varying_paths, controls)
    anchors = graph.find_anchors()
    kept = graph.include_inputs(["", *controls, *(anchors[name] for name in required)])
    for bone in copy.pose.bones:
        candidates = (name for each in (bone, *bone.parent_recursive) for name in (each.name, anchors[each.name]))
        anchors[bone.name] = next((name for name in candidates if name in kept), "")
    for block in (copy, copy.data):
        for curve in list_drivers(block):
            if get_bone_name(curve.data_path) not in kept:
                block.animation_data.drivers.remove(curve)
    for bone in (copy.pose.bones[name] for name in kept if name):
        for constraint in list(bone.constraints):
            if constraint not in graph.constraints[bone.name]:
                bone.constraints.remove(constraint)
                continue
            for target in reversed(list(getattr(constraint, "targets", ()))):
                if target.target == copy and target.subtarget in anchors.keys() - kept:
                    constraint.targets.remove(target)  # its weight is 0, but a missing bone disables the constraint
    yield 0, "Preparing the rig"
    if len(kept) < len(anchors):
        _remove_bones(scene, copy, anchors.keys() - kept)
    return anchors


def _create_scene(stack: ExitStack, source: bpy.types.Scene, rig: bpy.types.Object) -> bpy.types.Scene:
    """Return a scene with only `rig`, evaluated at the time of `source`. Closing `stack` removes it."""
    scene = bpy.data.scenes.new(_NAME)
    stack.callback(bpy.data.batch_remove, [scene])
    for name in ("fps", "fps_base", "frame_map_old", "frame_map_new"):
        setattr(scene.render, name, getattr(source.render, name))
    scene.frame_current, scene.frame_subframe = source.frame_current, source.frame_subframe
    scene.collection.objects.link(rig)
    scene.view_layers[0].update()  # from now on, each evaluation is copied to the original data-blocks
    return scene


def _copy_rig(stack: ExitStack, rig: bpy.types.Object) -> bpy.types.Object:
    """Return a copy that plays the same actions, and has its own armature. Closing `stack` removes both."""
    copy, armature = rig.copy().make_local(), rig.data.copy().make_local()
    stack.callback(bpy.data.batch_remove, [copy, armature])
    copy.name = armature.name = _NAME
    copy.data, copy.hide_viewport, copies = armature, False, {rig: copy, rig.data: armature}
    for curve in (*list_drivers(copy), *list_drivers(armature)):
        for target in (target for variable in curve.driver.variables for target in variable.targets):
            if target.id in copies:
                target.id = copies[target.id]
    for bone in copy.pose.bones:
        if bone.custom_shape:
            bone.custom_shape = None
    return copy


def _remove_bones(scene: bpy.types.Scene, rig: bpy.types.Object, names: Collection[str]) -> None:
    view_layer = scene.view_layers[0]
    view_layer.objects.active = rig
    with bpy.context.temp_override(scene=scene, view_layer=view_layer, active_object=rig, object=rig):
        bpy.ops.object.editmode_toggle()
        for name in names:
            rig.data.edit_bones.remove(rig.data.edit_bones[name])
        bpy.ops.object.editmode_toggle()
