"""Foot locking: the smallest smooth change of the limbs and the hips after which planted points do not move."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from rigflow.geometry import kinematics, series
from rigflow.mapping.binding import Binding
from rigflow.mapping.rig_motion import RigMotion
from rigflow.motion import body
from rigflow.motion.canonical import PARTS, Motion
from rigflow.motion.clip import Clip
from rigflow.progress import Progress, ignore_progress
from rigflow.solve.limb_problem import LimbProblem, measure_knee_accelerations

_WINDOW_FRAMES, _LOOKAHEAD_SECONDS = 600, 1.0
_KNEE_QUANTILE = 0.985
_MIN_KNEE_ACCELERATIONS = (0.05,) * 2 + (0.3,) * 4  # m/s^2 for each knee's position, then rad/s^2 for its angles
_HANDS = [arm[2] for arm in body.ARMS]


def lock_contacts(clip: Clip, binding: Binding, planted: Tensor, progress: Progress = ignore_progress) -> Clip:
    """Apply `lock_motion_contacts` to a rig's own bones. Bones that are not animated do not change."""
    rig_motion, calibration = RigMotion(clip, binding), binding.calibration
    pose = rig_motion.pose
    motion = Motion(pose.rotations, pose.root, calibration.offsets, calibration.present)
    is_animated = binding.is_animated
    planted = release_rigid_toes(planted, binding)
    locked = lock_motion_contacts(
        motion, planted, clip.fps, binding.has_root_motion, pose.offsets, is_animated, progress
    )
    return rig_motion.to_clip(replace(pose, rotations=locked.rotations, root=locked.root))


def release_rigid_toes(planted: Tensor, binding: Binding) -> Tensor:
    """Return `planted` without toe contacts that overlap a heel's on an unanimated foot: both would lock the shin."""
    planted = planted.clone()
    for side, ankle in enumerate(body.FEET[:2]):
        if not binding.rig.has_rotation[binding.calibration.bones[ankle]]:
            for span in series.find_spans(planted[:, side + 2]):
                planted[span, side + 2] = ~planted[span, side].any()
    return planted


@torch.no_grad()
def lock_motion_contacts(
    motion: Motion,
    planted: Tensor,
    fps: float,
    move_root: bool = True,
    offsets: Tensor | None = None,
    is_animated: Tensor | None = None,
    progress: Progress = ignore_progress,
) -> Motion:
    """Return `motion` with each contact of `planted`, (frames, SUPPORTS) bool, at one position.

    `offsets` (frames, joints, 3) replace the body's, as where a rig's bones stretch. Only joints that are true in
    `is_animated` (joints,) rotate; by default, all present ones.
    """
    frame_count = len(motion.root)
    if frame_count < 3 or not (planted[1:] & planted[:-1]).any():
        return motion
    offsets = motion.offsets.expand(frame_count, -1, -1) if offsets is None else offsets
    world, positions = kinematics.forward(motion.rotations, offsets, body.PARENTS)
    positions += motion.root[:, None]
    is_animated = motion.present if is_animated is None else is_animated
    knee_limits = measure_knee_accelerations(world, positions).quantile(_KNEE_QUANTILE, 0)
    knee_limits = knee_limits.maximum(torch.tensor(_MIN_KNEE_ACCELERATIONS) / fps**2)

    # Each window starts with the last two final frames of the one before, which it does not change.
    correction, lookahead = torch.zeros(frame_count, PARTS, 3), max(math.ceil(_LOOKAHEAD_SECONDS * fps), 3)
    window_length = max(_WINDOW_FRAMES, 3 * lookahead)
    for start in range(0, max(frame_count - lookahead, 1), window_length):
        progress(start / frame_count, "Locking")
        frames = slice(max(start - 2, 0), start + window_length + lookahead)
        free_mask = _select_free_coordinates(planted[max(start - lookahead, 0) : frames.stop], is_animated, move_root)
        if not free_mask.any():
            continue
        problem = LimbProblem(motion[frames], offsets[frames], planted[frames], free_mask, knee_limits, fps)
        correction[frames] = problem.solve(correction[frames], start - frames.start)

    locked = motion.apply_tangent(correction)
    ends = body.TOES + _HANDS  # they keep their world rotations, and so stay flat on the floor
    parents = locked.world()[0][:, [body.PARENTS[end] for end in ends]]
    rotations = locked.rotations.clone()
    rotations[:, ends] = torch.where(is_animated[ends, None, None], parents.mT @ world[:, ends], rotations[:, ends])
    return replace(locked, rotations=rotations)


def _select_free_coordinates(planted: Tensor, is_animated: Tensor, move_root: bool) -> Tensor:
    """Return the mask (PARTS, 3) of the tangent's unknowns. A knee or an elbow rotates only about its hinge."""
    free_mask = torch.zeros(PARTS, 3, dtype=torch.bool)
    free_mask[[0, *body.FEET[:2]]], free_mask[-1] = True, move_root
    for (upper, lower, end), hinge in zip(body.LIMBS, body.HINGES, strict=True):
        if end in body.FEET or planted[:, body.SUPPORTS.index(end)].any():
            free_mask[upper], free_mask[lower] = True, hinge != 0
    free_mask[:-1] &= is_animated[:, None]
    return free_mask
