"""FBX's skinned meshes and bind poses. Matrices are stored by columns."""

from collections.abc import Iterator, Sequence

import numpy as np

from rigflow.formats.assets.asset import Surface, compose_matrix
from rigflow.formats.fbx.models import Model
from rigflow.formats.fbx.scene import Scene
from rigflow.formats.fbx.tree import Element


def read_bind_matrices(scene: Scene) -> dict[int, np.ndarray]:
    """Return the world matrix in which each model that deforms a skin was bound, by its id."""
    return {
        model: _read_matrix(scene.objects[cluster], "TransformLink")
        for cluster in scene.list_objects("Deformer")
        if scene.objects[cluster].find("TransformLink").values
        for model, _ in scene.list_sources(cluster, "Model")
    }


def read_surfaces(scene: Scene, nodes: dict[int, int], models: Sequence[Model]) -> Iterator[Surface]:
    for key in scene.list_objects("Geometry"):
        geometry, owner = scene.objects[key], next(scene.list_targets(key, "Model"), None)
        joints, inverse_binds, influences = list[int](), [], []
        for skin, _ in scene.list_sources(key, "Deformer"):
            for cluster, _ in scene.list_sources(skin, "Deformer"):
                element, link = scene.objects[cluster], next(scene.list_sources(cluster, "Model"), None)
                if owner and link and element.find("Indexes").values:
                    vertices, weights = (element.find(name).values[0] for name in ("Indexes", "Weights"))
                    influences.append(np.stack([vertices, np.full(len(vertices), len(joints)), weights]))
                    joints.append(nodes[link[0]])
                    inverse_binds.append(
                        _read_matrix(element, "Transform") @ compose_matrix(*models[nodes[owner[0]]].geometry)
                    )
                    inverse_binds[-1][:3, 3] -= models[joints[-1]].pivot
        if joints and geometry.find("PolygonVertexIndex").values:
            vertices, corners = (geometry.find(name).values[0] for name in ("Vertices", "PolygonVertexIndex"))
            yield Surface(
                vertices.reshape(-1, 3), _triangulate(corners), joints, np.array(inverse_binds), np.hstack(influences)
            )


def _read_matrix(element: Element, name: str) -> np.ndarray:
    return np.array(element.find(name).values[0], float).reshape(4, 4).T


def _triangulate(corners: np.ndarray) -> np.ndarray:
    """Return a fan of triangles for each polygon. A polygon's last corner is stored as its complement."""
    is_last, vertices = corners < 0, np.where(corners < 0, ~corners, corners)
    is_first = np.roll(is_last, 1)
    firsts, middles = np.maximum.accumulate(np.arange(len(corners)) * is_first), np.flatnonzero(~is_first & ~is_last)
    return vertices[np.column_stack([firsts[middles], middles, middles + 1])]
