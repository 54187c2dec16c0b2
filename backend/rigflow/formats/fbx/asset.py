"""An FBX file as an asset."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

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
from rigflow.formats.fbx import skins, takes, template
from rigflow.formats.fbx.layers import LayerSamples, blend_layers, distribute_change, sample_layers
from rigflow.formats.fbx.models import PROPERTIES, read_model
from rigflow.formats.fbx.scene import ROOT_ID, Scene

_JOINT_TYPES = ("LimbNode", "Limb", "Root")


class FbxAsset(Asset):
    format_name, unit_metres = "FBX", 0.01

    def __init__(self, data: bytes) -> None:
        self._data, self._scene = data, (scene := Scene(data))
        self._keys = scene.list_objects("Model")
        self._indices = {key: index for index, key in enumerate(self._keys)}
        self._models = [read_model(scene.read_properties(key)) for key in self._keys]
        self._parents = [
            next((self._indices[parent] for parent, name in scene.list_targets(key, "Model") if not name), -1)
            for key in self._keys
        ]
        self.nodes, self.has_meshes = self._read_nodes(), bool(scene.list_objects("Geometry"))
        keys = scene.list_objects("AnimationStack")
        pairs = [takes.read_stack(scene, key, index, self._indices, len(keys) > 1) for index, key in enumerate(keys)]
        self._stacks, self.animations = [stack for stack, _ in pairs], [animation for _, animation in pairs]
        settings = {
            name: values[0] for name, values in scene.root.find("GlobalSettings").read_properties().items() if values
        }
        self.up_axis = tuple(
            (np.eye(3)[settings.get("UpAxis", 1)] * np.copysign(1, settings.get("UpAxisSign", 1))).tolist()
        )
        self.unit_metres = float(settings.get("UnitScaleFactor", 1)) / 100
        fps = dict(enumerate(template.RATES)).get(settings.get("TimeMode", 0)) or float(
            settings.get("CustomFrameRate", 0)
        )
        self.fps = fps if 1 <= fps <= 1000 else None

    @classmethod
    def create(cls, nodes: Sequence[Node], fps: float) -> Self:
        scene, keys = Scene(template.encode_empty_scene(cls.unit_metres, fps)), list[int]()
        counts = scene.count_objects()
        for node in nodes:
            keys.append(_add_joint(scene, node, keys[node.parent] if node.parent >= 0 else ROOT_ID))
        return cls(scene.encode(counts))

    def insert_joint(self, name: str, children: Sequence[int]) -> Self:
        scene, parent = Scene(self._data), self._parents[children[0]]
        parent_key = self._keys[parent] if parent >= 0 else ROOT_ID
        key = _add_joint(scene, Node(name, parent, np.zeros(3), np.eye(4)[0], np.ones(3)), parent_key)
        for child in children:
            scene.reconnect((self._keys[child], parent_key), (self._keys[child], key))
        return type(self)(scene.encode(self._scene.count_objects()))

    def sample(self, animation: Animation, node: int, attribute: Attribute, times: np.ndarray) -> np.ndarray:
        model = self._models[node]
        values = blend_layers(self._sample_layers(animation, node, attribute, times), model, attribute)
        if attribute == "rotation":
            return model.to_local_rotations(values)
        if attribute == "translation":
            return values + self._get_offset(node)
        parent_scale = self._models[self._parents[node]].defaults["scale"]
        is_compensated = model.ignores_parent_scale and self._parents[node] >= 0 and parent_scale.all()
        return values / parent_scale if is_compensated else values

    def compute_targets(
        self, animation: Animation, node: int, attribute: Attribute, times: np.ndarray, values: np.ndarray
    ) -> Iterator[tuple[Channel, np.ndarray, np.ndarray]]:
        model, samples = self._models[node], self._sample_layers(animation, node, attribute, times)
        if attribute == "rotation":
            target = model.to_degrees(model.from_local_rotations(values), blend_layers(samples, model, attribute))
        else:
            target = values - self._get_offset(node)
        for sample, layer_target in distribute_change(samples, model, attribute, target):
            for axis in range(3):
                yield Channel(node, attribute, sample.index, axis), sample.values[:, [axis]], layer_target[:, [axis]]

    def read_surfaces(self) -> Iterator[Surface]:
        return skins.read_surfaces(self._scene, self._indices, self._models)

    def encode(self, animations: Sequence[Animation], path: Path) -> dict[Path, bytes]:
        scene, kept = Scene(self._data), {animation.index for animation in animations}
        takes.remove_stacks(scene, [stack for index, stack in enumerate(self._stacks) if index not in kept])
        for animation in animations:
            if animation.index is None:
                takes.write_stack(scene, takes.add_stack(scene, animation.name), None, animation, self._keys)
            else:
                takes.write_stack(
                    scene, self._stacks[animation.index], self.animations[animation.index], animation, self._keys
                )
        takes.select_current_take(scene, [animation.name for animation in animations])
        return {path: scene.encode(self._scene.count_objects())}

    def _sample_layers(self, animation: Animation, node: int, attribute: str, times: np.ndarray) -> list[LayerSamples]:
        layers = [] if animation.index is None else self._stacks[animation.index].layers
        return sample_layers(layers or [takes.Layer(0)], animation, self._models[node], node, attribute, times)

    def _get_offset(self, node: int) -> np.ndarray:
        """Return the node's translation when its model's is zero."""
        return self._models[node].offset - (self._models[parent].pivot if (parent := self._parents[node]) >= 0 else 0)

    def _read_nodes(self) -> list[Node]:
        """A model's default transform is often the pose of the current frame, so a bind pose takes precedence."""
        nodes, world = [], {-1: np.eye(4)}
        for index, key in enumerate(self._keys):
            transform = [self.sample(Animation(""), index, attribute, np.zeros(1))[0] for attribute in PROPERTIES]
            is_joint = self._scene.objects[key].values[2] in _JOINT_TYPES
            nodes.append(
                Node(
                    self._scene.get_name(key), self._parents[index], transform[0], transform[1], transform[2], is_joint
                )
            )
        binds = {self._indices[key]: matrix for key, matrix in skins.read_bind_matrices(self._scene).items()}

        def compute_world_matrix(index: int) -> np.ndarray:
            if index not in world:
                node, parent = nodes[index], compute_world_matrix(nodes[index].parent)
                if index in binds and abs(np.linalg.det(parent)) > 0:
                    bind = binds[index] @ compose_matrix(self._models[index].pivot, np.eye(4)[0], np.ones(3))
                    translation, rotation, scale = decompose_matrix(np.linalg.solve(parent, bind))
                    is_usable = np.allclose(scale, node.scale, 0.01)  # some exporters bind in another space
                    nodes[index] = node = (
                        replace(node, translation=translation, rotation=rotation) if is_usable else node
                    )
                world[index] = parent @ compose_matrix(node.translation, node.rotation, node.scale)
            return world[index]

        for index in binds:
            compute_world_matrix(index)
            nodes[index] = replace(nodes[index], is_joint=True)
        return nodes


def _add_joint(scene: Scene, node: Node, parent_key: int) -> int:
    key, attribute = (scene.add_object(kind, node.name, "LimbNode") for kind in ("Model", "NodeAttribute"))
    model, element = read_model({}), scene.objects[key]
    degrees = model.to_degrees(model.from_local_rotations(node.rotation[None]), np.zeros((1, 3)))[0]
    element.require("Version").set_values(232)
    element.set_property("DefaultAttributeIndex", ("int", "Integer", ""), 0)
    for name, values in zip(PROPERTIES.values(), (node.translation, degrees, node.scale), strict=True):
        element.set_property(name, (name, "", "A"), *values.tolist())
    scene.objects[attribute].require("TypeFlags").set_values("Skeleton")
    scene.connect(key, parent_key)
    scene.connect(attribute, key)
    return key
