"""The in-betweener: a flow over the paths of the hips, feet, head and hands in a gap, given the frames around it.

The network predicts the flow's end point, and with it every joint's rotation and the contacts. At time 0 that is the
best estimate from the known frames alone.
"""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad, scaled_dot_product_attention, silu

from rigflow.models.gap_encoding import FEATURES, POINTS, VECTORS, GapEncoding
from rigflow.models.layers import make_zero_linear
from rigflow.motion import body

_HEAD_WIDTH = 32
_OUTPUTS = (3 * VECTORS, 2 * VECTORS, len(POINTS), len(body.FEET))
_NOISE_SECONDS, _NOISE_STD = 0.1, 1.5


class _AttentionBlock(nn.Module):
    """A transformer block whose positions are times in seconds, with a convolution over adjacent samples."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.projection, self.merge = nn.Linear(width, 3 * width), make_zero_linear(width, width)
        self.expand, self.contract = nn.Linear(width, 3 * width), make_zero_linear(3 * width, width)
        self.previous_gain, self.next_gain = (nn.Parameter(0.3 * torch.randn(width)) for _ in range(2))

    def forward(self, x: Tensor, cosines: Tensor, sines: Tensor, bias: Tensor) -> Tensor:
        heads = self.projection(self.attention_norm(x)).unflatten(2, (3, -1, _HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        query, key, value = heads.unbind()
        query, key = (part * cosines + part.roll(_HEAD_WIDTH // 2, -1) * sines for part in (query, key))
        x = x + self.merge(scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2))
        y = self.norm(x)
        y = y + self.previous_gain * pad(y, (0, 0, 1, -1)) + self.next_gain * pad(y, (0, 0, -1, 1))
        return x + self.contract(silu(self.expand(y)))


class Inbetweener(nn.Module):
    def __init__(self, width: int = 128, depth: int = 6) -> None:
        super().__init__()
        self.input, self.flow_input = nn.Linear(FEATURES, width), nn.Linear(3 * len(POINTS) + 3, width)
        self.blocks = nn.ModuleList(_AttentionBlock(width) for _ in range(depth))
        self.norm, self.output = nn.LayerNorm(width), make_zero_linear(width, sum(_OUTPUTS))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Build the network at the sizes of a state dict, and load it."""
        model = cls(len(tensors["input.bias"]), sum(name.endswith("merge.bias") for name in tensors))
        model.load_state_dict(tensors)
        return model

    def forward(self, gaps: GapEncoding, points: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Return the residuals (batch, samples, VECTORS, 3), and the logits that a foot joint is planted.

        `points` (batch, samples, POINTS, 3) are residuals at the flow's times `t` (batch,). A logit refers to the
        interval since the previous sample.
        """
        t = t[:, None, None].expand(-1, points.shape[1], 1)
        points = points * (gaps.scale > 0) * (t > 0)[..., None]  # at time 0 they are independent of the data
        x = self.input(gaps.features) + self.flow_input(torch.cat([points.flatten(2), 3 * t, t.sqrt(), t > 0], 2))

        rates = 24 * 0.72 ** torch.arange(_HEAD_WIDTH // 2, device=x.device)  # radians per second
        angles = gaps.times[:, None, :, None] * torch.cat([-rates, rates])
        decays = 4 * 0.4 ** torch.arange(x.shape[2] // _HEAD_WIDTH, device=x.device)  # per second, for each head
        bias = -decays[:, None, None] * (gaps.times[:, None, :, None] - gaps.times[:, None, None]).abs()
        positions = angles.cos(), angles.sin(), bias
        for block in self.blocks:
            x = block(x, *positions)

        direct, inertia_gains, point_gains, logits = self.output(self.norm(x)).split(_OUTPUTS, 2)
        inertia = ((0.5 + inertia_gains.unflatten(2, (2, VECTORS, 1))) * gaps.inertia).sum(2)
        copied = pad((t * point_gains)[..., None] * points, (0, 0, 0, VECTORS - len(POINTS)))
        return direct.unflatten(2, (VECTORS, 3)) + inertia + copied, 3 * logits


def make_source(times: Tensor, noise: Tensor) -> Tensor:
    """Return a draw from the flow's source, which is smooth in time, from white `noise` (batch, samples, POINTS, 3)."""
    kernel = (-0.5 * ((times[:, :, None] - times[:, None]) / _NOISE_SECONDS).square().clamp(max=60)).exp()
    return _NOISE_STD * (normalize(kernel, dim=2) @ noise.flatten(2)).view(noise.shape)
