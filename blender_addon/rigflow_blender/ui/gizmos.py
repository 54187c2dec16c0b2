"""The posing handles in the 3D viewport."""

import bpy
from mathutils import Matrix

from ..scene.selection import get_active_armature

_PRIMARY_JOINTS = ("Head", "Hips", "LeftHand", "RightHand", "LeftFoot", "RightFoot")
_SECONDARY_JOINTS = ("Spine2", "LeftForeArm", "RightForeArm", "LeftLeg", "RightLeg")
_FREE_COLOR, _PINNED_COLOR = (0.2, 0.65, 1.0), (1.0, 0.45, 0.15)


def list_primary_joints(rig: bpy.types.Object) -> list[str]:
    """Return the mapped joints that are in _PRIMARY_JOINTS or are pinned."""
    pinned = (pin.name for pin in rig.rigflow.pins if pin.position or pin.rotation)
    return [name for name in dict.fromkeys((*_PRIMARY_JOINTS, *pinned)) if rig.rigflow.get_pose_bone(name)]


class PoseHandles(bpy.types.GizmoGroup):
    bl_idname = "RIGFLOW_GGT_handles"
    bl_label = "RigFlow Handles"
    bl_space_type = "VIEW_3D"
    bl_region_type = "WINDOW"
    bl_options = {"3D", "PERSISTENT", "SHOW_MODAL_ALL"}

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        rig = get_active_armature(context)
        return bool(rig and rig.rigflow.show_handles and rig.mode != "EDIT")

    def setup(self, context: bpy.types.Context) -> None:
        self.gizmo_by_joint: dict[str, bpy.types.Gizmo] = {}

    def draw_prepare(self, context: bpy.types.Context) -> None:
        rig = get_active_armature(context)
        primary = list_primary_joints(rig)
        visible = [name for name in dict.fromkeys((*primary, *_SECONDARY_JOINTS)) if rig.rigflow.get_pose_bone(name)]
        for name, gizmo in self.gizmo_by_joint.items():
            gizmo.hide = name not in visible
        for name in visible:
            gizmo, pin = self.gizmo_by_joint.get(name) or self._add_gizmo(name), rig.rigflow.pins.get(name)
            gizmo.matrix_basis = Matrix.Translation(rig.rigflow.get_joint_position(name))
            gizmo.color = gizmo.color_highlight = (
                _PINNED_COLOR if pin and (pin.position or pin.rotation) else _FREE_COLOR
            )
            gizmo.scale_basis = 0.13 if name in primary else 0.08

    def _add_gizmo(self, joint: str) -> bpy.types.Gizmo:
        self.gizmo_by_joint[joint] = add_button(self, "rigflow.drag_joint", joint)
        return self.gizmo_by_joint[joint]


def add_button(group: bpy.types.GizmoGroup, operator: str, joint: str) -> bpy.types.Gizmo:
    """Add a round handle that invokes `operator` on `joint`."""
    gizmo = group.gizmos.new("GIZMO_GT_button_2d")
    gizmo.icon, gizmo.draw_options, gizmo.use_draw_modal = "BLANK1", {"BACKDROP", "OUTLINE"}, True
    gizmo.alpha, gizmo.alpha_highlight = 0.7, 1.0
    gizmo.target_set_operator(operator).joint = joint
    return gizmo
