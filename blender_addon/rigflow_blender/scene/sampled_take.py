"""A take as samples of all its curves, which can be reordered, concatenated and written as a new action's keys."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import bpy
import numpy as np

from rigflow_protocol.armature import SCALE

from ..steps import Steps
from . import curves, key_writing
from .snapshot import RigSnapshot, read_take

PropertyKey = tuple[str, int]  # a curve's data path and array index


@dataclass(frozen=True, eq=False)
class SampledTake:
    snapshot: RigSnapshot
    has_curve: np.ndarray  # (bones, CHANNELS) bool
    properties: dict[PropertyKey, np.ndarray]  # the other curves, such as an IK switch's; (frames,) each

    def select_frames(self, frames: np.ndarray, times: np.ndarray) -> "SampledTake":
        """Return the take at `frames`, as keys at `times`. Only scales and properties are interpolated."""
        snapshot, nearest = self.snapshot, frames.round().astype(int)
        indices, channels = np.arange(len(snapshot.timing.times)), snapshot.armature.channels[..., nearest]
        for bone, axis in np.argwhere(self.has_curve[:, SCALE]).tolist():
            channel = bone, SCALE.start + axis
            channels[channel] = np.interp(frames, indices, snapshot.armature.channels[channel])
        snapshot = replace(
            snapshot,
            armature=replace(snapshot.armature, channels=channels),
            timing=replace(snapshot.timing, times=times),
            matrices=None if snapshot.matrices is None else snapshot.matrices[nearest],
        )
        properties = {key: np.interp(frames, indices, values) for key, values in self.properties.items()}
        return SampledTake(snapshot, self.has_curve.copy(), properties)

    def compute_times(self, count: int, start: float | None = None) -> np.ndarray:
        """Return `count` scene frames at the take's own spacing, from `start` or else from its first frame."""
        times = self.snapshot.timing.times
        step = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else 1
        return (times[0] if start is None else start) + step * np.arange(count)


def read_sampled_take(scene: bpy.types.Scene, rig: bpy.types.Object) -> Steps[SampledTake]:
    snapshot = yield from read_take(scene, rig)
    transforms, has_curve = curves.find_transform_curves(snapshot.animation_targets), snapshot.armature.keyed.copy()
    has_curve |= np.ptp(snapshot.armature.channels, axis=2) > 0
    for channel in transforms:
        has_curve[channel] = True
    properties, transform_keys = {}, {(curve.data_path, curve.array_index) for curve in transforms.values()}
    for curve in curves.get_active_curves(rig.animation_data):
        if (key := (curve.data_path, curve.array_index)) not in transform_keys and len(curve.keyframe_points):
            properties[key] = curves.sample_curve(curve, curves.read_points(curve), snapshot.timing.times)[0]
            yield 1, "Reading keys"
    return SampledTake(snapshot, has_curve, properties)


def concatenate_takes(takes: Sequence[SampledTake]) -> SampledTake:
    """Return `takes` of one rig as one. A property that only some of them animate holds its value in the others."""
    first, snapshots = takes[0], [take.snapshot for take in takes]
    channels = np.concatenate([snapshot.armature.channels for snapshot in snapshots], 2)
    keyed = np.any([snapshot.armature.keyed for snapshot in snapshots], 0)
    matrices = [snapshot.matrices for snapshot in snapshots if snapshot.matrices is not None]
    snapshot = replace(
        first.snapshot,
        armature=replace(first.snapshot.armature, channels=channels, keyed=keyed),
        timing=replace(first.snapshot.timing, times=first.compute_times(channels.shape[2])),
        matrices=np.concatenate(matrices) if matrices else None,
    )
    defaults = {key: values[0] for take in takes for key, values in take.properties.items()}
    properties = {
        key: np.concatenate([t.properties.get(key, np.full(len(t.snapshot.timing.times), value)) for t in takes])
        for key, value in defaults.items()
    }
    return SampledTake(snapshot, np.any([take.has_curve for take in takes], 0), properties)


def write_channels(take: SampledTake, mask: np.ndarray) -> Steps[None]:
    """Replace the active action's keys of the channels in `mask` (bones, CHANNELS) with the take's."""
    targets = take.snapshot.animation_targets
    channels = [
        (bone, channel)
        for bone, channel in np.argwhere(mask).tolist()
        if any(channel in indices for indices in curves.get_transform_properties(targets[bone]).values())
    ]
    for channel in set(channels) - {*curves.find_transform_curves(targets)}:
        curves.add_curve(targets, channel)
        yield 0, "Writing keys"
    transforms = curves.find_transform_curves(targets)
    for index, channel in enumerate(channels):
        if channel in transforms:  # a muted curve stays as it is
            _replace_keys(transforms[channel], take.snapshot.timing.times, take.snapshot.armature.channels[channel])
        yield index / len(channels), "Writing keys"
    take.has_curve[mask] = True
    take.snapshot.rig.animation_data.action.update_tag()


def write_properties(take: SampledTake) -> None:
    rig = take.snapshot.rig
    existing = {(curve.data_path, curve.array_index) for curve in curves.get_active_curves(rig.animation_data)}
    for path, index in take.properties.keys() - existing:
        try:
            rig.keyframe_insert(path, index=index if hasattr(rig.path_resolve(path), "__len__") else -1)
        except (ValueError, TypeError):  # an action may animate a bone or a property that this rig lacks
            continue
    for curve in curves.get_active_curves(rig.animation_data):
        if (values := take.properties.get((curve.data_path, curve.array_index))) is not None:
            _replace_keys(curve, take.snapshot.timing.times, values)


def _replace_keys(curve: bpy.types.FCurve, times: np.ndarray, values: np.ndarray) -> None:
    """The samples include the effect of the curve's modifiers. A constant curve keeps only its end keys."""
    for modifier in reversed(list(curve.modifiers)):
        curve.modifiers.remove(modifier)
    keys = np.flatnonzero(np.isfinite(values)) if np.ptp(values) != 0 else np.unique([0, len(times) - 1])
    key_writing.replace_all_keys(curve, times[keys], values[keys])
