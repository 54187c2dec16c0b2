"""Flight through airborne keys: the centre of mass follows a parabola, after a crouch and before a yielding."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.editing.inbetweens.ground import Ground
from rigflow.editing.inbetweens.timeline import Timeline
from rigflow.geometry import series, so3
from rigflow.geometry.heading import HORIZONTAL, UP
from rigflow.mapping.rig_pose import Pose
from rigflow.motion.mass import GRAVITY, compute_centre_of_mass

_TAKE_OFF_HEIGHT = 0.95  # metres, of the centre of mass over straight legs
_MAX_FLIGHT_SECONDS = 1.3  # between two airborne keys
_FLIGHT_WEIGHT, _CROUCH_SECONDS, _TAKE_OFF_SECONDS = 1e11, 0.14, 0.03
_MAX_STANDING_JUMP, _LEAN_FRACTION = 1.0, 0.25  # metres to the apex, and the part of them that is on the ground
_MIN_STRIDE_CLEARANCE, _MIN_STRIDE_FALL, _MAX_STRIDE_CORRECTION = 0.025, 0.3, 0.12  # metres, of gravity, metres


def plan_flights(positions: Tensor, timeline: Timeline, ground: Ground) -> tuple[Tensor, Tensor]:
    """Return the frames in flight, (frames,) bool, and a path (frames, 3) of the centre of mass that falls freely.

    Where the known frames of a flight disagree with gravity, the acceleration differs from it as little as possible.
    """
    from scipy.interpolate import CubicSpline

    centres = compute_centre_of_mass(positions)
    clearances = ground.measure_clearances(positions).amin(1)
    is_generated = _find_generated_flights(centres[:, 1], clearances, timeline.fps)
    in_flight, centres = _find_falls(centres, clearances, timeline, ground)
    in_flight |= is_generated
    for span in series.find_spans(in_flight):
        frames = slice(max(span.start - 1, 0), span.stop + 1)
        is_knot = timeline.known[frames].numpy().copy()
        is_knot[[0, -1]] = True
        times = np.arange(len(is_knot)) / timeline.fps
        drops = np.outer(0.5 * GRAVITY * times**2, UP)
        spline = CubicSpline(times[is_knot], (centres[frames].numpy() + drops)[is_knot], bc_type="natural")
        centres[frames] = torch.from_numpy(spline(times) - drops)
    return in_flight, centres


def follow_flights(pose: Pose, in_flight: Tensor, centres: Tensor, timeline: Timeline) -> Pose:
    """Return `pose` with its centre of mass at `centres` in flight. Elsewhere it follows them smoothly."""
    weights = _FLIGHT_WEIGHT * series.running_max(in_flight[:, None].float(), 1) + _CROUCH_SECONDS**-4
    return pose.translate(timeline.solve_correction(math.inf, centres - compute_centre_of_mass(pose.world[1]), weights))


def restore_flights(pose: Pose, in_flight: Tensor, centres: Tensor, timeline: Timeline) -> Pose:
    """Undo the small change of the centre of mass in flight that new legs cause."""
    offsets, weights = centres - compute_centre_of_mass(pose.world[1]), _FLIGHT_WEIGHT * in_flight[:, None]
    return pose.translate(timeline.solve_correction(_TAKE_OFF_SECONDS, offsets, weights))


def _find_falls(centres: Tensor, clearances: Tensor, timeline: Timeline, ground: Ground) -> tuple[Tensor, Tensor]:
    """Return the airborne known frames with those of a fall from or to them, and `centres` with those falls."""
    heights, in_flight, centres = centres[:, 1] - ground.heights, ground.is_airborne.clone(), centres.clone()
    neighbours = {}  # for an airborne key and a direction, the adjacent frame on the same parabola
    falls = []
    for gap in timeline.gaps:
        first, last = gap.start, gap.stop - 1
        if ground.is_airborne[[first, last]].all() and last - first <= _MAX_FLIGHT_SECONDS * timeline.fps:
            in_flight[gap], neighbours[first, -1], neighbours[last, 1] = True, last, first
        else:
            falls += [(key, end) for key, end in ((first, last), (last, first)) if ground.is_airborne[key]]
    for key, end in falls:
        direction = 1 if end > key else -1
        other = key - direction if timeline.known[key - direction] else neighbours.get((key, direction))
        speed = 0.0  # a single airborne key is the apex
        if other is not None:
            seconds = abs(key - other) / timeline.fps
            speed = float(heights[key] - heights[other]) / seconds - 0.5 * GRAVITY * seconds
        frames = torch.arange(key, end, direction)
        times = (frames - key).abs() / timeline.fps
        falling = heights[key] + speed * times - 0.5 * GRAVITY * times**2
        extended = min(_TAKE_OFF_HEIGHT, float(heights[key] - 0.5 * clearances[key]))
        is_above = falling > (heights - clearances)[frames].clamp(min=extended)
        count = int(is_above.cumprod(0).sum())
        in_flight[frames[:count]] = True
        if timeline.is_isolated[key] and so3.length((centres[key] - centres[end]) * HORIZONTAL) < _MAX_STANDING_JUMP:
            centres[frames[count:]] = centres[end].clone()
            centres[frames[count : count + 1]] += _LEAN_FRACTION * (centres[key] - centres[end])
        centres[frames[: count + 1], 1] = (falling + ground.heights[frames])[: count + 1]
    return in_flight, centres


def _find_generated_flights(heights: Tensor, clearances: Tensor, fps: float) -> Tensor:
    """Return (frames,) bool: where the generated body leaves the ground and falls, as in a run or a repeated hop."""
    accelerations, in_flight = pad(heights.diff(n=2) * fps**2, (1, 1)), clearances > _MIN_STRIDE_CLEARANCE
    for span in series.find_spans(in_flight):
        acceleration, seconds = accelerations[span].mean(), (span.stop - span.start + 1) / fps
        correction = (GRAVITY + acceleration).abs() * seconds**2 / 8
        in_flight[span] = acceleration < -_MIN_STRIDE_FALL * GRAVITY and correction < _MAX_STRIDE_CORRECTION
    return in_flight
