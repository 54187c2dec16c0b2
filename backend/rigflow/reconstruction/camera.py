"""Conversion from pixels to rays, and to a virtual camera that faces the body on each frame."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import so3
from rigflow.motion.points import Points

_DEFAULT_FOCAL = 0.9  # of the image's longer side, as on a phone
_DEFAULT_DISTANCE = 2.5  # body sizes
_MAX_NORMALISED_COORDINATE = 2
_POSITION_FRAMES, _MIN_RULER_METRES = 15, 0.3
_VIEW_AXIS = torch.tensor([0.0, 0, -1])


def compute_rays(points: Points, focal: float | None) -> Tensor:
    """Return (x / -z, y / -z) with Y up, shape (frames, points, 2), which is zero for a missing point."""
    return convert_to_rays(points, focal).positions * (points.confidence > 0)[..., None]


def convert_to_rays(points: Points, focal: float | None) -> Points:
    """Return `points` and their hands as rays. Without an image size, assume a centred body."""
    valid_mask, positions, scale = points.confidence > 0, points.positions, torch.ones(2)
    if points.size:
        principal_point, focal = torch.tensor(points.size) / 2, focal or _DEFAULT_FOCAL * max(points.size)
        if positions.abs().max() < _MAX_NORMALISED_COORDINATE:  # some detectors give fractions of the image, not pixels
            scale = 2 * principal_point
    else:
        observed = positions[valid_mask]
        low, high = observed.sort(0).values[[len(observed) // 100, -1 - len(observed) // 100]]
        principal_point = (low + high) / 2
        focal = focal or max(
            _DEFAULT_DISTANCE * float(measure_extents(positions, valid_mask).median()), float((high - low).max())
        )
    return points.transform(lambda pixels: (scale * pixels - principal_point) / focal * torch.tensor([1, -1]))


def estimate_relative_position(points: Points, reference: Points, focal: float | None) -> Tensor:
    """Return where the body of `points` is first seen, in metres from that of `reference`, on a level floor."""
    template, parts = points.template, (points, reference)
    confidence = torch.cat([part.confidence for part in parts])
    rays = compute_rays(
        replace(points, positions=torch.cat([p.positions for p in parts]), confidence=confidence), focal
    )
    indices = template.index(*(name for name in template.core if not name.endswith(("Elbow", "Wrist"))))
    rays = rays.where(confidence[..., None] > 0, torch.nan)[:, indices]
    # The trunk and legs are mostly vertical, and so are not foreshortened whichever way the body faces.
    heights = template.rest_points[indices, 1]
    expected = (heights[:, None] - heights).abs() * ((heights[:, None] - heights).abs() > _MIN_RULER_METRES)
    positions = []
    for part in rays.split(len(points.positions)):
        first = part[part[..., 0].isfinite().sum(1) > 1][:_POSITION_FRAMES]
        distances = expected / (first[:, :, None] - first[:, None]).norm(dim=-1)
        distance = distances.where(expected > 0, torch.nan).nanmedian()
        positions.append(distance * torch.stack([first[..., 0].nanmean(), torch.tensor(0), torch.tensor(-1)]))
    return (positions[0] - positions[1]).nan_to_num(0, 0, 0)


def measure_extents(positions: Tensor, valid_mask: Tensor) -> Tensor:
    """Return the longer side of the body's bounding box, on the frames with at least two valid points."""
    high, low = (torch.where(valid_mask[..., None], side, -torch.inf).amax(1) for side in (positions, -positions))
    return (high + low).amax(1)[valid_mask.sum(1) > 1].clamp(min=1e-6)


def compute_look_at(centroid_rays: Tensor) -> Tensor:
    """Return the rotations, shape (frames, 3, 3), that take `centroid_rays` (frames, 2) to the camera's axis."""
    return so3.swing(pad(centroid_rays, (0, 1), value=-1), _VIEW_AXIS)


def level_camera(rotations: Tensor, up: Tensor) -> Tensor:
    """Return `rotations` rolled so that `up` (3,) points up in the image."""
    x, y, _ = (rotations @ up).unbind(1)
    return so3.exp(-torch.atan2(x, y)[:, None] * _VIEW_AXIS) @ rotations


def transform_rays(rotations: Tensor, rays: Tensor) -> Tensor:
    xy, z = (pad(rays, (0, 1), value=-1) @ rotations.mT).split([2, 1], -1)
    return xy / (-z).clamp(min=0.1)
