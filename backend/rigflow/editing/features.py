"""Descriptions of frames for matching, which do not depend on where the body is or which way it faces."""

import torch
from torch import Tensor

from rigflow.editing.placement import measure_headings
from rigflow.geometry import series, so3
from rigflow.geometry.heading import make_yaw_rotation
from rigflow.mapping.binding import Binding
from rigflow.mapping.hand_conversion import find_animated_joints, to_hand
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.clip import Clip

_VELOCITY_SECONDS = 0.12  # a difference in velocity counts as the distance that it covers in this time
_SMOOTHING_SECONDS = 0.025
_FOOT_WEIGHT = 2.0
_FINGER_METRES = 0.04  # the distance that a difference of one radian on every finger joint counts as


def compute_features(motion: Motion, fps: float) -> Tensor:
    """Return (frames, features). The distance between two rows is a weighted RMS over the joints, in metres."""
    positions = motion.positions
    local = torch.cat([positions - motion.root[:, None], _VELOCITY_SECONDS * compute_velocities(positions, fps)], 1)
    weights = torch.where(body.make_joint_mask(body.FEET), _FOOT_WEIGHT, 1.0)
    weights = (weights / weights.norm()).repeat(2)[:, None]
    return (weights * (local @ make_yaw_rotation(measure_headings(motion)))).flatten(1)


def compute_finger_features(clip: Clip, binding: Binding) -> Tensor:
    """Return (frames, features) to append to those of `compute_features`. A rig without moving fingers has none."""
    hands = [each for each in binding.hands if find_animated_joints(each, binding.rig).any()]
    features = [
        to_hand(clip, each)[:, each.present].flatten(1) / (4 * (each.present.sum() - 1)).sqrt() for each in hands
    ]
    return _FINGER_METRES * torch.cat([torch.zeros(len(clip), 0), *features], 1)


def compute_velocities(positions: Tensor, fps: float) -> Tensor:
    """Return the smoothed derivative of `positions` (frames, ...), per second."""
    if len(positions) < 3:
        return torch.zeros_like(positions)
    return series.gaussian_filter(torch.gradient(positions, dim=0, edge_order=2)[0] * fps, _SMOOTHING_SECONDS * fps)


def measure_accelerations(positions: Tensor, fps: float) -> Tensor:
    """Return the magnitudes (frames - 2, joints) of the accelerations of `positions`, in m/s^2."""
    return so3.length(positions.diff(2, 0) * fps**2)
