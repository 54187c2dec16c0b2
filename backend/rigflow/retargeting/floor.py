"""The floor, and the points of a body that may rest on it."""

import torch
from torch import Tensor

from rigflow.geometry import series
from rigflow.mapping.soles import SOLE_JOINTS
from rigflow.mapping.volume import TRUNK_CAPSULES
from rigflow.motion import body
from rigflow.retargeting.posed_body import PosedBody
from rigflow.solve.take_solver import TakeTerm
from rigflow.solve.terms.position import PositionTerm
from rigflow.solve.terms.world import Points, PointTerm

SOLES = slice(0, len(SOLE_JOINTS))  # among the support points
LEVEL_METRES = 0.07  # a contact within this height of the floor is on it
_MAX_FLOOR_OFFSET = 0.2  # metres from height 0, within which the nearest contacts are the floor
_SUPPORT_METRES, _SUPPORT_SECONDS = 0.03, 0.15
_FLOOR_STD = 0.002


def find_support_points(posed: PosedBody) -> Points:
    """Return the soles, and the lowest points of the trunk, head, knees, elbows and hands on each frame."""
    volume, sphere_offsets, down = (
        posed.volume,
        posed.sphere_offsets,
        -posed.pose.world[0][..., 1, :],
    )  # in each joint's frame
    capsules, joints = volume.capsules[list(range(TRUNK_CAPSULES + 1))], volume.capsule_joints[: TRUNK_CAPSULES + 1]
    offsets = [
        posed.character.soles.offsets.expand(len(down), -1, -1),
        capsules.centres + capsules.cores * (5 * down[:, joints]).tanh() + capsules.radii[:, None] * down[:, joints],
    ]
    for upper, *_ in body.LIMBS:
        last = volume.sphere_slices[upper].stop - 1
        offsets.append((sphere_offsets[:, last] + volume.sphere_radii[last] * down[:, upper])[:, None])
    for *_, hand in body.ARMS:
        points = sphere_offsets[:, volume.sphere_slices[hand]]
        offsets.append(((points @ down[:, hand, :, None]) / 0.005).softmax(1).mT @ points)
    joints = [*SOLE_JOINTS, *joints, *(limb[0] for limb in body.LIMBS), *(arm[2] for arm in body.ARMS)]
    return Points(joints, torch.cat(offsets, 1))


def estimate_floor(sole_heights: Tensor, planted: Tensor) -> float:
    """Return the height of the contacts near 0, or else of the lowest. Both arguments are (frames, feet)."""
    heights = sole_heights[planted]
    if not len(heights):
        return 0.0
    lowest = heights[heights.abs() < _MAX_FLOOR_OFFSET] if heights.abs().min() < _MAX_FLOOR_OFFSET else heights
    return float(lowest[lowest < lowest.sort().values[len(lowest) // 10] + LEVEL_METRES].median())


def compute_height_offset(source_heights: Tensor, target_heights: Tensor, fps: float) -> Tensor:
    """Return (frames,): what lifts the target's support points to the heights of the source's lowest ones."""
    weights = (-source_heights / _SUPPORT_METRES).softmax(1)
    return series.gaussian_filter((weights * (source_heights - target_heights)).sum(1), _SUPPORT_SECONDS * fps)


def make_support_terms(points: Points, source_heights: Tensor, mask: Tensor, stride: int) -> list[TakeTerm]:
    """Keep the support points in `mask` above the floor, which is lower only where the source is far below it."""
    if not (indices := mask.nonzero()[:, 0].tolist()):
        return []
    floor = (source_heights[::stride].amin(1) + 2 * LEVEL_METRES).clamp(max=0)[:, None, None]
    selected = Points([points.joints[index] for index in indices], points.offsets[::stride, indices])  # type: ignore[index]
    return [PointTerm(selected, PositionTerm(1, _FLOOR_STD, floor, axes=(1, 2), is_lower_bound=True))]
