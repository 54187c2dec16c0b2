"""Conversion between a take that travels, one in place, and one whose path is on a root bone."""

import torch
from torch import Tensor

from rigflow.editing.placement import move_clip
from rigflow.editing.root_bone import (
    add_root_bone,
    compute_origin,
    find_root_bone,
    is_animated,
    measure_root_placements,
    set_root_placements,
)
from rigflow.editing.root_path import estimate_treadmill_path, smooth_path
from rigflow.errors import RigFlowError
from rigflow.mapping.binding import Binding, bind
from rigflow.motion.clip import Clip

MODES = ("travelling", "in_place", "root_bone")


def set_root_motion(clip: Clip, binding: Binding, mode: str, placements: Tensor, is_in_place: bool) -> Clip:
    """Return `clip` in one of MODES, given the results of `find_placements`."""
    if mode not in MODES:
        raise RigFlowError(f"mode is {mode!r}; give one of {', '.join(MODES)}")
    if mode == "root_bone" and find_root_bone(clip, binding) is None:
        clip = add_root_bone(clip, binding)
        binding = bind(clip, binding.bone_map)
    root, origin = find_root_bone(clip, binding), compute_origin(clip, binding)
    in_world, identity = origin @ placements @ origin.inverse(), torch.eye(4).double()
    if root is not None:
        clip = set_root_placements(clip, binding, root, identity)
    if is_in_place != (mode == "in_place"):
        clip = move_clip(clip, binding, in_world if is_in_place else in_world.inverse(), -1 if root is None else root)
    if root is not None and mode == "root_bone":
        clip = set_root_placements(clip, binding, root, in_world)
    return clip


def find_placements(clip: Clip, binding: Binding) -> tuple[Tensor, bool]:
    """Return the path as placements (frames, 4, 4) relative to the rest pose's, and whether `clip` lacks them."""
    root, origin = find_root_bone(clip, binding), compute_origin(clip, binding)
    if (placements := estimate_treadmill_path(clip, binding, origin)) is not None:
        return placements, True
    if root is not None and is_animated(binding, root):
        placements = origin.inverse() @ measure_root_placements(clip, binding, root) @ origin
        if placements[:, 1, 1].min() > 1 - 1e-6:  # a root that tilts is part of the body
            return placements, False
    return smooth_path(clip, binding, origin), False
