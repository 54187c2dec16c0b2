"""The finger joints of SMPL-H and SMPL-X, as rotation vectors (frames, 90): the left hand's, then the right's."""

import numpy as np
import torch

from rigflow.motion import body, hand

COLUMN_COUNT = 90
_FINGERS = ("Index", "Middle", "Pinky", "Ring", "Thumb")  # in SMPL's order
_JOINTS = [joint for finger in _FINGERS for joint in hand.CHAINS[hand.FINGERS.index(finger)]]

NAMES = tuple(f"{side}_{hand.NAMES[joint][4:]}".lower() for side in body.SIDES for joint in _JOINTS)
PARENTS = tuple(
    body.COUNT + side * len(_JOINTS) + index - 1 if hand.PARENTS[joint] else body.ARMS[side][2]
    for side in range(2)
    for index, joint in enumerate(_JOINTS)
)
OFFSETS = torch.cat([hand.OFFSETS[_JOINTS], hand.OFFSETS[_JOINTS] * body.FLIP])

# By default the smplx package adds a relaxed hand to these parameters. This approximates it without the model's files.
_RELAXED = hand.HINGES * torch.tensor([0, 0.2, 0, 0.2, *[0.5, 0.7, 0.3] * 4])[:, None]
PACKAGE_MEAN: np.ndarray = torch.cat([_RELAXED[_JOINTS], -_RELAXED[_JOINTS] * body.FLIP]).flatten().numpy()
