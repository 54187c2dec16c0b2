"""The operators that add, update and remove the edits of Edit Motion."""

from dataclasses import replace

import bpy
from bpy.props import FloatProperty, FloatVectorProperty, IntProperty, StringProperty
from mathutils import Vector

from ..properties.motion_edits import EditValues, get_edit_state
from ..scene import evaluation
from ..steps import JobError, Steps, scale_progress
from ..workflows import edit_requests
from ..workflows.edit_motion import EditSession, remove_edit, start_edit_session
from .base import JobOperator

_OPTIONS = {"SKIP_SAVE"}


class EditMotion(JobOperator):
    """Solve the edits again, with their present frames and objects"""

    bl_idname = "rigflow.edit_motion"
    bl_label = "Edit Motion"

    joint: StringProperty(name="Joint", description="A joint or a bone of the bone map", options=_OPTIONS)
    location: FloatVectorProperty(name="Location", description="Its world position", options=_OPTIONS)
    frame: FloatProperty(name="Frame", description="The frame of that position", options=_OPTIONS)
    frame_start: FloatProperty(name="Start", description="The first frame that changes or is held", options=_OPTIONS)
    frame_end: FloatProperty(name="End", description="The last frame that changes or is held", options=_OPTIONS)
    hold: StringProperty(name="Object", description="The name of an object to hold the joint to", options=_OPTIONS)
    path: StringProperty(name="Curve", description="The name of a curve to travel along", options=_OPTIONS)

    @classmethod
    def description(cls, context: bpy.types.Context, properties: bpy.types.OperatorProperties) -> str:
        if properties.hold:
            return "Hold the hand to the object, from this frame on"
        return "Make the take travel along the curve" if properties.path else str(cls.__doc__)

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        is_adding, state = bool(self.joint or self.path), get_edit_state(rig)
        if bool(self.joint) != bool(self.hold or self._is_set("location")) or (self.joint and self.path):
            raise JobError("the edit is incomplete; give a joint with a location or an object to hold, or else a path")
        if not (is_adding or (state and state.rows)):
            raise JobError("there are no edits to solve; drag a handle, or give a joint and a location")
        session = yield from scale_progress(start_edit_session(context.scene, rig, is_adding), 0, 0.4)
        edits, active = session.edits, state.active if state else -1
        if is_adding:
            edits, active = session.insert_edit(self._make_edit(session))
        return (yield from scale_progress(session.apply_edits(edits, active), 0.4, 1))

    def _make_edit(self, session: EditSession) -> EditValues:
        scene, rig, times = session.scene, session.snapshot.rig, session.snapshot.timing.times
        if self.path:
            return EditValues("PATH", "Hips", *self._get_range(times[0], times[-1]), target=_get_object(self.path))
        joint = next((row.name for row in rig.rigflow.joints if row.bone == self.joint), self.joint)
        if not (bone := rig.rigflow.get_pose_bone(joint)):
            raise JobError(f"{self.joint!r} is not a joint of this rig's body; give one of the bone map")
        frame = self.frame_start if self.hold and self._is_set("frame_start") else scene.frame_current_final
        frame = self.frame if self._is_set("frame") else frame
        move = session.make_move(joint, frame, Vector(self.location))
        if not self.hold:
            first, last = self._get_range(*move.frame_range)
            if not first <= frame <= last:
                raise JobError(f"frame {frame:g} is outside frames {first:g} to {last:g}; give a range around it")
            return replace(move, ease_in=frame - first, ease_out=last - frame)
        target = _get_object(self.hold)
        with evaluation.preserve_frame(scene):
            evaluation.set_frame(scene, frame)
            matrix = rig.matrix_world @ bone.matrix
            if not self._is_set("location"):
                move = replace(
                    move, location=(target.matrix_world if target.type == "EMPTY" else matrix).translation[:]
                )
            return edit_requests.make_hold(move, target, matrix, self._get_range(frame, frame + move.ease_out))

    def _is_set(self, name: str) -> bool:
        return bool(self.properties.is_property_set(name, ghost=False))

    def _get_range(self, first: float, last: float) -> tuple[float, float]:
        """Return the frame range that is set, with `first` and `last` as its defaults."""
        return (
            self.frame_start if self._is_set("frame_start") else float(first),
            self.frame_end if self._is_set("frame_end") else float(last),
        )


class RemoveEdit(JobOperator):
    """Remove this edit, and solve the others again"""

    bl_idname = "rigflow.remove_edit"
    bl_label = "Remove Edit"

    index: IntProperty(
        name="Index", description="In the list of edits; by default the last", default=-1, options=_OPTIONS
    )

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        count = len(state.rows) if (state := get_edit_state(rig)) else 0
        if not -count <= self.index < count:
            raise JobError(f"index is {self.index}, and the active action has {count} edits; give the index of one")
        return (yield from remove_edit(context.scene, rig, self.index % count))


def _get_object(name: str) -> bpy.types.Object:
    if not (target := bpy.context.scene.objects.get(name)):
        raise JobError(f"the scene has no object called {name!r}; give the name of one")
    return target
