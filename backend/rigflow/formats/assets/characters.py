"""The skeletons among an asset's nodes, and their animations as clips.

A clip has no scale. Each node's scale is moved into the translations below it, and a mirror into the rotations too,
which leaves every joint where it was.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.assets.asset import Animation, Asset, Attribute, Node
from rigflow.motion.clip import Floats, Skeleton
from rigflow_protocol.armature import MAX_BONES, MAX_DEPTH

_MIN_JOINTS = 10  # a smaller tree is a prop, or a character's IK targets
_SCALE_SAMPLES = 5


@dataclass(frozen=True, eq=False)
class Character:
    asset: Asset
    nodes: list[int]  # for each bone, in depth-first order: the joints and all their ancestors
    ancestor_count: int  # the first bones, which are above all the joints

    @cached_property
    def parents(self) -> tuple[int, ...]:
        bones = {node: bone for bone, node in enumerate(self.nodes)}
        return tuple(bones.get(self.asset.nodes[node].parent, -1) for node in self.nodes)

    @cached_property
    def skeleton(self) -> Skeleton:
        asset, nodes = self.asset, [self.asset.nodes[node] for node in self.nodes]
        factors = self.compute_factors(np.array([node.scale for node in nodes]))
        skeleton = Skeleton(
            tuple(node.name for node in nodes),
            self.parents,
            np.array([node.rotation for node in nodes]) * factors["rotation"],
            np.array([node.translation for node in nodes]) * factors["translation"],
            asset.up_axis,
            bone_map := {},
            asset.unit_metres,
        )
        labels = dict(zip(self.nodes, skeleton.labels, strict=True)) | {-1: ""}
        if {*asset.humanoid_nodes.values()} <= labels.keys():
            bone_map.update({joint: labels[node] for joint, node in asset.humanoid_nodes.items()})
        return skeleton

    def compute_factors(self, scales: np.ndarray) -> dict[Attribute, np.ndarray]:
        """Return, for the nodes' `scales`, the factors (bones, components) from a node's values to its bone's.

        "scale" is the accumulated scale of each bone's own space.
        """
        scales = np.where(np.isfinite(scales) & (scales != 0), scales, 1)  # a zero scale only hides a part
        uniform = np.cbrt(np.abs(scales.prod(1, keepdims=True))) * np.sign(scales)
        # A mirror or an uneven scale of the whole character is not part of its motion.
        uniform[: self.ancestor_count, 0] *= np.sign(scales[: self.ancestor_count].prod(1))
        scales[: self.ancestor_count] = uniform[: self.ancestor_count]
        inherited, own = np.ones((2, len(scales) + 1, 3))  # the last row is the parent of a root
        for bone, parent in enumerate(self.parents):
            inherited[bone], own[bone] = inherited[parent] * uniform[bone], inherited[parent] * scales[bone]
        signs = np.sign(inherited[list(self.parents)])
        rotation = np.column_stack([np.ones(len(signs)), signs * signs.prod(1, keepdims=True)])
        return {"rotation": rotation, "translation": own[list(self.parents)], "scale": own[:-1]}

    def compute_animation_factors(self, animation: Animation, times: np.ndarray) -> dict[Attribute, np.ndarray]:
        """An animated scale counts with its median value."""
        times = np.linspace(times[0], times[-1], _SCALE_SAMPLES)
        scales = [self.asset.sample(animation, node, "scale", times) for node in self.nodes]
        return self.compute_factors(np.median(scales, 1))

    def sample(self, animation: Animation, times: np.ndarray) -> tuple[Floats, Floats]:
        """Return a clip's rotations and translations."""
        factors = self.compute_animation_factors(animation, times)

        def sample_bones(attribute: Attribute) -> Floats:
            values = np.empty((len(times), *factors[attribute].shape), np.float32)
            for bone, node in enumerate(self.nodes):
                values[:, bone] = self.asset.sample(animation, node, attribute, times) * factors[attribute][bone]
            return values

        with np.errstate(all="ignore"):  # what overflows is a gap
            return sample_bones("rotation"), sample_bones("translation")


def find_characters(asset: Asset) -> list[Character]:
    """Return one character for each large tree of joints. A file that declares no joints has its nodes as joints."""
    nodes, children = asset.nodes, defaultdict(list)
    for index, node in enumerate(nodes):
        children[node.parent].append(index)
    order = _sort_depth_first(children)
    trees = _find_joint_trees(nodes, order, {index for index in order if nodes[index].is_joint})
    if max(map(len, trees), default=0) < _MIN_JOINTS:
        trees = _find_joint_trees(nodes, order, set(order))
    if not trees:
        raise RigFlowError("it contains no skeleton; export it with its bones")
    large_trees = [tree for tree in trees if len(tree) >= _MIN_JOINTS] or [max(trees, key=len)]
    characters = []
    for tree in large_trees:
        parent, ancestors = nodes[tree[0]].parent, list[int]()
        if len(large_trees) == 1 and parent >= 0:
            tree = [node for sibling in trees if nodes[sibling[0]].parent == parent for node in sibling]
        while parent >= 0:
            ancestors.insert(0, parent)
            parent = nodes[parent].parent
        if len(ancestors) + len(tree) > MAX_BONES:
            raise RigFlowError(f"it has more than {MAX_BONES} bones; export the body's bones alone")
        characters.append(Character(asset, ancestors + tree, len(ancestors)))
    return characters


def _sort_depth_first(children: dict[int, list[int]]) -> list[int]:
    order, stack = [], [(root, 1) for root in reversed(children[-1])]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise RigFlowError(f"its bones are nested more than {MAX_DEPTH} deep; export the body's bones alone")
        order.append(node)
        stack += [(child, depth + 1) for child in reversed(children[node])]
    return order


def _find_joint_trees(nodes: Sequence[Node], order: list[int], joints: set[int]) -> list[list[int]]:
    """Return each topmost joint with the joints below it, and the nodes between them, in depth-first `order`."""
    above_joint = set(joints)
    for index in reversed(order):
        if index in above_joint:
            above_joint.add(nodes[index].parent)
    trees: list[list[int]] = []
    members: set[int] = set()
    for index in order:
        if nodes[index].parent in members and index in above_joint:
            trees[-1].append(index)
            members.add(index)
        elif index in joints:
            trees.append([index])
            members.add(index)
    return trees
