"""Lift the joints that are below the floor at height 0, by bending their limbs."""

from dataclasses import replace

import torch
from torch import Tensor

from rigflow.denoising.analysis.floor import compute_envelope
from rigflow.denoising.resampling import compute_stride
from rigflow.geometry import series
from rigflow.mapping.rig_pose import Pose
from rigflow.mapping.soles import SOLE_JOINTS, Soles
from rigflow.motion import body
from rigflow.motion.canonical import PARTS
from rigflow.progress import Progress
from rigflow.solve.take_solver import CorrectionPrior, solve_take
from rigflow.solve.terms.position import PositionTerm, make_floor_term
from rigflow.solve.terms.world import Points, PointTerm

_HEAD_CLEARANCE, _SOLE_TOLERANCE, _TOLERANCE = 0.04, 0.005, 0.001  # metres
_MARGIN_SECONDS, _EASE_SECONDS, _LIFT_SECONDS = 0.25, 0.05, 0.04
_JOINT_STD, _ROOT_STD, _TARGET_STD = 0.2, 0.012, 0.002  # radians, metres and metres
_HOLD_WEIGHT = 0.01  # of a limb's end's position, relative to a lifted joint's height
_ENDS = [*body.FEET, *(arm[2] for arm in body.ARMS)]


def resolve_penetration(pose: Pose, soles: Soles, is_animated: Tensor, fps: float, progress: Progress) -> Pose:
    """Return the take `pose` with no joint below the floor, nor any sole if those are measured.

    Only joints that are true in `is_animated` (joints,) rotate, and only on frames near a penetration.
    """
    depths, margin = _measure_depths(pose, soles), max(round(_MARGIN_SECONDS * fps), 2)
    correction = torch.zeros(len(depths), 3 * PARTS)
    for span in series.find_spans(depths.amax(1) > _TOLERANCE, max_gap=2 * margin):
        progress(span.start / len(depths), "Lifting joints out of the floor")
        frames = slice(max(span.start - margin, 0), span.stop + margin)
        lifts = compute_envelope(depths[frames], _LIFT_SECONDS * fps)
        stride = compute_stride(fps, len(lifts))
        steps = _solve_range(pose[frames][::stride], lifts[::stride], is_animated, fps / stride)
        correction[frames] = steps if stride == 1 else series.interpolate(steps, torch.arange(len(lifts)) / stride)
    if not correction.any():
        return pose
    pose = pose.apply_step(correction)
    remainder = _measure_depths(pose, soles).amax(1, keepdim=True)
    root = pose.root.clone()
    root[:, 1:2] += compute_envelope((remainder - _TOLERANCE).relu(), _LIFT_SECONDS * fps)
    return replace(pose, root=root)


def _measure_depths(pose: Pose, soles: Soles) -> Tensor:
    """Return (frames, joints): how far each joint must rise."""
    rotations, positions = pose.world
    depths = -positions[..., 1]
    depths[:, body.NAMES.index("Head")] += _HEAD_CLEARANCE
    if soles.is_measured:
        sole_depths = -soles.compute_positions(rotations, positions)[..., 1] - _SOLE_TOLERANCE
        for joint, values in zip(SOLE_JOINTS, sole_depths.T, strict=True):
            depths[:, joint] = depths[:, joint].maximum(values)
    return depths.relu()


def _solve_range(pose: Pose, lifts: Tensor, is_animated: Tensor, fps: float) -> Tensor:
    """Return the correction that raises each joint by its `lifts` (frames, joints), and holds the other limbs' ends."""
    is_lifted, std = lifts.any(0), torch.zeros(PARTS, 3)
    joints = set(is_lifted.nonzero()[:, 0].tolist())
    moves_root = not joints <= {*_ENDS, *(limb[1] for limb in body.LIMBS)}
    for (upper, lower, end), hinge, toes in zip(
        body.LIMBS, body.HINGES, [[], [], *([toe] for toe in body.TOES)], strict=True
    ):
        if is_lifted[[lower, end, *toes]].any() or (moves_root and toes):
            std[upper], std[lower], std[end] = _JOINT_STD, _JOINT_STD * hinge.abs(), 2 * _JOINT_STD * len(toes)
            joints |= {lower, end, *toes}
    std[:-1] *= is_animated[:, None]
    std[-1, 1] = _ROOT_STD if moves_root or not std.any() else 0
    tracked = sorted(joints)
    target = pose.world[1][:, tracked] + lifts[:, tracked, None] * torch.tensor([0.0, 1, 0])
    is_end = torch.tensor([joint in _ENDS for joint in tracked])
    terms = [
        PointTerm(Points(tracked), PositionTerm(_HOLD_WEIGHT * is_end.float(), _TARGET_STD, target)),
        PointTerm(
            Points(tracked),
            PositionTerm((lifts[:, tracked] / _TOLERANCE).clamp(max=1), _TARGET_STD, target[..., 1:2], axes=(1, 2)),
        ),
        PointTerm(Points(tracked), make_floor_term(_TOLERANCE, 4, _TARGET_STD)),
    ]
    time_constant = torch.tensor(_EASE_SECONDS * fps * (len(lifts) > 2))
    return solve_take(pose, terms, CorrectionPrior(std, time_constant), iterations=2 + 4 * int(lifts.max() > 0.03))
