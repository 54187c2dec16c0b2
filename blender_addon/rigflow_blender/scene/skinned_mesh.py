"""The meshes that an armature deforms, in its rest pose and in its own space."""

from typing import Any

import bpy
import numpy as np

from ..steps import Steps

_MAX_TRIANGLES = 12_000  # of each mesh; a regular sample of a denser one has the same shape
_INFLUENCES = 4


def list_skinned_meshes(
    scene: bpy.types.Scene, rig: bpy.types.Object, enabled_only: bool = False
) -> list[bpy.types.Object]:
    """Return the meshes that have an Armature modifier for `rig`, which with `enabled_only` is on in the viewport."""

    def is_skin_modifier(modifier: bpy.types.Modifier) -> bool:
        return modifier.type == "ARMATURE" and modifier.object == rig and (modifier.show_viewport or not enabled_only)

    return [mesh for mesh in scene.objects if mesh.type == "MESH" and any(map(is_skin_modifier, mesh.modifiers))]


def read_mesh_fields(scene: bpy.types.Scene, targets: list[Any]) -> Steps[dict[str, np.ndarray]]:
    """Return a request's mesh fields for the rig and pose bones `targets`, or none if it deforms no mesh."""
    rig, parts, vertex_count = targets[0], [], 0
    skinned = list_skinned_meshes(scene, rig, enabled_only=True)
    bone_indices = {bone.name: index for index, bone in enumerate(targets) if index and bone.bone.use_deform}
    for index, mesh in enumerate([mesh for mesh in skinned if mesh.visible_get()] or skinned):
        yield index / len(skinned), "Reading the mesh"
        position, rig.data.pose_position = rig.data.pose_position, "REST"
        try:
            vertices, triangles, bones, weights = _read_object(mesh, rig, bone_indices)
        finally:
            rig.data.pose_position = position
        parts.append((vertices, triangles + vertex_count, bones, weights))
        vertex_count += len(vertices)
    if not any(len(part[1]) for part in parts):
        return {}
    names = "mesh_vertices", "mesh_triangles", "mesh_bones", "mesh_weights"
    return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def _read_object(mesh: bpy.types.Object, rig: bpy.types.Object, bone_indices: dict[str, int]) -> tuple[np.ndarray, ...]:
    """Read it with its modifiers applied, as a Mirror modifier supplies half of many characters."""
    evaluated = mesh.evaluated_get(bpy.context.evaluated_depsgraph_get())
    data, group_bones = evaluated.data, {group.index: bone_indices.get(group.name) for group in mesh.vertex_groups}
    data.calc_loop_triangles()
    corners, points = np.empty(3 * len(data.loop_triangles), np.int32), np.empty(3 * len(data.vertices), np.float32)
    data.loop_triangles.foreach_get("vertices", corners)
    data.vertices.foreach_get("co", points)
    used, triangles = np.unique(
        corners.reshape(-1, 3)[:: len(corners) // (3 * _MAX_TRIANGLES) + 1], return_inverse=True
    )
    table = np.zeros((len(used), _INFLUENCES, 2), np.float32)
    for row, vertex in zip(table, used.tolist(), strict=True):
        pairs = [(each.weight, bone) for each in data.vertices[vertex].groups if (bone := group_bones.get(each.group))]
        if pairs:
            row[: len(pairs)] = sorted(pairs, reverse=True)[:_INFLUENCES]
    matrix = np.array(rig.matrix_world.inverted() @ evaluated.matrix_world, np.float32)
    totals, triangles = table[..., 0].sum(1), triangles.reshape(-1, 3).astype(np.int32)
    return (
        points.reshape(-1, 3)[used] @ matrix[:3, :3].T + matrix[:3, 3],
        triangles[(totals[triangles] > 0).all(1)],
        table[..., 1].astype(np.int32),
        table[..., 0] / totals[:, None].clip(min=1e-9),
    )
