"""The ground under a take, inferred from its known frames alone. It may be at any height, and may change height."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rigflow.editing.inbetweens.timeline import Timeline
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body

FOOT_JOINTS = [[ankle, toe] for ankle, toe in zip(body.FEET[:2], body.TOES, strict=True)]
_JOINT_HEIGHT, _HEAD_HEIGHT = 0.02, 0.08  # metres above a planted toe's joint, when they lie on the ground
_MAX_HEEL_RAISE = 0.03  # metres; the feet of keys that are all on tiptoe are not flat
_MAX_AIRBORNE_SECONDS, _MAX_STRIDE_SECONDS = 1.6, 0.25
_MIN_AIRBORNE_METRES, _MIN_AIRBORNE_HIPS_METRES = 0.07, 0.7
_MIN_STANDING_SECONDS, _MAX_STAIR_METRES = 0.55, 0.3


@dataclass(frozen=True, eq=False)
class Ground:
    rest_heights: Tensor  # (joints,), of each joint above the ground when it touches it
    heights: Tensor  # (frames,), eased across each gap
    is_airborne: Tensor  # (frames,) bool, true only on known frames

    def measure_clearances(self, positions: Tensor) -> Tensor:
        """Return (frames, joints): how far each joint is from touching the ground."""
        return positions[..., 1] - self.rest_heights - self.heights[:, None]


def find_ground(pose: Pose, timeline: Timeline) -> Ground:
    """A known frame is airborne if its lowest point is well above that of a nearby one, both before and after it."""
    heights, known = pose.world[1][..., 1], timeline.known
    rest_heights = torch.full((body.COUNT,), _JOINT_HEIGHT)
    rest_heights[body.TOES], rest_heights[body.NAMES.index("Head")] = 0, _HEAD_HEIGHT
    feet = heights[known][:, FOOT_JOINTS]
    lower_foot = feet[torch.arange(len(feet)), feet.sum(2).argmin(1)]
    flat_height = float(-pose.offsets[0, body.TOES, 1].mean())
    ankle_height = (lower_foot[:, 0] - lower_foot[:, 1]).quantile(0.35)
    rest_heights[body.FEET[:2]] = ankle_height.clamp(min(flat_height, 0), max(flat_height, 0) + _MAX_HEEL_RAISE)

    lowest = torch.where(known, (heights - rest_heights).amin(1), torch.inf)
    level = _compute_opening(lowest, _MAX_AIRBORNE_SECONDS * timeline.fps)
    is_raised = known & (lowest - level > _MIN_AIRBORNE_METRES) & (heights[:, 0] - level > _MIN_AIRBORNE_HIPS_METRES)
    is_airborne = is_raised.clone()
    for gap in timeline.gaps:  # a body that stays near one height for this long stands on something
        keys, is_long = [gap.start, gap.stop - 1], gap.stop - gap.start - 1 > _MIN_STANDING_SECONDS * timeline.fps
        if is_long and is_raised[keys].all() and lowest[keys].diff().abs() < _MAX_STAIR_METRES:
            is_airborne[keys] = False
    levels = torch.where(is_airborne, level, _compute_opening(lowest, _MAX_STRIDE_SECONDS * timeline.fps))
    return Ground(rest_heights, timeline.interpolate(levels), is_airborne)


def _compute_opening(values: Tensor, frames: float) -> Tensor:
    """Return `values` (frames,) without peaks: the larger of the minima over `frames` before and after each frame."""
    from scipy.ndimage import minimum_filter1d

    radius = max(round(frames / 2), 1)
    before, after = (
        torch.from_numpy(minimum_filter1d(values.numpy(), 2 * radius + 1, mode="nearest", origin=origin))
        for origin in (radius, -radius)
    )
    return before.maximum(after)
