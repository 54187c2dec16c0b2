"""The posing handles that aim the head, elbows and knees, rotate hands and feet, and move fingertips."""

import bpy
from bpy_extras.view3d_utils import location_3d_to_region_2d
from mathutils import Matrix, Vector

from ..properties.posing import FEET, compute_marker_positions, get_stance
from ..scene.selection import get_active_armature
from .gizmos import PoseHandles, add_button

AIM_COLOR, _TIP_COLOR, _RING_COLOR = (1.0, 0.85, 0.2), (0.2, 0.65, 1.0), (0.85, 0.85, 0.85)
_RING_JOINTS = ("LeftHand", "RightHand", *FEET)
_MIN_LEG_PIXELS = 450  # on a smaller character, the fingertips' handles would overlap


class MarkerHandles(bpy.types.GizmoGroup):
    bl_idname = "RIGFLOW_GGT_markers"
    bl_label = "RigFlow Aim Handles"
    bl_space_type = "VIEW_3D"
    bl_region_type = "WINDOW"
    bl_options = PoseHandles.bl_options

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return PoseHandles.poll(context)

    def setup(self, context: bpy.types.Context) -> None:
        self.gizmo_by_name: dict[str, bpy.types.Gizmo] = {}

    def draw_prepare(self, context: bpy.types.Context) -> None:
        rig, matrices = get_active_armature(context), {}
        for name, position in compute_marker_positions(rig).items():
            if name.endswith(("Gaze", "Pole")) or (name.endswith("Tip") and _is_close_up(context, rig, position)):
                matrices[name] = Matrix.Translation(position)
        facing = context.region_data.view_matrix.to_quaternion().inverted()
        for joint in filter(rig.rigflow.get_pose_bone, _RING_JOINTS):
            matrices[joint] = Matrix.LocRotScale(rig.rigflow.get_joint_position(joint), facing, None)
        for name, gizmo in self.gizmo_by_name.items():
            gizmo.hide = name not in matrices
        for name, matrix in matrices.items():
            (self.gizmo_by_name.get(name) or self._add_gizmo(name)).matrix_basis = matrix

    def _add_gizmo(self, name: str) -> bpy.types.Gizmo:
        if name in _RING_JOINTS:
            gizmo = self.gizmos.new("GIZMO_GT_dial_3d")
            gizmo.target_set_operator("rigflow.rotate_joint").joint = name
            gizmo.color, gizmo.scale_basis, gizmo.line_width, gizmo.alpha = _RING_COLOR, 0.3, 2, 0.5
        else:
            gizmo = add_button(self, "rigflow.drag_marker", name)
            gizmo.color, gizmo.scale_basis = _TIP_COLOR if name.endswith("Tip") else AIM_COLOR, 0.07
        gizmo.color_highlight, gizmo.alpha_highlight = gizmo.color, 1.0
        self.gizmo_by_name[name] = gizmo
        return gizmo


def _is_close_up(context: bpy.types.Context, rig: bpy.types.Object, position: Vector) -> bool:
    view = context.region_data
    leg = get_stance(rig)["leg_length"] * view.view_matrix[0].xyz.normalized()
    start, end = (location_3d_to_region_2d(context.region, view, point) for point in (position, position + leg))
    return bool(start and end) and (end - start).length > _MIN_LEG_PIXELS * context.preferences.system.ui_scale
