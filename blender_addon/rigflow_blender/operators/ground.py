"""The Ground operator."""

import bpy
from bpy.props import BoolProperty, EnumProperty, StringProperty

from ..properties.ground import OPTIONS, get_ground_state
from ..properties.scope import ScopeOption
from ..scene import actions
from ..scene.snapshot import check_not_tweaking
from ..steps import JobError, Steps
from ..workflows.ground import ground_take
from .base import JobOperator


def _make_choice(name: str, fix: str, keep: str) -> object:
    items = [("AUTO", "Automatic", "Decide from the motion"), ("FIX", "Fix", fix), ("KEEP", "Keep", keep)]
    return EnumProperty(name=name, items=items, options={"SKIP_SAVE"})


class AlignToGround(ScopeOption, JobOperator):
    """Put the take on a level floor, with a root path that agrees with its feet. The result is a new action"""

    bl_idname = "rigflow.align_to_ground"
    bl_label = "Ground"

    floor: StringProperty(name="Floor", description="An object's name; by default the panel's", options={"SKIP_SAVE"})
    tilt: _make_choice("Tilt", "A slope is a tilted capture", "A slope is a ramp")
    drift: _make_choice("Drift", "A change of height is drift", "The floor moves or is uneven")
    path: _make_choice("Path", "Rebuild the path from the feet", "The take is on a treadmill, or skates")
    again: BoolProperty(description="Start from the action that the active result was made from", options={"SKIP_SAVE"})

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        floor = context.scene.objects.get(self.floor) if self.floor else context.scene.rigflow_floor
        if self.floor and not floor:
            raise JobError(f"the scene has no object called {self.floor!r}; give the name of the floor")
        options = {name: getattr(self, name).lower() for name in OPTIONS}
        if not (self.again and (state := get_ground_state(rig))):
            return (yield from ground_take(context.scene, rig, floor, options))
        check_not_tweaking(rig)
        result = actions.get_active_action(rig)
        try:
            actions.set_active_action(rig, state.source.load())
            return (yield from ground_take(context.scene, rig, floor, options))
        except BaseException:
            actions.set_active_action(rig, result)
            raise
