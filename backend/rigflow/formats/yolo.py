"""Ultralytics' labels: a text file for each frame, and a line for each body, in fractions of the image."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.detections import Detections, make_detections
from rigflow.formats.text import decode_text

_BOX_COLUMNS = 5  # the class, the centre and the size
_MAX_EXTRA_COLUMNS = 2  # the box's confidence and the track's id
_MIN_POINTS, _MAX_SAMPLED_ROWS = 3, 500


def read_files(paths: list[Path]) -> Detections:
    rows = []
    for path in paths:
        try:
            lines = filter(str.strip, decode_text(path.read_bytes()).splitlines())
            rows += [(path.stem, np.array(line.split(), float)) for line in lines]
        except ValueError as error:
            raise RigFlowError(f"{path.name} holds more than numbers; give YOLO's labels, from save_txt") from error
    if not rows:
        return make_detections([], [])
    width = min(len(numbers) for _, numbers in rows)
    if width < _BOX_COLUMNS + 2 * _MIN_POINTS or max(len(numbers) for _, numbers in rows) > width + _MAX_EXTRA_COLUMNS:
        raise RigFlowError("its lines have no keypoints, or differ in length; give the labels of one YOLO pose model")
    table = np.array([numbers[:width] for _, numbers in rows])
    # A point has two or three values. Only the right stride puts the points inside their box.
    sample = table[:: len(table) // _MAX_SAMPLED_ROWS + 1]
    stride = max((3, 2), key=lambda stride: _measure_inside_fraction(sample, stride))
    bodies = _split_points(table, stride)
    if stride == 2:
        bodies = np.dstack([bodies, np.ones(bodies.shape[:2])])
    bodies[..., 2] = bodies[..., 2].clip(0, 1)  # annotations have COCO's visibility flags
    labelled = [(label, body) for (label, _), body in zip(rows, bodies, strict=True)]
    return replace(make_detections(labelled, [path.stem for path in paths]), is_normalised=True)


def _split_points(table: np.ndarray, stride: int) -> np.ndarray:
    values = table[:, _BOX_COLUMNS:]
    point_count = values.shape[1] // stride
    if stride == 2 and (values[:, 2 * point_count - 1] >= 1).all():  # a confidence and an id, not a last point
        point_count -= 1
    return values[:, : point_count * stride].reshape(len(table), point_count, stride)


def _measure_inside_fraction(table: np.ndarray, stride: int) -> float:
    points = _split_points(table, stride)[..., :2]
    is_inside = (np.abs(points - table[:, None, 1:3]) <= 0.6 * table[:, None, 3:5]).all(2)
    return float(is_inside.sum() / max(points.any(2).sum(), 1))
