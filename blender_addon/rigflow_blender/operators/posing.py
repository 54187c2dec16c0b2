"""The operators of the Posing section: pins, Complete Pose, and inverse kinematics for a target or a drag."""

import bpy
from bpy.props import BoolProperty, FloatProperty, FloatVectorProperty, StringProperty
from bpy_extras.view3d_utils import region_2d_to_location_3d
from mathutils import Vector

from ..properties.posing import FEET, WeightSettings
from ..properties.settings import VariationSettings
from ..scene.selection import get_active_armature, get_selected_bones
from ..steps import JobError, Steps
from ..workflows.pose import DragSession
from ..workflows.pose_weight import start_posing
from .base import ArmatureOperator, JobOperator
from .job import IDLE_STAGE
from .panel_settings import PanelSettingsOperator

_UPDATES_PER_TARGET = 6  # after the mouse stops; one update does not converge after a large movement


class ToggleHandles(JobOperator):
    """Show or hide handles on the body. Drag one, and the whole body follows naturally"""

    bl_idname = "rigflow.toggle_handles"
    bl_label = "Pose with Handles"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        settings = rig.rigflow
        if not settings.show_handles:
            yield from start_posing(context.scene, rig)  # maps the bones, and warms up the backend
            for side, foot in enumerate(() if settings.pins else FEET):
                settings.set_pin(foot, True, True)
                rig.rigflow_heels[side] = True
        settings.show_handles = not settings.show_handles
        return ""


class Pin(ArmatureOperator):
    """Lock a joint's position, its orientation, or both, while others are posed"""

    bl_idname = "rigflow.pin"
    bl_label = "Pin Selected"

    joint: StringProperty(
        name="Joint", description="A joint of the bone map; if empty, the selected bones", options={"SKIP_SAVE"}
    )
    position: BoolProperty(name="Position", description="Lock its position", default=True, options={"SKIP_SAVE"})
    rotation: BoolProperty(name="Orientation", description="Lock its orientation", options={"SKIP_SAVE"})

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        selected = get_selected_bones(rig)
        joints = [self.joint] if self.joint else [joint.name for joint in rig.rigflow.joints if joint.bone in selected]
        if not joints:
            raise JobError("no bone of the bone map is selected; select one in Pose Mode")
        for joint in joints:
            rig.rigflow.set_pin(joint, self.position, self.rotation)
            if joint in FEET:
                rig.rigflow_heels[FEET.index(joint)] = False


class CompletePose(VariationSettings, PanelSettingsOperator):
    """Keep the selected bones and the pins, and regenerate the rest of the pose"""

    bl_idname = "rigflow.complete_pose"
    bl_label = "Complete Pose"
    bl_options = {"REGISTER", "UNDO"}

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        context.scene.rigflow.variation = self.variation
        session = yield from start_posing(
            context.scene,
            rig,
            {"keep": 0, "fingers": True, "bones": get_selected_bones(rig), "variation": self.variation},
        )
        with session.edit_pose(context.scene):
            yield from session.solve_pose({}, {}, live=False)
        return ""


class SolvePose(WeightSettings, JobOperator):
    """Move a joint to a world position. Pinned joints stay, and the rest of the body follows naturally"""

    bl_idname = "rigflow.solve_pose"
    bl_label = "Solve Pose"

    joint: StringProperty(
        name="Joint", description="A joint, a mapped bone or a fingertip; if empty, only the pins count"
    )
    location: FloatVectorProperty(name="Location", description="The target position", subtype="TRANSLATION")
    rotation: FloatVectorProperty(
        name="Rotation", description="The target orientation, if set", size=4, subtype="QUATERNION"
    )
    pole: FloatVectorProperty(name="Pole", description="Where this elbow or knee points, if set", subtype="TRANSLATION")
    look_at: FloatVectorProperty(name="Look At", description="What the head faces, if set", subtype="TRANSLATION")
    keep: FloatProperty(name="Keep", description="How much of the pose to keep; 0 ignores it", default=1, min=0, max=1)

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        given = {
            name: getattr(self, name)
            for name in ("location", "rotation", "pole", "look_at", *WeightSettings.__annotations__)
            if self.properties.is_property_set(name, ghost=False)
        }
        targets, orientations, poles = (
            {self.joint: tuple(given.pop(name))} if name in given else {} for name in ("location", "rotation", "pole")
        )
        look_at = tuple(given.pop("look_at")) if "look_at" in given else None
        session = yield from start_posing(
            context.scene, rig, given | {"keep": self.keep, "fingers": self.joint.endswith("Tip")}
        )
        with session.edit_pose(context.scene):
            yield from session.solve_pose(targets, orientations, live=False, poles=poles, look_at=look_at)
        return ""


class DragOperator(JobOperator):
    """The base class of the handles' drags. Blender cannot run a registered operator that has a registered subclass."""

    bl_options = {"UNDO", "INTERNAL", "BLOCKING"}

    joint: StringProperty()

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        self._view = context.region, context.region_data
        self._start = self._get_start_position(get_active_armature(context))
        self._press_position, self._offset, self._released = self._unproject_mouse(event), Vector(), False
        return JobOperator.invoke(self, context, event)

    def _get_start_position(self, rig: bpy.types.Object) -> Vector:
        return rig.rigflow.get_joint_position(self.joint)

    def _update_pose(self, session: DragSession, offset: Vector) -> Steps[None]:
        return session.solve_pose({self.joint: tuple(self._start + offset)}, {}, live=True)

    def _unproject_mouse(self, event: bpy.types.Event) -> Vector:
        """Return the world position under the mouse, at the joint's initial depth."""
        region, view = self._view
        return region_2d_to_location_3d(region, view, (event.mouse_x - region.x, event.mouse_y - region.y), self._start)

    def modal(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if event.type in ("ESC", "RIGHTMOUSE"):
            self.cancel(context)
            return {"CANCELLED"}
        if event.type == "MOUSEMOVE" and not self._released:
            self._offset = self._unproject_mouse(event) - self._press_position
        self._released |= event.type == "LEFTMOUSE" and event.value == "RELEASE"
        return self.advance_job(context) - {"PASS_THROUGH"} or {"RUNNING_MODAL"}

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        """Keep at most one request pending. Each uses the latest mouse position."""
        if not hasattr(self, "_view"):
            raise JobError("a drag needs the mouse; from a script, call solve_pose")
        session = yield from start_posing(context.scene, rig, {"fingers": self.joint.endswith("Tip")}, reuse_mesh=True)
        sent_offset, remaining_updates = Vector(), 0
        with session.edit_pose(context.scene):
            while remaining_updates or sent_offset != self._offset or not self._released:
                if sent_offset != self._offset:
                    sent_offset, remaining_updates = self._offset, _UPDATES_PER_TARGET
                if remaining_updates:
                    remaining_updates -= 1
                    yield from self._update_pose(session, sent_offset)
                if not self._released:
                    yield 0, IDLE_STAGE
        return ""


class DragJoint(DragOperator):
    """Drag this joint, and the body follows. Esc or a right click restores the pose"""

    bl_idname = "rigflow.drag_joint"
    bl_label = "Drag"
