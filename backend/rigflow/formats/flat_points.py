"""2D points in a 3D format, as 2D tools write them: one coordinate is constant."""

import numpy as np

from rigflow.motion.points import find_valid_points

_MAX_THICKNESS = 1e-3  # of the points' largest range


def find_flat_axis(positions: np.ndarray) -> int | None:
    """Return the only axis along which `positions` (frames, points, 3) do not vary, or None."""
    if not len(valid := positions[find_valid_points(positions)]):
        return None
    is_flat = np.ptp(valid, axis=0) <= _MAX_THICKNESS * np.ptp(valid, axis=0).max()
    return int(is_flat.argmax()) if is_flat.sum() == 1 else None


def convert_to_image(positions: np.ndarray, flat_axis: int, names: list[str]) -> np.ndarray:
    """Return (frames, points, 3) of x, y and confidence, with Y down. `names` are the points' template names."""
    valid_mask = find_valid_points(positions)
    plane = np.where(valid_mask[..., None], np.delete(positions, flat_axis, 2), np.nan)
    shoulders, ankles = ([i for i, name in enumerate(names) if name.endswith(part)] for part in ("Shoulder", "Ankle"))
    if np.nansum(plane[:, shoulders, 1][..., None] - plane[:, ankles, 1][:, None]) > 0:
        plane[..., 1] *= -1
    return np.dstack([plane, valid_mask])
