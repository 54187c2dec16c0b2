"""The backend's location. A .blend file is untrusted, so paths and addresses are never stored in a scene."""

from typing import Any

from bpy.props import StringProperty

from .. import __name__ as extension_package
from ..backend.process import BACKEND

WEIGHTS_PROPERTIES = ("motion_weights", "pose_weights", "lifter_weights", "quadruped_weights")


def _make_weights_property(name: str, kind: str) -> Any:
    return StringProperty(
        name=name,
        description=f"A file made by rigflow train {kind}, to use instead of the shipped weights",
        subtype="FILE_PATH",
        update=lambda self, context: BACKEND.stop(),
    )


class BackendPreferences:
    """The stored part of the add-on's preferences. `ui.installer.Preferences` adds the drawing."""

    bl_idname = extension_package

    program: StringProperty(
        name="Backend",
        description="A rigflow program that you installed yourself, to use instead of the add-on's own",
        subtype="FILE_PATH",
        update=lambda self, context: BACKEND.stop(),
    )
    remote: StringProperty(
        name="Remote Backend",
        description="The pairing code that rigflow serve --listen prints on another machine. Your takes are sent there",
        subtype="PASSWORD",
        update=lambda self, context: BACKEND.stop(),
    )
    motion_weights: _make_weights_property("Motion Prior", "motion")
    pose_weights: _make_weights_property("Pose Prior", "pose")
    lifter_weights: _make_weights_property("Human Lifter", "lifter")
    quadruped_weights: _make_weights_property("Animal Lifter", "quadruped")


def get_backend_preferences(context: Any) -> tuple[str, str, list[str]]:
    """Return the program, the pairing code and the paths of weights, any of which may be empty."""
    if not (addon := context.preferences.addons.get(extension_package)):
        return "", "", []
    weights = [path for name in WEIGHTS_PROPERTIES if (path := getattr(addon.preferences, name))]
    return addon.preferences.program, addon.preferences.remote, weights
