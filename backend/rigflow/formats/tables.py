"""Delimited text as programs and spreadsheets save it: any delimiter, decimal commas, title rows and empty rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.text import decode_text
from rigflow_protocol.armature import MAX_FRAMES

Row = tuple[int, list[str]]  # the line number, and the cells

_DELIMITERS = "\t;,|"
_MAX_HEADER_LINES = 100
_MAX_CELLS_PER_CHARACTER = 50  # bounds the memory that short rows under a wide header take
_MISSING = dict.fromkeys(("", "-", "na", "n/a", "#n/a", "#nv", "null", "none"), "nan")


@dataclass(frozen=True, eq=False)
class Table:
    lines: list[str]
    header_index: int  # in `lines`
    delimiter: str | None  # None for any whitespace

    def iterate_rows(self, start: int | None = None) -> Iterator[Row]:
        """Yield the rows that are not empty, from the line index `start`, or by default from the header."""
        for index in range(self.header_index if start is None else start, len(self.lines)):
            if any(cells := self._split_line(index)):
                yield index + 1, cells

    def parse_numbers(self, rows: Iterable[Row], columns: Sequence[int]) -> np.ndarray:
        """Return `columns` of `rows` as (rows, columns). An empty or absent cell is NaN."""
        if len(self.lines) * len(columns) > _MAX_CELLS_PER_CHARACTER * sum(map(len, self.lines)):
            raise RigFlowError(f"its rows are far too short for its {len(columns)} columns; export it again")
        values, examples = [], dict[str, str]()
        for number, cells in rows:
            cells = [cells[column] if column < len(cells) else "" for column in columns]
            values.append(np.array([_parse_cell(cell, number) for cell in cells]))
            for mark in {".", ","} - examples.keys():
                if mark in "".join(cells):
                    examples[mark] = f"line {number} holds {next(cell for cell in cells if mark in cell)[:20]!r}"
            if len(examples) > 1:
                raise RigFlowError(
                    f"{examples[',']} and {examples['.']}; save it with one decimal mark and no thousands separator"
                )
        if not values:
            raise RigFlowError("it has no frames below its header; export it again")
        return np.array(values)

    def _split_line(self, index: int) -> list[str]:
        line = self.lines[index]
        if self.delimiter is None or '"' not in line:
            return [cell.strip() for cell in line.split(self.delimiter)]
        try:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))]
        except csv.Error as error:
            raise RigFlowError(f"line {index + 1} is not valid CSV ({error}); export it again") from error


def read_table(path: Path, header: re.Pattern[str]) -> Table | None:
    """Return the table whose header is the first line that `header` is found in, or None if there is no such line."""
    text = decode_text(path.read_bytes())
    if text.count("\n") > 2 * MAX_FRAMES + _MAX_HEADER_LINES:
        raise RigFlowError(f"it has more than {MAX_FRAMES:,} frames; split it")
    lines = text.split("\n")
    if len(lines) - lines.count("") > MAX_FRAMES + _MAX_HEADER_LINES:
        raise RigFlowError(f"it has more than {MAX_FRAMES:,} frames; split it")
    for index, line in enumerate(lines[:_MAX_HEADER_LINES]):
        if header.search(line):
            delimiter = max(_DELIMITERS, key=line.count)
            return Table(lines, index, delimiter if delimiter in line else None)
    return None


def require_width(rows: Iterable[Row], width: int) -> Iterator[Row]:
    """Yield `rows`, each of which must have `width` cells, apart from empty ones at its end."""
    for number, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise RigFlowError(
                f"line {number} has {len(cells)} cells for {width} columns, so it is truncated or is not a frame; "
                "remove it, or export the file again"
            )
        yield number, cells


def count_cells(cells: list[str]) -> int:
    """Return the number of cells up to the last one that is not empty."""
    return next((len(cells) - index for index, cell in enumerate(reversed(cells)) if cell), 0)


def spread_frames(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return the rows of `values` at their frame `numbers`, counted from the lowest, with NaN on omitted frames."""
    indices = np.round(numbers - numbers.min()).astype(int)
    result = np.full((indices.max() + 1, *values.shape[1:]), np.nan)
    result[indices] = values
    return result


def _parse_cell(cell: str, line_number: int) -> float:
    try:
        return float(_MISSING.get(cell.lower()) or cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise RigFlowError(
            f"line {line_number} holds {cell[:20]!r}, which is not a number such as -1234.5; correct or remove it"
        ) from None
