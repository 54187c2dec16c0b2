"""FMPose3D: a flow to the 3D points of one frame, conditioned on their 2D positions in an image or in a window.

As in the motion prior, the costly encoder runs once and predicts the flow's source: a mean and a standard deviation.
The velocity field has a token for each point, and graph convolution in parallel with attention.

Everything is in the axes of a camera that looks at the body: X right, Y up, Z towards the camera.
"""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad, scaled_dot_product_attention, silu

from rigflow.flows.flow import Flow, compute_independent_velocity
from rigflow.geometry import so3
from rigflow.geometry.manifolds import FLAT
from rigflow.models.devices import autocast_layers
from rigflow.models.gaussian import Gaussian
from rigflow.models.layers import make_zero_linear
from rigflow.models.point_estimate import PointEstimate
from rigflow.models.temporal_lifter import TemporalNetwork, smooth_windows
from rigflow.motion.quadruped import QUADRUPED
from rigflow.motion.skeleton_template import HUMAN, SkeletonTemplate

_TOKEN_WIDTH, _HEADS, _CONTEXT_WIDTH = 32, 2, 6
_NON_CORE_WEIGHT = 0.05  # of the other points in the normalisation, which then hardly differs between detectors


class Lifter(nn.Module):
    template: ClassVar[SkeletonTemplate]
    width: ClassVar[int]
    depth: ClassVar[int]

    def __init__(self) -> None:
        super().__init__()
        count, self.core = len(self.template.points), self.template.index(*self.template.core)
        self.pairs = torch.combinations(torch.tensor(self.core)).T.tolist()
        blocks = [GatedBlock(self.width) for _ in range(self.depth)]
        self.reader = nn.Sequential(nn.Linear(7 * count + len(self.pairs[0]), self.width), *blocks)
        self.output = make_zero_linear(self.width, 7 * count + 3)

        self.context = nn.Linear(self.width, count * _CONTEXT_WIDTH)
        self.token_input = nn.Linear(_CONTEXT_WIDTH + 15, _TOKEN_WIDTH)
        self.token_identity = nn.Parameter(torch.zeros(count * _TOKEN_WIDTH))
        self.token_blocks = nn.Sequential(*(GraphBlock(self.template) for _ in range(2)))
        self.token_output = make_zero_linear(_TOKEN_WIDTH, 3)
        self.gaussian = Gaussian(len(self.template.joints))  # for fitting rotations to points

    def estimate(self, positions: Tensor, confidence: Tensor) -> PointEstimate:
        """Encode `positions` (batch, points, 2) at any scale and origin, Y up. Missing points have `confidence` 0."""
        valid_mask = (confidence > 0).to(positions)[..., None]
        weight = valid_mask * torch.full_like(valid_mask[0], _NON_CORE_WEIGHT).index_fill(
            0, positions.new_tensor(self.core).long(), 1
        )
        weight = weight / (weight.sum(1, keepdim=True) + 1e-9)
        positions = (positions - (weight * positions).sum(1, keepdim=True)) * valid_mask
        positions = positions / ((weight * positions.square()).sum((1, 2), keepdim=True).sqrt() + 1e-9)

        def compute_offsets(first: list[int] | slice, second: list[int]) -> Tensor:
            return (positions[:, first] - positions[:, second]) * valid_mask[:, first] * valid_mask[:, second]

        features = torch.cat([positions, 1 - valid_mask, (1 - confidence[..., None]) * valid_mask], 2)
        bones = 2 * compute_offsets(slice(None), self.template.links)
        lengths = torch.cat([2 * so3.length(bones) - 1, so3.length(compute_offsets(*self.pairs)) - 1], 1)
        with autocast_layers(positions.device):
            hidden = self.reader(torch.cat([features.flatten(1), bones.flatten(1), lengths], 1))
            heads = self.output(hidden).float()
        mean, std, gain = heads[:, 3:].unflatten(1, (-1, 7)).split([3, 3, 1], 2)
        mean = 0.2 * mean + pad(0.3 * (1 + 0.5 * gain) * positions, (0, 1))
        up = so3.unit(0.5 * heads[:, :3] + heads.new_tensor([0, 1, 0]))
        return PointEstimate(self.centre_points(mean), (std - 3).clamp(-6, 1).exp(), up, features, hidden)

    @property
    def is_temporal(self) -> bool:
        """Whether the lifter has a trained temporal network."""
        return False

    def centre_points(self, points: Tensor) -> Tensor:
        return points - points[..., self.core, :].mean(-2, keepdim=True)

    def flow(self, estimate: PointEstimate, rows: slice | Tensor = slice(None)) -> Flow:
        mean, std = estimate.mean[rows].detach(), estimate.std[rows].detach()
        with autocast_layers(mean.device):
            context = self.context(estimate.hidden[rows].detach()).unflatten(1, (-1, _CONTEXT_WIDTH))
        conditioning = torch.cat([context.float(), estimate.features[rows], 3 * mean, std.log() + 3.5], 2)
        return Flow(FLAT, mean, std, partial(self._velocity, mean, std, conditioning))

    def _velocity(self, mean: Tensor, std: Tensor, conditioning: Tensor, x: Tensor, t: Tensor) -> Tensor:
        analytic, deviation, time = compute_independent_velocity((x - mean) / std, t[:, None, None])
        with autocast_layers(x.device):
            tokens = self.token_input(torch.cat([conditioning, deviation, time.expand(*deviation.shape[:2], -1)], 2))
            residual = self.token_output(self.token_blocks(tokens + self.token_identity.view(-1, _TOKEN_WIDTH)))
        return std * (analytic + residual.float())


