"""Resampling of every bone of a clip to another frame rate, without aliasing."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from rigflow.editing.seams import from_channels, to_channels
from rigflow.errors import RigFlowError
from rigflow.geometry import series
from rigflow.motion.clip import Clip
from rigflow.motion.gaps import find_gaps, interpolate_gaps
from rigflow_protocol.armature import MAX_FRAMES

_MIN_FPS, _MAX_FPS = 1, 1000
_MAX_TRANSFORMS = 50_000_000  # a transform is one bone on one frame
_CUTOFF, _RADIUS, _KAISER_BETA = 0.43, 9, 4.0  # cycles per new frame, and new frames: 0.36 passes, 0.5 is stopped
_CLOSURE_TOLERANCE = 1e-3  # of a quaternion's components


def change_frame_rate(clip: Clip, fps: float, cuts: Sequence[int] = ()) -> Clip:
    """Return `clip` at `fps`. No frame mixes the two sides of one of `cuts`, and gaps stay gaps.

    A closed loop stays closed, for which its duration is rounded to whole frames.
    """
    if not _MIN_FPS <= fps <= _MAX_FPS:
        raise RigFlowError(f"fps is {fps:g}; give a rate from {_MIN_FPS} to {_MAX_FPS}")
    step = clip.fps / fps
    count = round((len(clip) - 1) / step) + 1
    if count > min(MAX_FRAMES, _MAX_TRANSFORMS // len(clip.skeleton.names)):
        raise RigFlowError(f"at {fps:g} fps the take would have {count:,} frames, which is too many; split it")
    if len(clip) < 2 or (count == len(clip) and abs(step - 1) < 1e-4):
        return replace(clip, fps=fps)
    channels = to_channels(interpolate_gaps(clip))
    is_open = (channels[0, :, :4] - channels[-1, :, :4]).abs().amax(1) > _CLOSURE_TOLERANCE
    is_animated = (channels[..., :4] - channels[0, :, :4]).abs().amax((0, 2)) > _CLOSURE_TOLERANCE
    is_loop = not cuts and count > 2 and is_open.sum() <= min(2, int(is_animated.sum()) // 4) and is_animated.any()
    times = torch.arange(count, dtype=torch.float64) * ((len(clip) - 1) / (count - 1) if is_loop else step)
    nearest = times.round().long().clamp(max=len(clip) - 1)

    resampled = torch.empty(count, *channels.shape[1:])
    for start, stop in pairwise(sorted({0, *cuts, len(clip)})):
        inside = (nearest >= start) & (nearest < stop)
        is_periodic = bool(is_loop and not is_open.any())
        resampled[inside] = _sample_channels(channels[start:stop], times[inside] - start, step, is_periodic)
    result = replace(from_channels(clip, resampled), fps=fps)
    for values, missing in zip((result.rotations, result.translations), find_gaps(clip), strict=True):
        values[missing[nearest.numpy()]] = np.nan
    return result


def _sample_channels(channels: Tensor, times: Tensor, step: float, is_periodic: bool) -> Tensor:
    """Return `channels` at `times`, in frames, without the frequencies that samples `step` frames apart would alias."""
    from scipy.signal import firwin, oaconvolve

    offsets, radius = (channels - channels[0]).flatten(1), int(_RADIUS * step) * (step > 1)
    is_varying, samples = offsets.any(0), offsets.new_zeros(len(times), offsets.shape[1])
    if is_varying.any():
        margin = int(step) + 3
        values = _extend_series(offsets[:, is_varying].double().numpy(), radius + margin, is_periodic)
        if radius:
            kernel = firwin(2 * radius + 1, _CUTOFF / step, window=("kaiser", _KAISER_BETA), fs=1)
            values = oaconvolve(values, kernel[:, None], "valid", axes=0)
        samples[:, is_varying] = series.interpolate(torch.from_numpy(values), times + margin).float()
    return channels[0] + samples.view(len(times), *channels.shape[1:])


def _extend_series(values: np.ndarray, margin: int, is_periodic: bool) -> np.ndarray:
    """Add `margin` frames at each end: repetitions that continue the travel, or else point reflections."""
    if not is_periodic:
        return np.pad(values, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    repetitions, frames = np.divmod(np.arange(-margin, len(values) + margin), len(values) - 1)
    return values[frames] + repetitions[:, None] * (values[-1] - values[0])
