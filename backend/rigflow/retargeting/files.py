"""What a clip's file adds to its character: a mesh, and scene nodes above the skeleton."""

import torch

from rigflow.errors import RigFlowError
from rigflow.formats.assets.reading import Source
from rigflow.formats.clips import load_mesh
from rigflow.mapping.binding import BoneMap
from rigflow.motion.clip import Clip
from rigflow.retargeting.character import Character, prepare_target_character


@torch.no_grad()
def prepare_target(rig: Clip, bone_map: BoneMap | None = None) -> Character:
    """Map and measure the character of `rig`, with its mesh if its file has one, for `retarget_motion`."""
    try:
        return prepare_target_character(rig, bone_map, load_mesh(rig), count_container_bones(rig))
    except RigFlowError as error:
        raise RigFlowError(f"the target {rig.path.name if rig.path else 'rig'}: {error}") from None


def count_container_bones(clip: Clip) -> int:
    """Return how many of the first bones are objects above the skeleton, as an armature's is, and not joints."""
    if isinstance(clip.source, Source):
        return clip.source.character.ancestor_count
    return int(clip.skeleton.names[0] == "")
