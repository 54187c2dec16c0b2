"""Blending of a take's layers, for one property of one model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from rigflow.formats.assets.asset import Animation, Channel
from rigflow.formats.fbx.models import Model
from rigflow.formats.fbx.takes import Layer
from rigflow.geometry import so3

_MAX_ITERATIONS = 12


@dataclass(frozen=True, eq=False)
class LayerSamples:
    index: int
    layer: Layer
    values: np.ndarray  # (times, 3)
    weights: np.ndarray  # (times, 1)


def sample_layers(
    layers: Sequence[Layer], animation: Animation, model: Model, node: int, attribute: str, times: np.ndarray
) -> list[LayerSamples]:
    """Return the layers that affect the property. The first is its base, by default the model's own value."""
    samples = list[LayerSamples]()
    for index, layer in enumerate(layers):
        curves = [animation.curves.get(Channel(node, attribute, index, axis)) for axis in range(3)]
        defaults = layer.curve_nodes.get((node, attribute), (0, np.full(3, np.nan)))[1]
        if index and np.isnan(defaults).all() and not any(curves):
            continue
        is_offset = index and layer.is_additive
        neutral = float(attribute == "scale" and layer.multiplies_scales) if is_offset else model.defaults[attribute]
        values = np.tile(np.where(np.isnan(defaults), neutral, defaults), (len(times), 1))
        for axis, curve in enumerate(curves):
            if curve:
                values[:, axis] = curve.evaluate(times)[:, 0]
        weight_curve = animation.curves.get(Channel(-1, "weight", index))
        weights = (weight_curve.evaluate(times) / 100 if weight_curve else np.full((len(times), 1), layer.weight)).clip(
            0, 1
        )
        samples = [] if not is_offset and (weights == 1).all() else samples
        samples.append(LayerSamples(index, layer, values, weights))
    return samples


def blend_layers(samples: Sequence[LayerSamples], model: Model, attribute: str) -> np.ndarray:
    result = samples[0].values
    for sample in samples[1:]:
        layer, values, weights = sample.layer, sample.values, sample.weights
        if attribute == "rotation" and layer.composes_rotations:
            below, own = model.to_matrices(result), model.to_matrices(values)
            full = below @ own if layer.is_additive else own
            result = model.to_degrees(so3.slerp(below, full, torch.from_numpy(weights)), result)
        elif attribute == "scale" and layer.is_additive and layer.multiplies_scales:
            result = result * np.sign(values) * np.abs(values) ** weights
        else:
            result = result + weights * (values if layer.is_additive else values - result)
    return result


def distribute_change(
    samples: Sequence[LayerSamples], model: Model, attribute: str, target: np.ndarray
) -> Iterator[tuple[LayerSamples, np.ndarray]]:
    """Yield layers with the values that blend to `target`. Additive layers stay, and the others all change alike."""
    if len(samples) == 1:
        yield samples[0], target
        return
    is_composed = attribute == "rotation" and any(sample.layer.composes_rotations for sample in samples[1:])
    updated, indices = list(samples), [i for i, sample in enumerate(samples) if not (i and sample.layer.is_additive)]
    for _ in range(_MAX_ITERATIONS):  # one is exact, unless some layers compose rotations and others blend angles
        current = blend_layers(updated, model, attribute)
        if np.allclose(current, target, 0, 1e-6):
            break
        for i in indices:
            values = updated[i].values
            if is_composed:
                values = model.to_degrees(
                    model.to_matrices(target) @ model.to_matrices(current).mT @ model.to_matrices(values), values
                )
            updated[i] = replace(updated[i], values=values if is_composed else values + target - current)
    yield from ((samples[i], updated[i].values) for i in indices)
