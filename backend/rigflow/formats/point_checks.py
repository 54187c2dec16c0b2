"""Checks that 3D points can be a body: they have depth, and the right points are a limb's length apart."""

import torch
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.formats.flat_points import find_flat_axis
from rigflow.formats.point_names import describe_layouts
from rigflow.motion import body
from rigflow.motion.points import Points

_SIDE_SEGMENTS = (("Shoulder", "Elbow"), ("Elbow", "Wrist"), ("Hip", "Knee"), ("Knee", "Ankle"), ("Shoulder", "Hip"))
_SEGMENTS = [
    *((side + start, side + end) for side in body.SIDES for start, end in _SIDE_SEGMENTS),
    *((f"Left{name}", f"Right{name}") for name in ("Shoulder", "Hip")),
]
_MAX_ROWS, _MIN_ASYMMETRY_FRAMES = 500, 10
_MAX_RATIO, _MAX_ASYMMETRY = 2.2, 1.35  # of a length to an ordinary body's, and to the other side's
_MAX_RIGID_VARIATION = 0.01  # of a length


def check_depth(points: Points) -> None:
    """Refuse a projection. A rigid body that lies in a plane, as a T-pose can, is accepted."""
    positions = points.positions.where(points.confidence[..., None] > 0, torch.nan)
    if (axis := find_flat_axis(positions.numpy())) is not None:
        ratios = _measure_length_ratios(points)
        if (ratios - ratios.nanmedian(0).values).abs().nanmean() > _MAX_RIGID_VARIATION or (ratios < 0.4).any():
            raise RigFlowError(f"its points are 2D, with one value of {'XYZ'[axis]} throughout; use lift, not fit")


def check_proportions(points: Points) -> None:
    """Refuse points whose order, which was inferred, gives lengths that no person has."""
    ratios = _measure_length_ratios(points)
    medians = ratios.nanmedian(0).values.log()
    left, right = medians[:-2].view(2, -1)
    is_asymmetric = len(ratios) >= _MIN_ASYMMETRY_FRAMES and ((left - right).abs().exp() > _MAX_ASYMMETRY).any()
    if is_asymmetric or (medians.abs().exp() > _MAX_RATIO).any():
        raise RigFlowError(
            "its points are not in an order that RigFlow knows, since its limbs would have impossible lengths; "
            f"with --layout, {describe_layouts(points.template)}"
        )


def _measure_length_ratios(points: Points) -> Tensor:
    """Return the lengths (frames, segments) over an ordinary body's, scaled to a median of 1, with NaN in gaps."""
    ends = torch.tensor([points.template.index(*segment) for segment in _SEGMENTS])
    frames = slice(None, None, len(points.positions) // _MAX_ROWS + 1)
    positions = points.positions[frames].where(points.confidence[frames, :, None] > 0, torch.nan)
    measured, expected = (
        p[..., ends, :].diff(dim=-2).norm(dim=-1)[..., 0] for p in (positions, points.template.rest_points)
    )
    return measured / expected / (measured / expected).nanmedian()
