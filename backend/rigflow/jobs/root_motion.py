"""Root motion: a take that travels, one in place, or one with its path on a root bone; and where it starts."""

from dataclasses import dataclass

import numpy as np
import torch

from rigflow.editing.placement import make_placement, move_clip
from rigflow.editing.root_bone import compute_origin
from rigflow.editing.root_motion import find_placements, set_root_motion
from rigflow.editing.root_path import RootPath
from rigflow.editing.seams import concatenate_clips
from rigflow.geometry.heading import HORIZONTAL, measure_yaw
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.take import Take, prepare_take
from rigflow.motion.clip import Clip
from rigflow.motion.gaps import find_gaps


@dataclass(frozen=True)
class RootOptions:
    """The arguments of `convert_root_motion` and `move_to_origin`, which is applied first."""

    mode: str | None = None  # None leaves the path where it is
    to_origin: bool = False
    face_forward: bool = False


def convert_root_motion(
    clip: Clip, mode: str, *, path: RootPath | None = None, bone_map: BoneMap | None = None
) -> Clip:
    """The take with its path on the hips ("travelling"), removed ("in_place"), or on a root bone ("root_bone").

    A root bone is added if the rig has none.

    Args:
        path: For a take in place, the result of `measure_root_path` from before it was put in place, which restores
            it exactly. Without that, a straight path is estimated from its feet.
    """
    return convert_take(prepare_take(clip, bone_map), RootOptions(mode), path)[0]


def measure_root_path(clip: Clip, *, bone_map: BoneMap | None = None) -> RootPath:
    """The take's smoothed path and heading on the floor, and its `speed`. For a gait in place, that of its feet."""
    return convert_take(prepare_take(clip, bone_map), RootOptions())[1]


def move_to_origin(clip: Clip, *, face_forward: bool = True, bone_map: BoneMap | None = None) -> Clip:
    """The take moved so that its path starts at the origin, and turned to start facing as its rest pose does."""
    return convert_take(prepare_take(clip, bone_map), RootOptions(None, True, face_forward))[0]


@torch.no_grad()
def convert_take(take: Take, options: RootOptions, path: RootPath | None = None) -> tuple[Clip, RootPath]:
    """Return the converted clip and its path. Calibration frames are moved as the first frame after them is."""
    take.binding.require_unambiguous()
    clip, binding, skipped = take.gap_filled_clip, take.binding, take.calibration_frame_count
    if path is None:
        placements, is_in_place = find_placements(take.clip, binding)
        placements = torch.cat([placements[:1].expand(skipped, 4, 4), placements])
    else:
        placements, is_in_place = path.to_placements(len(clip)), True
    if options.to_origin or options.face_forward:
        origin, start = compute_origin(clip, binding), placements[skipped].float()
        yaw, pivot = -measure_yaw(start) * options.face_forward, start[:3, 3] * HORIZONTAL
        placement = make_placement(yaw, pivot * (not options.to_origin), pivot).double()
        placements = placement @ placements
        if not is_in_place:
            clip = move_clip(clip, binding, origin @ placement @ origin.inverse())
    if options.mode is not None:
        clip = set_root_motion(clip, binding, options.mode, placements, is_in_place)
    return _restore_gaps(concatenate_clips([clip]), take.original), RootPath.from_placements(placements, clip.fps)


def _restore_gaps(result: Clip, original: Clip) -> Clip:
    bones = [bone for bone, label in enumerate(result.skeleton.labels) if label in original.skeleton.labels]
    for values, missing in zip((result.rotations, result.translations), find_gaps(original), strict=True):
        values[:, bones] = np.where(missing[..., None], np.nan, values[:, bones])
    return result
