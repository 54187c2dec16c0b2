"""The bone that carries a character's path: finding it, adding it, and moving the path between it and the hips."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rigflow.editing.placement import compute_world_transforms, list_carriers, make_placement, set_world_transforms
from rigflow.geometry.heading import measure_yaw
from rigflow.mapping.binding import Binding
from rigflow.motion.clip import Clip
from rigflow.retargeting.files import count_container_bones

_MIN_HIPS_HEIGHT, _MAX_FLOOR_DISTANCE = 0.5, 0.05  # metres; a pelvis's parent at its own height is no root bone


def find_root_bone(clip: Clip, binding: Binding) -> int | None:
    """Return an ancestor of the hips that is on the floor: the highest in the hierarchy, animated if any is."""
    rig, first_joint, hips = binding.rig, count_container_bones(clip), binding.bones[0]
    up = binding.calibration.upright[1] * binding.calibration.metres
    rest_heights, heights = rig.rest_world[1] @ up, (rig.positions @ up).median(0).values
    candidates = [
        bone
        for bone in reversed(rig.ancestors(hips)[1:])
        if bone >= first_joint
        and (rest_heights[hips] - rest_heights[bone] > _MIN_HIPS_HEIGHT or heights[bone].abs() < _MAX_FLOOR_DISTANCE)
    ]
    return next((bone for bone in candidates if is_animated(binding, bone)), next(iter(candidates), None))


def is_animated(binding: Binding, bone: int) -> bool:
    return bool(binding.rig.has_rotation[bone] or binding.rig.has_translation[bone])


def add_root_bone(clip: Clip, binding: Binding) -> Clip:
    """Return `clip` with a static bone above its skeleton, at the origin of the skeleton's parent."""
    skeleton = clip.skeleton
    index = min(bone for bone in binding.rig.ancestors(binding.bones[0]) if bone >= count_container_bones(clip))
    name = next(name for name in ("Root", "RootMotion", f"Root{len(skeleton.names)}") if name not in skeleton.names)
    parents = [parent + (parent >= index) for parent in skeleton.parents]
    identity = np.array([1, 0, 0, 0], np.float32)
    skeleton = replace(
        skeleton,
        names=(*skeleton.names[:index], name, *skeleton.names[index:]),
        parents=(*parents[: index + 1], index, *parents[index + 1 :]),
        rest_rotations=np.insert(skeleton.rest_rotations, index, identity, 0),
        rest_translations=np.insert(skeleton.rest_translations, index, 0, 0),
    )
    rotations, translations = np.insert(clip.rotations, index, identity, 1), np.insert(clip.translations, index, 0, 1)
    return replace(clip, skeleton=skeleton, rotations=rotations, translations=translations)


def compute_origin(clip: Clip, binding: Binding) -> Tensor:
    """Return the placement of the rest pose: at the skeleton's container, facing along the nearest of its axes."""
    rest, container_count, hips = _make_rest_frame(clip), count_container_bones(clip), binding.bones[0]
    container = max((bone for bone in binding.rig.ancestors(hips) if bone < container_count), default=-1)
    frame = compute_world_transforms(rest, binding, container)[0].float()
    axis = frame[:3, int(frame[1, :3].abs().argmin())]  # a horizontal one
    base = torch.atan2(axis[0], axis[2])
    yaw = measure_yaw(compute_world_transforms(rest, binding, hips)[0, :3, :3].float() @ binding.calibration.frames[0])
    return make_placement(base + ((yaw - base) / (torch.pi / 2)).round() * torch.pi / 2, frame[:3, 3]).double()


def measure_root_placements(clip: Clip, binding: Binding, root: int) -> Tensor:
    """Return the transforms (frames, 4, 4) from the rest pose of the bone `root` to its animated pose."""
    rest = compute_world_transforms(_make_rest_frame(clip), binding, root)
    return compute_world_transforms(clip, binding, root) @ rest.inverse()


def set_root_placements(clip: Clip, binding: Binding, root: int, placements: Tensor) -> Clip:
    """Return `clip` with `placements` on the bone `root`. The bones that it carries keep their world transforms."""
    rest = _make_rest_frame(clip)
    transforms = {bone: compute_world_transforms(clip, binding, bone) for bone in list_carriers(binding, root)}
    for bone in binding.rig.ancestors(root):
        transforms[bone] = compute_world_transforms(rest, binding, bone).expand(len(clip), 4, 4)
    transforms[root] = placements @ transforms[root]
    return set_world_transforms(clip, binding, transforms)


def _make_rest_frame(clip: Clip) -> Clip:
    """Return one frame of the rest pose, in containers that are as on the first frame."""
    frame, joints = clip[0].copy(), slice(count_container_bones(clip), None)
    frame.rotations[0, joints] = clip.skeleton.rest_rotations[joints]
    frame.translations[0, joints] = clip.skeleton.rest_translations[joints]
    return frame
