"""Random selection and application of faults for a batch of windows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import kinematics, so3
from rigflow.motion import body
from rigflow.motion.canonical import Motion, mirror_rotations
from rigflow.training.corruption import noise, outliers, stream
from rigflow.training.corruption.plan import ROOT, Fault, Plan, Sampling
from rigflow.training.random_tensors import to_float_tensor
from rigflow.training.variation import lock_joints

# Relative frequencies. A window's faults are planned in this order.
FAULT_WEIGHTS: dict[Fault, float] = {
    noise.add_tracker_noise: 24,
    noise.add_sensor_noise: 26,
    noise.add_point_noise: 9,
    noise.add_real_residuals: 7,
    noise.add_camera_shake: 3,
    noise.add_impact_ringing: 5,
    noise.add_root_drift: 28,
    outliers.add_pops: 14,
    outliers.add_flips: 6,
    outliers.add_offsets: 6,
    outliers.add_smeared_outliers: 3,
    outliers.add_solver_jumps: 6,
    outliers.add_pole_pops: 2,
    outliers.add_occlusion_bursts: 3,
    outliers.add_side_swaps: 2.5,
    outliers.add_rest_pose_resets: 2,
    outliers.add_root_jumps: 3,
    stream.add_clock_jitter: 4,
    stream.add_lost_frames: 9,
    stream.add_freezes: 24,
    stream.add_stalls: 5,
    stream.add_gaps: 13,
    stream.add_quantisation: 5,
    stream.add_deadband: 2,
    stream.add_saturation: 1,
}
_FAULT_COUNT_PROBABILITIES = (0.15, 0.43, 0.21, 0.13, 0.08)


@dataclass(frozen=True, eq=False)
class Corrupted:
    motion: Motion
    missing: Tensor  # (batch, frames, PARTS) bool, an input of the model
    outlier: Tensor  # (batch, frames, PARTS) bool, errors beyond noise: a label for the model


def corrupt_motion(
    clean: Motion,
    rng: np.random.Generator,
    faults: Sequence[Fault] | None = None,
    residuals: np.ndarray | None = None,
    weights: dict[Fault, float] = FAULT_WEIGHTS,
    constant_exclusion: float = 0.8,
) -> Corrupted:
    """Apply `faults` to every window, or by default 0 to 4 to each, drawn by their `weights`.

    `constant_exclusion` is the probability that a window's unanimated joints stay free of faults.
    """
    plans = [
        Plan(rotations.numpy(), positions.numpy(), residuals, rng)
        for rotations, positions in zip(*clean.world(), strict=True)
    ]
    for plan in plans:
        for fault in _draw_faults(weights, rng) if faults is None else faults:
            fault(plan)
    swapped, reset, bone_error, joint_error, missing, outlier = (
        torch.from_numpy(np.stack([getattr(plan, name) for plan in plans]))
        for name in ("swapped", "reset", "bone_error", "joint_error", "missing", "outlier")
    )
    # A tracker does not affect the joints that the rig lacks, nor usually those that it does not animate.
    is_constant = (clean.rotations - clean.rotations[:, :1]).flatten(-2).abs().amax(1).amax(-1) < 1e-5
    excluded = ~clean.present | (is_constant & torch.from_numpy(rng.random((len(plans), 1)) < constant_exclusion))
    for values in (joint_error, bone_error, outlier):
        values[:, :, :ROOT].transpose(1, 2)[excluded] = 0

    motion = replace(clean, rotations=clean.rotations.clone(), root=clean.root.clone())
    if swapped.any():
        motion.rotations[swapped[..., :ROOT]] = mirror_rotations(clean.rotations)[swapped[..., :ROOT]]
    motion.rotations[reset[..., :ROOT]] = torch.eye(3)
    _resample(motion, [plan.sensor_sampling for plan in plans])
    rows = bone_error.flatten(1).any(1)
    motion.rotations[rows] = kinematics.rotate_bones(
        motion.rotations[rows], so3.exp(bone_error[rows, :, :ROOT]), body.PARENTS
    )
    motion = motion.apply_tangent(joint_error)
    motion = replace(motion, rotations=lock_joints(motion.rotations, excluded, clean.rotations))
    _resample(motion, [plan.stream_sampling for plan in plans])
    for rotations, root, is_excluded, plan in zip(motion.rotations, motion.root, excluded, plans, strict=True):
        if plan.codecs:
            coded, root[:] = _apply_codecs(rotations, root, plan)
            rotations[:, ~is_excluded] = coded[:, ~is_excluded]
    return Corrupted(motion, missing, outlier)


def _draw_faults(weight_by_fault: dict[Fault, float], rng: np.random.Generator) -> list[Fault]:
    faults, weights = list(weight_by_fault), np.array(list(weight_by_fault.values()))
    count = rng.choice(len(_FAULT_COUNT_PROBABILITIES), p=_FAULT_COUNT_PROBABILITIES)
    return [faults[index] for index in sorted(rng.choice(len(faults), count, replace=False, p=weights / weights.sum()))]


def _resample(motion: Motion, samplings: list[Sampling]) -> None:
    """Resample each window in place."""
    joints = np.arange(body.COUNT)
    for rotations, root, sampling in zip(motion.rotations.numpy(), motion.root.numpy(), samplings, strict=True):
        if sampling.is_identity:
            continue
        before, after, weight = sampling.before, sampling.after, sampling.weight[..., None]
        root[:] = root[before[:, ROOT]] + weight[:, ROOT] * (root[after[:, ROOT]] - root[before[:, ROOT]])
        first, second = rotations[before[:, :ROOT], joints], rotations[after[:, :ROOT], joints]
        if (blended := weight[:, :ROOT, 0] > 0).any():
            arguments = first[blended], second[blended], weight[:, :ROOT][blended]
            first[blended] = so3.slerp(*map(torch.from_numpy, arguments)).numpy()
        rotations[:] = first


def _apply_codecs(rotations: Tensor, root: Tensor, plan: Plan) -> tuple[Tensor, Tensor]:
    """Pass one window through its codecs, in bone axes that need not be the canonical ones."""
    axes = so3.exp(to_float_tensor(plan.rng.normal(0, plan.rng.choice([0, 0.4]), (body.COUNT, 3))))
    values = torch.cat([so3.rotate(axes.mT, so3.log(rotations)), root[:, None]], 1).numpy()
    for codec in plan.codecs:
        values = codec(values)
    return so3.exp(so3.rotate(axes, to_float_tensor(values[:, :ROOT]))), to_float_tensor(values[:, ROOT])
