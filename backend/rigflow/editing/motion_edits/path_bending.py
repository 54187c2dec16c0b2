"""Bend the root's path to a polyline. The body turns with the path, and each footprint moves rigidly."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rigflow.editing.motion_edits.edits import PathEdit
from rigflow.editing.motion_edits.goals import Goals
from rigflow.errors import RigFlowError
from rigflow.geometry import series, so3
from rigflow.geometry.heading import HORIZONTAL, UP
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body

_PATH_SECONDS, _FADE_SECONDS, _MAX_SWING_SECONDS = 0.35, 0.3, 0.5
_SPACING_METRES, _CORNER_METRES, _MERGE_METRES, _MIN_TRAVEL_METRES = 0.02, 0.25, 1.2, 0.3
_MIN_STRIDE_RATIO, _MAX_STRIDE_RATIO = 0.5, 1.4
_MAX_SAMPLES = 1_000_000


def bend_path(pose: Pose, goals: Goals, edit: PathEdit, fps: float) -> tuple[Pose, Goals]:
    """Return both along `edit`. At an end of its range that is not the take's, the new path merges with the old one."""
    first, last = max(edit.frames.start - 1, 0), min(edit.frames.stop, len(pose.root) - 1)
    is_fixed = edit.frames.start > 0, edit.frames.stop < len(pose.root)
    old = series.low_pass(pose.root * HORIZONTAL, _PATH_SECONDS * fps)[first : last + 1]
    distances = _measure_distances(old)
    if distances[-1] < _MIN_TRAVEL_METRES:
        raise RigFlowError("the take does not travel on those frames, so it has no path to bend; give other frames")
    stations = torch.linspace(0, distances[-1], int(distances[-1] / _SPACING_METRES) + 1)
    old_path = _interpolate(stations, distances, old)
    new_path = _plan_path(old_path, stations, edit.points * HORIZONTAL, is_fixed)
    angles = _measure_directions(new_path) - _measure_directions(old_path)
    angles -= 2 * torch.pi * (angles[-1 if is_fixed == (False, True) else 0] / (2 * torch.pi)).round()

    # A change of direction by full rotations is no change, so the last frame's angle fades to the nearest of those.
    fade_in, fade_out = _make_fades(torch.arange(len(old)) / fps, _FADE_SECONDS, is_fixed)
    angles = series.low_pass(_interpolate(distances, stations, angles), 0.3 * _PATH_SECONDS * fps)
    angles = fade_in * (2 * torch.pi * (angles[-1] / (2 * torch.pi)).round()).lerp(angles, fade_out)
    translations = (
        fade_in * fade_out * series.low_pass(_interpolate(distances, stations, new_path - old_path), 0.05 * fps)
    )
    frames, transforms = slice(first, last + 1), torch.cat([old, translations, angles], 1)

    def transform(rotations: Tensor, positions: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the rigid transforms at `times` to a world pose (frames, joints, ...)."""
        centre, translation, angle = series.interpolate(transforms, times)[:, None].split(3, 2)
        rotation = so3.exp(angle * UP)
        return rotation @ rotations, so3.rotate(rotation, positions - centre) + centre + translation

    pose = replace(pose, rotations=pose.rotations.clone(), root=pose.root.clone())
    goals = replace(goals, rotations=goals.rotations.clone(), positions=goals.positions.clone())
    times = torch.arange(len(old), dtype=torch.float64).repeat(body.COUNT, 1)
    pose.rotations[frames, :1], pose.root[frames, None] = transform(
        pose.rotations[frames, :1], pose.root[frames, None], times[0]
    )
    for chain in body.CHAINS[1:]:
        times[chain] = _warp_times(goals.is_planted[frames, chain, 0].any(1), fps)
    for joint, joint_times in enumerate(times):
        index = frames, slice(joint, joint + 1)
        goals.rotations[index], goals.positions[index] = transform(
            goals.rotations[index], goals.positions[index], joint_times
        )
    return pose, goals


def _plan_path(old_path: Tensor, stations: Tensor, points: Tensor, is_fixed: tuple[bool, ...]) -> Tensor:
    """Return the new position of each point of `old_path`, which are at the distances `stations` along it."""
    distances = _measure_distances(points)
    if distances[-1] < _MIN_TRAVEL_METRES:
        raise RigFlowError("the path has no horizontal length; give points that are apart, in the take's units")
    samples = torch.linspace(0, distances[-1], min(int(distances[-1] / _SPACING_METRES) + 1, _MAX_SAMPLES))
    curve, length = _interpolate(samples, distances, points), stations[-1]
    start_index = int((curve - old_path[0]).norm(dim=1)[: len(curve) // 2 + 1].argmin()) if is_fixed[0] else 0
    start, end = samples[start_index], samples[start_index + (curve[start_index:] - old_path[-1]).norm(dim=1).argmin()]
    # With a free end the stride is kept, and the curve continues straight if it is too short.
    start, end = (start if is_fixed[0] or not is_fixed[1] else end - length), (end if is_fixed[1] else start + length)
    expected = start + (end - start) * stations / length
    tangents = torch.where(expected[:, None] < 0, so3.unit(curve[1] - curve[0]), so3.unit(curve[-1] - curve[-2]))
    path = (
        _interpolate(expected, samples, curve) + (expected - expected.clamp(0, float(samples[-1])))[:, None] * tangents
    )
    fade_in, fade_out = _make_fades(stations, min(_MERGE_METRES, float(length) / 2), is_fixed)
    path = old_path.lerp(series.low_pass(path, _CORNER_METRES / _SPACING_METRES), fade_in * fade_out)

    # Merging and rounding corners change the spacing, and the stride should be even.
    distances = _measure_distances(path)
    if not _MIN_STRIDE_RATIO <= (ratio := float(distances[-1] / length)) <= _MAX_STRIDE_RATIO:
        raise RigFlowError(
            f"the path needs steps of {ratio:.1f} times their length, and the limits are {_MIN_STRIDE_RATIO} to "
            f"{_MAX_STRIDE_RATIO}; bring it nearer to the take's path, or extend the range to the take's end"
        )
    return _interpolate(stations * ratio, distances, path)


def _warp_times(is_planted: Tensor, fps: float) -> Tensor:
    """Return, for each frame of a limb, the time whose transform it gets. It is constant during a contact."""
    from scipy.interpolate import PchipInterpolator

    times = torch.arange(len(is_planted), dtype=torch.float64)
    is_knot = is_planted | (series.running_max(is_planted[:, None].float(), round(_MAX_SWING_SECONDS * fps))[:, 0] == 0)
    is_knot[[0, -1]], warped = True, times.clone()
    for span in series.find_spans(is_planted):
        warped[span] = 0 if span.start == 0 else times[-1] if span.stop == len(times) else times[span].mean()
    return torch.from_numpy(PchipInterpolator(times[is_knot], warped[is_knot])(times))


def _make_fades(positions: Tensor, width: float, is_fixed: tuple[bool, ...]) -> list[Tensor]:
    """Return two weights (positions, 1) that rise smoothly from 0 to 1 over `width`, from each end that `is_fixed`."""
    ramps = (series.smoothstep(distances[:, None] / width) for distances in (positions, positions[-1] - positions))
    return [ramp ** int(fixed) for ramp, fixed in zip(ramps, is_fixed, strict=True)]


def _measure_distances(points: Tensor) -> Tensor:
    return points.diff(dim=0, prepend=points[:1]).norm(dim=1).cumsum(0)


def _measure_directions(path: Tensor) -> Tensor:
    """Return the unwrapped angle (points, 1) of the tangent about the vertical."""
    x, _, z = torch.gradient(path, dim=0)[0].T
    return torch.from_numpy(np.unwrap(torch.atan2(x, z).numpy())).float()[:, None]


def _interpolate(queries: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    return torch.from_numpy(np.stack([np.interp(queries, knots, column) for column in values.T], 1)).float()
