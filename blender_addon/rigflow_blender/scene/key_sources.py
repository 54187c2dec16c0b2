"""Where a take's keys are stored, in the active action or in an NLA strip, and at which scene frames they play."""

from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np

from . import curves
from .actions import get_active_action


@dataclass(frozen=True)
class KeySource:
    action: bpy.types.Action
    slot: str = ""
    strip: bpy.types.NlaStrip | None = None  # None if the action's frames are the scene's

    @classmethod
    def from_strip(cls, strip: bpy.types.NlaStrip) -> "KeySource":
        slot = getattr(strip, "action_slot", None)
        return cls(strip.action, slot.identifier if slot else "", strip)

    def list_curves(self) -> list[bpy.types.FCurve]:
        return curves.get_action_curves(self.action, getattr(self.action, "slots", {}).get(self.slot) or ...)

    def get_time_mapping(self) -> tuple[float, float]:
        """Return (scale, offset), such that a scene frame is scale * the action's frame + offset."""
        if (strip := self.strip) is None:
            return 1.0, 0.0
        if strip.use_reverse:
            return -strip.scale, strip.frame_start + strip.scale * strip.action_frame_end
        return strip.scale, strip.frame_start - strip.scale * strip.action_frame_start

    def read_keys(self, curve: bpy.types.FCurve) -> np.ndarray:
        """Return the scene frames and the values of `curve`'s keys, shape (keys, 2)."""
        scale, offset = self.get_time_mapping()
        return curves.read_points(curve) * np.array([scale, 1.0]) + np.array([offset, 0.0])


def list_strips(owner: Any, playing_only: bool = False) -> list[bpy.types.NlaStrip]:
    """Return the action strips of the data-block `owner`, including those in meta strips, lowest track first."""

    def flatten_strips(strips: Any) -> list[bpy.types.NlaStrip]:
        included = [strip for strip in strips if not (playing_only and strip.mute)]
        return [leaf for strip in included for leaf in ([strip] if strip.action else flatten_strips(strip.strips))]

    animation = owner.animation_data
    if not animation or (playing_only and not animation.use_nla):
        return []
    tracks = [track for track in animation.nla_tracks if not (playing_only and track.mute)]
    return [strip for track in tracks for strip in flatten_strips(track.strips)]


def list_strip_curves(owner: Any, playing_only: bool = False) -> list[bpy.types.FCurve]:
    return [curve for strip in list_strips(owner, playing_only) for curve in KeySource.from_strip(strip).list_curves()]


def is_layered(rig: bpy.types.Object) -> bool:
    """Return whether the channels' values may differ from those of the active action's curves."""
    active = get_active_action(rig)
    return bool(list_strips(rig, playing_only=True)) or active.blend != "REPLACE" or active.influence < 1


def get_key_source(rig: bpy.types.Object) -> KeySource | None:
    """Return the take itself, as opposed to the additive layers and the few replaced channels above it."""
    if not rig.animation_data or rig.animation_data.use_tweak_mode:
        return None
    strips = [strip for strip in list_strips(rig, playing_only=True) if strip.blend_type == "REPLACE"]
    longest = max(
        map(KeySource.from_strip, strips),
        key=lambda source: sum(len(curve.keyframe_points) for curve in source.list_curves()),
        default=None,
    )
    active = get_active_action(rig)
    if not active.action:
        return longest
    source = KeySource(active.action, active.slot)
    is_layer = longest and (active.blend != "REPLACE" or 4 * len(source.list_curves()) < len(longest.list_curves()))
    return longest if is_layer else source
