"""Stored frame numbers follow the keys that they refer to, by comparison with a stored sample of those keys."""

from typing import Any

import bpy
import numpy as np

from ..scene.key_matching import Anchors, TimeMap, match_anchors, read_anchors
from ..scene.key_sources import KeySource
from .overridable import CollectionProperty, StringProperty


class KeyAnchor(bpy.types.PropertyGroup):
    """One curve's keys, as the ID property "points": pairs of a frame, in the owner's time base, and a value."""

    role: StringProperty()  # "result" or "original"
    path: StringProperty()

    def read_points(self) -> np.ndarray:
        return np.array(self["points"]).reshape(-1, 2)


class Anchored:
    """The base of a property group that stores frame numbers."""

    anchors: CollectionProperty(type=KeyAnchor)

    def read_anchors(self, role: str) -> Anchors:
        return {anchor.path: anchor.read_points() for anchor in self.anchors if anchor.role == role}

    def store_anchors(self, role: str, source: KeySource | None) -> None:
        old, new = self.read_anchors(role), read_anchors(source) if source else {}
        if old.keys() == new.keys() and all(np.array_equal(old[path], new[path]) for path in new):
            return
        for index in reversed(range(len(self.anchors))):
            if self.anchors[index].role == role:
                self.anchors.remove(index)
        for path, keys in new.items():
            self.add_anchor(role, path, keys)

    def add_anchor(self, role: str, path: str, keys: np.ndarray) -> None:
        anchor = self.anchors.add()
        anchor.role, anchor.path, anchor["points"] = role, path, keys.ravel()

    def copy_anchors(self, anchors: Any) -> None:
        for anchor in anchors:
            self.add_anchor(anchor.role, anchor.path, anchor.read_points())

    def match_keys(self, role: str, source: KeySource) -> TimeMap | None:
        """Return the map from the stored frames to those of `source`, or None if its keys no longer correspond."""
        return match_anchors(self.read_anchors(role), source)

    def retime_anchors(self, time_map: TimeMap) -> None:
        for anchor in self.anchors:
            keys = anchor.read_points()
            anchor["points"] = np.c_[time_map.apply(keys[:, 0]), keys[:, 1]].ravel()


def retime_ranges(rows: Any, time_map: TimeMap, names: tuple[str, str] = ("first", "last")) -> None:
    """Map the frame range `names` of each of `rows`, without calling update functions. Empty ranges stay."""
    ranges = np.empty((2, len(rows)), np.float32)
    for name, column in zip(names, ranges, strict=True):
        rows.foreach_get(name, column)
    ranges[:] = np.where(ranges[0] <= ranges[1], np.sort(time_map.apply(ranges).round(3), 0), ranges)
    for name, column in zip(names, ranges, strict=True):
        rows.foreach_set(name, column)
