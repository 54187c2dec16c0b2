"""The search for the frame range of a take that closes best: whole strides of a gait, or some seconds of an idle."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.denoising.resampling import compute_stride
from rigflow.editing.features import compute_features, compute_velocities
from rigflow.editing.placement import measure_headings
from rigflow.errors import RigFlowError
from rigflow.geometry import series, so3
from rigflow.motion import body
from rigflow.motion.canonical import Motion

MIN_PERIOD = 4  # frames
_GAIT_SECONDS, _IDLE_SECONDS = (0.35, 3.0), (2.0, 6.0)
_MIN_GAIT_SPEED, _MIN_GAIT_FRACTION = 0.45, 0.25  # m/s of one foot relative to the other; fraction of the frames
_GAIT_EXCURSION, _IDLE_EXCURSION = 0.3, 0.03  # metres; a cycle that departs less from its first frame is penalised
_MAX_GAIT_COST = 0.6  # beyond it, the legs move but do not repeat
_YAW_METRES, _JERK_METRES, _BASE_METRES = 0.15, 0.003, 0.003  # per radian, per median jerk, and constant


def find_cycle(motion: Motion, finger_features: Tensor, fps: float, is_invalid: Tensor) -> tuple[int, int]:
    """Return the first and the last frame of the best cycle. It has no frame of `is_invalid` (frames,), if possible."""
    frame_count = len(motion.root)
    if frame_count <= MIN_PERIOD:
        raise RigFlowError(f"a loop needs more than {MIN_PERIOD} frames, not {frame_count}; give a longer range")
    positions, duration = motion.positions, (frame_count - 1) / fps
    headings = _YAW_METRES * measure_headings(motion)[:, None]
    features = torch.cat([compute_features(motion, fps), finger_features, headings], 1)
    jerk = series.gaussian_filter(so3.length(positions.diff(3, 0) * fps**3).mean(1), 0.03 * fps)
    jerk = pad(jerk[None], (1, 2), "replicate")[0]
    penalties = _BASE_METRES + _JERK_METRES * jerk / jerk.median()  # a seam on an impact would be mistaken for a pop

    left, right = compute_velocities(positions[:, body.FEET[:2]], fps).unbind(1)
    is_stepping = series.gaussian_filter(so3.length(left - right), 0.2 * fps) > _MIN_GAIT_SPEED
    if is_stepping.float().mean() > _MIN_GAIT_FRACTION:
        cost, cycle = _search(features, penalties, is_invalid | ~is_stepping, fps, _GAIT_SECONDS, _GAIT_EXCURSION)
        if cost < _MAX_GAIT_COST:
            return cycle
    seconds = min(_IDLE_SECONDS[0], 0.7 * duration), _IDLE_SECONDS[1]
    cost, cycle = _search(features, penalties, is_invalid, fps, seconds, _IDLE_EXCURSION)
    if cost == torch.inf:
        cycle = _search(features, penalties, torch.zeros_like(is_invalid), fps, seconds, _IDLE_EXCURSION)[1]
    return cycle


def _search(
    features: Tensor, penalties: Tensor, is_invalid: Tensor, fps: float, seconds: tuple[float, float], excursion: float
) -> tuple[float, tuple[int, int]]:
    """Return the lowest cost and its cycle. The cost is the gap at the seam, relative to the motion in between."""
    stride = compute_stride(fps, len(features) // 2)
    coarse, invalid_counts = features[::stride], is_invalid.cumsum(0)[::stride]
    min_period, max_period = (max(round(limit * fps / stride), -(-MIN_PERIOD // stride)) for limit in seconds)
    best_cost, start, stop, excursions = torch.inf, 0, len(features) - 1, torch.zeros(len(coarse))
    for period in range(1, min(max_period + 1, len(coarse))):
        gaps = (coarse[period:] - coarse[:-period]).norm(dim=1)
        excursions = excursions[:-1].maximum(gaps)
        if period >= min_period:
            costs = (gaps + penalties[::stride][:-period]) / excursions.clamp(1e-6, excursion)
            costs[(invalid_counts[period:] > invalid_counts[:-period]) | is_invalid[::stride][:-period]] = torch.inf
            cost, index = costs.min(0)
            if cost < 0.995 * best_cost:  # of equally good cycles, the shortest
                best_cost, start, stop = float(cost), int(index) * stride, (int(index) + period) * stride
    stops = torch.arange(max(stop - stride + 1, start + MIN_PERIOD), min(stop + stride, len(features)))
    gaps = (features[stops] - features[start]).norm(dim=1) + is_invalid[stops]
    return best_cost, (start, int(stops[gaps.argmin()]))
