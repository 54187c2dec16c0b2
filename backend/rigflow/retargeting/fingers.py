"""The transfer of finger poses, through the canonical hand."""

import torch
from torch import Tensor

from rigflow.mapping.binding import Binding
from rigflow.mapping.hand_binding import HandBinding
from rigflow.mapping.hand_conversion import find_animated_joints, from_hand, to_hand
from rigflow.motion import body, hand
from rigflow.motion.clip import Clip

MIN_PALM_KNUCKLES = 3  # fewer do not show the plane of the palm
_KNUCKLES = [chain[0] for chain in hand.CHAINS]


def transfer_fingers(source: Clip, source_binding: Binding, target: Clip, target_binding: Binding) -> Clip:
    """Return `target` with the finger poses of `source`. Both clips have the same frames."""
    for source_hand in source_binding.hands:
        for target_hand in (each for each in target_binding.hands if each.side == source_hand.side):
            poses, is_posed = to_hand(source, source_hand), torch.zeros(hand.COUNT, dtype=torch.bool)
            is_animated = find_animated_joints(source_hand, source_binding.rig)
            for chain, digit in zip(hand.CHAINS, _choose_digits(source_hand.present, is_animated), strict=True):
                if digit is not None:
                    poses[:, chain], is_posed[chain] = poses[:, hand.CHAINS[digit]], True
            if min(len(list_knuckles(each)) for each in (source_hand, target_hand)) < MIN_PALM_KNUCKLES:
                # Such a palm's frame is a guess, so the fingers keep their directions in the world instead.
                palms = _measure_palm(source_binding, source_hand), _measure_palm(target_binding, target_hand)
                poses[:, 0] = palms[1].T @ palms[0]
                poses[:, 0] = hand.mirror_to_side(poses, target_hand.side)[:, 0]
                poses[:, _KNUCKLES] = poses[:, :1] @ poses[:, _KNUCKLES]
            for joint, parent in enumerate(hand.PARENTS):
                if parent > 0 and not target_hand.present[parent]:  # as in a thumb of two bones
                    poses[:, joint] = poses[:, parent] @ poses[:, joint]
            target = from_hand(target, target_hand, poses, is_posed)
    return target


def list_knuckles(binding: HandBinding) -> list[int]:
    """Return the first bone of each finger but the thumb."""
    return [binding.bones[joint] for joint in _KNUCKLES[1:] if binding.bones[joint] >= 0]


def _measure_palm(binding: Binding, hand_binding: HandBinding) -> Tensor:
    """Return the palm's rotation relative to the frame of the body's hand joint."""
    return binding.calibration.frames[body.ARMS[hand_binding.side][2]].T @ hand_binding.frames[0]


def _choose_digits(present: Tensor, is_animated: Tensor) -> list[int | None]:
    """Return the source finger for each finger: itself, or else the nearest that moves, as a mitten does, or None.

    One bone that never moves is a placeholder, as optical captures have.
    """
    digits = range(len(hand.CHAINS))
    moving = [digit for digit in digits if is_animated[hand.CHAINS[digit]].any()]
    return [
        digit
        if digit in moving or present[hand.CHAINS[digit]].sum() > 1
        else min((other for other in moving if other and digit), key=lambda other: abs(other - digit), default=None)
        for digit in digits
    ]
