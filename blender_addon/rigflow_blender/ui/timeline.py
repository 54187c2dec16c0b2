"""Contacts as bars at the bottom of the Timeline and the Dope Sheet, with one lane for each contact point.

The ranges of Edit Motion's edits are bars at the top.
"""

import blf
import bpy
import gpu
import numpy as np
from gpu_extras.batch import batch_for_shader

from rigflow_protocol.contacts import POINTS

from ..properties.contacts import get_take_contacts
from ..properties.motion_edits import get_edit_state
from ..scene.selection import get_active_armature

_DETECTED_COLOR, _EDITED_COLOR, _DISABLED_COLOR = (0.25, 0.6, 0.9, 0.8), (1.0, 0.65, 0.15, 0.9), (0.6, 0.6, 0.6, 0.35)
_MAX_LANE_HEIGHT, _MIN_LANE_HEIGHT, _SCROLL_BAR_HEIGHT, _RULER_HEIGHT = 12, 3, 14, 23  # pixels
_EASE_COLOR, _TARGET_COLOR, _EDIT_HEIGHT = (1.0, 0.8, 0.15, 0.3), (1.0, 0.8, 0.15, 1.0), 6


def draw_contact_lanes() -> None:
    context = bpy.context
    rig = get_active_armature(context)
    if not (context.scene.rigflow.show_contacts and rig and (take := get_take_contacts(rig))):
        return
    region, scale = context.region, context.preferences.system.ui_scale
    left, right = (_convert_to_pixels(region, take.read_column(name)) for name in ("first", "last"))
    visible = np.flatnonzero((right > 0) & (left < region.width)).tolist()
    names = take.rows.keys()
    lanes = sorted({names[i] for i in visible} & set(POINTS), key=POINTS.__getitem__, reverse=True)
    available_height = (region.height / scale - _SCROLL_BAR_HEIGHT - _RULER_HEIGHT) / max(len(lanes), 1)
    height = min(max(available_height, _MIN_LANE_HEIGHT), _MAX_LANE_HEIGHT) * scale
    bottoms = {joint: _SCROLL_BAR_HEIGHT * scale + height * lane for lane, joint in enumerate(lanes)}
    colors = np.where(take.read_column("by_user")[:, None], _EDITED_COLOR, _DETECTED_COLOR)
    colors = np.where(take.read_column("planted")[:, None], colors, _DISABLED_COLOR)

    _draw_bars([(left[i], right[i], bottoms.get(names[i], -height), colors[i].tolist()) for i in visible], 0.8 * height)
    if available_height < _MAX_LANE_HEIGHT:
        return
    blf.size(0, 9 * scale)
    blf.color(0, 1, 1, 1, 0.9)
    for joint, bottom in bottoms.items():
        blf.position(0, 4 * scale, bottom + scale, 0)
        blf.draw(0, POINTS[joint])


def draw_edit_ranges() -> None:
    context = bpy.context
    if not ((rig := get_active_armature(context)) and (state := get_edit_state(rig))):
        return
    region, scale, bars = context.region, context.preferences.system.ui_scale, []
    bottom = region.height - (_RULER_HEIGHT + _EDIT_HEIGHT) * scale
    for edit in (row.load() for row in state.rows):
        target_color = _EASE_COLOR if edit.kind == "PATH" else _TARGET_COLOR
        for frames, color in ((edit.frame_range, _EASE_COLOR), (edit.target_range, target_color)):
            left, right = _convert_to_pixels(region, np.array(frames))
            bars.append((left - 2 * scale, right + 2 * scale, bottom, list(color)))
    _draw_bars(bars, _EDIT_HEIGHT * scale)


def _convert_to_pixels(region: bpy.types.Region, frames: np.ndarray) -> np.ndarray:
    start, end = (region.view2d.region_to_view(x, 0)[0] for x in (0, region.width))
    return np.asarray((frames - start) * region.width / (end - start))


def _draw_bars(bars: list[tuple[float, float, float, list[float]]], height: float) -> None:
    """Each of `bars` is its left, right and bottom in pixels, and its color."""
    vertices, colors = [], []
    for x0, x1, y0, color in bars:
        y1 = y0 + height
        vertices += [(x0, y0), (x1, y0), (x1, y1), (x0, y0), (x1, y1), (x0, y1)]
        colors += [color] * 6
    shader = gpu.shader.from_builtin("FLAT_COLOR")
    gpu.state.blend_set("ALPHA")
    batch_for_shader(shader, "TRIS", {"pos": vertices, "color": colors}).draw(shader)
    gpu.state.blend_set("NONE")
