"""Retargeting one take onto a prepared character."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rigflow.denoising.contact_detection import detect_contacts
from rigflow.geometry import so3
from rigflow.mapping.binding import Binding
from rigflow.mapping.rig_pose import Pose
from rigflow.mapping.take import MIN_FRAMES, Take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.clip import Clip
from rigflow.motion.mesh import SkinnedMesh
from rigflow.retargeting import roots
from rigflow.retargeting.adaptation import adapt_pose
from rigflow.retargeting.character import Character, prepare_character
from rigflow.retargeting.posed_body import PosedBody, make_posed_body
from rigflow.retargeting.transfer import transfer_rotations
from rigflow.retargeting.twist_bones import distribute_twist

_SAME_METRES = 1e-3
_LOOP_TOLERANCE, _LOOP_CONTEXT_SECONDS = 0.01, 1.0  # radians and metres between a loop's ends, and around them
_SEPARATE_FPS = 1e-3  # at which no smoothing couples two frames
_THIGHS = [leg[0] for leg in body.LEGS]


@torch.no_grad()
def retarget_take(
    take: Take,
    target: Character,
    context: Context,
    mesh: SkinnedMesh | None = None,
    object_count: int = 0,
    origin: Tensor | float = 0,
    separate: bool = False,
) -> Clip:
    """Return `target` performing `take`.

    Args:
        mesh, object_count: The source's, as in `Character`.
        origin: The canonical position that the source's origin maps to. The target's floor passes through it.
        separate: The frames are separate poses.
    """
    clip, binding = take.gap_filled_clip, take.binding
    binding.require_unambiguous()
    is_same_body, calibration = _is_same_body(binding, mesh, target), target.binding.calibration
    if is_same_body and _is_same_skeleton(clip, target):
        copy = clip.copy()
        shift = (torch.zeros(3) + origin) @ calibration.upright / calibration.metres
        copy.translations[:, np.array(clip.skeleton.parents) < 0] += shift.numpy()
        return target.reference.with_motion(copy.rotations, copy.translations, clip.fps, clip.name)

    context.progress(0, "Transferring the pose")
    source = prepare_character(clip, binding, mesh, object_count, use_motion=not is_same_body)
    source_motion = source.make_motion(clip)
    motion = target.make_motion(transfer_rotations(source, source_motion, target))
    # Both bodies have legs of one length here, so strides and jumps scale with the legs.
    shift = (source_motion.pose.world[1] - motion.pose.world[1])[:, _THIGHS].mean(1)
    pose = motion.pose.translate(shift)
    if not is_same_body:
        bodies = make_posed_body(source, source_motion), replace(make_posed_body(target, motion), pose=pose)
        count, fps = len(clip) if separate else take.calibration_frame_count, clip.fps
        corrections = []
        if count:
            corrections.append(_adapt_poses(bodies[0][:count], bodies[1][:count], context.scale_progress(0, separate)))
        if count < len(clip):
            corrections.append(_adapt_take(bodies[0][count:], bodies[1][count:], fps, context))
        pose = pose.apply_step(torch.cat(corrections))

    pose, path = replace(pose, root=pose.root + origin), roots.read_root_path(source, source_motion)
    result = motion.to_clip(pose, roots.find_root_bones(target).pelvis)
    result = distribute_twist(roots.move_root(result, target, pose.root if path is None else path + origin), target)
    context.progress(1, "Done")
    return result.with_motion(
        so3.align_signs(torch.from_numpy(result.rotations)).numpy(), result.translations, clip.fps, clip.name
    )


def _adapt_poses(source: PosedBody, target: PosedBody, context: Context) -> Tensor:
    """Return the tangent (frames, step) that adapts each of the target's poses on its own."""
    count = len(source.pose.root)
    frames = torch.arange(max(count, MIN_FRAMES)).clamp(max=count - 1)
    planted = torch.zeros(len(frames), len(body.SUPPORTS), dtype=torch.bool)
    adapted = adapt_pose(source[frames], target[frames], planted, _SEPARATE_FPS, context.progress)
    return target.pose.compute_tangent(adapted[:count])


def _adapt_take(source: PosedBody, target: PosedBody, fps: float, context: Context) -> Tensor:
    """Return the tangent (frames, step) that adapts the target's motion. A loop stays closed."""
    if (count := len(source.pose.root)) < MIN_FRAMES:
        return _adapt_poses(source, target, context)
    margin = round(_LOOP_CONTEXT_SECONDS * fps) * _is_loop(source.pose[:: count - 1])
    if margin:
        source, target = _repeat_loop(source, margin), _repeat_loop(target, margin)
    pose, calibration = source.pose, source.character.binding.calibration
    if source.character.has_legs:
        motion = Motion(pose.rotations, pose.root, calibration.offsets, calibration.present)
        planted = detect_contacts(motion, fps, context.scale_progress(0.1, 0.3))
    else:
        planted = torch.tensor([joint in body.FEET for joint in body.SUPPORTS]).expand(len(pose.root), -1)
    adapted = adapt_pose(source, target, planted, fps, context.scale_progress(0.3, 1).progress)
    correction = target.pose.compute_tangent(adapted)[margin : margin + count]
    return correction - bool(margin) * torch.linspace(-0.5, 0.5, count)[:, None] * (correction[-1] - correction[0])


def _repeat_loop(posed: PosedBody, margin: int) -> PosedBody:
    """Return the loop with `margin` of its own frames before it and after it."""
    period, root = len(posed.pose.root) - 1, posed.pose.root
    indices = torch.arange(-margin, period + margin + 1)
    repeated = posed[indices % period]
    return replace(repeated, pose=repeated.pose.translate((indices // period)[:, None] * (root[-1] - root[0])))


def _is_loop(ends: Pose) -> bool:
    difference = ends[0].compute_tangent(ends[1])
    return bool(difference[:-3].abs().max() < _LOOP_TOLERANCE and difference[-2].abs() < _LOOP_TOLERANCE)


def _is_same_body(binding: Binding, mesh: SkinnedMesh | None, target: Character) -> bool:
    """Return whether the bone lengths are equal up to scale, and the meshes too if both have one."""
    first, second = binding.calibration, target.binding.calibration
    if mesh is not None and target.mesh is not None:
        vertices = first.metres * mesh.vertices, second.metres * target.mesh.vertices
        if vertices[0].shape != vertices[1].shape or not np.allclose(*vertices, atol=0.01):
            return False
    lengths = first.offsets.norm(dim=1) - second.offsets.norm(dim=1)
    return torch.equal(first.present, second.present) and bool(lengths.abs().max() < _SAME_METRES)


def _is_same_skeleton(clip: Clip, target: Character) -> bool:
    first, second, calibration = clip.skeleton, target.reference.skeleton, target.binding.calibration
    if first.parents != second.parents:
        return False
    is_inner = ~np.isin(range(len(first.parents)), target.binding.rig.ancestors(calibration.bones[0]))
    offsets = calibration.metres * (first.rest_translations - second.rest_translations)[is_inner]
    cosines = np.abs((first.rest_rotations * second.rest_rotations).sum(1))
    return bool(np.abs(offsets).max() < _SAME_METRES and cosines.min() > 1 - 1e-6)
