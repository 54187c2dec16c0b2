"""The operators of the Bone Map section."""

from pathlib import Path

import bpy
from bpy_extras.io_utils import ExportHelper, ImportHelper

from rigflow_protocol.bone_map import read_bone_map, write_bone_map

from ..steps import JobError, Steps
from ..workflows.inspect_rig import inspect_rig
from .base import ArmatureOperator, JobOperator


class DetectBones(JobOperator):
    """Detect which bone is which joint, and the take's capture rate. Bones that you chose stay as they are"""

    bl_idname = "rigflow.detect_bones"
    bl_label = "Detect"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        ambiguous_bones = (yield from inspect_rig(context.scene, rig))["doubts"].items()
        return next(
            (f"{joint} could also be the bone {bone!r}; confirm or correct it" for joint, bone in ambiguous_bones), ""
        )


class ConfirmBones(ArmatureOperator):
    """Accept the listed bones for the joints whose match is ambiguous"""

    bl_idname = "rigflow.confirm_bones"
    bl_label = "Confirm"

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        for joint in rig.rigflow.joints:
            if joint.doubt:
                rig.rigflow.set_joint(joint.name, joint.bone, by_user=True)


class ListFingers(ArmatureOperator):
    """List the finger joints that were not detected, so that you can choose their bones"""

    bl_idname = "rigflow.list_fingers"
    bl_label = "List All Fingers"

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        rig.rigflow.add_missing_joints(with_fingers=True)


class ResetBones(ArmatureOperator):
    """Clear the bone map, including your corrections"""

    bl_idname = "rigflow.reset_bones"
    bl_label = "Reset"

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        rig.rigflow.clear_joints()


class SaveBones(ArmatureOperator, ExportHelper):
    """Save the bone map, for other files or for the command line's --map"""

    bl_idname = "rigflow.save_bones"
    bl_label = "Save"
    bl_options = set()  # it changes no data, so it is no undo step

    filename_ext = ".json"

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        if not any(joint.bone or joint.by_user for joint in rig.rigflow.joints):
            raise JobError("there is no bone map yet; press Detect first, or choose the bones")
        write_bone_map(Path(self.filepath), {joint.name: joint.bone for joint in rig.rigflow.joints})


class LoadBones(ArmatureOperator, ImportHelper):
    """Use a saved bone map on this armature"""

    bl_idname = "rigflow.load_bones"
    bl_label = "Load"

    filename_ext = ".json"

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        bone_map = read_bone_map(Path(self.filepath))
        rig.rigflow.clear_joints()
        for name, bone in bone_map.items():
            rig.rigflow.set_joint(name, bone, by_user=True)
