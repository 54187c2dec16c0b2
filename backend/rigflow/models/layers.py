"""Layers for temporal networks."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu


def make_zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """Return a zero-initialised layer, so that an untrained network's residual branches are the identity."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def pad_to_shape(values: Tensor, shape: torch.Size) -> Tensor:
    """Append zeros along each axis that is shorter than in `shape`."""
    sizes = zip(shape[::-1], values.shape[::-1], strict=True)
    return pad(values, [count for expected, actual in sizes for count in (0, max(expected - actual, 0))])


class TimeBlock(nn.Module):
    """A residual block on (batch, frames, channels): a temporal convolution with 3 taps, `dilation` frames apart."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = nn.LayerNorm(width)
        self.look = nn.Linear(3 * width, width)
        self.mix = make_zero_linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        # At these widths one matrix product is twice as quick on a CPU as the same convolution.
        normalised = self.norm(x)
        padded, span = pad(normalised, (0, 0, self.dilation, self.dilation)), 2 * self.dilation
        return x + self.mix(silu(self.look(torch.cat([padded[:, :-span], normalised, padded[:, span:]], -1))))


class PartBlock(nn.Module):
    """A narrow residual block along time on (batch, frames, parts, channels), with one set of weights for all parts."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.look = nn.Linear(3 * width, width)  # kept as a matrix, which is what the optimiser works on
        self.mix = make_zero_linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.look.weight.unflatten(1, (3, 1, -1)).permute(0, 3, 1, 2)
        convolved = torch.conv2d(
            x.permute(0, 3, 1, 2), kernel, self.look.bias, 1, (self.dilation, 0), (self.dilation, 1)
        )
        return self.mix(convolved.relu_().permute(0, 2, 3, 1)).add_(
            x
        )  # in place: these are the largest tensors of a job


class BodyBlock(nn.Module):
    """A residual block on (batch, frames, parts, channels) that mixes all parts within each frame."""

    def __init__(self, parts: int, width: int, hidden: int) -> None:
        super().__init__()
        self.gather = nn.Linear(parts * width, hidden)
        self.scatter = make_zero_linear(hidden, parts * width)

    def forward(self, x: Tensor) -> Tensor:
        return self.scatter(silu(self.gather(x.flatten(2)))).add_(x.flatten(2)).view(x.shape)


class PoolBlock(nn.Module):
    """A residual block on (batch, frames, parts, channels) that adds statistics of the whole window to every frame."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gather = nn.Linear(2 * width, 4 * width)
        self.scatter = make_zero_linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        per_part = x.relu().mean(1, keepdim=True)
        pooled = torch.cat([per_part, per_part.mean(2, keepdim=True).expand_as(per_part)], -1)
        return x + self.scatter(silu(self.gather(pooled)))
