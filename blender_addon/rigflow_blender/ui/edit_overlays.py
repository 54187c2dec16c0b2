"""Edit Motion in the 3D viewport: its handles, each edit's trail, and the range's poses during a drag."""

import bpy
import gpu
import numpy as np
from gpu_extras.batch import batch_for_shader

from ..properties.motion_edits import find_edit_index, get_edit_state
from ..scene.edit_preview import PREVIEW
from ..scene.selection import get_active_armature
from .gizmos import PoseHandles, add_button

_FREE_COLOR, _EDITED_COLOR = (0.3, 0.85, 0.45), (1.0, 0.8, 0.15)
_ORIGINAL_COLOR, _POSE_COLOR = (0.75, 0.75, 0.75, 0.6), (0.3, 0.85, 0.45, 0.45)
_POSE_COUNT, _MAX_DOTS = 7, 120
_STALE_FRACTION = 0.05  # of a leg's length


def has_edit_handles(context: bpy.types.Context) -> bool:
    """The posing handles take precedence, as both are at the same joints."""
    rig = get_active_armature(context)
    return bool(
        context.window_manager.rigflow_edit_handles and rig and rig.mode != "EDIT" and not rig.rigflow.show_handles
    )


class EditHandles(bpy.types.GizmoGroup):
    """The posing handles, with another operator and other colors."""

    bl_idname = "RIGFLOW_GGT_edit_handles"
    bl_label = "RigFlow Edit Handles"
    bl_space_type = "VIEW_3D"
    bl_region_type = "WINDOW"
    bl_options = PoseHandles.bl_options

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return has_edit_handles(context)

    def setup(self, context: bpy.types.Context) -> None:
        self.gizmo_by_joint: dict[str, bpy.types.Gizmo] = {}

    def draw_prepare(self, context: bpy.types.Context) -> None:
        PoseHandles.draw_prepare(self, context)
        state = get_edit_state(get_active_armature(context))
        edits = [row.load() for row in state.rows] if state else []
        for joint, gizmo in self.gizmo_by_joint.items():
            is_edited = find_edit_index(edits, joint, context.scene.frame_current_final) is not None
            gizmo.color = gizmo.color_highlight = _EDITED_COLOR if is_edited else _FREE_COLOR

    def _add_gizmo(self, joint: str) -> bpy.types.Gizmo:
        self.gizmo_by_joint[joint] = add_button(self, "rigflow.drag_edit", joint)
        return self.gizmo_by_joint[joint]


def draw_edit_trails() -> None:
    context = bpy.context
    if not (has_edit_handles(context) and context.space_data.overlay.show_overlays):
        return
    frame = context.scene.frame_current_final
    gpu.state.blend_set("ALPHA")
    if len(PREVIEW.trail):
        indices = np.linspace(0, len(PREVIEW.trail) - 1, _POSE_COUNT).round().astype(int)
        _draw_lines(PREVIEW.segments[indices], _POSE_COLOR, 1.5)
        _draw_lines(PREVIEW.segments[np.abs(PREVIEW.trail[:, 0] - frame).argmin()], (*_EDITED_COLOR, 1), 2)
    for trail in [PREVIEW.trail] if len(PREVIEW.trail) else _list_current_trails(get_active_armature(context), frame):
        segments = np.stack([trail[:-1], trail[1:]], 1)
        _draw_lines(segments[..., 1:4], _ORIGINAL_COLOR, 1.5)
        _draw_lines(segments[..., 4:], (*_EDITED_COLOR, 1), 2)
        # A tick on each frame shows the timing.
        points = trail[:: len(trail) // _MAX_DOTS + 1, None, 4:]
        tick = 0.002 * context.region_data.view_distance * np.array(context.region_data.view_matrix)[1, :3]
        _draw_lines(points + np.stack([tick, -tick]), (*_EDITED_COLOR, 1), 2)
    gpu.state.blend_set("NONE")


def _list_current_trails(rig: bpy.types.Object, frame: float) -> list[np.ndarray]:
    """Return the stored trails that cover `frame`, but for those that the rig has since been moved away from."""
    if not (state := get_edit_state(rig)):
        return []
    trails = []
    for row in state.rows:
        trail, bone = row.read_trail(), rig.rigflow.get_pose_bone(row.joint)
        if bone and len(trail) and trail[0, 0] <= frame <= trail[-1, 0]:
            expected = [np.interp(frame, trail[:, 0], column) for column in trail[:, 4:].T]
            if (
                np.linalg.norm(np.subtract(rig.rigflow.get_joint_position(row.joint), expected))
                < _STALE_FRACTION * state.leg_length
            ):
                trails.append(trail)
    return trails


def _draw_lines(segments: np.ndarray, color: tuple[float, ...], width: float) -> None:
    """`segments` is (..., 2, 3) in the world, and `width` is in pixels."""
    shader, context = gpu.shader.from_builtin("POLYLINE_UNIFORM_COLOR"), bpy.context
    shader.uniform_float("viewportSize", (context.region.width, context.region.height))
    shader.uniform_float("lineWidth", width * context.preferences.system.ui_scale)
    shader.uniform_float("color", color)
    batch_for_shader(shader, "LINES", {"pos": segments.reshape(-1, 3).tolist()}).draw(shader)
