"""Keeps a limb on its captured path where a tracker only changed its roll.

Depth cameras derive a limb's roll from its bend, so a nearly straight limb spins while its joints move smoothly.
Smoothing the rotations there would swing the limb aside.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import kinematics, series, so3
from rigflow.motion import body
from rigflow.motion.canonical import Motion

_MIN_ROLL_STEP, _MAX_ACCELERATION_METRES = 0.8, 0.09  # radians per frame, and per frame squared at 30 fps
_RADIUS_SECONDS, _JUMP_SECONDS, _NOISE_SECONDS = 0.3, 0.1, 0.05
_DEAD_ZONE_METRES = 0.03


def restore_limb_directions(observed: Motion, cleaned: Motion, missing: Tensor, fps: float) -> Motion:
    """Around each step in a limb's roll that moves none of its joints, aim its bones at the observed joints."""
    uppers = [limb[0] for limb in body.LIMBS]
    is_step = so3.angle(observed.rotations[:-1, uppers], observed.rotations[1:, uppers]) > _MIN_ROLL_STEP
    if len(is_step) < 2 or not is_step.any():
        return cleaned
    (world, positions), observed_positions = cleaned.world(), observed.positions
    joints, observed_joints = (
        points[:, body.LIMBS] - points[:, uppers, None] for points in (positions, observed_positions)
    )
    accelerations = pad(observed_joints.diff(n=2, dim=0).norm(dim=-1).amax(-1), (0, 0, 1, 1))
    is_unreliable = (accelerations > _MAX_ACCELERATION_METRES) | missing[:, body.LIMBS].any(-1)
    is_roll = pad(is_step, (0, 0, 1, 0)) * (1 - _dilate(is_unreliable, _JUMP_SECONDS * fps))
    weights = _dilate(is_roll, _RADIUS_SECONDS * fps) * (1 - _dilate(is_unreliable, 1))
    if not weights.any():
        return cleaned
    deviations = series.gaussian_filter(weights[..., None, None] * (observed_joints - joints), _NOISE_SECONDS * fps)
    targets = joints + deviations * (1 - _DEAD_ZONE_METRES / so3.length(deviations)).clamp(min=0)[..., None]
    swings = so3.swing(joints.diff(dim=2), targets.diff(dim=2))
    bones = torch.tensor(body.LIMBS)[:, :2]
    deltas = torch.eye(3).repeat(*world.shape[:2], 1, 1)
    deltas[:, bones] = world[:, bones].mT @ swings @ world[:, bones]
    return replace(cleaned, rotations=kinematics.rotate_bones(cleaned.rotations, deltas, body.PARENTS))


def _dilate(mask: Tensor, frames: float) -> Tensor:
    return series.running_max(mask.float(), round(frames))
