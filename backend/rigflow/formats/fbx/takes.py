"""FBX's takes as animations. A stack has layers, a layer a curve node for each property, and that the curves."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rigflow.formats.assets.asset import Animation, Channel
from rigflow.formats.fbx.curves import read_curve, write_curve
from rigflow.formats.fbx.models import PROPERTIES
from rigflow.formats.fbx.scene import Scene
from rigflow.formats.fbx.tree import Element

AXES = ("d|X", "d|Y", "d|Z")
_ATTRIBUTES = {name: attribute for attribute, name in PROPERTIES.items()}
_TIME_TYPE = ("KTime", "Time", "")


@dataclass(frozen=True, eq=False)
class Layer:
    key: int
    weight: float = 1
    is_additive: bool = True
    composes_rotations: bool = True  # and otherwise blends their angles
    multiplies_scales: bool = True
    # By node and attribute: the curve node, and its value for each axis that has no curve, or NaN.
    curve_nodes: dict[tuple[int, str], tuple[int, np.ndarray]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Stack:
    key: int
    layers: list[Layer]
    links: dict[Channel, tuple[int, int, str]] = field(
        default_factory=dict
    )  # the curve, its curve node, and the property there


def read_stack(scene: Scene, key: int, index: int, nodes: dict[int, int], has_range: bool) -> tuple[Stack, Animation]:
    """`nodes` has each model's index. With `has_range` the take is limited to the stack's start and stop."""
    stack, curves = Stack(key, []), {}
    layers = {layer: scene.read_properties(layer) for layer, _ in scene.list_sources(key, "AnimationLayer")}
    has_solo = any(properties.get("Solo", [0])[0] for properties in layers.values())
    for number, (layer_key, properties) in enumerate(layers.items()):
        weight, is_muted, is_solo, blend, rotation, scale = (
            properties.get(name, [100 * (name == "Weight")])[0]
            for name in ("Weight", "Mute", "Solo", "BlendMode", "RotationAccumulationMode", "ScaleAccumulationMode")
        )
        stack.layers.append(layer := Layer(layer_key, weight / 100, blend == 0, rotation == 0, scale == 0))
        is_played = number == 0 or not (is_muted or (has_solo and not is_solo))
        for curve_node, _ in scene.list_sources(layer_key, "AnimationCurveNode"):
            target, name = next(((target, name) for target, name in scene.list_targets(curve_node) if name), (-1, ""))
            if is_transform := is_played and target in nodes and name in _ATTRIBUTES:
                defaults = scene.objects[curve_node].read_properties()
                layer.curve_nodes[nodes[target], _ATTRIBUTES[name]] = (
                    curve_node,
                    np.array([defaults.get(axis, [np.nan])[0] for axis in AXES], float),
                )
            for curve_key, axis in scene.list_sources(curve_node, "AnimationCurve"):
                if is_transform and axis in AXES:
                    channel = Channel(nodes[target], _ATTRIBUTES[name], number, AXES.index(axis))
                else:
                    channel = Channel(
                        -1, "weight" if (target, name) == (layer_key, "Weight") else f"{curve_node} {axis}", number
                    )
                stack.links[channel] = curve_key, curve_node, axis
                if curve := read_curve(scene.objects[curve_key], scene.ticks_per_second):
                    curves[channel] = curve
    properties = scene.objects[key].read_properties()
    start, stop = (float(properties.get(name, [0])[0]) / scene.ticks_per_second for name in ("LocalStart", "LocalStop"))
    return stack, Animation(
        scene.get_name(key), curves, index, (start, stop) if has_range and start < stop else (-np.inf, np.inf)
    )


def add_stack(scene: Scene, name: str) -> Stack:
    stack = Stack(scene.add_object("AnimationStack", name), [Layer(scene.add_object("AnimationLayer", "BaseLayer"))])
    scene.connect(stack.layers[0].key, stack.key)
    return stack


def remove_stacks(scene: Scene, stacks: list[Stack]) -> None:
    names, takes = [scene.get_name(stack.key) for stack in stacks], scene.root.find("Takes")
    takes.children = [take for take in takes.children or () if take.name != "Take" or take.values[0] not in names]
    keys = {stack.key for stack in stacks}
    for kind in ("AnimationLayer", "AnimationCurveNode", "AnimationCurve"):
        sources = {source for key in keys for source, _ in scene.list_sources(key, kind)}
        keys |= {key for key in sources if not any(_list_other_users(scene, key, keys))}
    scene.remove_objects(keys)


def write_stack(scene: Scene, stack: Stack, old: Animation | None, animation: Animation, models: list[int]) -> None:
    """Write the curves of `animation` that are not those of `old`, and its name and range if they have changed."""
    curve_nodes = {
        (*key, number): value[0]
        for number, layer in enumerate(stack.layers)
        for key, value in layer.curve_nodes.items()
    }
    for channel, curve in animation.curves.items():
        if curve is (old_curve := old.curves.get(channel) if old else None):
            continue
        if channel in stack.links:
            key, curve_node, axis = stack.links[channel]
            if len(list(scene.list_targets(key))) > 1:  # another take or channel keeps the old curve
                old_key, key, old_curve = key, scene.add_object("AnimationCurve", ""), None
                scene.reconnect((old_key, curve_node), (key, curve_node), axis)
        else:
            if channel[:3] not in curve_nodes:
                curve_nodes[channel[:3]] = _add_curve_node(
                    scene, stack.layers[channel.layer].key, models[channel.node], channel.attribute
                )
            scene.connect(key := scene.add_object("AnimationCurve", ""), curve_nodes[channel[:3]], AXES[channel.axis])
        has_integer_words = not scene.tree.is_binary and scene.tree.version >= 7200
        write_curve(scene.objects[key], curve, old_curve, scene.ticks_per_second, has_integer_words)

    takes, element = scene.root.find("Takes"), scene.objects[stack.key]
    take = next((take for take in takes.find_all("Take") if old and take.values[0] == old.name), None)
    if not (old and old.name == animation.name):
        element.set_values(element.values[0], scene.tree.join_name(animation.name, "AnimStack"), "")
        (take := take or takes.append(Element("Take"))).set_values(animation.name)
        take.require("FileName").set_values(f"{animation.name}.tak")
    if not (old and old.time_range == animation.time_range):
        ticks = [np.int64(round(time * scene.ticks_per_second)) for time in animation.time_range]
        for prefix in ("Local", "Reference"):
            element.set_property(f"{prefix}Start", _TIME_TYPE, ticks[0])
            element.set_property(f"{prefix}Stop", _TIME_TYPE, ticks[1])
            if take:
                take.require(f"{prefix}Time").set_values(*ticks)


def _add_curve_node(scene: Scene, layer: int, model: int, attribute: str) -> int:
    name = next(name for name in _ATTRIBUTES if _ATTRIBUTES[name] == attribute)
    key, defaults = (
        scene.add_object("AnimationCurveNode", attribute[0].upper()),
        scene.read_properties(model).get(name, [0] * 3),
    )
    for axis, value in zip(AXES, defaults, strict=True):
        scene.objects[key].set_property(axis, ("Number", "", "A"), float(value))
    scene.objects[model].set_property(name, (name, "", "A+"), *map(float, defaults))  # "+" marks it as animated
    scene.connect(key, layer)
    scene.connect(key, model, name)
    return key


def _list_other_users(scene: Scene, key: int, keys: set[int]) -> Iterator[int]:
    """Yield the stacks, layers and curve nodes that use the object `key` and are not among `keys`."""
    return (
        user
        for user, _ in scene.list_targets(key)
        if scene.objects[user].name.startswith("Animation") and user not in keys
    )


def select_current_take(scene: Scene, names: list[str]) -> None:
    """If the file opens with a take that is not among `names`, make it open with the first."""
    document, current = scene.root.find("Documents").find("Document"), scene.root.find("Takes").find("Current")
    if document.read_properties().get("ActiveAnimStackName", [""])[0] not in ("", *names):
        document.set_property("ActiveAnimStackName", ("KString", "", ""), names[0])
    if "".join(current.values) not in ("", *names):
        current.set_values(names[0])
