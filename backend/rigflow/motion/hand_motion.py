"""A hand's motion as a `Motion`, so that the body's windows, resampling, analysis and faults apply to it.

Each finger is stored, in its anatomical axes, in one of the body's five chains of three joints. The other joints are
absent, and positions have no meaning.
"""

import torch
from torch import Tensor

from rigflow.geometry.constants import select_indices
from rigflow.motion import body
from rigflow.motion.canonical import PARTS, Motion

SLOTS = [*body.SPINE, *(joint for limb in body.LIMBS for joint in limb)]  # the body's joint for each finger joint


def pack_fingers(rotations: Tensor, present: Tensor) -> Motion:
    """`rotations` (..., frames, 15, 3, 3) are anatomical, and `present` is (..., 15). Neither has the wrist."""
    packed = torch.eye(3).repeat(*rotations.shape[:-3], body.COUNT, 1, 1)
    packed[..., SLOTS, :, :] = rotations
    offsets = body.OFFSETS.expand(*present.shape[:-1], -1, -1)
    return Motion(packed, torch.zeros(*rotations.shape[:-3], 3), offsets, pack_mask(present)[..., :-1])


def unpack_fingers(motion: Motion) -> Tensor:
    return select_indices(motion.rotations, SLOTS, -3)


def pack_mask(mask: Tensor) -> Tensor:
    """Return (..., PARTS) for a `mask` (..., 15) of finger joints."""
    packed = mask.new_zeros(*mask.shape[:-1], PARTS)
    packed[..., SLOTS] = mask
    return packed
