"""A small image of each person, to choose from: a crop of the video, or a drawing of the keypoints."""

from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw

from rigflow.formats.people import Person
from rigflow.motion.points import Points

SIZE = 128
_MARGIN = 0.65  # half of the crop's side, in body sizes
_TRUNK = list(pairwise(("LeftShoulder", "RightShoulder", "RightHip", "LeftHip", "LeftShoulder")))
_BACKGROUND, _FOREGROUND = (48, 48, 48), (255, 170, 64)


def make_thumbnail(person: Person, points: Points) -> np.ndarray:
    """Return an RGB image (SIZE, SIZE, 3) of `person`, on a frame where much of the body is seen."""
    detections = person.detections
    counts = (detections.values[person.rows, :, 2] > 0).sum(1)
    best_rows = person.rows[counts == counts.max()]
    row = best_rows[len(best_rows) // 2]
    if detections.load_image and (source := detections.load_image(int(detections.frames[row]))):
        pixels = detections.values[row, detections.values[row, :, 2] > 0, :2] * source.image.shape[1] / source.size[0]
        low, side = _compute_crop(pixels)
        return np.asarray(Image.fromarray(source.image).crop((*low, *(low + max(side, 2)))).resize((SIZE, SIZE)))
    frame = int(points.confidence.sum(1).argmax())
    positions, is_valid = points.positions[frame].numpy(), points.confidence[frame].numpy() > 0
    image = Image.new("RGB", (SIZE, SIZE), _BACKGROUND)
    if is_valid.any():
        low, side = _compute_crop(positions[is_valid])
        pixels, template = (positions - low) * SIZE / side, points.template
        extra_links = [template.index(*pair) for pair in _TRUNK if {*pair} <= {*template.names}]
        for start, end in (*enumerate(template.links), *extra_links):
            if is_valid[start] and is_valid[end]:
                ImageDraw.Draw(image).line(pixels[[start, end]].ravel().tolist(), _FOREGROUND, 3)
    return np.asarray(image)


def _compute_crop(positions: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the top left corner and the side of a square around `positions` (points, 2)."""
    radius = _MARGIN * float(np.ptp(positions, axis=0).max()) + 1e-6
    return (positions.min(0) + positions.max(0)) / 2 - radius, 2 * radius
