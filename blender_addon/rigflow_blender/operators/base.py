"""The operators' base classes. A job blocks when a script calls it, and runs modally when a button invokes it."""

from functools import partial

import bpy

from rigflow_protocol.messages import ProtocolError

from ..backend.process import BACKEND
from ..properties.preferences import get_backend_preferences
from ..properties.scope import ScopeOption
from ..scene.selection import describe_missing_armature, describe_read_only, get_active_armature
from ..steps import JobError, Steps, run_steps
from ..workflows.scope import Summary, run_in_scope
from .feedback import format_sentence, report_error, tag_redraw
from .job import Job

_timers: list[bpy.types.Timer] = []
_SLICE_SECONDS = 0.03
# Only navigation is passed through while a job runs. Editing, undo and deleting would invalidate its data.
_NAVIGATION_EVENTS = (
    "MIDDLEMOUSE",
    "WHEEL",
    "TRACKPAD",
    "MOUSEMOVE",
    "INBETWEEN",
    "MOUSEROTATE",
    "NDOF",
    "NUMPAD",
    "TIMER",
    "WINDOW",
)


class ArmatureOperator(bpy.types.Operator):
    bl_options = {"UNDO"}

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        rig = get_active_armature(context)
        if rig is None:
            cls.poll_message_set(describe_missing_armature(context))
        elif rig.mode == "EDIT":
            cls.poll_message_set("The armature is in Edit Mode; switch to Object or Pose Mode.")
        elif reason := describe_read_only(rig):
            cls.poll_message_set(reason)
        elif Job.active:
            cls.poll_message_set("RigFlow is working; wait, or press Esc to cancel.")
        else:
            return True
        return False

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        """Do the operator's work, blocking. A JobError, ProtocolError or OSError is reported to the user."""
        raise NotImplementedError

    def execute(self, context: bpy.types.Context) -> set[str]:
        rig = get_active_armature(context)
        try:
            rig.rigflow.follow_keys()
            self.apply_to_rig(context, rig)
        except (JobError, ProtocolError, OSError) as error:
            return report_error(self, error)
        return {"FINISHED"}


class JobOperator(ArmatureOperator):
    def needs_backend(self) -> bool:
        return True

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        """Do the operator's work, and return a warning or ""."""
        raise NotImplementedError

    def _create_steps(self, context: bpy.types.Context) -> Steps[str]:
        if self.needs_backend():
            BACKEND.start(*get_backend_preferences(context))  # it loads while the rig is read
        if rig := get_active_armature(context):
            rig.rigflow.follow_keys()
        self._summary = Summary()
        if (scope := getattr(self, "scope", "ACTIVE")) != "ACTIVE":
            return run_in_scope(context, rig, scope, partial(self.run_job, context), self._summary)
        return self.run_job(context, rig)

    def _on_success(self, warning: str) -> set[str]:
        if warning:
            self.report({"WARNING"}, format_sentence(warning))
        elif self._summary.take_count:
            self.report({"INFO"}, format_sentence(self._summary.describe()))
        return {"FINISHED"}

    def _on_error(self, context: bpy.types.Context, error: Exception) -> set[str]:
        # An error has no bone map, nor a code for its cause. If mapping failed, the user needs the rows to fill in.
        if rig := get_active_armature(context):
            rig.rigflow.add_missing_joints()
        return report_error(self, error)

    def execute(self, context: bpy.types.Context) -> set[str]:
        try:
            return self._on_success(run_steps(self._create_steps(context)))
        except (JobError, ProtocolError) as error:
            return self._on_error(context, error)

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if isinstance(self, ScopeOption) and not self.properties.is_property_set("scope", ghost=False):
            self.scope = context.scene.rigflow.scope
        return self.execute(context) if bpy.app.background else self.start_modal(context)

    def start_modal(self, context: bpy.types.Context) -> set[str]:
        try:
            self._job = Job(self._create_steps(context), get_active_armature(context))
        except JobError as error:
            return self._on_error(context, error)
        if context.screen.is_animation_playing:
            bpy.ops.screen.animation_cancel(restore_frame=False)
        Job.active = self._job
        _timers.append(context.window_manager.event_timer_add(0.01, window=context.window))
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if event.type == "ESC":
            self.cancel(context)
            if self._summary.done_count:  # finishing pushes an undo step
                return self._on_success(f"cancelled; {self._summary.describe()}, and Undo reverts them")
            self.report({"INFO"}, "Cancelled; nothing was changed.")
            return {"CANCELLED"}
        if event.type != "TIMER":
            return {"PASS_THROUGH"} if event.type.startswith(_NAVIGATION_EVENTS) else {"RUNNING_MODAL"}
        return self.advance_job(context)

    def advance_job(self, context: bpy.types.Context) -> set[str]:
        try:
            self._job.advance(_SLICE_SECONDS)
        except BaseException as exception:
            self.cancel(context)
            if isinstance(exception, StopIteration):
                return self._on_success(exception.value)
            if isinstance(exception, JobError | ProtocolError):
                return self._on_error(context, exception)
            raise
        context.workspace.status_text_set(f"RigFlow: {self._job.stage}, {self._job.progress:.0%}. Esc cancels.")
        tag_redraw("UI")
        return {"PASS_THROUGH"}

    def cancel(self, context: bpy.types.Context) -> None:
        cancel_active_job(context)


def cancel_active_job(context: bpy.types.Context) -> None:
    """End the modal operator's job, if there is one, and remove its timer and status text."""
    job, Job.active = Job.active, None
    while _timers:
        context.window_manager.event_timer_remove(_timers.pop())
    if job:
        job.cancel("it was cancelled")
        if context.workspace:
            context.workspace.status_text_set(None)
        tag_redraw()
