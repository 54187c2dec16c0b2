"""The HIERARCHY section of a BVH file."""

import re
from dataclasses import dataclass

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.motion.clip import Clip, Skeleton
from rigflow_protocol.armature import MAX_BONES, MAX_DEPTH

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_STATEMENT = re.compile(
    rf"""\s*(?:
        (?:ROOT|JOINT)\b(?P<name>(?:(?!\{{\s*(?:OFFSET|CHANNELS)\b).){{0,1000}})\s*\{{
      | (?P<end>End\s*Site)[^{{\n]*\s*\{{
      | OFFSET(?P<offset>(?:\s+{_NUMBER}){{3}})(?![\w.,])
      | CHANNELS\s+(?P<count>\d{{1,2}})(?P<channels>(?:\s+[XYZ](?:position|rotation|scale))*)
      | (?P<close>\}})
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_OFFSET_VALUES = re.compile(r"\bOFFSET(?:\s+[-+\d,e]+){3}(?!\S)", re.IGNORECASE)
_END_SITE = -2
MAX_MAGNITUDE = 1e12  # squares of lengths must fit float32


@dataclass(frozen=True, eq=False)
class Hierarchy:
    text: str
    skeleton: Skeleton
    channels: list[dict[str, int]]  # for each bone, from names such as "XROTATION" to columns, in the file's order

    @property
    def width(self) -> int:
        return sum(map(len, self.channels))


def parse_hierarchy(text: str) -> Hierarchy:
    start = re.search(r"^[ \t]*HIERARCHY\b", text, re.IGNORECASE | re.MULTILINE)
    if not start:
        raise RigFlowError("it has no HIERARCHY section; give a BVH file")
    text = _OFFSET_VALUES.sub(lambda match: match[0].replace(",", "."), text.rstrip())  # decimal commas
    names: list[str] = []
    parents: list[int] = []
    offsets: list[list[float]] = []
    channels: list[dict[str, int]] = []
    stack, position, width = [-1], start.end(), 0
    while match := _STATEMENT.match(text, position):
        bone = stack[-1]
        if match["name"] is not None and bone != _END_SITE:
            if len(names) == MAX_BONES:
                raise RigFlowError(f"it has more than {MAX_BONES} bones; export the body's bones alone")
            if len(stack) > MAX_DEPTH:
                raise RigFlowError(f"its bones are nested more than {MAX_DEPTH} deep; export the body's bones alone")
            stack.append(len(names))
            names.append(match["name"].strip())
            parents.append(bone)
            offsets.append([0, 0, 0])
            channels.append({})
        elif bone == -1:
            break
        elif match["end"]:
            stack.append(_END_SITE)
        elif match["close"]:
            stack.pop()
        elif match["offset"]:
            offset = [float(word) for word in match["offset"].split()]
            if max(map(abs, offset)) > MAX_MAGNITUDE:
                break
            if bone != _END_SITE:
                offsets[bone] = offset
        else:
            channel_names = (match["channels"] or "").upper().split()
            if (
                bone == _END_SITE
                or channels[bone]
                or len(set(channel_names)) != len(channel_names)
                or len(channel_names) != int(match["count"])
            ):
                break
            channels[bone] = {word: width + i for i, word in enumerate(channel_names)}
            width += len(channel_names)
        position = match.end()
    if (remainder := text[position:].lstrip()) and not remainder.upper().startswith("MOTION"):
        line = text.count("\n", 0, len(text) - len(remainder)) + 1
        raise RigFlowError(f"line {line} ({remainder.splitlines()[0][:40]!r}) is not valid BVH; export it again")
    if len(stack) > 1 or not width:
        raise RigFlowError("its hierarchy is truncated; export it again")
    identity = np.tile(np.array([1, 0, 0, 0], np.float32), (len(names), 1))
    return Hierarchy(text, Skeleton(tuple(names), tuple(parents), identity, np.array(offsets, np.float32)), channels)


def build_hierarchy(clip: Clip) -> Hierarchy:
    """Return a hierarchy for a clip that was not read from a BVH file. Its bones must be in depth-first order."""
    skeleton = clip.skeleton
    has_translation = (clip.translations != skeleton.rest_translations).any((0, 2))

    def format_bone(bone: int) -> list[str]:
        is_root = skeleton.parents[bone] < 0
        channels = "6 Xposition Yposition Zposition" if is_root or has_translation[bone] else "3"
        offset = " ".join(f"{value:.6f}" for value in skeleton.rest_translations[bone])
        children = [
            line for child, parent in enumerate(skeleton.parents) if parent == bone for line in format_bone(child)
        ]
        tip = " ".join(f"{value:.6f}" for value in 0.4 * skeleton.rest_translations[bone])
        inner = [f"OFFSET {offset}", f"CHANNELS {channels} Zrotation Xrotation Yrotation"]
        inner += children or ["End Site", "{", f"\tOFFSET {tip}", "}"]
        return [f"{'ROOT' if is_root else 'JOINT'} {skeleton.names[bone]}", "{", *(f"\t{line}" for line in inner), "}"]

    roots = [line for bone, parent in enumerate(skeleton.parents) if parent < 0 for line in format_bone(bone)]
    hierarchy = parse_hierarchy("\n".join(["HIERARCHY", *roots]))
    if (hierarchy.skeleton.names, hierarchy.skeleton.parents) != (skeleton.names, skeleton.parents):
        raise RigFlowError("BVH needs bones in depth-first order, with no line break in a name; correct the skeleton")
    return hierarchy
