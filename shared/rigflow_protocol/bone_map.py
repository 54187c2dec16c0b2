"""The bone map file, which the panel and the command line both read and write."""

import json
from pathlib import Path

from rigflow_protocol.messages import ProtocolError

FORMAT = 1
_FORMAT_KEY = "rigflow_bone_map"


def read_bone_map(path: Path) -> dict[str, str]:
    """Return the map from joint names to bone names; "" means that the rig has no such bone."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"{path} is not valid JSON ({error}); correct it, or save the bone map again") from error
    if not isinstance(content, dict) or not isinstance(content.get(_FORMAT_KEY), int):
        raise ProtocolError(f'{path} is not a bone map, having no "{_FORMAT_KEY}": {FORMAT}; save one with RigFlow')
    if content[_FORMAT_KEY] > FORMAT:
        raise ProtocolError(f"{path} was saved by a newer RigFlow; upgrade this one")
    bones = content.get("bones")
    if not isinstance(bones, dict) or not all(isinstance(bone, str) for bone in bones.values()):
        raise ProtocolError(f'"bones" in {path} must give a bone name, or "", for each joint; correct it')
    return bones


def write_bone_map(path: Path, bones: dict[str, str]) -> None:
    text = json.dumps({_FORMAT_KEY: FORMAT, "bones": bones}, indent=2, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
