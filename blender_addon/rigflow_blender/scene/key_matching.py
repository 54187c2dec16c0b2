"""Detect how keys were moved or scaled in time. Retiming changes no values, so a key is recognised by its value."""

from dataclasses import dataclass

import numpy as np

from .curves import TIME_TOLERANCE
from .key_sources import KeySource

Anchors = dict[str, np.ndarray]  # by curve, the scene frames and the values of its keys, shape (keys, 2)

_ANCHOR_COUNT = 3  # curves of different bones, so that the median ignores a change to one bone's keys


@dataclass(frozen=True, eq=False)
class TimeMap:
    """A monotonic, piecewise linear function from old scene frames to new ones."""

    old: np.ndarray
    new: np.ndarray

    @property
    def is_identity(self) -> bool:
        return bool(np.abs(self.new - self.old).max() < 0.1 * TIME_TOLERANCE)

    def invert(self) -> "TimeMap":
        order = self.new.argsort()
        return TimeMap(self.new[order], self.old[order])

    def apply(self, times: np.ndarray) -> np.ndarray:
        """Map `times`. Outside the known range, continue at the mean slope."""
        if self.is_identity:
            return np.asarray(times, float)
        slope = (self.new[-1] - self.new[0]) / (self.old[-1] - self.old[0])
        return np.interp(times, self.old, self.new) + slope * (times - np.clip(times, self.old[0], self.old[-1]))


IDENTITY = TimeMap(np.arange(2.0), np.arange(2.0))


def read_anchors(source: KeySource) -> Anchors:
    """Return the keys of the densest curves that are not constant."""
    anchors: Anchors = {}
    owners: set[str] = set()
    for curve in sorted(source.list_curves(), key=lambda curve: -len(curve.keyframe_points)):
        owner = curve.data_path.rpartition(".")[0]
        if len(anchors) == _ANCHOR_COUNT or len(curve.keyframe_points) < 2:
            break
        if owner not in owners and np.ptp((keys := source.read_keys(curve))[:, 1]) > 1e-4:
            anchors[f"{curve.data_path}[{curve.array_index}]"] = keys
            owners.add(owner)
    return anchors


def match_anchors(anchors: Anchors, source: KeySource) -> TimeMap | None:
    """Return the map from the frames of `anchors` to those of `source`, or None if the keys do not correspond."""
    curves = {f"{curve.data_path}[{curve.array_index}]": curve for curve in source.list_curves()}
    pairs = [(keys, source.read_keys(curves[path])) for path, keys in anchors.items() if path in curves]
    if not pairs:  # the bones were renamed, which is no evidence of retiming
        return IDENTITY
    time_maps = [time_map for old, new in pairs if len(new) > 1 and (time_map := _match_keys(old, new))]
    if not time_maps:
        return None
    old = np.unique(np.concatenate([time_map.old for time_map in time_maps]))
    return TimeMap(old, np.median([time_map.apply(old) for time_map in time_maps], 0))


def _match_keys(old: np.ndarray, new: np.ndarray) -> TimeMap | None:
    old, new = (keys[keys[:, 0].argsort(kind="stable")] for keys in (old, new))  # linear on sorted keys
    if np.array_equal(old[:, 1], new[:, 1]):
        return _make_time_map(old[:, 0], new[:, 0])
    values, first_indices, counts = np.unique(old[:, 1], return_index=True, return_counts=True)
    _, old_indices, new_indices = np.intersect1d(values[counts == 1], new[:, 1], return_indices=True)
    if len(old_indices) >= max(2, min(int((counts == 1).sum()), len(new)) / 2):
        order = (old_indices := first_indices[counts == 1][old_indices]).argsort()
        if time_map := _make_time_map(old[old_indices[order], 0], new[new_indices[order], 0]):
            return time_map
        if np.isin(new[:, 1], values).all():  # sections were reordered
            return None
    if len(old) == len(new):  # the values were edited too
        return _make_time_map(old[:, 0], new[:, 0])
    return IDENTITY if np.abs(old[[0, -1], 0] - new[[0, -1], 0]).max() < TIME_TOLERANCE else None


def _make_time_map(old: np.ndarray, new: np.ndarray) -> TimeMap | None:
    steps = np.diff(new)
    return TimeMap(old, new) if old[-1] > old[0] and (steps > 0).any() != (steps < 0).any() else None
