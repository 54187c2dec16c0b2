"""The body's centre of mass, from its joint positions."""

import torch
from torch import Tensor

from rigflow.geometry.constants import get_constant
from rigflow.motion import body

GRAVITY = 9.81  # m/s^2

# For each segment: its two joints, its fraction of the body's mass, and where its centre lies from the first joint to
# the second. The limbs' figures are Dempster's; the trunk is split at Spine1, and a head's centre is beyond its joint.
_SEGMENTS = [
    ("Hips", "Spine1", 0.28, 0.35),
    ("Spine1", "Neck", 0.217, 0.5),
    ("Neck", "Head", 0.081, 1.5),
    *(
        (side + start, side + end, mass, position)
        for side in body.SIDES
        for start, end, mass, position in (
            ("Arm", "ForeArm", 0.028, 0.436),
            ("ForeArm", "Hand", 0.022, 0.682),
            ("UpLeg", "Leg", 0.1, 0.433),
            ("Leg", "Foot", 0.0465, 0.433),
            ("Foot", "ToeBase", 0.0145, 0.5),
        )
    ),
]


def _compute_joint_weights() -> tuple[float, ...]:
    weights = torch.zeros(body.COUNT, dtype=torch.float64)
    for start, end, mass, position in _SEGMENTS:
        weights[body.get_joint_indices(start, end)] += mass * torch.tensor([1 - position, position])
    return tuple((weights / weights.sum()).tolist())


_JOINT_WEIGHTS = _compute_joint_weights()


def compute_centre_of_mass(positions: Tensor) -> Tensor:
    """Return the centre of mass (..., 3) of the canonical joints' `positions` (..., joints, 3), in the same space."""
    return get_constant(_JOINT_WEIGHTS, positions) @ positions
