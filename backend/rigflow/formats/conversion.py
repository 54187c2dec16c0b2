"""A clip in the axes, units and rest pose that another format requires. Its joints keep their positions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from rigflow.errors import RigFlowError
from rigflow.formats.assets.characters import Character
from rigflow.formats.assets.reading import Source
from rigflow.geometry import kinematics, so3
from rigflow.mapping.binding import bind
from rigflow.motion import body
from rigflow.motion.clip import Clip, KeyTolerances, Skeleton
from rigflow.motion.gaps import interpolate_gaps

_UNITS = (1, 0.01, 0.1, 0.0254, 0.001)  # in metres, the most common first
_MAX_SIZE_RATIO = 1.45
_MIN_CHANGE = 1e-3
_Y_UP = (0.0, 1.0, 0.0)


def convert_to_bvh(clip: Clip) -> Clip:
    """Return a glTF or FBX clip with Y up, in its own unit."""
    clip = _remove_static_roots(clip, _count_static_roots(clip))
    return _remove_rest_rotations(_convert_space(clip, clip.skeleton.default_up_axis or _Y_UP, 1))


def convert_to_asset(clips: Sequence[Clip], unit_metres: float) -> list[Clip]:
    """Return `clips`, which have one skeleton, with Y up and in another unit."""
    up_axis, source_metres = _find_space(clips[0])
    count = min(map(_count_static_roots, clips))
    return [_convert_space(_remove_static_roots(clip, count), up_axis, source_metres / unit_metres) for clip in clips]


def describe_losses(character: Character) -> list[str]:
    """Return a note for each thing that is lost when only the character's skeleton and motion are written."""
    asset, notes = character.asset, []
    bones = {(node, attribute) for node in character.nodes for attribute in ("rotation", "translation")}
    curves = (curve for take in asset.animations for channel, curve in take.curves.items() if channel[:2] not in bones)
    if asset.has_meshes:
        notes.append(f"it has the skeleton and its motion, but not the mesh; write {asset.format_name} to keep that")
    if any(np.ptp(curve.values, axis=0).max() > _MIN_CHANGE for curve in curves):
        notes.append(f"animated props, blend shapes and scales are left out; write {asset.format_name} to keep them")
    for node in (asset.nodes[node] for node in character.nodes[: character.ancestor_count]):
        if node.scale.prod() < 0 or np.ptp(np.abs(node.scale)) > _MIN_CHANGE * np.abs(node.scale).max():
            notes.append(f"the scale {node.scale.round(3).tolist()} of {node.name!r} is replaced by a uniform one")
    return notes


def _find_space(clip: Clip) -> tuple[Sequence[float], float]:
    """Return the up axis and the unit in metres. What the clip's file does not state is estimated from the body."""
    if (skeleton := clip.skeleton).unit_metres:
        return skeleton.default_up_axis or _Y_UP, skeleton.unit_metres
    try:
        calibration = bind(interpolate_gaps(clip)).calibration
        metres, up_axis = calibration.metres, calibration.upright[1].tolist()
    except RigFlowError:  # not a humanoid, so assume that its longest bone is as long as a shin
        metres = body.LEG_METRES / 2 / (np.linalg.norm(skeleton.rest_translations[1:], axis=1).max(initial=0) or 1)
        up_axis = list(skeleton.default_up_axis or _Y_UP)
    return up_axis, next((unit for unit in _UNITS if 1 / _MAX_SIZE_RATIO < metres / unit < _MAX_SIZE_RATIO), metres)


def _convert_space(clip: Clip, up_axis: Sequence[float], scale: float) -> Clip:
    """Return `clip` rotated from `up_axis` to Y up, with its lengths multiplied by `scale`."""
    upright = so3.swing(torch.tensor(up_axis).float(), torch.tensor(_Y_UP)).round()
    frames, roots = _prepend_rest_pose(clip), np.flatnonzero(np.array(clip.skeleton.parents) < 0)
    frames.translations[:] *= scale
    frames.translations[:, roots] = frames.translations[:, roots] @ upright.numpy().T
    frames = frames.with_bones({root: upright @ frames.local(root) for root in roots.tolist()})
    tolerances = clip.key_tolerances and KeyTolerances(*(values * scale for values in clip.key_tolerances))
    return _split_rest_pose(replace(frames, key_tolerances=tolerances), clip.skeleton)


def _count_static_roots(clip: Clip) -> int:
    """Count the leading nodes that only hold the skeleton, such as an armature object."""
    count, skeleton = 0, clip.skeleton
    while (
        isinstance(clip.source, Source)
        and count < clip.source.character.ancestor_count
        and skeleton.names[count] == clip.source.character.skeleton.names[count]
        and skeleton.parents.count(count) == 1
        and np.allclose(clip.rotations[:, count], clip.rotations[0, count], atol=1e-6)
        and np.allclose(clip.translations[:, count], clip.translations[0, count], atol=1e-6)
    ):
        count += 1
    return count


def _remove_static_roots(clip: Clip, count: int) -> Clip:
    """Return `clip` with the transforms of its first `count` bones merged into the next."""
    frames, skeleton = _prepend_rest_pose(clip), clip.skeleton
    for bone in range(count):
        frames.translations[:, bone + 1] = (
            frames.translations[:, bone]
            + so3.rotate(frames.local(bone), torch.from_numpy(frames.translations[:, bone + 1])).numpy()
        )
        frames = frames.with_bones({bone + 1: frames.local(bone) @ frames.local(bone + 1)})
    skeleton = replace(
        skeleton,
        names=skeleton.names[count:],
        parents=tuple(max(parent - count, -1) for parent in skeleton.parents[count:]),
    )
    return _split_rest_pose(
        replace(
            frames,
            skeleton=skeleton,
            rotations=frames.rotations[:, count:],
            translations=frames.translations[:, count:],
        ),
        skeleton,
    )


def _remove_rest_rotations(clip: Clip) -> Clip:
    """Return `clip` with bone frames that are aligned with the world in the rest pose, as BVH has them."""
    frames, parents = _prepend_rest_pose(clip), clip.skeleton.parents
    rest = frames[0].world()[0][0]
    parent_rest = kinematics.get_parent_rotations(rest, parents)
    rotations = so3.to_wxyz(parent_rest @ so3.from_wxyz(torch.from_numpy(frames.rotations)) @ rest.mT).numpy()
    translations = so3.rotate(parent_rest, torch.from_numpy(frames.translations)).numpy()
    # Exporters key every bone's translation, with rounding errors, and BVH would give each bone position channels.
    is_rest = np.abs(translations - translations[0]).max((0, 2)) < 1e-4 * np.abs(translations[0]).max(1).mean()
    translations[:, is_rest] = translations[0, is_rest]
    return _split_rest_pose(replace(frames, rotations=rotations, translations=translations), clip.skeleton)


def _prepend_rest_pose(clip: Clip) -> Clip:
    rotations = np.concatenate([clip.skeleton.rest_rotations[None], clip.rotations])
    return replace(
        clip,
        rotations=rotations,
        translations=np.concatenate([clip.skeleton.rest_translations[None], clip.translations]),
    )


def _split_rest_pose(frames: Clip, skeleton: Skeleton) -> Clip:
    skeleton = replace(skeleton, rest_rotations=frames.rotations[0], rest_translations=frames.translations[0])
    return replace(
        frames, skeleton=skeleton, rotations=frames.rotations[1:], translations=frames.translations[1:], source=None
    )
