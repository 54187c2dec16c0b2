"""The Gaussian priors of a hand's fit, and the candidate poses that initialise it. Both follow from its anatomy."""

from functools import cache

import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.models.gaussian import Gaussian
from rigflow.motion import hand
from rigflow.motion.hand_limits import NORMAL_RANGE

_WINDOW_COUNT, _WINDOW_FRAMES, _BLUR_FRAMES = 200, 24, 4
_HAND_STD, _FINGER_STD, _JOINT_STD = 0.17, 0.17, 0.1  # of the shared and own flexion, as fractions of a joint's range
_OTHER_STD, _MEAN_FLEXION, _WRIST_STD = 0.25, 0.4, 0.4  # of lateral bend and twist; the wrist's is in radians
_CURLS = (0.15, 0.45, 0.85)  # fractions of the range of flexion
_WRIST_STDS = (1.2, 0.7, 0.5)  # radians of twist, deviation and flexion


@cache
def make_hand_gaussian() -> Gaussian:
    """Return priors under which the joints of a finger flex together, and the fingers partly so."""
    generator = torch.Generator().manual_seed(0)

    def draw_process(*shape: int) -> Tensor:
        values = series.blur(torch.randn(_WINDOW_COUNT, _WINDOW_FRAMES, *shape, generator=generator), _BLUR_FRAMES)
        return values / values.std()

    fractions = 0.5 + _OTHER_STD * draw_process(hand.COUNT, 3)
    shared = _MEAN_FLEXION + _HAND_STD * draw_process(1, 1) + _FINGER_STD * draw_process(len(hand.FINGERS), 1)
    fractions[:, :, 1:, 0] = (shared + _JOINT_STD * draw_process(len(hand.FINGERS), 3)).flatten(2)
    poses = hand.from_angles(NORMAL_RANGE[..., 0].lerp(NORMAL_RANGE[..., 1], fractions))
    poses[:, :, 0] = so3.exp(_WRIST_STD * draw_process(3))
    gaussian = Gaussian(hand.COUNT)
    gaussian.fit_statistics(poses)
    return gaussian


@cache
def make_candidate_poses() -> tuple[Tensor, Tensor]:
    """Return a grid of poses (wrist rotations, curls, joints, 3, 3), and each wrist rotation's negative log prior."""
    angles = torch.cartesian_prod(torch.arange(-5, 7) * 30.0, torch.arange(-1, 2) * 30.0, torch.arange(-2, 3) * 35.0)
    twist, deviation, flexion = so3.exp(angles.deg2rad()[..., None] * torch.eye(3)).unbind(1)
    fractions = torch.full((len(_CURLS), hand.COUNT, 3), 0.5)
    fractions[..., 0] = torch.tensor(_CURLS)[:, None]
    poses = hand.from_angles(NORMAL_RANGE[..., 0].lerp(NORMAL_RANGE[..., 1], fractions)).repeat(len(angles), 1, 1, 1, 1)
    poses[:, :, 0] = (twist @ flexion @ deviation)[:, None]
    return poses, (angles.deg2rad() / torch.tensor(_WRIST_STDS)).square().sum(1) / 2
