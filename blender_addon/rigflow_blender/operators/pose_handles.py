"""The drags of the handles that do not move a joint: the gaze, poles, fingertips, and the rings that rotate."""

import bpy
from mathutils import Quaternion, Vector

from rigflow_protocol.armature import LEG_METRES

from ..properties.posing import compute_marker_positions
from ..scene.selection import get_active_armature
from ..steps import Steps
from ..workflows.pose import DragSession
from .posing import DragOperator

_TRACKBALL_RADIANS_PER_METRE = 5.0


class DragMarker(DragOperator):
    """Drag to aim the head, an elbow or a knee, or to move a fingertip. Esc or a right click restores the pose"""

    bl_idname = "rigflow.drag_marker"
    bl_label = "Aim"

    def _get_start_position(self, rig: bpy.types.Object) -> Vector:
        return compute_marker_positions(rig)[self.joint]

    def _update_pose(self, session: DragSession, offset: Vector) -> Steps[None]:
        position = tuple(self._start + offset)
        if self.joint == "Gaze":
            return session.solve_pose({}, {}, live=True, look_at=position)
        if self.joint.endswith("Pole"):
            return session.solve_pose({}, {}, live=True, poles={self.joint.removesuffix("Pole"): position})
        return session.solve_pose({self.joint: position}, {}, live=True)


class RotateJoint(DragOperator):
    """Drag along the ring to rotate about the view's axis. Start with Shift to rotate as with a trackball"""

    bl_idname = "rigflow.rotate_joint"
    bl_label = "Rotate"

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        rig = get_active_armature(context)
        self._rotation = (rig.matrix_world @ rig.rigflow.get_pose_bone(self.joint).matrix).to_quaternion()
        self._view_axis, self._is_trackball = context.region_data.view_matrix[2].xyz.normalized(), event.shift
        return DragOperator.invoke(self, context, event)

    def _update_pose(self, session: DragSession, offset: Vector) -> Steps[None]:
        if self._is_trackball:
            metres = LEG_METRES / session.response["leg_length"]
            delta = Quaternion(_TRACKBALL_RADIANS_PER_METRE * metres * self._view_axis.cross(offset))
        else:
            radius = self._press_position - self._start
            delta = radius.rotation_difference(radius + offset)
        pin = session.snapshot.rig.rigflow.pins.get(self.joint)
        targets = {} if pin and pin.position else {self.joint: tuple(self._start)}
        return session.solve_pose(targets, {self.joint: tuple(delta @ self._rotation)}, live=True)
