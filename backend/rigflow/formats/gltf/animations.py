"""glTF's channels and samplers as curves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.assets.asset import Animation, Channel
from rigflow.formats.assets.curve import CUBIC, LINEAR, STEP, Curve, make_curve
from rigflow.formats.gltf.accessors import AccessorReader, AccessorWriter
from rigflow.formats.gltf.container import Document

_MODES = {"STEP": STEP, "LINEAR": LINEAR, "CUBICSPLINE": CUBIC}
_TYPES = {"translation": "VEC3", "rotation": "VEC4", "scale": "VEC3"}
Json = dict[str, Any]


def read_animations(document: Document) -> Iterator[Animation]:
    reader = AccessorReader(document)
    for index, animation in enumerate(document.content.get("animations", ())):
        curves = {
            channel: _read_curve(reader, animation["samplers"][item["sampler"]], channel.attribute)
            for channel, item in _index_channels(animation).items()
        }
        yield Animation(str(animation.get("name") or ""), curves, index)


def write_animations(document: Document, originals: Sequence[Animation], animations: Sequence[Animation]) -> None:
    """Replace the `originals` in `document` by `animations`. A sampler is rewritten only if its curve has changed."""
    content = document.content
    old_items = content.get("animations", [])
    old_accessors = _list_accessors(old_items)
    items, changes = [], list[tuple[Json, Curve, str, Curve | None]]()
    for animation in animations:
        item, old_curves = (
            ({"channels": [], "samplers": []}, {})
            if animation.index is None
            else (old_items[animation.index], originals[animation.index].curves)
        )
        item |= {"name": animation.name} if animation.name else {}
        channels, samplers = _index_channels(item), item["samplers"]
        users = np.bincount([channel["sampler"] for channel in item["channels"]])
        for channel, curve in animation.curves.items():
            if curve is old_curves.get(channel):
                continue
            if channel not in channels:
                item["channels"].append(
                    {"sampler": len(samplers), "target": {"node": channel.node, "path": channel.attribute}}
                )
                samplers.append({})
                changes.append((samplers[-1], curve, _TYPES[channel.attribute], None))
                continue
            if users[index := channels[channel]["sampler"]] > 1:
                users[index] -= 1
                channels[channel]["sampler"] = len(samplers)
                samplers.append(dict(samplers[index]))
            sampler = samplers[channels[channel]["sampler"]]
            changes.append((sampler, curve, content["accessors"][sampler["output"]]["type"], old_curves[channel]))
        items.append(item)

    old_outputs = [sampler.pop("output", None) for sampler, *_ in changes]
    for sampler, curve, _, old_curve in changes:
        if not (old_curve and np.array_equal(old_curve.times, curve.times)):
            sampler.pop("input", None)
    writer = AccessorWriter(document, old_accessors - _list_accessors(items))
    outputs = [_encode_values(curve) for _, curve, *_ in changes]
    for (sampler, *_), index, values in zip(changes, old_outputs, outputs, strict=True):
        if index is not None and values.dtype == np.float32 and writer.overwrite(index, values):
            sampler["output"] = index
    inputs = dict[bytes, int]()
    for (sampler, curve, kind, _), values in zip(changes, outputs, strict=True):
        if "input" not in sampler:
            if (key := curve.times.tobytes()) not in inputs:
                inputs[key] = writer.add(curve.times.astype("<f4"), "SCALAR", has_bounds=True)
            sampler["input"] = inputs[key]
        if "output" not in sampler:
            sampler["output"] = writer.add(values, kind)
        if _MODES[sampler.get("interpolation", "LINEAR")] != curve.modes[0]:
            sampler["interpolation"] = next(name for name, mode in _MODES.items() if mode == curve.modes[0])
    writer.finish()
    content["animations"] = [item for item in items if item["channels"]]
    for name in ("animations", "accessors"):  # glTF allows no empty list
        if not content[name]:
            del content[name]


def _list_accessors(items: Sequence[Json]) -> set[int]:
    return {
        sampler[role]
        for item in items
        for sampler in item["samplers"]
        for role in ("input", "output")
        if role in sampler
    }


def _index_channels(animation: Json) -> dict[Channel, Json]:
    channels = {}
    for index, item in enumerate(animation["channels"]):
        target = item["target"]
        is_transform = "node" in target and target["path"] in _TYPES
        if "node" in target and not (is_transform or target["path"] == "weights" or "extensions" in target):
            raise RigFlowError(
                f"one of its channels has the path {target['path']!r:.40}, not {', '.join(_TYPES)} or weights; "
                "export it again"
            )
        channels[Channel(target["node"], target["path"]) if is_transform else Channel(-1, "", index)] = item
    return channels


def _read_curve(reader: AccessorReader, sampler: Json, attribute: str) -> Curve:
    times, mode = reader.read(sampler["input"])[:, 0], _MODES[sampler.get("interpolation", "LINEAR")]
    width = int(_TYPES[attribute][-1]) if attribute else -1
    rows = reader.read(sampler["output"]).reshape(len(times), 3 if mode == CUBIC else 1, width)
    rows = rows[..., [3, 0, 1, 2]] if attribute == "rotation" else rows
    curve = make_curve(times, rows[:, int(mode == CUBIC)], mode, attribute == "rotation")
    return replace(curve, slopes=np.stack([rows[:, 2], np.roll(rows[:, 0], -1, 0)], 1)) if mode == CUBIC else curve


def _encode_values(curve: Curve) -> np.ndarray:
    rows = curve.values
    if curve.modes[0] == CUBIC:
        rows = np.stack([np.roll(curve.slopes[:, 1], 1, 0), curve.values, curve.slopes[:, 0]], 1)
    rows = rows[..., [1, 2, 3, 0]] if curve.is_quaternion else rows
    return (rows * np.iinfo(np.int16).max).round().astype("<i2") if curve.is_coarse else rows.astype("<f4")
