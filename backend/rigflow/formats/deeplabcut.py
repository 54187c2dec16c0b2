"""DeepLabCut's CSV: predictions or labels, of one animal or several."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.detections import Detections
from rigflow.formats.frame_numbers import describe_timestamps, parse_frame_numbers
from rigflow.formats.named_columns import CONFIDENCE_NAMES
from rigflow.formats.tables import Row, count_cells, read_table, require_width

_HEADER_LABELS = ("scorer", "individuals", "bodyparts", "coords")
_HEADER_START = re.compile(r'^\W*(?:individuals|body[ _]?parts)"? *[,;\t|]', re.IGNORECASE)
_AXES = {"x": 0, "y": 1} | dict.fromkeys(CONFIDENCE_NAMES, 2)


def read(path: Path) -> Detections | None:
    """Return the file's detections, or None if it has no DeepLabCut header."""
    if not (table := read_table(path, _HEADER_START)):
        return None
    header, first_line = {}, 0
    for number, cells in islice(table.iterate_rows(), len(_HEADER_LABELS)):
        if (label := re.sub("[ _]", "", next(filter(None, cells))).lower()) in _HEADER_LABELS:
            header[label], first_line = cells, number
    width = count_cells(header.get("coords", []))
    if not {"bodyparts", "coords"} <= header.keys() or min(map(len, header.values())) < width:
        raise RigFlowError("its rows that start with bodyparts and coords are incomplete; give DeepLabCut's own file")
    coordinates = [cell.lower() for cell in header["coords"]]
    columns = [column for column in range(coordinates.index("coords") + 1, width) if coordinates[column]]
    if unknown := [header["coords"][column] for column in columns if coordinates[column] not in _AXES]:
        raise RigFlowError(f"its coords row holds {unknown[0][:20]!r}; keep only x, y and likelihood")
    if not columns:
        raise RigFlowError("it has no body parts; give DeepLabCut's own file")
    labels = []

    def record_labels() -> Iterator[Row]:
        for number, cells in require_width(table.iterate_rows(first_line), width):
            labels.append("/".join(filter(None, cells[: columns[0]])) or str(number))
            yield number, cells

    numbers = table.parse_numbers(record_labels(), columns)
    rows = header.get("individuals", [""] * width), header["bodyparts"], coordinates
    individuals, parts, coordinates = ([cells[column] for column in columns] for cells in rows)
    return convert_columns(individuals, parts, coordinates, numbers, labels)


def convert_columns(
    individuals: list[str], parts: list[str], coordinates: list[str], numbers: np.ndarray, labels: list[str]
) -> Detections:
    """Return the detections in `numbers` (rows, columns). `labels` name the rows, and the other lists the columns."""
    (animals, animal_indices), (names, name_indices) = _index_names(individuals), _index_names(parts)
    if len(animals) * len(names) > 8 * len(parts):
        raise RigFlowError("its individuals have different body parts; keep those of one species")
    values = np.tile([np.nan, np.nan, 1], (len(numbers), len(animals), len(names), 1))
    values[:, animal_indices, name_indices, [_AXES[coordinate] for coordinate in coordinates]] = numbers
    frames, fps = parse_frame_numbers(labels)
    identities = np.tile(np.arange(len(animals)), len(numbers))
    bodies, note = values.reshape(-1, len(names), 3), describe_timestamps(fps)
    return Detections(bodies, frames.repeat(len(animals)), frames.max() + 1, names, identities, fps=fps, note=note)


def _index_names(cells: list[str]) -> tuple[list[str], list[int]]:
    """Return the distinct names in `cells`, and each cell's index in them. An empty cell repeats the last name."""
    index_by_name: dict[str, int] = {}
    indices, name = [], ""
    for cell in cells:
        name = cell or name
        indices.append(index_by_name.setdefault(name, len(index_by_name)))
    return list(index_by_name), indices
