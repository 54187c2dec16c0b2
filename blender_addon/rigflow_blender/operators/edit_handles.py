"""The operators behind Edit Motion's handles."""

import bpy
from mathutils import Vector

from ..properties.motion_edits import find_edit_index
from ..scene.edit_preview import PREVIEW
from ..steps import JobError, Steps
from ..workflows import edit_requests
from ..workflows.edit_motion import start_edit_session
from ..workflows.pose import start_drag_session
from .base import JobOperator
from .feedback import tag_redraw
from .job import IDLE_STAGE
from .posing import DragOperator

_UPDATES_PER_TARGET = 8  # after the mouse stops; each is one iteration of the solver


class ToggleEditHandles(JobOperator):
    """Show or hide handles on the body. Drag one on any frame, and the frames around it follow"""

    bl_idname = "rigflow.toggle_edit_handles"
    bl_label = "Edit with Handles"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        manager = context.window_manager
        is_shown = manager.rigflow_edit_handles and not rig.rigflow.show_handles
        if not is_shown:
            yield from start_drag_session(context.scene, rig)  # maps the bones, and warms up the backend
            rig.rigflow.show_handles = False
        manager.rigflow_edit_handles = not is_shown
        return ""


class DragEdit(DragOperator):
    """Drag this joint, and the frames around this one follow. Esc or a right click cancels"""

    bl_idname = "rigflow.drag_edit"
    bl_label = "Edit Motion"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        """Keep at most one request pending. Each uses the latest mouse position."""
        if not hasattr(self, "_view"):
            raise JobError("a drag needs the mouse; from a script, call edit_motion")
        scene, frame = context.scene, context.scene.frame_current_final
        session = yield from start_edit_session(scene, rig, is_adding=True)
        index, timing = find_edit_index(session.edits, self.joint, frame), session.snapshot.timing
        edit = session.make_move(self.joint, frame, self._start) if index is None else session.edits[index]
        others = yield from session.encode_edits([other for other in session.edits if other is not edit])
        samples = yield from edit_requests.sample_target(scene, edit, timing)
        sent_offset, remaining_updates = Vector(), 1
        with PREVIEW.show(session.snapshot.animation_targets):
            while not self._released:
                if sent_offset != self._offset:
                    sent_offset, remaining_updates = self._offset, _UPDATES_PER_TARGET
                if remaining_updates:
                    remaining_updates -= 1
                    moved = edit_requests.move_edit(edit, self._start + sent_offset)
                    encoded = [*others, edit_requests.encode_edit(moved, samples, timing)]
                    response = yield from session.request(encoded, frame)
                    PREVIEW.update(session.snapshot.animation_targets, response)
                    tag_redraw()
                yield 0, IDLE_STAGE
        if not self._offset.length:
            return ""
        moved = edit_requests.move_edit(edit, self._start + self._offset)
        return (yield from session.apply_edits(*session.insert_edit(moved, index)))
