"""The times at which a take is sampled and written."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import bpy
import numpy as np

from rigflow_protocol.armature import MAX_FRAMES

from ..steps import JobError
from . import curves

_MIN_CAPTURE_FPS = 20


@dataclass(frozen=True, eq=False)
class Timing:
    times: np.ndarray  # scene frames, evenly spaced
    fps: float  # samples per second, at the scene's frame rate
    is_fps_ambiguous: bool  # an importer that ignores the file's rate also puts a key on every integer frame

    def to_whole_frames(self) -> "Timing":
        """Return the same range, sampled on whole frames."""
        if np.abs(self.times - self.times.round()).max() < curves.TIME_TOLERANCE:
            return self
        first, last = self.times[0] + curves.TIME_TOLERANCE, self.times[-1] - curves.TIME_TOLERANCE
        step = (self.times[-1] - self.times[0]) / (len(self.times) - 1)
        return Timing(np.arange(math.floor(first), math.ceil(last) + 1.0), float(self.fps * step), False)

    def to_index_range(self, first: float, last: float) -> list[int]:
        """Convert an inclusive range of scene frames to [start, stop) indices of `times`."""
        inside = np.flatnonzero((self.times > first - 1e-3) & (self.times < last + 1e-3))
        if not len(inside):
            valid_range = f"{self.times[0]:g} to {self.times[-1]:g}"
            raise JobError(f"frames {first:g} to {last:g} have no animation; give a range within {valid_range}")
        return [int(inside[0]), int(inside[-1]) + 1]


def detect_timing(
    scene: bpy.types.Scene, transforms: list[bpy.types.FCurve], strips: list[bpy.types.NlaStrip]
) -> Timing:
    scene_fps = scene.render.fps / scene.render.fps_base
    transforms = [curve for curve in transforms if curves.count_points(curve)]
    ranges = [tuple(curve.range()) for curve in transforms] + [(strip.frame_start, strip.frame_end) for strip in strips]
    ranges = ranges or [(scene.frame_current, scene.frame_current)]
    start, end = min(first for first, _ in ranges), max(last for _, last in ranges)
    times, step, dense = None, 1.0, False
    if transforms:
        key_times = curves.read_points(max(transforms, key=curves.count_points))[:, 0].astype(float)
        gaps = np.diff(key_times)
        if len(gaps) > 1 and (median_gap := float(np.median(gaps))) > 0:
            spacing = (key_times[-1] - key_times[0]) / np.round(gaps / median_gap).sum()
            regular = np.abs(gaps / median_gap - np.round(gaps / median_gap)).max() < 0.1
            dense = bool(regular and (scene_fps / spacing >= _MIN_CAPTURE_FPS or spacing < 1.01))
            step = spacing if dense else 1.0
            if dense and (key_times[0], key_times[-1]) == (start, end) and gaps.max() < 1.5 * median_gap:
                times = key_times
    if (end - start) / step > MAX_FRAMES:
        raise JobError(f"the action spans more than {MAX_FRAMES:,} frames; split it, or delete its stray keys")
    if times is None:
        times = (
            np.arange(math.floor(start), math.ceil(end) + 1.0)
            if not dense
            else start + step * np.arange(round((end - start) / step) + 1)
        )
    is_capture = dense or any(_is_keyed_on_every_frame(action) for strip in strips for action in list_actions(strip))
    return Timing(times, float(scene_fps / step), bool(is_capture and abs(step - 1) < 1e-4))


def list_actions(strip: bpy.types.NlaStrip) -> list[bpy.types.Action]:
    """Return the actions that `strip` plays. A meta strip plays those of the strips that it contains."""
    if strip.mute:
        return []
    return [strip.action] if strip.action else [action for child in strip.strips for action in list_actions(child)]


def find_key_pose_times(curves_with_keys: Iterable[tuple[bpy.types.FCurve, np.ndarray]]) -> np.ndarray:
    """Return the times at which any curve has a key whose type is not GENERATED. The keys are from `read_points`."""
    generated = curves.get_enum_value("type", "GENERATED")
    distinct: set[bytes] = set()
    for curve, keys in curves_with_keys:
        if keys[:, 0].tobytes() not in distinct:  # else the curve can add no time, and reading the types is slow
            distinct.add(keys[curves.read_enum_values(curve, "type") != generated, 0].tobytes())
    times = np.unique(np.frombuffer(b"".join(distinct), np.float32))
    if not len(times):
        raise JobError("there are no key poses in the active action; key some first")
    return times[np.diff(times, prepend=-np.inf) > 2 * curves.TIME_TOLERANCE]


def _is_keyed_on_every_frame(action: bpy.types.Action) -> bool:
    first, last = action.curve_frame_range
    return any(curves.count_points(curve) == last - first + 1 for curve in curves.get_action_curves(action))
