"""The in-betweener's view of a motion: samples at uneven times, each in the frame of its interpolated heading.

Keys are samples at their exact times, so the encoding does not depend on the frame rate.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rigflow.geometry import kinematics, series, so3
from rigflow.geometry.heading import compute_heading
from rigflow.motion import body
from rigflow.motion.canonical import Motion

POINTS = [0, *body.FEET, *body.get_joint_indices("Head", "LeftHand", "RightHand")]
FOOT_POINTS = slice(1, 1 + len(body.FEET))
VECTORS = len(POINTS) + 2 * body.COUNT  # a state: the points, then the world X and Y axes of each joint
FEATURES = 12 * VECTORS + 6 * len(POINTS) + 30
AXIS_METRES = 0.3  # the length of an axis in a state, which puts rotations on the scale of positions

_GAP_RATE, _CONTEXT_RATE, _VELOCITY_RATE = 13, 9, 30  # samples per second
_INERTIA_SECONDS = 0.3


@dataclass(frozen=True, eq=False)
class GapEncoding:
    """A batch of windows. Each starts and ends with a known sample."""

    times: Tensor  # (batch, samples), in seconds
    baseline: Tensor  # (batch, samples, VECTORS, 3), the interpolated states, in the world
    heading: Tensor  # (batch, samples, 3, 3)
    scale: Tensor  # (batch, samples, 1, 1), a typical distance from the baseline. It is 0 on known samples
    inertia: Tensor  # (batch, samples, 2, VECTORS, 3), the residuals that continue the velocity at each end of a gap
    features: Tensor  # (batch, samples, FEATURES)

    def to_states(self, residuals: Tensor) -> Tensor:
        """Return the first vectors of the states, given as many `residuals` (batch, samples, vectors, 3)."""
        return self.baseline[:, :, : residuals.shape[2]] + (self.scale * residuals) @ self.heading.mT

    def to_residuals(self, states: Tensor) -> Tensor:
        """The inverse of `to_states`. Known samples get 0."""
        difference = (states - self.baseline[:, :, : states.shape[2]]) @ self.heading
        return difference * (self.scale > 0) / self.scale.clamp(min=1e-4)


def select_sample_frames(known: NDArray[np.bool_], fps: float) -> NDArray[np.int64]:
    """Return sorted frames: both ends of each known range, a neighbour for their velocity, and a grid between."""
    inner = np.pad(known, 1)
    is_end = known & ~(inner[:-2] & inner[2:])
    frames, neighbour = np.flatnonzero(is_end).tolist(), max(round(fps / _VELOCITY_RATE), 1)
    for start, stop in list(pairwise(frames)):
        rate = _CONTEXT_RATE if known[start + 1] else _GAP_RATE
        if known[start + 1] and stop - start > 2 * neighbour:
            start, stop = start + neighbour, stop - neighbour
        count = max(round((stop - start) / fps * rate), 1 if known[start + 1] else 2)
        frames += [round(start + index * (stop - start) / count) for index in range(count + 1)]
    return np.unique(frames)


def encode_states(world: Tensor, positions: Tensor) -> Tensor:
    return torch.cat([positions[..., POINTS, :], AXIS_METRES * world.mT[..., :2, :].flatten(-3, -2)], -2)


def decode_rotations(states: Tensor) -> Tensor:
    """Return the world rotations (..., joints, 3, 3) of `states`."""
    return so3.from_rows(states[..., len(POINTS) :, :].unflatten(-2, (body.COUNT, 2))).mT


def decode_motion(states: Tensor, template: Motion) -> Motion:
    """Return the motion of `states` on the body of `template`. Points other than the root are ignored."""
    rotations = kinematics.to_local(decode_rotations(states), body.PARENTS)
    return replace(template, rotations=rotations, root=states[..., 0, :])


def encode_gaps(motion: Motion, times: Tensor, known: Tensor) -> GapEncoding:
    """Encode a batch of windows. The values of `motion` are ignored where `known` (batch, samples) is false."""
    rows, (previous, following) = (
        torch.arange(len(known), device=known.device)[:, None],
        series.find_known_neighbours(known),
    )
    elapsed, remaining = times - times[rows, previous], times[rows, following] - times
    duration = (elapsed + remaining).clamp(min=1e-6)
    fraction = (elapsed / duration)[..., None, None]
    rotations = so3.slerp(motion.rotations[rows, previous], motion.rotations[rows, following], fraction)
    baseline = encode_states(*replace(motion, rotations=rotations, root=motion.root[rows, previous]).world())
    linear = slice(FOOT_POINTS.stop)  # the root and the feet, so that a planted foot has a residual of 0
    translation = fraction[..., 0] * (motion.root[rows, following] - motion.root[rows, previous])
    baseline[:, :, linear] = baseline[rows, previous, linear].lerp(baseline[rows, following, linear], fraction)
    baseline[:, :, linear.stop : len(POINTS)] += translation[:, :, None]

    heading = compute_heading(rotations[:, :, 0])

    steps = baseline.diff(dim=1) / times.diff(dim=1)[..., None, None]
    backward, forward = torch.cat([steps[:, :1], steps], 1), torch.cat([steps, steps[:, -1:]], 1)
    velocity = 0.5 * (backward + forward)
    changes = torch.stack([backward[rows, previous] - velocity, velocity - forward[rows, following]], 2)
    changes = changes @ heading[:, :, None]
    spans = torch.stack([elapsed, remaining], 2)
    weights = spans * (1 - spans / duration[..., None]).square() / (1 + (spans / _INERTIA_SECONDS).square())
    scale = 0.4 * (elapsed * remaining / duration / 0.7).tanh()

    points = baseline[:, :, : len(POINTS)]
    origin = points[:, :, :1].clone()
    origin[..., 1] = points[..., 1].amin((1, 2))[:, None, None]
    pose = torch.cat([points - origin, baseline[:, :, len(POINTS) :]], 2) @ heading
    keys = (torch.cat([points[rows, previous] - points, points[rows, following] - points], 2)) @ heading
    # The intervals beyond the two keys tell whether a velocity is measured, estimated from sparse keys, or absent.
    outer = torch.stack([series.shift(previous, -1)[rows, previous], series.shift(following, 1)[rows, following]], 2)
    intervals = (times[rows[..., None], outer] - times[rows[..., None], torch.stack([previous, following], 2)]).abs()
    intervals = torch.where(intervals > 0, intervals, 100)
    phases = spans[..., None] * 2 ** torch.arange(4, device=known.device) * 1.5
    features = [
        3 * pose,
        (2 * velocity @ heading).asinh(),
        (3 * changes).asinh(),
        (6 * keys).asinh(),
        phases.sin(),
        phases.cos(),
        *((-seconds / unit).exp() for seconds in (spans, intervals) for unit in (0.1, 1)),
        spans,
        torch.stack([known.float(), duration, 2 * fraction[..., 0, 0], 5 * scale], 2),
    ]
    inertia = changes * (weights / scale.clamp(min=1e-4)[..., None])[..., None, None]
    stacked = torch.cat([feature.flatten(2) for feature in features], 2)
    return GapEncoding(times, baseline, heading, scale[..., None, None], inertia, stacked)
