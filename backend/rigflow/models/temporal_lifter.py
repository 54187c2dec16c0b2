"""The lifter's temporal network, which corrects each frame's estimate from a window of keypoints.

Its taps are multiples of TAP_SPACING frames apart, and faster motion enters through local features of the tracks. So it
trains on every fourth frame, at a quarter of the cost, and runs on any divisor of that stride.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad, silu

from rigflow.geometry import series, so3
from rigflow.models.devices import autocast_layers
from rigflow.models.layers import make_zero_linear
from rigflow.models.point_estimate import PointEstimate
from rigflow.motion.skeleton_template import SkeletonTemplate

TAP_SPACING = 4  # frames, at about 30 fps
_WIDTH, _TAP_WIDTH, _DILATIONS = 192, 64, (1, 2, 4, 1, 2)
_CURVATURE_WEIGHTS = (3.0, 0.3)  # of the smoothing spline, and of a more flexible one that keeps fast motion
_MIN_SUPPORT = 0.3  # gaps of up to three frames are interpolated
_FEATURES_PER_POINT = 20


@dataclass(frozen=True, eq=False)
class SmoothedWindows:
    """Keypoints after a smoothing spline. Every tensor starts with (windows, frames, points)."""

    positions: Tensor
    confidence: Tensor  # zero in long gaps
    derivatives: Tensor  # (..., 6): the detail that the spline removed, the velocity and the acceleration
    noise: Tensor  # the local root mean square of the residuals
    support: Tensor  # the local fraction of frames on which the point is detected


def smooth_windows(positions: Tensor, confidence: Tensor, stride: int) -> SmoothedWindows:
    """Smooth `positions` (windows, frames, points, 2), and return every `stride`-th frame."""
    weight, valid_mask = confidence.mT.square() + 1e-7, (confidence > 0).to(positions)
    values = (positions * valid_mask[..., None]).transpose(1, 2)
    smooth, flexible = (
        series.smooth(values, weight, *(torch.full_like(weight[0, 0], k * c) for k in (0.003, 1))).transpose(1, 2)
        for c in _CURVATURE_WEIGHTS
    )
    previous, following = series.shift(smooth, -2), series.shift(smooth, 2)
    derivatives = torch.cat(
        [3 * (flexible - smooth), 0.4 * (following - previous), following + previous - 2 * smooth], 3
    )
    variance = series.blur((positions - flexible).square().sum(3) * valid_mask, 6) / (series.blur(valid_mask, 6) + 1e-3)
    support = series.blur(valid_mask, 1.5)
    confidence = (series.blur(confidence, 1.5) / (support + 1e-9)).clamp(max=1) * (support > _MIN_SUPPORT)
    return SmoothedWindows(*(part[:, ::stride] for part in (smooth, confidence, derivatives, variance.sqrt(), support)))


class TemporalNetwork(nn.Module):
    def __init__(self, template: SkeletonTemplate, hidden_width: int) -> None:
        super().__init__()
        self.template, self.core, count = template, template.index(*template.core), len(template.points)
        self.input = nn.Linear(hidden_width + _FEATURES_PER_POINT * count + 5, _WIDTH)
        self.blocks = nn.ModuleList(_TemporalBlock(dilation) for dilation in _DILATIONS)
        self.output = make_zero_linear(_WIDTH, 8 * count + 3)

    def forward(self, estimate: PointEstimate, windows: SmoothedWindows, stride: int) -> PointEstimate:
        """Correct `estimate`, which has a row for each frame of each of `windows`."""
        mean, std, up = estimate.mean.detach(), estimate.std.detach(), estimate.up.detach()
        shape, hidden = windows.positions.shape[:2], estimate.hidden.detach().float()
        rays, confidence, derivatives, noise, support = (part.flatten(0, 1) for part in vars(windows).values())
        valid_mask = (confidence > 0).to(rays)[..., None]
        residual, distance = _unproject(mean, rays, valid_mask)
        derivatives = derivatives * distance * valid_mask
        bones = mean - mean[:, self.template.links]
        point_features = [
            3 * mean,
            4 * bones,
            8 * (so3.length(bones)[..., None] - self._get_rest_lengths(mean)),
            0.7 * (std[..., 2:].log() + 3.5),
            (30 * residual).asinh(),
            (15 * derivatives).asinh(),
            (60 * noise[..., None] * distance * valid_mask).asinh(),
            0.5 * valid_mask,
            2 * (1 - confidence[..., None]) * valid_mask,
            2 * (1 - support[..., None]) * valid_mask,
        ]
        log_distance = distance.log().view(*shape, 1)
        approach = 10 * (
            series.shift(log_distance, TAP_SPACING // stride) - series.shift(log_distance, -TAP_SPACING // stride)
        )
        frame_features = [2 * up, 8 / distance[:, 0] - 2, approach.flatten(0, 1).tanh()]
        features = [layer_norm(hidden, hidden.shape[1:]), torch.cat(point_features, 2).flatten(1), *frame_features]
        with autocast_layers(mean.device):
            x = self.input(torch.cat(features, 1)).unflatten(0, shape)
            for block in self.blocks:
                x = block(x, TAP_SPACING // stride)
            heads = self.output(layer_norm(x, (_WIDTH,)).flatten(0, 1)).float()
        shift, log_std, residual_gain, detail_gain = heads[:, 3:].unflatten(1, (-1, 8)).split([3, 3, 1, 1], 2)
        lateral = 0.5 * residual_gain * residual + 0.2 * detail_gain * derivatives[..., :2]
        mean = mean + 0.5 * (std + 0.01) * shift + pad(lateral, (0, 1))
        mean = mean - mean[:, self.core].mean(1, keepdim=True)
        return replace(
            estimate, mean=mean, std=std * (0.5 * log_std).clamp(-3, 2).exp(), up=so3.unit(up + 0.1 * heads[:, :3])
        )

    def _get_rest_lengths(self, like: Tensor) -> Tensor:
        points = self.template.rest_points
        return so3.length(points - points[self.template.links])[:, None].to(like)


def _unproject(points: Tensor, rays: Tensor, valid_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lateral residuals from `points` to their `rays` in metres, and the camera's distance (rows, 1, 1)."""
    weight = valid_mask / (valid_mask.sum(1, keepdim=True) + 1e-9)

    def centre_values(values: Tensor) -> Tensor:
        return (values - (weight * values).sum(1, keepdim=True)) * valid_mask

    rays = centre_values(rays)
    projected = centre_values(points[..., :2] + rays * points[..., 2:])
    ratio = (projected.square().sum((1, 2), keepdim=True) + 1e-8) / (rays.square().sum((1, 2), keepdim=True) + 1e-9)
    distance = ratio.sqrt().clamp(0.5, 1e3)
    return rays * distance - projected, distance


class _TemporalBlock(nn.Module):
    """A gated residual block on (windows, frames, channels) that also sees two other frames and the window's mean."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.dilation, self.norm, self.tap = dilation, nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _TAP_WIDTH)
        self.both, self.pooled = (
            nn.Linear(_WIDTH + 2 * _TAP_WIDTH, 2 * _WIDTH),
            nn.Linear(_WIDTH, 2 * _WIDTH, bias=False),
        )
        self.mix = make_zero_linear(_WIDTH, _WIDTH)

    def forward(self, x: Tensor, spacing: int) -> Tensor:
        normalised = self.norm(x)
        taps = self.tap(normalised)
        neighbours = [series.shift(taps, sign * spacing * self.dilation) for sign in (-1, 1)]
        both = self.both(torch.cat([normalised, *neighbours], 2)) + 0.5 * self.pooled(normalised.mean(1, keepdim=True))
        gate, value = both.chunk(2, -1)
        return x + self.mix(silu(gate) * value)
