"""The request that retargets one armature's take onto another armature."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion.clip import Clip
from rigflow.motion.mesh import SkinnedMesh
from rigflow.retargeting.character import Character, prepare_target_character
from rigflow.retargeting.pipeline import retarget_take
from rigflow.retargeting.roots import find_root_bones
from rigflow.server.fields import Fields, parse_fields
from rigflow.server.rigs import Rig
from rigflow_protocol.armature import SCALE
from rigflow_protocol.messages import ProtocolError

_SOURCE_PREFIX = "source_"
_MIN_HIPS_HEIGHT = 0.5  # metres above the object's origin, if that is on the floor


@dataclass(frozen=True)
class _MeshRequest:
    mesh_vertices: Annotated[np.ndarray, "vertices", 3]
    mesh_triangles: Annotated[np.ndarray, None, 3]
    mesh_bones: Annotated[np.ndarray, "vertices", 4]
    mesh_weights: Annotated[np.ndarray, "vertices", 4]


def handle_retarget(fields: Fields, context: Context) -> Fields:
    source_fields = {
        name.removeprefix(_SOURCE_PREFIX): fields[name] for name in fields if name.startswith(_SOURCE_PREFIX)
    }
    source, rig = Rig(source_fields, context), Rig(fields, context)
    rig.require_pose()
    clip, calibration = _rest_object(source.take.gap_filled_clip), source.take.binding.calibration
    mesh = parse_mesh(source, clip)
    clip.translations[:, 0] -= (find_origin(source) @ calibration.upright / calibration.metres).numpy()
    take = prepare_take(clip, source.take.binding.bone_map)
    result = perform_on_rig(rig, lambda target: retarget_take(take, target, context, mesh, 1, find_origin(rig)))
    return rig.encode_result(result) | {"source_fps": clip.fps}


def perform_on_rig(rig: Rig, retarget: Callable[[Character], Clip]) -> Clip:
    """Return the result of `retarget` on the character of `rig`, one pose, and make `rig` ready to encode it."""
    frame, binding = _rest_object(rig.take.gap_filled_clip), rig.take.binding
    if binding.calibration.has_valid_rest:  # the current pose must not affect the result
        frame = frame.with_motion(
            frame.skeleton.rest_rotations[None], frame.skeleton.rest_translations[None], frame.fps
        )
    binding.require_unambiguous()
    target = prepare_target_character(frame, binding.bone_map, parse_mesh(rig, frame), object_count=1)
    result = retarget(target)
    if rig.is_control_rig:
        _select_handles(rig, result, target)
    elif rig.armature.connected[pelvis := find_root_bones(target).pelvis]:
        result = _move_translation(result, target, pelvis, rig)
    rig.repeat(len(result))
    return result


def _rest_object(clip: Clip) -> Clip:
    """Return a copy of `clip` whose rest pose includes the transform of the object, bone 0, if that is static."""
    rotations, translations = clip.skeleton.rest_rotations.copy(), clip.skeleton.rest_translations.copy()
    if _is_object_static(clip):
        rotations[0], translations[0] = clip.rotations[0, 0], clip.translations[0, 0]
    skeleton = replace(clip.skeleton, rest_rotations=rotations, rest_translations=translations)
    return replace(clip.copy(), skeleton=skeleton)


def _is_object_static(clip: Clip) -> bool:
    return all(np.allclose(values[:, 0], values[0, 0], atol=1e-6) for values in (clip.rotations, clip.translations))


def find_origin(rig: Rig) -> Tensor:
    """Return the canonical position of a static object's origin, or the point below it if it is not at the feet."""
    clip, calibration = _rest_object(rig.take.gap_filled_clip[:1]), rig.take.binding.calibration
    rest = clip.with_motion(clip.skeleton.rest_rotations[None], clip.skeleton.rest_translations[None], clip.fps)
    origin, hips = rest.world()[1][0, [0, calibration.bones[0]]] @ calibration.upright.T * calibration.metres
    is_on_floor = float(hips[1] - origin[1] > _MIN_HIPS_HEIGHT)
    return origin * torch.tensor([1, is_on_floor, 1]) * _is_object_static(rig.take.gap_filled_clip)


def parse_mesh(rig: Rig, clip: Clip) -> SkinnedMesh | None:
    """Return the request's mesh, which is in the armature's space, in the rest pose of `clip` and on its bones."""
    if not isinstance(vertices := rig.fields.get("mesh_vertices"), np.ndarray):
        return None
    request, names = (
        parse_fields(_MeshRequest, rig.fields, {"vertices": len(np.atleast_1d(vertices))}),
        rig.armature.names,
    )
    triangles, bones = request.mesh_triangles.astype(int), request.mesh_bones.astype(int)
    if ((triangles < 0) | (triangles >= len(vertices))).any() or ((bones < 0) | (bones >= len(names))).any():
        raise ProtocolError("mesh_triangles must index vertices, and mesh_bones bones; see docs/protocol.md")
    if rig.is_control_rig:
        matrix = rig.fields["matrices"][0, 0, :3, :3]
    else:
        rotation = so3.from_wxyz(torch.from_numpy(clip.skeleton.rest_rotations[0])).numpy()
        matrix = rotation * rig.armature.channels[0, SCALE.start, 0]
    # A control rig's clip has only some bones, with Rigify's ORG- bones in place of the DEF- ones.
    by_name, indices = {names[bone]: index for index, bone in enumerate(rig.bones)}, [0]
    for name, parent in zip(names[1:], rig.armature.parents[1:], strict=True):
        indices.append(by_name.get(name, by_name.get(name.replace("DEF-", "ORG-", 1), indices[parent])))
    vertices = (vertices @ matrix.T + clip.skeleton.rest_translations[0]).astype(np.float32)
    return SkinnedMesh(vertices, triangles, np.array(indices)[bones], request.mesh_weights.astype(np.float32))


def _select_handles(rig: Rig, result: Clip, target: Character) -> None:
    """Add the controls of the other bones that `result` poses, such as fingers and the root."""
    is_posed = np.abs((result.rotations * target.reference.rotations).sum(-1)).min(0) < 1 - 1e-6
    if (root := find_root_bones(target).root) >= 0:
        rig.watched.append(rig.bones[root])
    bones = {*rig.watched, *np.array(rig.bones)[is_posed].tolist()}
    rig.find_handles(with_unmapped=True, one_per_bone=True)
    rig.handles = [handle for handle in rig.handles if handle.bone in bones]
    rig.watched = [bone for bone in rig.watched if bone in bones]


def _move_translation(result: Clip, target: Character, pelvis: int, rig: Rig) -> Clip:
    """A connected bone has no location, so its nearest ancestor that has one takes its translation."""
    bone = next(b for b in target.binding.rig.ancestors(pelvis) if not rig.armature.connected[b])
    moved, positions = result.copy(), result.world()[1][:, pelvis]
    moved.translations[:, pelvis] = target.reference.translations[0, pelvis]
    rotations, current = moved.world()
    shift, parent = positions - current[:, pelvis], result.skeleton.parents[bone]
    moved.translations[:, bone] += (so3.rotate(rotations[:, parent].mT, shift) if parent >= 0 else shift).numpy()
    return moved
