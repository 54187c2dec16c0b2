"""The overlay of the posing handles: the centre of mass over its support, and a line to each handle that aims."""

import bpy
import gpu
import numpy as np
from gpu_extras.batch import batch_for_shader
from mathutils import Vector
from mathutils.geometry import convex_hull_2d, intersect_point_tri_2d

from ..properties.posing import compute_marker_positions, get_stance
from ..scene.selection import get_active_armature
from .gizmos import PoseHandles
from .pose_gizmos import AIM_COLOR

_BALANCED_COLOR, _UNBALANCED_COLOR, _AIRBORNE_COLOR = (0.3, 0.9, 0.4), (1.0, 0.3, 0.25), (0.8, 0.8, 0.8)
# In leg lengths: half a foot's width, the height within which a sole supports, and the radius of a dot.
_FOOT_RADIUS, _CONTACT_HEIGHT, _DOT_RADIUS = 0.045, 0.05, 0.025
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_CIRCLE = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]


def draw_balance() -> None:
    context = bpy.context
    if not (PoseHandles.poll(context) and context.space_data.overlay.show_overlays):
        return
    rig = get_active_armature(context)
    markers = compute_marker_positions(rig)
    gpu.state.blend_set("ALPHA")
    for name, position in markers.items():
        joint = "Head" if name == "Gaze" else name.removesuffix("Pole")
        if joint != name and rig.rigflow.get_pose_bone(joint):
            _draw_batch("LINES", [rig.rigflow.get_joint_position(joint), position], (*AIM_COLOR, 0.4))
    if context.scene.rigflow_posing.show_balance and "Mass" in markers:
        _draw_mass(markers, get_stance(rig), np.array(context.region_data.view_matrix)[:2, :3])
    gpu.state.blend_set("NONE")


def _draw_mass(markers: dict[str, Vector], stance: dict, view_axes: np.ndarray) -> None:
    centre, length, color = np.array(markers["Mass"]), stance["leg_length"], _AIRBORNE_COLOR
    soles = np.array([position for name, position in markers.items() if name.startswith("Sole")]).reshape(-1, 3)
    height = soles[:, 2].min(initial=np.inf)
    floor_height = 0 if stance["floor_height"] is None else stance["floor_height"]
    if height < floor_height + 2 * _CONTACT_HEIGHT * length:
        contacts = soles[soles[:, 2] < height + _CONTACT_HEIGHT * length, None, :2]
        points = (contacts + _FOOT_RADIUS * length * _CIRCLE).reshape(-1, 2)
        support = _triangulate_polygon(np.insert(points[convex_hull_2d(points.tolist())], 2, height, 1))
        is_inside = any(intersect_point_tri_2d(centre[:2], *each) for each in support[:, :2].reshape(-1, 3, 2))
        color, projection = _BALANCED_COLOR if is_inside else _UNBALANCED_COLOR, np.array([*centre[:2], height])
        _draw_batch("TRIS", support, (*color, 0.25))
        _draw_batch(
            "TRIS", _triangulate_polygon(projection + _DOT_RADIUS * length * _CIRCLE @ np.eye(2, 3)), (*color, 1)
        )
        _draw_batch("LINES", [centre, projection], (*color, 1))
    _draw_batch("TRIS", _triangulate_polygon(centre + _DOT_RADIUS * length * _CIRCLE @ view_axes), (*color, 1))


def _triangulate_polygon(corners: np.ndarray) -> np.ndarray:
    """Return the vertices (3 n, 3) of a fan of triangles that fills the convex polygon."""
    return np.stack(np.broadcast_arrays(corners[0], corners[1:-1], corners[2:]), 1).reshape(-1, 3)


def _draw_batch(primitive: str, vertices: np.ndarray | list, color: tuple[float, ...]) -> None:
    shader = gpu.shader.from_builtin("UNIFORM_COLOR")
    shader.uniform_float("color", color)
    batch_for_shader(shader, primitive, {"pos": np.array(vertices).tolist()}).draw(shader)
