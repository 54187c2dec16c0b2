"""Procedural hand poses and motion, which add the signs, grips and keyed timing that captures lack.

Values are the anatomical rotation vectors (..., 15, 3) of the finger joints.
"""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.motion import hand
from rigflow.motion.hand_limits import NORMAL_RANGE
from rigflow.training.random_tensors import to_float_tensor

# The flexion of a finger's first two joints in degrees: straight, fist, hook, flat, relaxed, round, and stretched back.
_SHAPES = np.array([[0, 2], [80, 95], [0, 85], [75, 5], [20, 28], [45, 55], [-18, 10]])
_SHAPE_PROBABILITIES = (0.27, 0.27, 0.07, 0.07, 0.13, 0.14, 0.05)
_SPREAD_DEGREES = np.array([16, 2, -10, -22])


def to_rotvecs(poses: Tensor) -> Tensor:
    return so3.log(hand.to_anatomical(poses)[..., 1:, :, :])


def draw_hand_poses(count: int, rng: np.random.Generator) -> Tensor:
    """Return poses in which each finger has a common shape, its neighbour's, or one between two shapes."""
    first, second = _SHAPES[rng.choice(len(_SHAPES), (2, count, 4), p=_SHAPE_PROBABILITIES)]
    flexion = first + (second - first) * (rng.random((count, 4, 1)) - 0.5).clip(0)
    coupling = rng.choice([0.35, 0.7, 1], (count, 1))
    for finger in range(1, 4):
        is_coupled = rng.random((count, 1)) < coupling
        flexion[:, finger] = np.where(is_coupled, flexion[:, finger - 1], flexion[:, finger])
    flexion += rng.normal(0, 4, flexion.shape) + rng.normal(0, 5, (count, 1, 2))
    degrees = rng.normal(0, 1.5, (count, 5, 3, 3))
    degrees[:, 1:, :2, 0] = flexion
    degrees[:, 1:, 2, 0] = flexion[..., 1] * rng.uniform(0.45, 1, (count, 1)) + rng.normal(0, 5, (count, 4))
    spread = _SPREAD_DEGREES * rng.triangular(-0.3, 0.1, 1.2, (count, 1)) + rng.normal(0, 4, (count, 4))
    degrees[:, 1:, 0, 1] = spread * np.cos(np.radians(flexion[..., 0])).clip(0.15)  # bent fingers cannot spread
    lower, upper = NORMAL_RANGE[hand.CHAINS[0]].rad2deg().numpy().transpose(2, 0, 1)
    fractions = rng.beta(2, 2, (count, 3, 3))
    fractions[..., 0] += 0.5 * (flexion[:, :2].mean((1, 2))[:, None] / 90 - 0.5) + rng.normal(0, 0.15, (count, 1))
    degrees[:, 0] = lower + (upper - lower) * fractions
    angles = torch.cat([torch.zeros(count, 1, 3), to_float_tensor(np.radians(degrees)).flatten(1, 2)], 1)
    return to_rotvecs(hand.from_angles(angles.clamp(*NORMAL_RANGE.unbind(-1))))


def draw_keyed_window(keys: Tensor, frame_count: int, rng: np.random.Generator) -> Tensor:
    """Return motion through the poses `keys`, with holds between transitions that ease, are linear, or snap."""
    keys = keys[:1].lerp(keys, rng.choice([1, rng.uniform(0.1, 1)]))
    durations = np.exp(rng.normal(rng.uniform(0.7, 2.8), 0.5, (len(keys) - 1, 1))).clip(1)
    holds = rng.exponential(rng.choice([2, 10, 40]), durations.shape) * (rng.random(durations.shape) < 0.7)
    starts = (durations + holds).cumsum(0) - durations - rng.uniform(0, 5)
    delays = np.arange(5).repeat(3) * rng.choice([0, 0, rng.normal(0, 0.2)]) * durations
    progress = ((np.arange(frame_count)[:, None, None] - starts - delays) / durations).clip(0, 1)
    if rng.random() < 0.75:
        progress = series.smoothstep(progress)
    return keys[0] + torch.einsum("tkj,kji->tji", to_float_tensor(progress), keys.diff(dim=0))


def draw_finger_movements(frame_count: int, rng: np.random.Generator) -> Tensor:
    """Return offsets with which the fingers move independently: drifting, or tapping as on a keyboard."""
    sigma = np.exp(rng.uniform(0.3, 2.3))
    signals = gaussian_filter1d(rng.normal(size=(frame_count, 5, 3)), sigma, axis=0) * (3.5 * sigma) ** 0.5
    if rng.random() < 0.3:
        phases = np.arange(frame_count)[:, None] * rng.uniform(0.2, 0.9) + np.arange(5) * rng.uniform(0, 2)
        signals[..., 0] = 1.5 * np.sin(phases) * np.tanh(signals[..., 0] + 1)
    directions = rng.normal(0, 0.04, (5, 3, 3, 3))  # for each finger and signal, a rotation vector of each joint
    directions[:, 0, :, 2] += rng.uniform(0.4, 1, (5, 3))
    directions[:, 1, :, 2] += [0.5, -0.3, -0.2]
    directions[:, 2, 0, 1] += 0.3
    offsets = np.einsum("tfs,fsji->tfji", signals, directions) * np.exp(rng.uniform(-4, -1.2))
    return to_float_tensor(offsets).flatten(1, 2)
