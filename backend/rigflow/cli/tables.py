"""Inspections as text: one take in full, or many as a table or as CSV."""

import csv
from pathlib import Path
from statistics import median
from typing import Any

from rigflow.files import check_file_kind, write_atomically

Row = dict[str, Any]  # an Inspection's fields, with "path", "animation" and "score"; or else "path" and "error"

_CSV_HEADER = ("path", "animation", "score")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "＝", "＋", "－", "＠")  # noqa: RUF001


def format_take(row: Row) -> list[str]:
    lines = [
        f"{row['frames']} frames at {row['fps']:g} fps, {row['up_axis']} up",
        f"Units: {row['units']} (thigh and shin measure {row['leg_length']:.4g})",
    ]
    if row["calibration_frames"]:
        lines.append(f"Frames 0:{row['calibration_frames']} are a calibration pose, and are left alone")
    lines += row["notes"]
    if row["noise"]:
        bone, degrees = max(row["noise"].items(), key=lambda item: item[1])
        lines.append(f"Noise: {median(row['noise'].values()):.2f} degrees on most bones, and {degrees:.2f} on {bone}")
    lines.append("\nQuality (higher is worse):")
    lines += [f"  {title:19}{row['quality'][name]:7.1f} {unit}".rstrip() for name, title, unit in _list_measures()]
    lines.append("\nBone map:")
    for joint, bone in row["bone_map"].items():
        ambiguity = f"  (unsure: or {row['doubts'][joint]}? Say which with --map)" if joint in row["doubts"] else ""
        lines.append(f"  {joint:15}{bone or '-'}{ambiguity}")
    lines.append(f"\nFaults, apart from slight noise: {len(row['faults'])}")
    for fault in row["faults"]:
        lines.append("  {start}:{stop}".format(**fault).ljust(17) + "{kind:7}{bone}, {size:.0f} {unit}".format(**fault))
    return lines


def format_table(rows: list[Row]) -> list[str]:
    measures = _list_measures()
    table = [
        [*(title.replace("Floor penetration", "Depth").split()[0] for _, title, _ in measures), "Take"],
        [*(unit for _, _, unit in measures), ""],
    ]
    for row in rows:
        label = row["path"] + (f": {row['animation']}" if row["animation"] else "")
        table.append([*(f"{row['quality'][name]:.1f}" for name, _, _ in measures), label])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)][:-1]
    return ["  ".join([*map(str.rjust, cells, widths), cells[-1]]).rstrip() for cells in table]


def check_csv(path: Path) -> None:
    check_file_kind(path, ",".join(_CSV_HEADER), "a table of rigflow inspect")


def write_csv(path: Path, rows: list[Row]) -> None:
    """Write UTF-8 with a byte order mark, which spreadsheets need."""
    header = [*_CSV_HEADER, *(name for name, _, _ in _list_measures()[1:]), "frames", "fps", "faults", "error"]
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        (writer := csv.writer(file)).writerow(header)
        for row in rows:
            cells = row if "error" in row else row | row["quality"] | {"faults": len(row["faults"])}
            writer.writerow(_escape_formula(cells.get(name, "")) for name in header)


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES) else cell


def _list_measures() -> list[tuple[str, str, str]]:
    from rigflow.denoising.quality import list_measures  # it imports PyTorch

    return list_measures()
