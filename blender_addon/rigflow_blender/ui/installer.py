"""The installer's buttons and progress, and the page of the preferences that contains them."""

import bpy

from ..backend.installer import get_log_path, get_state
from ..operators.feedback import format_sentence
from ..operators.install import INSTALLATION
from ..properties.preferences import WEIGHTS_PROPERTIES, BackendPreferences
from .widgets import draw_paragraph


def draw_installer(layout: bpy.types.UILayout, context: bpy.types.Context) -> None:
    row = layout.row(align=True)
    if job := INSTALLATION.job:
        row.progress(factor=job.progress, text=job.stage)
        row.operator("rigflow.cancel_install", text="", icon="X")
        return
    state = get_state()
    row.scale_y = 1.6 if state != "installed" else 1
    text = {"absent": "Install Backend", "outdated": "Update Backend", "installed": "Repair"}[state]
    row.operator("rigflow.install_backend", text=text, icon="IMPORT")
    if state == "installed":
        row.operator("rigflow.remove_backend", icon="TRASH")
    if INSTALLATION.error:
        draw_paragraph(layout, context, format_sentence(INSTALLATION.error))
        layout.operator("wm.path_open", text="Open the Log", icon="TEXT").filepath = str(get_log_path())


class Preferences(BackendPreferences, bpy.types.AddonPreferences):
    def draw(self, context: bpy.types.Context) -> None:
        draw_installer(self.layout, context)
        self.layout.prop(self, "program")
        self.layout.prop(self, "remote")
        column = self.layout.column()
        column.enabled = not self.remote  # a remote backend has the weights that it was started with
        column.label(text="Your own weights, made by rigflow train:")
        for name in WEIGHTS_PROPERTIES:
            column.prop(self, name)
