"""Retarget."""

import bpy
from bpy.props import BoolProperty, StringProperty

from ..steps import JobError, Steps
from ..workflows.retarget import retarget_takes
from .base import JobOperator


def list_sources(context: bpy.types.Context, rig: bpy.types.Object | None) -> list[bpy.types.Object]:
    """Return the other selected armatures or, if there are none, the scene's other animated ones."""
    ghost = rig.rigflow.ghost if rig else None
    others = [
        each for each in context.view_layer.objects if each and each.type == "ARMATURE" and each not in (rig, ghost)
    ]
    return [each for each in others if each.select_get()] or [each for each in others if each.animation_data]


def find_source(context: bpy.types.Context, rig: bpy.types.Object, name: str) -> bpy.types.Object:
    """Return the armature called `name` or, if that is empty, the only one of `list_sources`."""
    sources = [context.scene.objects.get(name)] if name else list_sources(context, rig)
    if len(sources) != 1:
        raise JobError(f"there are {len(sources)} armatures to retarget from; select one, and this rig last")
    if sources[0] is None or sources[0].type != "ARMATURE" or sources[0] == rig:
        raise JobError(f"source is {name!r}; give the name of another armature in this scene")
    return sources[0]


class RetargetMotion(JobOperator):
    """Make this rig perform another armature's take, with its contacts kept. The result is a new action"""

    bl_idname = "rigflow.retarget_motion"
    bl_label = "Retarget"

    source: StringProperty(
        name="Source", description="The armature with the take; by default the only other one", options={"SKIP_SAVE"}
    )
    all_actions: BoolProperty(
        name="All Actions", description="Retarget every action that animates the source's bones", options={"SKIP_SAVE"}
    )

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        return retarget_takes(context.scene, rig, find_source(context, rig, self.source), self.all_actions)
