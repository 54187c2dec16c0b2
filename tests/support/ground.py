"""Known faults of a take's placement, on the canonical body."""

import math
from dataclasses import replace

import torch

from rigflow.geometry import so3


def tilt_motion(motion, degrees, heading=0.0):
    """Return `motion` rotated about the horizontal axis that is `heading` radians from X.

    `degrees` is a number, or (frames,).
    """
    axis = torch.tensor([math.cos(heading), 0, math.sin(heading)])
    rotation = so3.exp(torch.as_tensor(degrees).deg2rad().expand(len(motion.root))[:, None] * axis)
    rotations, steps = motion.rotations.clone(), so3.rotate(rotation[1:], motion.root.diff(dim=0))
    rotations[:, 0] = rotation @ rotations[:, 0]
    return replace(motion, rotations=rotations, root=torch.cat([motion.root[:1], steps]).cumsum(0))


def raise_motion(motion, metres):
    """`metres` is a number, or (frames,)."""
    return replace(motion, root=motion.root + torch.as_tensor(metres)[..., None] * torch.tensor([0, 1, 0]))


def pin_motion(motion, with_height=False):
    mask = torch.tensor([True, with_height, True])
    return replace(motion, root=torch.where(mask, motion.root[0], motion.root))
