"""Run `Steps` in time slices. A job is cancelled before any event that would invalidate its data."""

import time
from contextlib import suppress
from typing import Any, ClassVar

import bpy

from ..properties.migration import migrate_rig
from ..properties.overridable import prepare_override
from ..properties.result import track_pointers
from ..scene.selection import describe_read_only, get_active_armature
from ..steps import JobError, Steps
from .feedback import tag_redraw

IDLE_STAGE = "Posing"  # the job waits for mouse input, so the time slice ends early
_FOLLOW_DELAY_SECONDS = 0.3


class Job:
    active: ClassVar["Job | None"] = None  # the modal operator's job, which modifies the scene

    def __init__(self, steps: Steps[Any], rig: bpy.types.Object | None = None) -> None:
        self.progress, self.stage = 0.0, "Starting"
        self._steps, self._rig, self._cancel_reason = steps, rig, ""

    def advance(self, seconds: float) -> None:
        """Run for about `seconds`. Raise StopIteration with the result on completion, or the job's error."""
        if self._rig is not None and not self._cancel_reason:
            try:
                self._cancel_reason = "the armature was put in Edit Mode" * (self._rig.mode == "EDIT")
            except ReferenceError:
                self._cancel_reason = "the armature was deleted"
        if self._cancel_reason:
            self.cancel()
            raise JobError(f"{self._cancel_reason}, so the job was stopped and changed nothing; start it again")
        deadline = time.monotonic() + seconds
        self.progress, self.stage = next(self._steps)
        while time.monotonic() < deadline and self.stage != IDLE_STAGE:
            self.progress, self.stage = next(self._steps)

    def cancel(self, reason: str = "") -> None:
        """Stop the job, and revert its changes."""
        self._cancel_reason = self._cancel_reason or reason
        with suppress(ReferenceError):  # a deleted rig has nothing to revert
            self._steps.close()


def _make_cancel_handler(reason: str) -> Any:
    return bpy.app.handlers.persistent(lambda *_: Job.active.cancel(reason) if Job.active else None)


@bpy.app.handlers.persistent
def _prepare_file(*_: Any) -> None:
    for action in bpy.data.actions:
        if action.is_property_set("rigflow"):
            track_pointers(action)
    for rig in bpy.data.objects:
        if rig.type == "ARMATURE" and rig.is_property_set("rigflow"):
            prepare_override(rig)
            migrate_rig(rig)


@bpy.app.handlers.persistent
def _on_data_changed(scene: bpy.types.Scene, depsgraph: bpy.types.Depsgraph) -> None:
    if not (Job.active or bpy.app.timers.is_registered(_follow_active_keys)):
        bpy.app.timers.register(_follow_active_keys, first_interval=_FOLLOW_DELAY_SECONDS)


def _follow_active_keys() -> float | None:
    """Move the active armature's contacts and findings with its keys, once no transform is in progress."""
    operators = (operator for window in bpy.context.window_manager.windows for operator in window.modal_operators)
    if any(operator.bl_idname.startswith("TRANSFORM_OT") for operator in operators):
        return _FOLLOW_DELAY_SECONDS
    rig = get_active_armature(bpy.context)
    if rig and not Job.active and hasattr(rig, "rigflow") and not describe_read_only(rig):
        rig.rigflow.follow_keys()
        tag_redraw("UI")
    return None


APP_HANDLERS = {
    "undo_pre": _make_cancel_handler("undo was pressed"),
    "redo_pre": _make_cancel_handler("redo was pressed"),
    "load_pre": _make_cancel_handler("another file was opened"),
    "load_post": _prepare_file,
    "save_pre": _prepare_file,
    "depsgraph_update_post": _on_data_changed,
}
