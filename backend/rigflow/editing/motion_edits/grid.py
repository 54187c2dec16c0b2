"""The nearly evenly spaced samples on which a smooth correction is solved, whatever the take's frame rate."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.editing.motion_edits.goals import Goals

_FPS, _MIN_INTERVALS, _MIN_KNOT_INTERVALS = 15, 16, 2


@dataclass(frozen=True, eq=False)
class Grid:
    times: Tensor  # (samples,) in frames. Beyond an end of the range, two samples fix the value and the slope
    indices: Tensor  # (samples,) the frame whose pose each sample has: the nearest, or a near one with a target
    is_inside: Tensor  # (samples,) bool
    nearest_samples: Tensor  # (frames,) the nearest sample inside the range
    fps: float

    def sample_goals(self, goals: Goals) -> Goals:
        """A position target between samples passes its offset to the nearest one, if that has none."""
        sampled = goals[self.indices]
        frames, joints = goals.is_target[..., 0].nonzero().T
        is_skipped = ~sampled.is_target[self.nearest_samples[frames], joints, 0]
        frames, joints = frames[is_skipped], joints[is_skipped]
        sampled.offsets[self.nearest_samples[frames], joints] = goals.offsets[frames, joints]
        sampled.is_target[self.nearest_samples[frames], joints, 0] = True
        return sampled

    def interpolate(self, values: Tensor) -> Tensor:
        """Return a cubic spline through `values` (samples, ...) on every frame. Its slope is 0 at a fixed end."""
        from scipy.interpolate import CubicSpline

        is_fixed = (~self.is_inside[[0, -1]]).tolist()
        knots = slice(is_fixed[0], len(values) - is_fixed[1])
        boundaries = ["clamped" if fixed else "natural" for fixed in is_fixed]
        spline = CubicSpline(self.times[knots].numpy(), values[knots].numpy(), bc_type=boundaries)
        return torch.from_numpy(spline(np.arange(len(self.nearest_samples)))).float()

    def spread_residuals(self, residuals: Tensor, is_target: Tensor) -> Tensor:
        """Return the targets' `residuals` (samples, joints, 3) on the frames where `is_target` (frames, joints)."""
        result = torch.zeros(*is_target.shape, 3)
        for joint in residuals.any(2).any(0).nonzero()[:, 0].tolist():
            frames = is_target[:, joint].nonzero()[:, 0]
            samples = self.nearest_samples[frames].unique()
            for axis, values in enumerate(residuals[samples, joint].T):
                result[frames, joint, axis] = torch.from_numpy(np.interp(frames, self.indices[samples], values)).float()
        return result


def make_grid(frames: range, is_target: Tensor, fps: float) -> Grid:
    """Return the grid over `frames` of a take with the mask `is_target` (frames, joints)."""
    frame_count, has_start, has_end = len(is_target), frames.start > 0, frames.stop < len(is_target)
    first, last = frames.start - has_start, frames.stop - 1 + has_end
    spacing = max(min(fps / _FPS, (last - first) / _MIN_INTERVALS), 1)
    # A target on a single frame gets a sample exactly there, if that leaves the spacing nearly even.
    padded, knots = pad(is_target, (0, 0, 1, 1)), [first]
    for frame in (is_target & ~padded[:-2] & ~padded[2:]).any(1).nonzero()[:, 0].tolist():
        if min(frame - knots[-1], last - frame) >= _MIN_KNOT_INTERVALS * spacing:
            knots.append(frame)
    intervals = [(start, stop, round((stop - start) / spacing)) for start, stop in pairwise([*knots, last])]
    samples = np.concatenate([np.linspace(*interval, endpoint=False) for interval in intervals])
    times = torch.from_numpy(np.r_[[first - spacing] * has_start, samples, last, [last + spacing] * has_end])
    indices, is_inside = (
        times.round().long().clamp(0, frame_count - 1),
        (times >= first + 0.5 * has_start) & (times <= last - 0.5 * has_end),
    )
    inside = is_inside.nonzero()[:, 0]
    nearest_samples = torch.bucketize(torch.arange(frame_count), (times[1:] + times[:-1]) / 2).clamp(
        inside[0], inside[-1]
    )
    # A sample takes the pose of a frame with more targets than its own has.
    counts = is_target.sum(1).tolist()
    for frame in is_target.any(1).nonzero()[:, 0].tolist():
        if counts[frame] > counts[indices[nearest_samples[frame]]]:
            indices[nearest_samples[frame]] = frame
    return Grid(times, indices, is_inside, nearest_samples, fps / spacing)
