"""Edit Motion. Each change solves the whole list of edits on the action that they were made on."""

from dataclasses import dataclass, replace
from typing import Any

import bpy
import numpy as np
from mathutils import Vector

from ..backend.process import BACKEND
from ..properties.contacts import pack_contact_edits
from ..properties.motion_edits import EditValues, get_edit_state
from ..scene import actions, curves
from ..scene.snapshot import RigSnapshot, check_not_tweaking, read_take
from ..steps import Steps, scale_progress
from . import edit_requests
from .control_rig import request_with_probes
from .edit_results import replace_result, write_edited_frames

_MODIFIED_WARNING = "{!r} was changed after its edits; it is kept, and the new action lacks those changes"


@dataclass(frozen=True, eq=False)
class EditSession:
    scene: bpy.types.Scene
    snapshot: RigSnapshot  # of `source`
    source: actions.ActiveAction
    edits: list[EditValues]  # those that were stored
    session_id: str
    frames_per_second: float  # scene frames in a second of the capture, whose rate may not be the scene's

    def make_move(self, joint: str, frame: float, location: Vector) -> EditValues:
        ease = round(self.scene.rigflow_ease * self.frames_per_second)
        return EditValues("MOVE", joint, frame, frame, ease, ease, location=tuple(location))

    def insert_edit(self, edit: EditValues, index: int | None = None) -> tuple[list[EditValues], int]:
        """Return the edits with `edit` at `index`, and that index. By default it replaces one of the same target."""
        keys = [(other.kind, other.joint, round(other.first, 2)) for other in (*self.edits, edit)]
        index = keys.index(keys[-1]) if index is None else index
        return [*self.edits[:index], edit, *self.edits[index + 1 :]], index

    def encode_edits(self, edits: list[EditValues]) -> Steps[list[edit_requests.EncodedEdit]]:
        encoded, timing = [], self.snapshot.timing
        for edit in edits:
            samples = yield from edit_requests.sample_target(self.scene, edit, timing)
            encoded.append(edit_requests.encode_edit(edit, samples, timing))
        return encoded

    def request(
        self, encoded: list[edit_requests.EncodedEdit], preview_time: float | None = None
    ) -> Steps[dict[str, Any]]:
        """Return the response, with `trails` as one array for each edit, in which indices have become scene frames.

        Given `preview_time`, it is a preview of the last edit, with the pose on that scene frame.
        """
        fields = edit_requests.to_fields(encoded) | {"session": self.session_id}
        if preview_time is not None:
            fields["preview_frame"] = edit_requests.find_sample_index(self.snapshot.timing, preview_time)
        response = yield from BACKEND.request("edit", fields)
        trails = response["trails"].copy()
        trails[:, 0] = self.snapshot.timing.times[trails[:, 0].astype(int)]
        return response | {"trails": np.split(trails, np.cumsum(response["trail_lengths"])[:-1])}

    def apply_edits(self, edits: list[EditValues], active: int) -> Steps[str]:
        """Make `edits` the list, in a new action that replaces their previous result. Return a warning or ""."""
        rig, times = self.snapshot.rig, self.snapshot.timing.times
        previous, state = actions.get_active_action(rig), get_edit_state(rig)
        encoded = yield from scale_progress(self.encode_edits(edits), 0, 0.1)
        response = yield from scale_progress(self.request(encoded), 0.1, 0.5)
        actions.set_active_action(rig, self.source)
        try:
            ranges = [item["frames"] for item, _ in encoded]
            warning = yield from scale_progress(
                write_edited_frames(self.scene, self.snapshot, response, ranges), 0.5, 1
            )
        except BaseException:
            actions.set_active_action(rig, previous)
            raise
        solved = [
            replace(edit, location=tuple(offset), is_offset=True) if edit.kind == "MOVE" else edit
            for edit, offset in zip(edits, response["offsets"].tolist(), strict=True)
        ]
        result = rig.animation_data.action
        result.rigflow_edits.source.store(self.source)
        result.rigflow_edits.leg_length = response["leg_length"]
        result.rigflow_edits.store(solved, response["trails"], active)
        if state and previous != self.source:
            if state.has_modified_keys():
                return _MODIFIED_WARNING.format(previous.action.name)
            replace_result(rig, previous.action, result)
        for joint, frame, distance in response["shortfalls"]:
            return f"{joint} is out of reach on frame {times[frame]:.0f}, and stays {distance:.3g} from its target"
        return warning


def start_edit_session(scene: bpy.types.Scene, rig: bpy.types.Object, is_adding: bool) -> Steps[EditSession]:
    """If the keys were changed after their edits and an edit `is_adding`, it starts a new list on top of them."""
    check_not_tweaking(rig)
    state = get_edit_state(rig)
    if state and is_adding and state.has_modified_keys():
        state = None
    source = state.source.load() if state else actions.get_active_action(rig)
    with actions.activate_temporarily(rig, source):
        snapshot = yield from scale_progress(read_take(scene, rig), 0, 0.5)
    fields = snapshot.to_fields() | {"contacts": pack_contact_edits(rig, snapshot.timing.times)}
    with actions.activate_temporarily(rig, source):
        response = yield from scale_progress(request_with_probes(scene, snapshot, "open_edit", fields), 0.5, 1)
        keyed = response["keyed"].copy()
        for channel in curves.find_transform_curves(snapshot.animation_targets, muted=True):
            keyed[channel] = snapshot.armature.keyed[channel]  # a locked or muted curve stays as it is
    rig.rigflow.store_bone_map(response)
    snapshot = replace(snapshot, armature=replace(snapshot.armature, keyed=keyed))
    frames_per_second = response["fps"] * float(np.diff(snapshot.timing.times).mean())
    edits = [row.load() for row in state.rows] if state else []
    return EditSession(scene, snapshot, source, edits, response["session"], frames_per_second)


def remove_edit(scene: bpy.types.Scene, rig: bpy.types.Object, index: int) -> Steps[str]:
    """Without edits, the rig plays their source again. Return a warning or ""."""
    check_not_tweaking(rig)
    if (state := get_edit_state(rig)) and len(state.rows) == 1:
        actions.set_active_action(rig, state.source.load())
        if state.has_modified_keys():
            return _MODIFIED_WARNING.format(state.id_data.name)
        replace_result(rig, state.id_data, None)
        return ""
    session = yield from scale_progress(start_edit_session(scene, rig, is_adding=False), 0, 0.4)
    edits = session.edits[:index] + session.edits[index + 1 :]
    return (yield from scale_progress(session.apply_edits(edits, min(index, len(edits) - 1)), 0.4, 1))
