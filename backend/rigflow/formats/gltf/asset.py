"""A glTF document as an asset."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from rigflow.formats.assets.asset import (
    Animation,
    Asset,
    Attribute,
    Channel,
    Node,
    Surface,
    compose_matrix,
    decompose_matrix,
)
from rigflow.formats.gltf.accessors import AccessorReader, AccessorWriter
from rigflow.formats.gltf.animations import read_animations, write_animations
from rigflow.formats.gltf.container import Document, encode_document
from rigflow.formats.gltf.vrm import list_human_bones, map_human_bones
from rigflow.geometry import so3

_TRIANGLES = 4


class GltfAsset(Asset):
    format_name = "glTF"

    def __init__(self, document: Document) -> None:
        self._document, content = document, document.content
        items, human_bones = content.get("nodes", []), list_human_bones(content)
        parents = {child: index for index, item in enumerate(items) for child in item.get("children", ())}
        joints = {joint for skin in content.get("skins", ()) for joint in skin["joints"]} | {*human_bones.values()}
        self.nodes = [
            Node(
                str(f"Node_{index}" if item.get("name") is None else item["name"]),
                parents.get(index, -1),
                *_read_transform(item),
                index in joints,
            )
            for index, item in enumerate(items)
        ]
        self.has_meshes = "meshes" in content
        self.animations, self.humanoid_nodes = list(read_animations(document)), map_human_bones(human_bones)

    @classmethod
    def create(cls, nodes: Sequence[Node], fps: float) -> Self:
        items: list[dict[str, Any]] = [{"name": node.name} | _encode_transform(node) for node in nodes]
        for index, node in enumerate(nodes):
            if node.parent >= 0:
                items[node.parent].setdefault("children", []).append(index)
        roots = [index for index, node in enumerate(nodes) if node.parent < 0]
        content = {
            "asset": {"version": "2.0", "generator": "RigFlow"},
            "scene": 0,
            "scenes": [{"nodes": roots}],
            "nodes": items,
        }
        skins = {"skins": [{"joints": list(range(len(nodes)))}]}  # importers make bones of a skin's joints
        return cls(Document(content | (skins if len(roots) == 1 else {}), [], Path()))

    def insert_joint(self, name: str, children: Sequence[int]) -> Self:
        document, parent = self._document.copy(), self.nodes[children[0]].parent
        content, index = document.content, document.append("nodes", {"name": name, "children": list(children)})
        for siblings in (
            [content["nodes"][parent]["children"]]
            if parent >= 0
            else [scene.get("nodes", []) for scene in content.get("scenes", ())]
        ):
            if children[0] in siblings:
                siblings[:] = [index if node == children[0] else node for node in siblings if node not in children[1:]]
        writer, reader = AccessorWriter(document, ()), AccessorReader(self._document)
        for skin in content.get("skins", ()):
            if (child := next((node for node in children if node in skin["joints"]), None)) is None:
                continue
            if "inverseBindMatrices" in skin:
                matrices, node = (
                    reader.read(skin["inverseBindMatrices"]).reshape(-1, 4, 4)[: len(skin["joints"])],
                    self.nodes[child],
                )
                new = (
                    matrices[skin["joints"].index(child)]
                    @ compose_matrix(node.translation, node.rotation, node.scale).T
                )
                skin["inverseBindMatrices"] = writer.add(np.vstack([matrices, new[None]]).astype("<f4"), "MAT4")
            skin["joints"].append(index)
            skin |= {"skeleton": index} if skin.get("skeleton") in children else {}
        writer.finish()
        return type(self)(document)

    def sample(self, animation: Animation, node: int, attribute: Attribute, times: np.ndarray) -> np.ndarray:
        curve = animation.curves.get(Channel(node, attribute))
        return curve.evaluate(times) if curve else np.tile(getattr(self.nodes[node], attribute), (len(times), 1))

    def compute_targets(
        self, animation: Animation, node: int, attribute: Attribute, times: np.ndarray, values: np.ndarray
    ) -> Iterator[tuple[Channel, np.ndarray, np.ndarray]]:
        current = self.sample(animation, node, attribute, times)
        if attribute == "rotation":
            values = so3.align_signs(so3.unit(torch.from_numpy(values))).numpy()
            values *= np.copysign(1, np.nansum(values * current))
        yield Channel(node, attribute), current, values

    def read_surfaces(self) -> Iterator[Surface]:
        content, reader = self._document.content, AccessorReader(self._document)
        for mesh, skin_index in dict.fromkeys(
            (item["mesh"], item["skin"]) for item in content["nodes"] if {"mesh", "skin"} <= item.keys()
        ):
            skin = content["skins"][skin_index]
            inverse_binds = np.tile(np.eye(4), (len(skin["joints"]), 1, 1))
            if "inverseBindMatrices" in skin:
                inverse_binds = (
                    reader.read(skin["inverseBindMatrices"]).reshape(-1, 4, 4)[: len(inverse_binds)].swapaxes(1, 2)
                )
            for primitive in content["meshes"][mesh]["primitives"]:
                attributes = primitive["attributes"]
                has_data = "bufferView" in content["accessors"][attributes["POSITION"]]  # a Draco mesh has none
                if not (has_data and "JOINTS_0" in attributes and primitive.get("mode", _TRIANGLES) == _TRIANGLES):
                    continue
                vertices = reader.read(attributes["POSITION"])
                corners = reader.read(primitive["indices"]) if "indices" in primitive else np.arange(len(vertices))
                joints, weights = (
                    np.hstack([reader.read(attributes[name]) for name in sorted(attributes) if name.startswith(prefix)])
                    for prefix in ("JOINTS_", "WEIGHTS_")
                )
                influences = np.stack([np.indices(joints.shape)[0], joints, weights])[:, weights > 0]
                yield Surface(vertices, corners.astype(int).reshape(-1, 3), skin["joints"], inverse_binds, influences)

    def encode(self, animations: Sequence[Animation], path: Path) -> dict[Path, bytes]:
        document = self._document.copy()
        write_animations(document, self.animations, animations)
        for node in {channel.node for animation in animations for channel in animation.curves} - {-1}:
            if (item := document.content["nodes"][node]).pop("matrix", None):  # an animated node may not have one
                item |= _encode_transform(self.nodes[node])
        return encode_document(document, path)


def _read_transform(item: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if "matrix" in item:
        return decompose_matrix(np.array(item["matrix"], float).reshape(4, 4).T)
    return (
        np.array(item.get("translation", (0, 0, 0)), float).reshape(3),
        np.roll(np.array(item.get("rotation", (0, 0, 0, 1)), float).reshape(4), 1),
        np.array(item.get("scale", (1, 1, 1)), float).reshape(3),
    )


def _encode_transform(node: Node) -> dict[str, Any]:
    rotation = np.roll(node.rotation, -1) / np.linalg.norm(node.rotation)
    return {"translation": node.translation.tolist(), "rotation": rotation.tolist(), "scale": node.scale.tolist()}
