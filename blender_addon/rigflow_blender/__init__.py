# SPDX-License-Identifier: GPL-3.0-or-later
"""RigFlow for Blender. It reads the rig, writes keys and draws the panel; the method is in the backend."""

import sys
from contextlib import ExitStack

import bpy

from .backend.process import BACKEND
from .operators import (
    base,
    bone_map,
    capture,
    clean,
    contacts,
    edit_handles,
    edit_motion,
    editing,
    ground,
    install,
    job,
    keys,
    pose_handles,
    posing,
    retarget,
    scope,
)
from .properties import motion_edits, rig, settings
from .properties.ground import CLASSES as GROUND_CLASSES
from .properties.posing import PosingSettings
from .properties.scope import ChosenAction
from .ui import (
    balance,
    clean_panels,
    edit_overlays,
    edit_panel,
    gizmos,
    installer,
    lists,
    panels,
    pose_gizmos,
    result_panels,
    timeline,
    uncertainty,
)
from .workflows.gltf_export import SupersededActionFilter

glTF2ExportUserExtension = SupersededActionFilter  # noqa: N816  # the glTF exporter looks for this name

_OPERATOR_MODULES = (
    clean,
    bone_map,
    contacts,
    ground,
    editing,
    retarget,
    keys,
    posing,
    pose_handles,
    edit_motion,
    edit_handles,
    capture,
    install,
    scope,
)
# Every class that defines a bl_idname, in definition order, so that a panel is registered after its parent.
_INTERFACE_CLASSES = [
    value
    for module in (
        *_OPERATOR_MODULES,
        gizmos,
        pose_gizmos,
        edit_overlays,
        lists,
        panels,
        clean_panels,
        edit_panel,
        result_panels,
    )
    for value in vars(module).values()
    if isinstance(value, type) and value.__module__ == module.__name__ and "bl_idname" in vars(value)
]
_register_classes, _unregister_classes = bpy.utils.register_classes_factory(
    (
        installer.Preferences,
        ChosenAction,
        settings.SceneSettings,
        *rig.CLASSES,
        *GROUND_CLASSES,
        PosingSettings,
        *motion_edits.CLASSES,
        *_INTERFACE_CLASSES,
    )
)
_handlers = ExitStack()  # closing it removes the registered handlers


def register() -> None:
    _register_classes()
    bpy.types.Scene.rigflow = bpy.props.PointerProperty(type=settings.SceneSettings)
    bpy.types.Object.rigflow = bpy.props.PointerProperty(type=rig.RigSettings, override={"LIBRARY_OVERRIDABLE"})
    for event, handler in job.APP_HANDLERS.items():
        getattr(bpy.app.handlers, event).append(handler)
        _handlers.callback(getattr(bpy.app.handlers, event).remove, handler)
    for space, draw, draw_type in (
        (bpy.types.SpaceDopeSheetEditor, timeline.draw_contact_lanes, "POST_PIXEL"),
        (bpy.types.SpaceDopeSheetEditor, timeline.draw_edit_ranges, "POST_PIXEL"),
        (bpy.types.SpaceView3D, edit_overlays.draw_edit_trails, "POST_VIEW"),
        (bpy.types.SpaceView3D, uncertainty.draw_uncertainty, "POST_VIEW"),
        (bpy.types.SpaceView3D, balance.draw_balance, "POST_VIEW"),
    ):
        _handlers.callback(space.draw_handler_remove, space.draw_handler_add(draw, (), "WINDOW", draw_type), "WINDOW")


def unregister() -> None:
    base.cancel_active_job(bpy.context)
    install.INSTALLATION.cancel()
    _handlers.close()
    panels.stop_polling_backend()
    BACKEND.stop()
    del bpy.types.Object.rigflow, bpy.types.Scene.rigflow
    _unregister_classes()
    # An upgrade installs a new wheel, which Python would not import while sys.modules has the old one.
    extensions_directory = bpy.utils.user_resource("EXTENSIONS")
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "rigflow_protocol" and (module.__file__ or "").startswith(extensions_directory):
            del sys.modules[name]
