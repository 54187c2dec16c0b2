"""The channels that a BVH hierarchy lacks for new motion, such as a root's position."""

import re

import numpy as np

from rigflow.formats.bvh_hierarchy import Hierarchy, parse_hierarchy
from rigflow.motion.clip import Clip

_BONE = re.compile(
    r"(\b(?:ROOT|JOINT)\b[^{\n]*\s*\{)(.*?)(?=\s*(?:\bJOINT\b|\bEnd\s*Site|\}))", re.IGNORECASE | re.DOTALL
)
_CHANNELS = re.compile(r"\s*CHANNELS\s+\d+(?:\s+[XYZ](?:position|rotation|scale))*", re.IGNORECASE)
_MIN_CHANGE = 1e-4  # of a quaternion's components, or of the mean bone's length


def add_missing_channels(hierarchy: Hierarchy, clip: Clip) -> Hierarchy:
    """Return `hierarchy` with position or rotation channels on each bone that `clip` moves without them."""
    rest = clip.skeleton.rest_translations
    is_translated = np.abs(clip.translations - rest).max(0) > _MIN_CHANGE * np.linalg.norm(rest, axis=1).mean()
    is_rotated = np.abs(clip.rotations[..., 1:]).max((0, 2)) > _MIN_CHANGE
    bones = iter(zip(hierarchy.channels, is_translated, is_rotated, strict=True))

    def extend_bone(match: re.Match[str]) -> str:
        channels, axes_mask, has_rotation = next(bones)
        positions = [name for axis in "XYZ" if (name := f"{axis}POSITION") not in channels]
        rotations = [name for axis in "ZXY" if (name := f"{axis}ROTATION") not in channels]
        needs_position = any(axes_mask["XYZ".index(name[0])] for name in positions)
        names = [*positions * needs_position, *channels, *rotations * bool(has_rotation)]
        if len(names) == len(channels):
            return match[0]
        indent = re.match(r"\s*", match[2])[0]  # type: ignore[index]
        return f"{match[1]}{_CHANNELS.sub('', match[2])}{indent}CHANNELS {len(names)} {' '.join(names).title()}"

    text = _BONE.sub(extend_bone, hierarchy.text, count=len(hierarchy.channels))
    return hierarchy if text == hierarchy.text else parse_hierarchy(text)
