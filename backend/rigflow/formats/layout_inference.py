"""The layout of unnamed points, from their count and the distances between them."""

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.layouts import LAYOUTS
from rigflow.formats.point_names import describe_layouts
from rigflow.motion.skeleton_template import SkeletonTemplate

_MAX_ROWS = 200
_SOFTENING = 0.05  # of the mean distance, which keeps the logarithm of a foreshortened distance finite
_MAX_COST_RATIO = 0.8  # of the best layout's cost to the next one's, without other evidence
_MAX_FACE_FRACTION = 0.2  # of a whole body's size, within which COCO's first five points lie


def guess_layout(template: SkeletonTemplate, positions: np.ndarray, valid_mask: np.ndarray) -> list[str]:
    """Return the point names for `positions` (rows, points, 2 or 3), of which any may be hidden."""
    point_count = valid_mask.shape[1]
    layouts = [each for each in LAYOUTS if each.template.joints == template.joints and len(each.points) == point_count]
    if not layouts:
        raise RigFlowError(
            f"its {point_count} points are in no layout that RigFlow knows; {describe_layouts(template)}"
        )
    rows = np.flatnonzero((valid_mask.sum(1) >= 4) & (positions != positions[:, :1]).any((1, 2)))
    if len(layouts) == 1 or not len(rows):
        return layouts[-1].points
    rows = rows[:: len(rows) // _MAX_ROWS + 1]
    observed = np.where(valid_mask[rows, :, None], positions[rows], np.nan)
    costs = np.array([_measure_cost(_make_standing_pose(template, layout.points), observed) for layout in layouts])
    best, second = costs.argsort()[:2]
    is_confirmed = _has_face_first(observed) == (layouts[best].points[3] == "LeftEar")
    if not costs[best] < (1 if is_confirmed else _MAX_COST_RATIO) * costs[second]:
        raise RigFlowError(
            f"its points fit both {layouts[best].name} and {layouts[second].name}; give one of them as --layout"
        )
    return layouts[best].points


def _has_face_first(observed: np.ndarray) -> bool | None:
    """Return whether the first five points are as close together as a face's, or None if they are hidden."""
    if not len(rows := observed[np.isfinite(observed[:, :5, 0]).sum(1) >= 2]):
        return None
    face, whole = (np.linalg.norm(np.nanmax(part, 1) - np.nanmin(part, 1), axis=1) for part in (rows[:, :5], rows))
    return bool(np.median(face - _MAX_FACE_FRACTION * whole) < 0)


def _make_standing_pose(template: SkeletonTemplate, names: list[str]) -> np.ndarray:
    """Return the positions (points, 3) of `names` on a person whose arms hang, with NaN for an unused point."""
    points = dict(zip(template.names, template.rest_points.numpy(), strict=True))
    for side in ("Left", "Right"):
        shoulder = points[f"{side}Shoulder"]
        for name in (f"{side}Elbow", f"{side}Wrist"):
            offset = points[name] - shoulder
            points[name] = shoulder + 0.3 * offset + np.linalg.norm(offset) * np.array([0, -0.8, 0.3])
    pose = np.array([points.get(name, np.full(3, np.nan)) for name in names])
    if names[3:5] == ["LeftEar", "RightEar"]:  # COCO's eyes, which the template lacks
        pose[1:3] = 0.7 * pose[0] + 0.3 * pose[3:5] + [0, 0.03, 0]
    return pose


def _measure_cost(pose: np.ndarray, observed: np.ndarray) -> float:
    """Return how far the log distances between `observed` points are from those of `pose`, at any scale."""
    first, second = np.triu_indices(len(pose), 1)
    expected, distances = (np.linalg.norm(p[..., first, :] - p[..., second, :], axis=-1) for p in (pose, observed))
    valid_mask = np.isfinite(distances + expected)
    counts = np.maximum(valid_mask.sum(1, keepdims=True), 1)
    masked = [np.where(valid_mask, values, 0) for values in (distances, expected)]
    logs = [np.log(values * counts / (values.sum(1, keepdims=True) + 1e-12) + _SOFTENING) for values in masked]
    return float(np.square(logs[0] - logs[1]).sum() / max(valid_mask.sum(), 1))
