"""The RigFlow tab in the 3D viewport's sidebar: its main panel, and the Capture stage."""

import bpy

from ..backend.process import BACKEND
from ..operators.feedback import format_sentence, tag_redraw
from ..operators.install import INSTALLATION
from ..operators.job import Job
from ..scene.selection import describe_missing_armature, describe_read_only, get_active_armature
from . import installer, review
from .base_panels import SidebarPanel, Stage, needs_installation
from .people import draw_people
from .scope import draw_scope
from .widgets import draw_frame_range, draw_main_button, draw_paragraph

_STATE_LABELS = {
    "stopped": ("Backend starts when needed", "RADIOBUT_OFF"),
    "starting": ("Backend is starting", "SORTTIME"),
    "ready": ("Backend ready on {}", "CHECKMARK"),
    "failed": ("Backend failed", "ERROR"),
}


def _poll_backend() -> float | None:
    """Redraw the panel when the backend's state changes. This timer repeats while the backend runs."""
    previous_state = BACKEND.state
    BACKEND.poll()
    if BACKEND.state != previous_state:
        tag_redraw()
    return 0.25 if BACKEND.is_running else None


def stop_polling_backend() -> None:
    if bpy.app.timers.is_registered(_poll_backend):
        bpy.app.timers.unregister(_poll_backend)


class MainPanel(SidebarPanel):
    bl_idname = "RIGFLOW_PT_main"
    bl_label = "RigFlow"

    def draw(self, context: bpy.types.Context) -> None:
        layout, rig = self.layout, get_active_armature(context)
        if BACKEND.is_running and not bpy.app.timers.is_registered(_poll_backend):
            bpy.app.timers.register(_poll_backend, persistent=True)
        if INSTALLATION.job or needs_installation(context):
            draw_paragraph(layout, context, "RigFlow needs its backend, which is installed once.")
            installer.draw_installer(layout, context)
            return
        text, icon = _STATE_LABELS[BACKEND.state]
        row = layout.row()
        row.label(text=text.format(BACKEND.detail.upper()), icon=icon)
        row.operator("rigflow.toggle_backend", text="", icon="QUIT" if BACKEND.is_running else "PLAY", emboss=False)
        if BACKEND.state == "failed":
            draw_paragraph(layout, context, format_sentence(BACKEND.detail))
        if Job.active:
            row = layout.row()
            row.progress(factor=Job.active.progress, text=Job.active.stage)
            row.label(text="", icon="EVENT_ESC")
        elif reason := describe_read_only(rig) if rig else describe_missing_armature(context):
            draw_paragraph(layout, context, reason)
        else:
            review.draw_playing_action(layout, context, rig)
            draw_scope(layout, context)
        # These restrict the tools of several stages, so they are visible here for as long as they are in force.
        settings = context.scene.rigflow
        if settings.use_range:
            draw_frame_range(layout, settings)
        if settings.selected_only:
            layout.prop(settings, "selected_only")


class CapturePanel(Stage):
    bl_idname = "RIGFLOW_PT_capture"
    bl_label = "Capture"

    def draw(self, context: bpy.types.Context) -> None:
        layout, rig = self.layout, get_active_armature(context)
        draw_main_button(layout, "rigflow.lift", "FILE_MOVIE")
        draw_people(layout)
        if rig and rig.rigflow.uncertainty.radii:
            layout.prop(rig.rigflow.uncertainty, "show")


class SourcesPanel(Stage):
    bl_idname = "RIGFLOW_PT_sources"
    bl_label = "Other Sources"
    bl_parent_id = "RIGFLOW_PT_capture"
    bl_options = {"DEFAULT_CLOSED"}

    def draw(self, context: bpy.types.Context) -> None:
        self.layout.operator("rigflow.match_picture", icon="FILE_IMAGE")
        self.layout.operator("rigflow.fit", icon="PARTICLES")
