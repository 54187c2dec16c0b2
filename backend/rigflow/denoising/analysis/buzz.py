"""Sensor buzz: a spectral line in one part, at a frequency far above those of human movement."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.denoising.analysis.noise import compute_velocities
from rigflow.geometry import series
from rigflow.motion.canonical import Motion

_MIN_HERTZ, _MAX_BLOCK_SECONDS, _MAX_BLOCKS = 5.0, 4, 16
_MIN_AMPLITUDE = 1.5e-3  # radians or metres
_PEAK_RATIO = 5  # of the peak power in the velocity spectrum to the maximum at 0.45 to 0.75 of its frequency
_ENVELOPE_SECONDS = 0.5


def find_buzz(motion: Motion, fps: float) -> Tensor:
    """Return (PARTS,): the frequency in Hz at which each part rings throughout the take, or 0."""
    velocities = compute_velocities(motion)
    length = min(len(velocities), round(_MAX_BLOCK_SECONDS * fps))
    if length < max(16, 0.6 * fps) or fps < 2.5 * _MIN_HERTZ:
        return torch.zeros(velocities.shape[1])
    count = min(2 * math.ceil(len(velocities) / length) - 1, _MAX_BLOCKS)
    blocks = velocities.unfold(0, length, 1)[torch.linspace(0, len(velocities) - length, count).long()]
    window, size = torch.hann_window(length + 2)[1:-1], 1 << (8 * length).bit_length()
    spectra = torch.view_as_real(torch.fft.rfft(blocks * window / window.sum(), size)).square().sum((2, 4))
    power, hertz = spectra.median(0).values, torch.fft.rfftfreq(size, 1 / fps)
    # Gait harmonics are spectral lines too, but each has a stronger line at a lower frequency.
    peak_power, peak = (power * hertz * (hertz >= _MIN_HERTZ)).max(1)
    frequency = hertz[peak]
    peak_power, ratio = peak_power / frequency.clamp(min=1), hertz / frequency[:, None].clamp(min=1)
    lower_band_power = (power * ((ratio > 0.45) & (ratio < 0.75))).amax(1)
    distance = (hertz - frequency[:, None]).abs() - 2.2 * fps / length
    sideband_power = (power * ((distance > 0) & (distance < 1.5))).amax(1)
    amplitude = peak_power.sqrt() / (math.pi * frequency / fps).sin()
    is_line = (peak_power > _PEAK_RATIO * lower_band_power) & (peak_power > 2 * _PEAK_RATIO * sideband_power)
    # Two sources that alternate ring at exactly half the rate, where a line cannot be told from its alias.
    return frequency.where(frequency < 0.485 * fps, fps / 2) * (is_line & (amplitude > _MIN_AMPLITUDE))


def remove_buzz(motion: Motion, hertz: Tensor, fps: float) -> Motion:
    """Fit each part's tone with an amplitude and a phase that change slowly, and subtract it."""
    parts = hertz.nonzero()[:, 0]
    if not len(parts) or len(motion.root) < 8:
        return motion
    # Third differences attenuate the movement far more than the tone.
    phases = 2 * math.pi * (hertz[parts].double() / fps * torch.arange(len(motion.root))[:, None] % 1)
    tones = torch.stack([phases.cos(), phases.sin()], -1).float()
    basis, jerks = tones.diff(n=3, dim=0), compute_velocities(motion)[:, parts].diff(n=2, dim=0)
    # Downweight pops, which would otherwise be fitted as bursts of the tone.
    magnitudes = jerks.norm(dim=-1, keepdim=True)
    weighted = basis * (3 * magnitudes.median(0).values / (magnitudes + 1e-9)).clamp(max=1).square()
    gram, moments = (
        series.gaussian_filter(pad(weighted[..., None] * other[:, :, None], (0,) * 6 + (2, 1)), _ENVELOPE_SECONDS * fps)
        for other in (basis, jerks)
    )
    amplitudes = torch.linalg.solve(gram + 1e-9 * torch.eye(2), moments)
    correction = torch.zeros(len(motion.root), len(hertz), 3)
    correction[:, parts] = -(tones[..., None] * amplitudes).sum(-2)
    return motion.apply_tangent(correction)
