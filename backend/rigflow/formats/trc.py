"""TRC files of 3D points."""

import logging
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.tables import Row, Table, count_cells, read_table, spread_frames
from rigflow_protocol.armature import MAX_FRAMES

log = logging.getLogger(__name__)

_NAMES_ROW = re.compile(r"^\W*frame[ _]?#?\W+time\b", re.IGNORECASE)
_AXIS = re.compile(r"[xyz]\W?\d*", re.IGNORECASE)
_MAX_SPARSITY = 100  # frames spanned per row


def read(path: Path) -> tuple[np.ndarray, list[str], float, str]:
    """Return the positions (frames, points, 3), the points' names, the frame rate and the unit."""
    if not (table := read_table(path, _NAMES_ROW)):
        raise RigFlowError("it is not TRC text, having no row that starts with Frame# and Time; export it again")
    header, rows = _parse_header(table), table.iterate_rows()
    try:
        fps = float(header["datarate"].replace(",", "."))
    except (KeyError, ValueError):
        raise RigFlowError("its header has no DataRate; export it again") from None
    _, cells = next(rows)
    start = next(index for index, cell in enumerate(cells) if cell)
    name_cells = cells[start + 2 : count_cells(cells)]
    # A name stands above its X column, and may be empty. Some exporters list the names without that spacing.
    is_aligned = not any(name_cells[1::3] + name_cells[2::3])
    names = name_cells[::3] if is_aligned else [name for name in name_cells if name]
    width = start + 2 + 3 * len(names)
    rows = _check_rows(table, _skip_axes_row(rows), start, width, is_aligned)
    values = table.parse_numbers(rows, range(start, width))
    if np.isnan(values[:, :2]).all(1).any():
        raise RigFlowError("a row below its header has no frame number and no time; remove that row")
    positions = values[:, 2:].reshape(len(values), len(names), 3)
    if _has_frame_numbers(values, fps):  # some exporters omit the frames with no detection
        positions = spread_frames(positions, values[:, 0])
    if re.fullmatch(r"\d{1,9}", stated := header.get("numframes", "")) and len(positions) < int(stated) - 1:
        log.warning(
            "%s: it has %d of the %s frames in its header, so it may be truncated.", path, len(positions), stated
        )
    return positions, names, fps, header.get("units", "")


def _parse_header(table: Table) -> dict[str, str]:
    rows = [cells for _, cells in islice(table.iterate_rows(0), table.header_index)]
    for keys, values in pairwise(rows):
        if "datarate" in (words := " ".join(keys).lower().split()):
            if len(words) == len(value_words := " ".join(values).split()) or len(words) > len(keys):
                return dict(zip(words, value_words, strict=False))
            return dict(zip(map(str.lower, keys), values, strict=False))  # a value is empty
    return {}


def _skip_axes_row(rows: Iterator[Row]) -> Iterator[Row]:
    """Yield `rows` without the row of X1, Y1, Z1 and so on, which some exporters omit."""
    for number, cells in islice(rows, 1):
        if not (axes := "".join(cell[0] for cell in cells if _AXIS.fullmatch(cell)).upper()):
            yield number, cells
        elif not ("XYZ" * len(axes)).startswith(axes):
            raise RigFlowError(f"the columns on line {number} are not X, Y and Z in turn; export it again")
    yield from rows


def _check_rows(table: Table, rows: Iterator[Row], start: int, width: int, is_aligned: bool) -> Iterator[Row]:
    for number, cells in rows:
        # Trailing gaps may be omitted, but a point has three values or none.
        if len(cells) < width and cells[-1] and ((len(cells) - start - 2) % 3 or not table.delimiter):
            raise RigFlowError(f"line {number} is truncated or is not a frame; remove it, or export the file again")
        if not is_aligned and any(cells[width:]):
            raise RigFlowError(
                f"line {number} has more points than the {(width - start - 2) // 3} names; give each marker a name"
            )
        yield number, cells


def _has_frame_numbers(values: np.ndarray, fps: float) -> bool:
    """Return whether the frame numbers advance at `fps`, which they do not in a downsampled file."""
    if not np.isfinite(values[:, :2]).all():
        return False
    frames, seconds = values[values[:, 0].argmax(), :2] - values[values[:, 0].argmin(), :2]
    is_dense = 0 < frames < min(MAX_FRAMES, _MAX_SPARSITY * len(values))
    return bool(is_dense and abs(frames - seconds * fps) <= 0.1 * frames)
