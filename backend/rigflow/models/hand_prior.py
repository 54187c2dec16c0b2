"""The hand prior: the pose prior's flows and critic on a hand's 15 finger joints, and a network for their motion."""

from rigflow.models.hand_denoiser import HandDenoiser
from rigflow.models.pose_prior import PosePrior
from rigflow.motion.hand import HAND


class HandPrior(PosePrior):
    def __init__(self) -> None:
        super().__init__(HAND, widths=(160, 128, 96))
        self.denoiser = HandDenoiser()
