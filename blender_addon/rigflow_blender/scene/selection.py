"""The active armature and its selected bones."""

import bpy


def get_active_armature(context: bpy.types.Context) -> bpy.types.Object:
    """Return the active armature, or the one that deforms the active mesh, or None."""
    active = context.view_layer.objects.active  # unlike `active_object`, it exists in a timer's context
    return active if active is None or active.type == "ARMATURE" else active.find_armature()


def get_selected_bones(rig: bpy.types.Object) -> list[str]:
    return [bone.name for bone in rig.pose.bones if (bone if hasattr(bone, "select") else bone.bone).select]


def describe_read_only(rig: bpy.types.Object) -> str:
    """Return why Blender would not save a change to `rig`, with the remedy, or "" if it would."""
    if not rig.is_editable:
        return "The armature is linked from another file; select it, and choose Object > Library Override > Make."
    if rig.override_library and rig.override_library.is_system_override:
        return (
            "The armature's library override is not editable; select it, and choose Object > Library Override > Make."
        )
    return ""


def describe_missing_armature(context: bpy.types.Context) -> str:
    collection = context.active_object and context.active_object.instance_collection
    if collection and collection.library and any(obj.type == "ARMATURE" for obj in collection.all_objects):
        return "The character is linked from another file; choose Object > Library Override > Make, then its armature."
    return "No armature is active; select the one that is animated."
