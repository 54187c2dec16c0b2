"""The path of a character on the floor: smoothed from its hips or, for a take in place, recovered from its feet."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rigflow.editing.cycles import extend_if_closed
from rigflow.editing.features import compute_velocities
from rigflow.editing.placement import make_placement
from rigflow.errors import RigFlowError
from rigflow.geometry import series, so3
from rigflow.geometry.heading import HORIZONTAL, measure_yaw
from rigflow.mapping.binding import Binding
from rigflow.mapping.conversion import to_body
from rigflow.motion import body
from rigflow.motion.clip import Clip, Floats

_SMOOTHING_SECONDS, _LOOP_CONTEXT_SECONDS = 0.3, 3.0
_MAX_STANDING_SPEED, _MIN_STANDING_SECONDS = 0.15, 0.4
_MAX_ORIGIN_METRES, _MAX_STANCE_RADIANS, _MAX_STANCE_TRAVEL, _MAX_GAIT_RADIANS = 0.2, 1.0, 1.0, 0.17
_MAX_IN_PLACE_METRES, _MIN_TREADMILL_SPEED = 0.4, 0.15
_STANCE_METRES, _STANCE_SPEED = 0.02, 0.25  # a stance foot is about this near its lowest, and this slow vertically
_ROBUST_ITERATIONS = 4


@dataclass(frozen=True, eq=False)
class RootPath:
    """Where a character is on each frame, relative to its rest pose, on a body of ordinary size that is Y up."""

    positions: Floats  # (frames, 3) metres
    headings: Floats  # (frames,) radians, anticlockwise from above
    fps: float

    def __post_init__(self) -> None:
        for name in ("positions", "headings"):
            object.__setattr__(self, name, np.asarray(getattr(self, name), np.float32))
        is_finite = np.isfinite(self.positions).all() and np.isfinite(self.headings).all()
        if not (is_finite and self.headings.ndim == 1 and self.positions.shape == (len(self.headings), 3)):
            raise RigFlowError("a root path needs three finite coordinates and one heading for each frame")

    @property
    def speed(self) -> float:
        """The mean speed along the path, in metres per second."""
        steps = np.linalg.norm(np.diff(self.positions, axis=0), axis=1)
        return float(steps.mean() * self.fps) if len(steps) else 0.0

    @classmethod
    def from_placements(cls, placements: Tensor, fps: float) -> "RootPath":
        return cls(placements[:, :3, 3].numpy(), np.unwrap(measure_yaw(placements).numpy()), fps)

    def to_placements(self, frame_count: int) -> Tensor:
        if len(self.headings) != frame_count:
            raise RigFlowError(
                f"the root path has {len(self.headings):,} frames and the take {frame_count:,}; give its own"
            )
        return make_placement(torch.tensor(self.headings), torch.tensor(self.positions)).double()


def smooth_path(clip: Clip, binding: Binding, origin: Tensor) -> Tensor:
    """Return placements (frames, 4, 4), relative to the placement `origin`, that follow the body on the floor.

    They are constant while both feet stand still, so that an idle does not slide when its path is removed.
    """
    extended, margin = extend_if_closed(clip, binding, _LOOP_CONTEXT_SECONDS)
    motion, fps = to_body(extended, binding), clip.fps
    world, positions = motion.world()
    inverse = origin.inverse().float()
    trunk = series.gaussian_filter(inverse[:3, :3] @ world[:, [0, body.SPINE[-1]]].sum(1), 0.1 * fps)
    headings = torch.from_numpy(np.unwrap(measure_yaw(trunk).numpy())).float()
    hips = (motion.root @ inverse[:3, :3].T + inverse[:3, 3]) * HORIZONTAL
    speeds = so3.length(series.gaussian_filter(compute_velocities(positions[:, body.FEET], fps), 0.05 * fps))
    is_standing, ones = torch.zeros(len(hips)), torch.ones(len(hips))
    for span in series.find_spans(speeds.view(-1, 2, 2).amin(1).amax(1) < _MAX_STANDING_SPEED):
        is_standing[span] = span.stop - span.start >= min(_MIN_STANDING_SECONDS * fps, len(hips))
    values, time_constant = torch.cat([hips, headings[:, None]], 1).double(), _SMOOTHING_SECONDS * fps
    path = series.smooth(values, ones, 1e6 * time_constant**2 * is_standing, time_constant**4 * ones)
    path = path[margin : margin + len(clip)].float()

    # An animator's take starts at the origin. Its stance, such as a boxer's, is pose and not placement.
    start, heading = path[0, :3].clone(), math.remainder(path[0, 3], math.tau)
    if so3.length(start) < _MAX_ORIGIN_METRES:
        is_local = so3.length(path[:, :3]).max() < _MAX_STANCE_TRAVEL
        path[:, 3] -= heading * (abs(heading) < (_MAX_STANCE_RADIANS if is_local else _MAX_GAIT_RADIANS))
        placements = make_placement(path[:, 3], path[:, :3])
        offset = placements[0, :3, :3].T @ start
        return (placements @ make_placement(torch.zeros(()), -offset)).double()
    return make_placement(path[:, 3], path[:, :3]).double()


def estimate_treadmill_path(clip: Clip, binding: Binding, origin: Tensor) -> Tensor | None:
    """Return the placements that stop the stance feet of a gait in place, or None if `clip` is not one."""
    extended, margin = extend_if_closed(clip, binding, _LOOP_CONTEXT_SECONDS)
    motion, frames = to_body(extended, binding), slice(margin, margin + len(clip))
    if (
        len(clip) < 3
        or so3.length((motion.root[frames] - motion.root[margin]) * HORIZONTAL).max() > _MAX_IN_PLACE_METRES
    ):
        return None
    feet = motion.positions[:, body.FEET]
    velocities, heights = compute_velocities(feet, clip.fps), feet[..., 1] - feet[..., 1].amin(0)
    weights = (-(heights / _STANCE_METRES).square() - (velocities[..., 1] / _STANCE_SPEED).square()).exp()[..., None]
    robust_weights = weights
    for _ in range(_ROBUST_ITERATIONS):  # a foot that swings low has another velocity than the stance foot
        sums = torch.cat([robust_weights * velocities, robust_weights], -1).sum(1)
        sums = series.gaussian_filter(sums, _SMOOTHING_SECONDS * clip.fps)
        stance = sums[:, :3] / (sums[:, 3:] + 1e-9) * HORIZONTAL
        robust_weights = weights / (1 + (so3.length(velocities - stance[:, None]) / _STANCE_SPEED)[..., None] ** 2) ** 2
    velocity = -stance[frames].double() @ origin[:3, :3]
    if so3.length(velocity.mean(0)) < _MIN_TREADMILL_SPEED:
        return None
    positions = torch.cat([velocity[:1] * 0, torch.cumulative_trapezoid(velocity, dx=1 / clip.fps, dim=0)])
    return make_placement(torch.zeros(len(clip)), positions.float()).double()
