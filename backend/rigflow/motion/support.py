"""The base of support of a standing body: a convex hull in the floor's plane, continuous as a foot leaves it."""

import numpy as np

from rigflow.geometry import series

_SOLE_LIFT_METRES = (0.01, 0.06)  # over this range of heights above its other end, a heel or a ball stops supporting
_FOOT_LIFT_METRES = (0.03, 0.13)  # the same for a foot, above the other one
_SHRINK_FACTOR, _RADIUS_METRES = 0.8, 0.005  # a body keeps a margin from the edge of its support
_FLIGHT_SLOPE = 3  # metres of radius for each metre by which the lower foot is lifted
_MAX_SIDES = 6
_COMPASS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


def compute_support(soles: np.ndarray, floor_height: float, can_support: np.ndarray) -> tuple[np.ndarray, float]:
    """Return points (4, 2) in X and Z and a radius. The centre of mass belongs within that radius of their hull.

    `soles` (4, 3) are the two heels and then the two balls. `can_support` is a bool for each foot.
    """
    points = soles.reshape(2, 2, 3)  # by end of the sole, and by foot
    lifts = _compute_smoothstep(points[..., 1] - points[::-1, :, 1], *_SOLE_LIFT_METRES)
    points = points + lifts[..., None] * (points[::-1] - points)
    heights = np.where(can_support, points[..., 1].min(0), np.inf)
    lifts = _compute_smoothstep(heights - heights.min(), *_FOOT_LIFT_METRES)
    points = (points + lifts[:, None] * (points[:, ::-1] - points)).reshape(4, 3)[:, ::2]
    flight = max(heights.min() - floor_height - _FOOT_LIFT_METRES[0], 0)
    return points.mean(0) + _SHRINK_FACTOR * (points - points.mean(0)), float(_RADIUS_METRES + _FLIGHT_SLOPE * flight)


def measure_hull_margins(points: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances of `centre` inside the nearest tangents of the hull of `points` (n, 2), and their normals.

    The first is the signed distance to the hull, negative outside, as its direction is a side's or a vertex's.
    """
    sides = (points[:, None] - points).reshape(-1, 2)[:, ::-1] * (1, -1)
    normals = np.concatenate([sides, centre - points, _COMPASS])
    lengths = np.linalg.norm(normals, axis=1)
    normals = normals[lengths > 1e-5] / lengths[lengths > 1e-5, None]
    margins = (normals @ (points - centre).T).max(1)
    nearest = margins.argsort()
    # Drop each tangent that is nearly parallel to a nearer one, so that the few rows surround the centre.
    is_duplicate = np.tril(normals[nearest] @ normals[nearest].T > 0.95, -1).any(1)
    nearest = nearest[~is_duplicate][:_MAX_SIDES]
    return margins[nearest], normals[nearest]


def _compute_smoothstep(values: np.ndarray, start: float, stop: float) -> np.ndarray:
    return series.smoothstep((values - start) / (stop - start))
