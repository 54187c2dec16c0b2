"""The base classes of the sidebar's panels, which decide when each is shown."""

import bpy

from ..backend.process import BACKEND, find_command
from ..operators.install import INSTALLATION
from ..properties.preferences import get_backend_preferences
from ..scene.selection import describe_read_only, get_active_armature
from ..steps import JobError
from . import review


def needs_installation(context: bpy.types.Context) -> bool:
    program, pairing_code, _ = get_backend_preferences(context)
    try:
        return not (BACKEND.is_running or pairing_code or find_command(program))
    except JobError:
        return not program  # an invalid path is corrected in the preferences, not by installing


class SidebarPanel(bpy.types.Panel):
    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"
    bl_category = "RigFlow"


class Stage(SidebarPanel):
    """A stage of the work, with its main button. Other tools are in its `Details`."""

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return not (INSTALLATION.job or needs_installation(context))


class RigStage(Stage):
    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        rig = get_active_armature(context)
        return bool(rig) and not describe_read_only(rig) and super().poll(context)


class Details(RigStage):
    bl_options = {"DEFAULT_CLOSED"}


class ResultDetails(Details):
    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return super().poll(context) and review.has_editable_result(get_active_armature(context))
