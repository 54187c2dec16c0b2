"""The hand's temporal network. It estimates clean windows of finger motion, and which joints have a fault at all.

The first stage predicts the coefficients of a smoother for each joint. Fingers move together and mostly about hinges,
so the second stage blends in each frequency band's projection on the directions in which the window really moves.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rigflow.geometry import series, so3
from rigflow.models.features import compute_log_norm, symlog
from rigflow.models.layers import BodyBlock, PartBlock, PoolBlock, make_zero_linear
from rigflow.models.motion_prior import bounded_exp
from rigflow.motion import hand

_JOINTS, _WIDTH, _GATHER_WIDTH = hand.COUNT - 1, 32, 48
_FEATURES, _MEDIAN_RADIUS = 34, 4
_BAND_FRAMES = (0.9, 2, 4.5, 11)  # the stds of the blurs that separate the frequency bands
_CANDIDATES = len(_BAND_FRAMES) + 3
_MIN_NOISE = 5e-4  # radians


class HandEstimate(NamedTuple):
    smoothed: Tensor  # (batch, frames, joints, 3), after the first stage
    mean: Tensor
    outlier_logit: Tensor  # (batch, frames, joints), of an error beyond noise
    fault_logit: Tensor  # (batch, frames, joints), of any error


class HandDenoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def make_blocks(*dilations: int) -> list[nn.Module]:
            return [PartBlock(_WIDTH, dilation) for dilation in dilations]

        self.part_input, self.part_identity = nn.Linear(_FEATURES, _WIDTH), nn.Parameter(torch.zeros(_JOINTS * _WIDTH))
        self.part_blocks = nn.Sequential(
            *make_blocks(1, 2), BodyBlock(_JOINTS, _WIDTH, _GATHER_WIDTH), PoolBlock(_WIDTH), *make_blocks(4, 9, 18)
        )
        self.part_output = make_zero_linear(_WIDTH, 5)
        self.band_input = nn.Linear(3 * _CANDIDATES + 6, _WIDTH)
        self.band_blocks = nn.Sequential(BodyBlock(_JOINTS, _WIDTH, _GATHER_WIDTH), *make_blocks(2))
        self.band_output = make_zero_linear(_WIDTH, 3 * _CANDIDATES + 4)

    def forward(self, observed: Tensor, missing: Tensor, present: Tensor) -> HandEstimate:
        """`observed` (batch, frames, joints, 3) are anatomical rotation vectors, held where they are `missing`."""
        with torch.no_grad():
            steps = series.compute_differences(observed)
            noise = so3.length(steps.diff(dim=1)).median(1, keepdim=True).values[..., None] / 4 + _MIN_NOISE
            inputs = _compute_features(observed, steps, noise, missing, present)
        hidden = self.part_blocks(self.part_input(inputs) + self.part_identity.view(_JOINTS, -1))
        outlier, data, slope, bend, follow = self.part_output(hidden).permute(3, 0, 2, 1)
        outlier_logit = 4 * outlier - 3
        weight = bounded_exp(2 * data - 2 * softplus(outlier_logit + 1) - 4 * bend) * torch.where(missing.mT, 1e-4, 1)
        # Following the observed steps keeps the motion during a lasting offset.
        target_steps = (3 * follow - 2).sigmoid()[..., None] * steps.transpose(1, 2)
        smoothed = series.smooth(
            observed.transpose(1, 2), weight, bounded_exp(3 * slope - 2), bounded_exp(bend), target_steps
        ).transpose(1, 2)

        unreliable = outlier_logit.detach().mT.sigmoid().maximum(missing)[..., None]
        inliers = observed.lerp(smoothed.detach(), unreliable)
        bands = _split_bands(smoothed)
        others = torch.stack([inliers - smoothed, -bands[:3].sum(0)])
        candidates = torch.cat([_project_bands(_split_bands(inliers)) - bands, others]).movedim(0, -1)
        with torch.no_grad():
            relative = (2 * candidates / noise[..., None]).flatten(-2)
            inputs = symlog(torch.cat([relative, series.compute_differences(smoothed) / 0.02, 2 * smoothed], -1))
        outputs = self.band_output(self.band_blocks(hidden + self.band_input(inputs)))
        gates, residual, fault = outputs.split([3 * _CANDIDATES, 3, 1], -1)
        correction = (candidates * gates.unflatten(-1, (3, _CANDIDATES))).sum(-1) + 0.5 * candidates[..., :-2].sum(-1)
        mean = smoothed + correction + residual * (0.3 * noise + 0.3 * unreliable)
        return HandEstimate(smoothed, mean, outlier_logit.mT, 4 * fault[..., 0])


def _compute_features(observed: Tensor, steps: Tensor, noise: Tensor, missing: Tensor, present: Tensor) -> Tensor:
    """Return (batch, frames, joints, _FEATURES). Log norms make holds and faint noise detectable."""
    neighbours = torch.stack([series.shift(observed, k) for k in range(-_MEDIAN_RADIUS, _MEDIAN_RADIUS + 1)], -1)
    next_steps, spike = series.shift(steps, 1), observed - neighbours.median(-1).values
    fast, slow = (observed - series.blur(observed, frames) for frames in (1.5, 5))
    offset = observed - observed[:, ::4].median(1, keepdim=True).values
    speed, next_speed, acceleration = (
        compute_log_norm(steps),
        compute_log_norm(next_steps),
        compute_log_norm(next_steps - steps),
    )
    roughness, is_present = series.blur(acceleration, 8), present[:, None].expand_as(speed).float()
    hand_levels = [
        ((level * is_present).sum(2, keepdim=True) / is_present.sum(2, keepdim=True).clamp(min=1)).expand_as(level)
        for level in (roughness, speed)
    ]
    levels = [
        speed,
        next_speed,
        acceleration,
        compute_log_norm(spike),
        compute_log_norm(slow),
        roughness,
        acceleration - roughness,
    ]
    levels += [
        *hand_levels,
        series.blur(speed, 8),
        compute_log_norm(noise).expand_as(speed),
        missing.float(),
        is_present,
    ]
    vectors = torch.cat([steps / 0.04, next_steps / 0.04, spike / 0.04, fast / 0.02, slow / 0.06, offset / 0.1], -1)
    return torch.cat([symlog(vectors), observed, torch.stack(levels, -1)], -1)


def _split_bands(values: Tensor) -> Tensor:
    """Return (bands, batch, frames, joints, 3), from high frequencies to low. They sum to `values` less its mean."""
    levels = [values, *(series.blur(values, frames) for frames in _BAND_FRAMES), values.mean(1, keepdim=True)]
    return torch.stack([fine - coarse for fine, coarse in pairwise(levels)])


def _project_bands(bands: Tensor) -> Tensor:
    """Apply a Wiener filter across all joints' axes to each band, with the covariance of that band in its window."""
    values, frame_count = bands.cpu().double(), bands.shape[2]  # MPS has no eigendecomposition
    # Each joint has an axis about which it hardly moves, so the harmonic mean of its variances measures its noise.
    covariances = torch.einsum("kbtji,kbtjl->kbjil", values, values) / frame_count + _MIN_NOISE**2 * torch.eye(3)
    noise = (3 / so3.trace(covariances.inverse())).sqrt()[:, :, None, :, None]
    whitened = (values / noise).flatten(-2)
    variances, directions = torch.linalg.eigh(whitened.mT @ whitened / frame_count)
    # The largest variance that noise alone gives is the edge of the Marchenko-Pastur distribution.
    sample_counts = frame_count / torch.tensor([1, *(2.5 * frames for frames in _BAND_FRAMES)])
    edges = (1 + (3 * _JOINTS / sample_counts).sqrt()).square()[:, None, None]
    gains = 1 / (1 + (edges / variances.clamp(min=1e-6)) ** 3)
    return ((whitened @ (directions * gains[..., None, :] @ directions.mT)).view(bands.shape) * noise).to(bands)
