"""CSV with one row for each frame and one column for each coordinate: frame, time, nose_x, nose_y, nose_z and so on."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.frame_numbers import convert_timestamps, parse_frame_numbers
from rigflow.formats.tables import count_cells, read_table, require_width, spread_frames
from rigflow_protocol.armature import MAX_FRAMES

CONFIDENCE_NAMES = ("likelihood", "confidence", "score", "visibility", "conf")
_HEADER = re.compile(r"[_. :]x(?:\W|$).*[_. :]y(?:\W|$)|[_. :]y(?:\W|$).*[_. :]x(?:\W|$)", re.IGNORECASE)
_COLUMN = re.compile(rf"(.*)[_. :](x|y|z|{'|'.join(CONFIDENCE_NAMES)})(?: ?[(\[](\w+)[)\]])?", re.IGNORECASE)
_FRAME = re.compile(r"frame[ _]?(?:#|number|index|id)?|fnum", re.IGNORECASE)
_TIME = re.compile(r"(?:time|timestamp|seconds)(?:[ _]?[(\[]?(m?s)[)\]]?)?", re.IGNORECASE)
_MAX_SPARSITY = 100  # frames spanned per row


@dataclass(frozen=True, eq=False)
class NamedColumns:
    values: np.ndarray  # (frames, points, 4): x, y, z and confidence, with NaN for an absent coordinate
    names: list[str]
    has_depth: bool
    fps: float | None
    unit: str


def read(path: Path) -> NamedColumns | None:
    """Return the file's points, or None if it has no such header."""
    if not (table := read_table(path, _HEADER)):
        return None
    rows = table.iterate_rows()
    _, header = next(rows)
    matches = {column: match for column, cell in enumerate(header) if (match := _COLUMN.fullmatch(cell))}
    if not matches:
        return None
    point_by_name = {name: index for index, name in enumerate(dict.fromkeys(m[1].lower() for m in matches.values()))}
    indices = [(point_by_name[match[1].lower()], "xyz".find(match[2].lower()) % 4) for match in matches.values()]
    clock = {
        pattern: column for pattern in (_FRAME, _TIME) for column, cell in enumerate(header) if pattern.fullmatch(cell)
    }
    numbers = table.parse_numbers(require_width(rows, count_cells(header)), [*clock.values(), *matches])
    values = np.tile([np.nan, np.nan, np.nan, 1], (len(numbers), len(point_by_name), 1))
    values[:, *np.transpose(indices)] = numbers[:, len(clock) :]
    is_milliseconds = _TIME in clock and "ms" in header[clock[_TIME]].lower()
    columns = dict(zip(clock, numbers.T, strict=False))
    frames, fps = _index_rows(columns.get(_FRAME), columns.get(_TIME), is_milliseconds)
    names = list({match[1].lower(): match[1] for match in matches.values()}.values())
    unit = next((match[3] for match in matches.values() if match[3]), "")
    has_depth = any(axis == 2 for _, axis in indices)
    return NamedColumns(values if frames is None else spread_frames(values, frames), names, has_depth, fps, unit)


def _index_rows(
    numbers: np.ndarray | None, times: np.ndarray | None, is_milliseconds: bool
) -> tuple[np.ndarray | None, float | None]:
    """Return each row's frame index and the frame rate, as far as the frame and time columns give them."""
    for name, column in (("frame", numbers), ("time", times)):
        if column is not None and not (np.abs(column) < 1e19).all():
            raise RigFlowError(f"a row has no {name}; fill that column, or remove it")
    if numbers is not None and len(np.unique(numbers)) < len(numbers):
        raise RigFlowError("a frame number is repeated; keep one row for each frame, of one person")
    if times is not None and len(np.unique(times)) == len(times) > 1:
        order = times.argsort()
        is_milliseconds |= bool(np.median(np.diff(times[order])) > 1)
        frames, fps = convert_timestamps(times[order] / (1000 if is_milliseconds else 1))
        if frames[-1] < min(MAX_FRAMES, _MAX_SPARSITY * len(times)):
            return frames[order.argsort()], fps
    return (None, None) if numbers is None else parse_frame_numbers([int(number) for number in numbers])
