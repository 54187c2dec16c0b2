"""An armature's state, as Blender holds it. Bone 0 is the object itself, and parents come before their children."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rigflow_protocol.messages import ProtocolError, array_field

MODES = ("QUATERNION", "AXIS_ANGLE", "XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX")
CHANNELS = 10
MAX_FRAMES = 2_000_000  # over four hours at 120 fps
MAX_BONES = 2048
MAX_DEPTH = 512  # bones from a root to the furthest tip
LEG_METRES = 0.82  # thigh plus shin, on the body of standard size on which tolerances and errors are measured
LOCATION, ROTATION, SCALE = slice(0, 3), slice(3, 7), slice(7, 10)  # an Euler rotation does not use channel 6


@dataclass(frozen=True, eq=False)
class Armature:
    names: list[str]
    modes: list[str]
    parents: np.ndarray  # (bones,)
    rest: np.ndarray  # (bones, 4, 4) in the armature's space; the identity for the object
    connected: np.ndarray  # (bones,) bool: ignores its location
    local_location: np.ndarray  # (bones,) bool: its location is along its own axes, not its parent's
    deforms: np.ndarray  # (bones,) bool
    channels: np.ndarray  # (bones, CHANNELS, frames)
    keyed: np.ndarray  # (bones, CHANNELS) bool: the channels that may be changed

    def fields(self) -> dict[str, Any]:
        return dict(vars(self))

    @staticmethod
    def from_fields(fields: dict[str, Any]) -> "Armature":
        parents = array_field(fields, "parents", None).astype(int)
        bone_count, names, modes = len(parents), fields.get("names"), fields.get("modes")
        if not (isinstance(names, list) and len(names) == bone_count and all(isinstance(name, str) for name in names)):
            raise ProtocolError("names must hold one string for each bone; see docs/protocol.md")
        if not (isinstance(modes, list) and len(modes) == bone_count and all(mode in MODES for mode in modes)):
            raise ProtocolError(f"modes must hold one of {', '.join(MODES)} for each bone")
        if not bone_count or parents[0] != -1 or (parents[1:] < 0).any() or (parents >= np.arange(bone_count)).any():
            raise ProtocolError("the object must come first, and every bone after its parent; see docs/protocol.md")
        check_hierarchy(parents.tolist())
        rest = array_field(fields, "rest", bone_count, 4, 4).astype(np.float32)
        if not np.linalg.det(rest).all():
            raise ProtocolError("the rest pose has a scale of zero; give the armature a nonzero scale")
        channels = array_field(fields, "channels", bone_count, CHANNELS, None, gaps=True).astype(np.float32, copy=False)
        if not 0 < channels.shape[2] <= MAX_FRAMES:
            raise ProtocolError(f"channels holds {channels.shape[2]:,} frames; send from 1 to {MAX_FRAMES:,}")
        connected, local_location, deforms = (
            array_field(fields, name, bone_count).astype(bool) for name in ("connected", "local_location", "deforms")
        )
        keyed = array_field(fields, "keyed", bone_count, CHANNELS).astype(bool)
        return Armature(names, modes, parents, rest, connected, local_location, deforms, channels, keyed)


def check_hierarchy(parents: list[int]) -> None:
    if len(parents) > MAX_BONES:
        raise ProtocolError(f"it has more than {MAX_BONES} bones; use a copy that has only the body's bones")
    depths = {-1: 0}
    for bone, parent in enumerate(parents):
        depths[bone] = depths[parent] + 1
    if max(depths.values()) > MAX_DEPTH:
        raise ProtocolError(
            f"its bones are nested more than {MAX_DEPTH} deep; use a copy that has only the body's bones"
        )
