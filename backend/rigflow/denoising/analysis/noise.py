"""Noise level estimation for each part."""

import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.motion.canonical import Motion

_BLOCK_SECONDS = 2
_CHUNK_FRAMES = 20_000  # bounds the memory of temporary products
_WHITE_NOISE_GAIN = 70**0.5 * 1.54  # of a fourth difference, times the median length of a unit normal vector


def compute_velocities(motion: Motion) -> Tensor:
    """Return each part's step to the next frame as a tangent vector, (frames - 1, PARTS, 3)."""
    chunks = zip(motion.rotations[:-1].split(_CHUNK_FRAMES), motion.rotations[1:].split(_CHUNK_FRAMES), strict=True)
    rotation_steps = torch.cat([so3.vee(so3.multiply(before.mT, after)) for before, after in chunks])
    return torch.cat([rotation_steps, motion.root.diff(dim=0)[:, None]], 1)


def measure_noise(motion: Motion, fps: float) -> Tensor:
    """Return (frames, PARTS): the standard deviation for each axis of the white noise, in radians or metres.

    It is estimated from the highest frequencies, where movement has least energy. Medians reject pops and impacts.
    """
    frame_count = len(motion.root)
    if frame_count < 8:
        return torch.zeros(frame_count, motion.rotations.shape[1] + 1)
    levels = compute_velocities(motion).diff(n=3, dim=0).norm(dim=-1) / _WHITE_NOISE_GAIN
    return series.block_median(levels, round(_BLOCK_SECONDS * fps), frame_count)
