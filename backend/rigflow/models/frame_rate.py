"""A small network that estimates a take's frame rate from the speed of human movement."""

from torch import Tensor, nn

from rigflow.models.devices import autocast_layers
from rigflow.models.features import PART_FEATURES, compute_part_features
from rigflow.models.layers import TimeBlock, make_zero_linear
from rigflow.motion.canonical import PARTS, Motion

_WIDTH = 96


class RateModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        blocks = [TimeBlock(_WIDTH, dilation) for dilation in (1, 2, 4, 8, 16)]
        self.layers = nn.Sequential(nn.Linear(PARTS * PART_FEATURES, _WIDTH), *blocks, nn.LayerNorm(_WIDTH))
        self.output = make_zero_linear(_WIDTH, 3)

    def forward(self, windows: Motion, missing: Tensor) -> tuple[Tensor, Tensor]:
        """Return each window's estimated log frame rate, and the standard deviation of that estimate."""
        features = compute_part_features(windows, windows.world()[0], missing).flatten(2)
        with autocast_layers(features.device):
            outputs = self.output(self.layers(features))
        log_rate, log_std, weight_logit = outputs.float().unbind(-1)  # static frames should get little weight
        return 3.8 + (weight_logit.softmax(1) * log_rate).sum(1), (weight_logit.softmax(1) * log_std).sum(
            1
        ).exp() * 0.4 + 0.05
