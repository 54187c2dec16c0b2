"""The operators that make a take into a loop, a shot, or another kind of root motion or frame rate."""

import bpy
from bpy.props import BoolProperty, EnumProperty, FloatProperty

from ..properties.scope import ScopeOption
from ..properties.settings import RangeSettings
from ..steps import Steps
from ..workflows.join import JoinOptions, join_strips
from ..workflows.loop import LoopOptions, make_loop
from ..workflows.new_take import SPEED_PROPERTY
from ..workflows.root_motion import ResampleOptions, RootOptions, convert_root_motion, resample_take
from .base import JobOperator
from .panel_settings import PanelSettingsOperator


class MakeLoop(ScopeOption, RangeSettings, PanelSettingsOperator):
    """Find the best cycle and close it in pose, velocity and contacts. The result is a new, cyclic action"""

    bl_idname = "rigflow.make_loop"
    bl_label = "Make Loop"

    search: BoolProperty(name="Find the Best Cycle", description="Otherwise close the range as it stands", default=True)

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if not self.properties.is_property_set("search", ghost=False):
            self.search = True  # the panel has no such setting to copy
        return PanelSettingsOperator.invoke(self, context, event)

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        return make_loop(context.scene, rig, LoopOptions(self.get_frame_range(), self.search))


class JoinStrips(JobOperator):
    """Join the selected NLA strips into one new action, each moved and turned to continue the last"""

    bl_idname = "rigflow.join_strips"
    bl_label = "Join Strips"

    search_seconds: FloatProperty(
        name="Search", description="How many seconds from a strip's end the cut may be", default=1, min=0, max=10
    )
    transition_seconds: FloatProperty(
        name="Transition", description="In seconds; 0 is as long as the poses need", min=0, max=3
    )

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        return join_strips(context.scene, rig, JoinOptions(self.search_seconds, self.transition_seconds or None))


class ConvertRootMotion(ScopeOption, JobOperator):
    """Put the take's path on the hips or on a root bone, or remove it. The result is a new action"""

    bl_idname = "rigflow.convert_root_motion"
    bl_label = "Root Motion"

    mode: EnumProperty(
        name="Root Motion",
        items=[
            ("TRAVELLING", "Travelling", "The hips carry the path"),
            ("IN_PLACE", "In Place", "The path is removed, and kept with the action so that it can be restored"),
            ("ROOT_BONE", "Root Bone", "A bone on the floor carries the path. It is added if the rig has none"),
            ("KEEP", "Unchanged", "The path stays where it is"),
        ],
        default="KEEP",
        options={"SKIP_SAVE"},
    )
    to_origin: BoolProperty(name="To Origin", description="Start at the armature's origin", options={"SKIP_SAVE"})
    face_forward: BoolProperty(
        name="Face Forward", description="Start facing as the rest pose does", options={"SKIP_SAVE"}
    )
    trim: BoolProperty(name="Trim", description="Remove the calibration poses at both ends", options={"SKIP_SAVE"})

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        mode = None if self.mode == "KEEP" else self.mode.lower()
        options = RootOptions(mode, self.to_origin, self.face_forward, self.trim)
        warning = yield from convert_root_motion(context.scene, rig, options)
        self.report({"INFO"}, f"The speed is {rig.animation_data.action[SPEED_PROPERTY]:.2f} m/s.")
        return warning


class Resample(ScopeOption, JobOperator):
    """Key the same motion at another rate, without aliasing. The result is a new action"""

    bl_idname = "rigflow.resample"
    bl_label = "Resample"

    fps: FloatProperty(name="fps", description="Keys per second; 0 is the scene's rate", min=0, max=1000)

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        return resample_take(context.scene, rig, ResampleOptions(self.fps))