class HumanLifter(Lifter):
    template, width, depth = HUMAN, 256, 10

    def __init__(self) -> None:
        super().__init__()
        self.temporal = TemporalNetwork(self.template, self.width)
        self.register_load_state_dict_pre_hook(_add_untrained_temporal_network)

    @property
    def is_temporal(self) -> bool:
        return bool(self.temporal.output.weight.any())

    def estimate_windows(self, rays: Tensor, confidence: Tensor, stride: int = 1) -> PointEstimate:
        """Encode `rays` (windows, frames, points, 2) at about 30 fps, with a row for every `stride`-th frame."""
        windows = smooth_windows(rays, confidence, stride)
        with torch.no_grad():
            estimate = self.estimate(windows.positions.flatten(0, 1), windows.confidence.flatten(0, 1))
        return self.temporal(estimate, windows, stride)


def _add_untrained_temporal_network(lifter: HumanLifter, tensors: dict[str, Tensor], *_: Any) -> None:
    """Weights from RigFlow 0.2 and earlier have no temporal network."""
    if not any(name.startswith("temporal.") for name in tensors):
        tensors.update(lifter.temporal.state_dict(prefix="temporal."))


class QuadrupedLifter(Lifter):
    template, width, depth = QUADRUPED, 192, 4


class GatedBlock(nn.Module):
    """A gated residual block (SwiGLU). Rotating a body and masking a point both need multiplicative interactions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.both, self.mix = (
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            make_zero_linear(width, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.both(self.norm(x)).chunk(2, -1)
        return x + self.mix(silu(gate) * value)


class GraphBlock(nn.Module):
    """A block on (batch, points, channels): graph convolution in parallel with attention, then an MLP on both."""

    edges: Tensor  # (points, 4 * points): from each point itself, and along inward, outward and mirror edges

    def __init__(self, template: SkeletonTemplate) -> None:
        super().__init__()
        count, width = len(template.points), _TOKEN_WIDTH
        inward, mirror = (
            one_hot(torch.tensor(targets), count).float() for targets in (template.links, template.mirror)
        )
        edges = torch.stack([torch.eye(count), inward, inward.T / inward.sum(0)[:, None].clamp(min=1), mirror], 2)
        self.register_buffer("edges", edges.flatten(1), persistent=False)
        self.norm, self.graph, self.attend = (
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.Linear(width, 3 * width),
        )
        self.join, self.mix = nn.Linear(3 * width, 2 * width), make_zero_linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        normalised = self.norm(x)
        convolved = self.edges @ self.graph(normalised).view(len(x), -1, _TOKEN_WIDTH)
        query, key, value = self.attend(normalised).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return x + self.mix(silu(self.join(torch.cat([normalised, silu(convolved), attended], 2))))
