"""The unknowns of an edit: which coordinates may change, their priors beside the flow, and their initial value."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rigflow.editing.motion_edits.edits import Edit, JointEdit
from rigflow.editing.motion_edits.goals import Goals
from rigflow.geometry import so3
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body
from rigflow.motion.canonical import PARTS
from rigflow.solve.take_solver import CorrectionPrior

_LOWERS = [limb[1] for limb in body.LIMBS]
_INITIAL_FLEXION, _MIN_COMPRESSION_METRES = 0.5, 0.01
# Radians, and metres for the root. The trunk yields little to a hand's target, and more to one that no limb can meet.
_TRUNK = [0, *body.CHAINS[0], body.COUNT]
_TRUNK_DRIVEN = [0, *body.CHAINS[0], *body.CLAVICLES, *(limb[0] for limb in body.LIMBS), *_LOWERS[2:]]
_STDS, _EXACT_STDS = torch.full((PARTS, 1), 1.0), torch.full((PARTS, 1), 0.05)
_STDS[_TRUNK], _STDS[body.CLAVICLES], _STDS[-1] = 0.025, 0.1, 0.008
_EXACT_STDS[_TRUNK + body.CLAVICLES], _EXACT_STDS[-1] = 0.01, 0.004
_TRUNK_TARGET_FACTOR, _ROOT_TARGET_STD = 4, 0.1
_REACH_METRES, _REACH_GAINS = 0.25, torch.tensor([[2.0, 0.5, 0], [0.3, 2, 0.3]])  # for the hips' rotation, and the root
_EASE_SECONDS, _EASE_FRACTION = 0.45, 0.45  # the time constant, and its limit as a fraction of the time to ease in
_LEG_SECONDS, _ARM_SECONDS = 0.1, 0.17
_EXACT_SECONDS = torch.full((PARTS, 1), 0.06)
_EXACT_SECONDS[_TRUNK] = 0.13


def select_unknowns(goals: Goals, edits: Sequence[Edit], is_movable: Tensor) -> Tensor:
    """Return the mask (frames, step) of the coordinates that may change. `is_movable` is (PARTS,).

    An arm with no target and no contact keeps its rotations: the prior correlates the arms, but the user means one.
    """
    is_free = torch.zeros(len(goals.positions), PARTS, 3, dtype=torch.bool)
    for edit in edits:
        frames, joint = slice(edit.frames.start, edit.frames.stop), edit.joint if isinstance(edit, JointEdit) else -1
        parts = [0, body.COUNT, *body.LEGS[0], *body.LEGS[1], *(body.CHAINS[0] if joint >= 0 else ())]
        for chain in body.CHAINS[1:3]:
            if joint in chain or goals.is_planted[frames, chain].any():
                parts += chain[:-1]
        is_free[frames, parts] = True
        is_free[frames, :-1] |= (goals.is_planted | goals.is_target)[frames, :, 1].any(0)[:, None]
    is_free[:, _LOWERS] &= body.HINGES != 0
    return (is_free & is_movable[:, None]).flatten(1)


def compute_ease_seconds(edits: Sequence[JointEdit], frame_count: int, fps: float) -> float:
    """Return the time constant with which `edits` fade in and out, in a take of `frame_count` frames."""
    margins = [int(edit.indices[0]) - edit.frames.start + 1 for edit in edits if edit.frames.start > 0]
    margins += [edit.frames.stop - int(edit.indices[-1]) for edit in edits if edit.frames.stop < frame_count]
    return min([_EASE_SECONDS, *(_EASE_FRACTION * margin / fps for margin in margins)])


def make_smooth_prior(goals: Goals, is_free: Tensor, ease_seconds: float, fps: float) -> CorrectionPrior:
    """The limbs may change as fast as they move, so that the change of a hand's or a foot's path can be smooth."""
    stds, is_edited = _STDS.repeat(1, 3), goals.is_target.any(2).any(0)
    if is_edited[_TRUNK_DRIVEN].any():
        stds[_TRUNK] *= _TRUNK_TARGET_FACTOR
    else:
        # A target beyond a limb's length takes a crouch or a lunge.
        stds[[0, -1]] *= 1 + _REACH_GAINS * (goals.measure_overreach().max() / _REACH_METRES).clamp(max=1)
    if is_edited[0]:
        stds[-1] = _ROOT_TARGET_STD
    seconds = torch.full((PARTS, 1), ease_seconds)
    seconds[body.LOWER_BODY], seconds[body.ARMS[0] + body.ARMS[1]] = _LEG_SECONDS, _ARM_SECONDS
    return CorrectionPrior(stds * is_free.any(0).view(PARTS, 3), seconds.clamp(max=ease_seconds) * fps)


def make_exact_prior(is_free: Tensor, fps: float) -> CorrectionPrior:
    return CorrectionPrior(_EXACT_STDS * is_free.any(0).view(PARTS, 3), _EXACT_SECONDS * fps)


def make_initial_correction(pose: Pose, goals: Goals) -> Tensor:
    """Return (frames, step). A straight limb could buckle either way, so one that must shorten starts bent."""
    correction, positions = torch.zeros(len(pose.root), PARTS, 3), pose.world[1]
    for (upper, lower, end), hinge in zip(body.LIMBS, body.HINGES, strict=True):
        vectors = positions[:, end] - positions[:, upper]
        is_compressed = vectors.norm(dim=1) - (vectors + goals.offsets[:, end]).norm(dim=1) > _MIN_COMPRESSION_METRES
        if end in body.FEET:
            is_compressed |= (goals.offsets[..., 1] < -_MIN_COMPRESSION_METRES).any(1)
        if is_compressed.any():
            flexion = so3.twist(pose.rotations[:, lower], hinge)
            bend = (_INITIAL_FLEXION - flexion).clamp(0, 2 * _INITIAL_FLEXION) * (flexion > -torch.pi / 2)
            correction[:, lower] = bend[:, None] * hinge
            correction[:, upper] = -0.5 * correction[:, lower]
    return correction.flatten(1)
