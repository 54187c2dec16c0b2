"""Frames that repeat the one before, or lie on a straight line: lost frames, stalls, and poses held on purpose."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from rigflow.denoising.analysis.noise import compute_velocities
from rigflow.geometry import series, so3
from rigflow.motion.canonical import PARTS, Motion

EQUALITY_TOLERANCE = 1e-5  # of a rotation matrix's entries, and in metres
MAX_LOST_SECONDS, _MAX_STALL_SECONDS = 0.2, 2.0
_MIN_STILL_FRACTION = 0.85  # of the animated joints, in a hold at either end
_CATCH_UP_RATIO = 2.0  # of the step that ends a stall, to the steps around it
_LOST_RATIO, _MIN_LOST_RUNS_PER_SECOND = 1.4, 1.0
_MAX_LINEAR_RATIO, _MIN_LINEAR_FRACTION = 0.03, 0.15
_KNOWN_WEIGHT = 1e6


@dataclass(frozen=True, eq=False)
class Repeats:
    """Disjoint masks over the frames."""

    lost: Tensor  # a slower or irregular tracker had no sample for it
    interpolated: Tensor  # the same, and the exporter interpolated linearly
    stalled: Tensor  # the stream stopped, and then caught up
    held: Tensor  # the pose is held on purpose
    stepped: Tensor  # the first frame after a hold, which jumps to another pose on purpose


def find_repeats(motion: Motion, missing: Tensor, fps: float) -> Repeats:
    frame_count = len(motion.root)
    lost, stalled, held, stepped = torch.zeros(4, frame_count, dtype=torch.bool)
    still = pad(motion.channels().diff(dim=0).abs().amax(-1) < EQUALITY_TOLERANCE, (0, 0, 1, 0))
    animated, known = ~still[1:, :-1].all(0), ~missing.all(1)
    known[1:] &= known[:-1].clone()
    still_fraction = still[:, :-1][:, animated].float().mean(1) * known
    repeated = still_fraction == 1

    # One stray key past a take's end holds every other bone, and may move its own.
    for span in series.find_spans((still_fraction >= _MIN_STILL_FRACTION) & still[:, -1]):
        held[span] = span.start == 1 or span.stop == frame_count
    runs = [span for span in series.find_spans(repeated & ~held) if span.stop < frame_count]
    ratios = _measure_catch_up(motion, runs, repeated | held)
    is_long = [span.stop - span.start > MAX_LOST_SECONDS * fps for span in runs]
    jumps = [span for span, ratio, long in zip(runs, ratios, is_long, strict=True) if long and ratio > _CATCH_UP_RATIO]
    is_blocking = (repeated | held).float().mean() > 0.75 and 2 * sum(is_long) > len(runs)
    is_unsteady = len(runs) - sum(is_long) > _MIN_LOST_RUNS_PER_SECOND * max(frame_count / fps, 4)
    for span, ratio, long in zip(runs, ratios, is_long, strict=True):
        if not (long or is_blocking):
            # Noise hides the step that catches up. But an animator's hold lasts several frames, and is rare.
            is_lost = is_unsteady or ratio > _LOST_RATIO or span.stop - span.start == 1 or not still[span, -1].all()
            (lost if is_lost else held)[span] = True
        elif not still[span, -1].all():
            continue  # a fixed pose with a moving root
        elif is_blocking or span.stop - span.start > _MAX_STALL_SECONDS * fps:
            held[span], stepped[span.stop] = True, is_blocking or span in jumps
        else:
            (stalled if span in jumps else held)[span] = True

    # A take on twos or fours also begins and ends with such a run.
    if len(lost_runs := series.find_spans(lost)) > 3 and lost.float().mean() > 0.2:
        for span in series.find_spans(held & repeated):
            if span.stop - span.start <= max(run.stop - run.start for run in lost_runs):
                lost[span], held[span] = True, False
    interpolated = _find_linear_frames(motion, animated, fps) & known & ~(lost | stalled | held)
    is_upsampled = interpolated.float().mean() > _MIN_LINEAR_FRACTION and not lost.float().mean() > 0.2
    return Repeats(lost, interpolated & is_upsampled, stalled, held, stepped)


def _measure_catch_up(motion: Motion, runs: list[slice], repeated: Tensor) -> list[float]:
    """Return the step that ends each run, as a multiple of the larger of the steps before and after it."""
    if not runs:
        return []
    ends = torch.tensor([[span.start - 1, span.stop, span.stop + 1] for span in runs]).clamp(1, len(repeated) - 1)
    before, after = (motion.windows(frames).positions for frames in (ends - 1, ends))
    steps = so3.length(after - before).mean(-1)
    return (steps[:, 1] / (steps[:, ::2].mean(1) + 2e-4)).tolist()


def _find_linear_frames(motion: Motion, animated: Tensor, fps: float) -> Tensor:
    """Return the frames on which the joints' speeds change far less than on a frame shortly before and after."""
    velocities = compute_velocities(motion)[:, :-1][:, animated]
    change, radius = pad(so3.length(velocities.diff(dim=0)).sum(1), (1, 1)), max(round(MAX_LOST_SECONDS * fps), 1)
    change[[0, -1]] = change.max()  # the ends are samples
    before, after = (max_pool1d(pad(change, sides)[None], radius + 1, 1)[0] for sides in ((radius, 0), (0, radius)))
    return change < _MAX_LINEAR_RATIO * before.minimum(after)


def interpolate_frames(motion: Motion, unknown: Tensor, linear: bool = False) -> Motion:
    """Replace what is `unknown`, (frames,) or (frames, PARTS), by a cubic spline or straight lines through the rest."""
    unknown = unknown.view(len(unknown), -1).expand(-1, PARTS)
    unknown = unknown & ((~unknown).sum(0) > 1)
    if not len(parts := unknown.any(0).nonzero()[:, 0]):
        return motion
    channels, weight = motion.channels(), _KNOWN_WEIGHT * ~unknown[:, parts].T
    slope, curvature = (torch.full_like(weight, value) for value in (linear, not linear))
    splines = series.smooth(channels[:, parts].transpose(0, 1), weight, slope, curvature).transpose(0, 1)
    channels[:, parts] = splines.where(unknown[:, parts, None], channels[:, parts])
    replaced = motion.with_channels(channels)
    return replace(replaced, rotations=replaced.rotations.where(unknown[:, :-1, None, None], motion.rotations))
