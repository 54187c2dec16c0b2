"""Temporary offsets: a joint jumps by a moderate angle, moves correctly, and jumps back, as after a marker swap."""

from dataclasses import replace

import torch
from torch import Tensor

from rigflow.denoising.analysis.noise import compute_velocities
from rigflow.geometry import so3
from rigflow.motion import body
from rigflow.motion.canonical import Motion

_MIN_ANGLE, _LARGE_ANGLE = 0.08, 0.8  # of a large, long offset, only the pose prior can identify the faulty side
_NOISE_RATIO, _ISOLATION_RATIO, _NEIGHBOUR_RADIUS = 6, 2.5, 8
_MAX_SECONDS, _MAX_LARGE_SECONDS, _MIN_FRAMES = 2.5, 0.5, 2
_MIN_WORLD_FRACTION = 0.6
_MAX_MISMATCH = 0.25  # of the jump


def remove_offsets(motion: Motion, fps: float) -> Motion:
    """Pair jumps that cancel, and remove the offset from the frames between them, preserving their motion."""
    if len(motion.root) < 12:
        return motion
    velocities = compute_velocities(motion)[:, :-1]
    before, during, after = velocities[:-2], velocities[1:-1], velocities[2:]
    magnitudes = (during - 0.5 * (before + after)).norm(dim=-1)
    is_jump = (magnitudes > _MIN_ANGLE) & (magnitudes > _ISOLATION_RATIO * (after - before).norm(dim=-1))
    is_jump &= before.norm(dim=-1).minimum(after.norm(dim=-1)) > 1e-5  # the end of a freeze, or a stepped key
    # An impact shakes the frames around it too. A jump raises three sizes, and one more jump nearby is allowed.
    frames, joints = is_jump.nonzero().T
    nearby = magnitudes[
        (frames[:, None] + torch.arange(-_NEIGHBOUR_RADIUS, _NEIGHBOUR_RADIUS + 1)).clamp(0, len(magnitudes) - 1),
        joints[:, None],
    ]
    is_jump[frames, joints] = magnitudes[frames, joints] > _NOISE_RATIO * nearby.sort(1).values[:, -7]
    rotations = motion.rotations.clone()
    for joint in (is_jump.sum(0) > 1).nonzero()[:, 0].tolist():
        frames = is_jump[:, joint].nonzero()[:, 0] + 2
        world = replace(motion, rotations=rotations).windows(frames[:, None] + torch.arange(-2, 2)).world()[0]
        world_magnitudes = so3.angle(_measure_jumps(world), torch.eye(3))
        jumps = _measure_jumps(rotations[frames[:, None] + torch.arange(-2, 2), joint])
        # A joint that only compensates for its parent's jump is correct. So is a child that compensates for this one.
        magnitudes = so3.angle(jumps, torch.eye(3))
        moves = world_magnitudes > _MIN_WORLD_FRACTION * magnitudes[:, None]
        for first, last in _pair_jumps(jumps, frames.tolist(), fps):
            if moves[[first, last], joint].all():
                inside = rotations[frames[first] : frames[last]]
                offset = so3.slerp(jumps[first], jumps[last].T, torch.linspace(0, 1, len(inside))[:, None])
                inside[:, joint] @= offset.mT
                for child, parent in enumerate(body.PARENTS):
                    if parent == joint and not moves[[first, last], child].any():
                        inside[:, child] = offset @ inside[:, child]
    return replace(motion, rotations=rotations)


def _pair_jumps(jumps: Tensor, frames: list[int], fps: float) -> list[tuple[int, int]]:
    """Return the indices of jumps (count, 3, 3) that undo each other, nearest first."""
    magnitudes, candidates = so3.angle(jumps, torch.eye(3)), []
    for distance in range(1, min(6, len(frames))):
        mismatches = so3.angle(jumps[:-distance], jumps[distance:].mT) / magnitudes[:-distance].clamp(max=_LARGE_ANGLE)
        for first in (mismatches < _MAX_MISMATCH).nonzero()[:, 0].tolist():
            candidates.append((frames[first + distance] - frames[first], first, first + distance))
    pairs, used = [], set[int]()
    for length, first, last in sorted(candidates):
        if used.isdisjoint((first, last)):
            used |= {first, last}
            if (
                _MIN_FRAMES
                <= length
                <= fps * (_MAX_SECONDS if magnitudes[first] < _LARGE_ANGLE else _MAX_LARGE_SECONDS)
            ):
                pairs.append((first, last))
    return pairs


def _measure_jumps(rotations: Tensor) -> Tensor:
    """For (jumps, 4, ..., 3, 3), return the factor on the right by which frame 2 differs from what the rest predict."""
    first, second, third, fourth = rotations.unbind(1)
    return (so3.slerp(second @ first.mT, fourth @ third.mT, 0.5) @ second).mT @ third
