"""Writers of every bone's world position, in the clip's own units and axes. A gap is an empty cell."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rigflow.formats.decimals import format_rows
from rigflow.motion.clip import Clip
from rigflow.motion.gaps import find_gaps

_CHUNK_FRAMES = 512
_TRC_KEYS = (
    *("DataRate", "CameraRate", "NumFrames", "NumMarkers", "Units"),
    *("OrigDataRate", "OrigDataStartFrame", "OrigNumFrames"),
)
_UNITS_PER_METRE = {"m": 1, "cm": 100, "mm": 1000}
_MIN_SIZE, _MAX_SIZE = 1.0, 2.6  # metres, of a rest pose whose unit is recognised
_FORMULA_START = re.compile(r'(?:^|(?<=[;,]))(?=[\s"]*[=+\-@])')  # a spreadsheet may split cells at either delimiter


def write_trc(clip: Clip, path: Path) -> None:
    names, rate = [_escape_text(label) for label in clip.skeleton.labels], f"{clip.fps:.7g}"
    header: list[Sequence[object]] = [
        ["PathFileType", 4, "(X/Y/Z)", _escape_text(clip.name or (clip.path.name if clip.path else "positions"))],
        _TRC_KEYS,
        [rate, rate, len(clip), len(names), _estimate_unit(clip), rate, 1, len(clip)],
        ["Frame#", "Time", *(cell for name in names for cell in (name, "", ""))],
        ["", "", *(f"{axis}{number}" for number in range(1, len(names) + 1) for axis in "XYZ")],
        [],
    ]
    _write_table(clip, path, header, "\t", first_frame=1)


def write_csv(clip: Clip, path: Path) -> None:
    columns = [_escape_text(f"{label}_{axis}") for label in clip.skeleton.labels for axis in "xyz"]
    _write_table(clip, path, [["frame", "time", *columns]], ",", first_frame=0)


def _write_table(clip: Clip, path: Path, header: Sequence[Sequence[object]], delimiter: str, first_frame: int) -> None:
    missing_translations = find_gaps(clip)[1]
    # Excel reads a CSV file as UTF-8 only if it has a byte order mark.
    encoding = "utf-8-sig" if delimiter == "," and not "".join(clip.skeleton.names).isascii() else "utf-8"
    with path.open("w", encoding=encoding, errors="surrogateescape", newline="") as file:
        csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(header)
        for start in range(0, len(clip), _CHUNK_FRAMES):
            chunk = clip[(frames := slice(start, start + _CHUNK_FRAMES))]
            chunk = replace(
                chunk, translations=np.where(missing_translations[frames, :, None], np.nan, chunk.translations)
            )
            table = np.c_[(start + np.arange(len(chunk))) / clip.fps, chunk.world()[1].flatten(1).numpy()]
            lines = format_rows(table).replace(" ", delimiter).replace("nan", "").splitlines()
            file.writelines(f"{number}{delimiter}{line}\n" for number, line in enumerate(lines, start + first_frame))


def _escape_text(text: str) -> str:
    """Return `text` on one line, with an apostrophe wherever a spreadsheet would otherwise start a formula."""
    return _FORMULA_START.sub("'", " ".join(text.split()))


def _estimate_unit(clip: Clip) -> str:
    skeleton = clip.skeleton
    rest = Clip(skeleton, skeleton.rest_rotations[None], skeleton.rest_translations[None], clip.fps)
    size = np.ptp(rest.world()[1][0].numpy(), axis=0).max()
    return next((unit for unit, scale in _UNITS_PER_METRE.items() if _MIN_SIZE < size / scale < _MAX_SIZE), "unknown")
