"""Frame rate estimation for a take whose stated rate is unreliable, such as a BVH imported with Blender's defaults."""

import math

import torch

from rigflow.mapping.conversion import to_body
from rigflow.mapping.take import Take
from rigflow.models import weights
from rigflow.models.devices import select_device
from rigflow.models.frame_rate import RateModel

_RATE_PRIORS = {30.0: 0.3, 60.0: 0.2, 120.0: 0.2}  # the prior probability of each rate
_BLENDER_DEFAULT_FPS = 24  # a scene's rate until it is set, which is weak evidence about the take
_MIN_FRAMES, _WINDOW_LENGTH, _MAX_WINDOWS = 24, 128, 16
_MIN_SECONDS = 1.5  # captures are seldom shorter, and a slow keyed cycle would be mistaken for one
_LOG_TEMPO_STD = 0.17  # of the log of tempo between performers; more frames do not average it away
_MAX_LOG_RATE_STD = 0.22  # above it, as in an idle, slow motion cannot be distinguished from a high rate


@torch.no_grad()
def estimate_rate(take: Take, device: str | None = None) -> float:
    """Return the most probable of the stated rate and the common ones. 24 and 30 fps are too close to distinguish."""
    torch_device, frame_count = select_device(device), len(take.clip)
    if frame_count < _MIN_FRAMES:
        return take.gap_filled_clip.fps
    length = min(frame_count, _WINDOW_LENGTH)
    starts = torch.linspace(0, frame_count - length, min(math.ceil(2 * frame_count / length) - 1, _MAX_WINDOWS)).long()
    indices = starts[:, None] + torch.arange(length)
    windows = to_body(take.clip[indices.flatten().numpy()], take.binding).windows(
        torch.arange(indices.numel()).view(indices.shape)
    )
    log_rates, stds = weights.load(RateModel, torch_device)(
        windows.to(torch_device), take.missing[indices].to(torch_device)
    )
    precision = stds**-2
    if precision.sum() < _MAX_LOG_RATE_STD**-2:
        return take.gap_filled_clip.fps
    mean = float((precision * log_rates).sum() / precision.sum())
    variance = _LOG_TEMPO_STD**2 + float(1 / precision.sum())
    priors = {take.gap_filled_clip.fps: 0.25 if take.gap_filled_clip.fps == _BLENDER_DEFAULT_FPS else 2}
    candidates = {rate: prior for rate, prior in _RATE_PRIORS.items() if frame_count / rate >= _MIN_SECONDS}
    priors |= {rate: prior for rate, prior in candidates.items() if rate != round(take.gap_filled_clip.fps)}
    return max(priors, key=lambda rate: math.log(priors[rate]) - 0.5 * (math.log(rate) - mean) ** 2 / variance)
