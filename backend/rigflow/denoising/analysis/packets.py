"""Faults of a streamed take's packets: one sensor's are lost, a frame's is stale or corrupt, or two are swapped."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.denoising.analysis.repeats import EQUALITY_TOLERANCE, MAX_LOST_SECONDS
from rigflow.denoising.segments import measure_gap_lengths
from rigflow.geometry import series, so3
from rigflow.motion.canonical import Motion

_MIN_RUNS, _MIN_RUNS_PER_SECOND = 4, 1.0
_MIN_STEP = 2e-3  # radians or metres; a smaller median step is rounding
_MIN_CATCH_UP = 0.9  # of the median step after a repeat to the median of all steps; an eased hold has far less
_MAX_UNIFORMITY = 0.45  # of those steps' 10th percentile to their 90th; quantisation and deadbands have more
_MAX_SWAP_RESIDUAL, _MAX_GLITCH_RESIDUAL = 0.4, 0.3  # of the median part's jerk after a repair, to that before
_MIN_PARTS, _MIN_GLITCH_JERK = 7, 0.03  # the jerk is that of a spike of 0.3 degrees; good captures have smaller ones
_SWAP = torch.eye(8)[[0, 1, 2, 4, 3, 5, 6, 7]]  # in fewer frames, a ringing at half the rate would pass for a swap
_INTERPOLATION = torch.eye(7)
_INTERPOLATION[3] = torch.tensor([0, -1, 4, 0, 4, -1, 0]) / 6


def find_lost_samples(motion: Motion, is_frame_repeated: Tensor, fps: float) -> Tensor:
    """Return (frames, PARTS) bool: where a part often repeats its last sample while the other parts move on."""
    steps = pad(so3.length(motion.channels().diff(dim=0)), (0, 0, 1, 0), value=torch.inf)
    is_still = steps < EQUALITY_TOLERANCE
    lost = is_still & (measure_gap_lengths(is_still) <= MAX_LOST_SECONDS * fps) & ~is_frame_repeated[:, None]
    follows_run = pad(lost[:-1], (0, 0, 1, 0)) & ~is_still
    min_runs = max(_MIN_RUNS, _MIN_RUNS_PER_SECOND * len(steps) / fps)
    is_lossy = follows_run.sum(0) >= min_runs
    for part in is_lossy.nonzero()[:, 0].tolist():
        low, median, high = steps[follows_run[:, part], part].quantile(torch.tensor([0.1, 0.5, 0.9]))
        min_step = max(_MIN_STEP, _MIN_CATCH_UP * float(steps[~is_still[:, part], part].median()))
        is_lossy[part] = median > min_step and low < _MAX_UNIFORMITY * high
    return lost & is_lossy


def find_swapped_frames(motion: Motion) -> Tensor:
    """Return (frames,) long: 1 and -1 on two adjacent frames if most parts are far smoother with them swapped."""
    is_first = _find_repairable_frames(motion, _SWAP, _MIN_STEP, _MAX_SWAP_RESIDUAL)
    return is_first.long() - is_first.roll(1).long()


def find_glitched_frames(motion: Motion) -> Tensor:
    """Return (frames,) bool: single frames without which most parts are far smoother."""
    return _find_repairable_frames(motion, _INTERPOLATION, _MIN_GLITCH_JERK, _MAX_GLITCH_RESIDUAL)


def _find_repairable_frames(motion: Motion, repair: Tensor, min_jerk: float, max_residual: float) -> Tensor:
    """Return (frames,) bool: where the linear map `repair` of a window about the frame removes most of its jerk."""
    if len(motion.root) < (length := len(repair)):
        return torch.zeros(len(motion.root), dtype=torch.bool)
    stencils = torch.eye(length).diff(n=3, dim=0)
    # A sum of its channels stands for each part, as any one shows the fault.
    windows = motion.channels().sum(-1).unfold(0, length, 1).contiguous()
    jerk, repaired_jerk = (so3.length(windows @ matrix.T) for matrix in (stencils, stencils @ repair))
    is_moving = jerk > _MIN_STEP
    ratios, sizes = (values.where(is_moving, torch.nan).nanmedian(1).values for values in (repaired_jerk / jerk, jerk))
    ratios = ratios.where((is_moving.sum(1) >= _MIN_PARTS) & (sizes > min_jerk), 1)
    is_best = ratios <= -series.running_max(-ratios[:, None], 1)[:, 0]
    return pad((ratios < max_residual) & is_best, ((length - 1) // 2, length // 2))


def reorder_frames(motion: Motion, offsets: Tensor) -> Motion:
    """Undo the swaps of `find_swapped_frames`."""
    return motion[(torch.arange(len(offsets)) + offsets).clamp(0, len(offsets) - 1)] if offsets.any() else motion
