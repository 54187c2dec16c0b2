"""BVH reader and writer. A file that was read is written back with its hierarchy, channel order and rate."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.formats.bvh_channels import add_missing_channels
from rigflow.formats.bvh_hierarchy import MAX_MAGNITUDE, Hierarchy, build_hierarchy, parse_hierarchy
from rigflow.formats.decimals import format_rows
from rigflow.formats.text import decode_text
from rigflow.geometry import euler
from rigflow.motion.clip import Clip
from rigflow_protocol.armature import MAX_FRAMES

log = logging.getLogger(__name__)

_MOTION = re.compile(r"^[ \t]*MOTION\s+(?=Frames?\b)", re.IGNORECASE | re.MULTILINE)
_TIMING = re.compile(r"Frames\s*:\s*(\S+)\s+Frame\s*Time\s*:\s*(\S+)", re.IGNORECASE)
_LINE = re.compile(".+")  # iterated lazily, as a list of lines would double the memory
_MAX_TRANSFORMS, _CHUNK_TRANSFORMS = 200_000_000, 400_000  # a transform is one bone on one frame
_CHUNK_ROWS = 512  # rows per write
_WINDOWS_NAN = re.compile(r"1\.#[A-Z]+0*|nan\(\w+\)")


@dataclass(frozen=True, eq=False)
class _Source:
    hierarchy: Hierarchy
    table: NDArray[np.float64]  # (frames, channels), as read from the file, so that unchanged bones keep their values


def read(path: Path) -> Clip:
    text = decode_text(path.read_bytes())
    motion = _MOTION.search(text)
    hierarchy = parse_hierarchy(text[: motion.start()] if motion else text)
    timing = motion and _TIMING.match(text, motion.end())
    if not timing:
        raise RigFlowError("it has no MOTION section with a frame count and a frame time; export it with its animation")
    table = _parse_rows(text[timing.end() :], hierarchy.width, first_line=text.count("\n", 0, timing.end()) + 1)
    if len(table) * len(hierarchy.channels) > _MAX_TRANSFORMS:
        raise RigFlowError(f"its frame count times its bone count is more than {_MAX_TRANSFORMS:,}; split it")
    if re.fullmatch(r"\d{1,18}", timing[1]) and len(table) < int(timing[1]) - 1:
        log.warning(
            "%s: it has %d of the %s frames in its header, so it may be truncated.", path, len(table), timing[1]
        )
    rotations = np.empty((len(table), len(hierarchy.channels), 4), np.float32)
    for order, (bones, columns) in _group_rotation_columns(hierarchy, len(table)):
        rotations[:, bones] = euler.to_wxyz(order, _read_angles(table, columns)).numpy()
    translations = np.tile(hierarchy.skeleton.rest_translations, (len(table), 1, 1))
    bones, axes, position_columns = _get_position_columns(hierarchy)
    translations[:, bones, axes] = table[:, position_columns]
    return Clip(
        hierarchy.skeleton,
        rotations,
        translations,
        _parse_rate(timing[2].replace(",", ".")),
        source=_Source(hierarchy, table),
    )


def write(clip: Clip, path: Path) -> None:
    source = clip.source if isinstance(clip.source, _Source) else None
    hierarchy = source.hierarchy if source and source.hierarchy.skeleton is clip.skeleton else build_hierarchy(clip)
    fixed_ranges = np.delete(np.ptp(clip.translations, axis=0), _get_position_columns(hierarchy)[0], 0)
    if clip.start_time is None or (fixed_ranges > 0).any():  # as after converting root motion
        hierarchy = add_missing_channels(hierarchy, clip)
    table = np.zeros((len(clip), hierarchy.width + 1))
    if source and hierarchy is source.hierarchy and len(source.table) == len(clip):
        table[:, :-1] = source.table
    for order, (bones, columns) in _group_rotation_columns(hierarchy, len(table)):
        reference = _read_angles(table, columns)
        unchanged = (euler.to_wxyz(order, reference).float().numpy() == clip.rotations[:, bones]).all(2)
        is_changed = ~unchanged.all(0)
        bones, columns, reference = bones[is_changed], columns[is_changed], reference[:, is_changed]
        angles = euler.compute_continuous_curves(
            order, torch.tensor(clip.rotations[:, bones]).double(), reference
        ).numpy()
        # A bone without a third channel needs the solution whose third angle is 0.
        is_flipped = (columns[:, 2:] < 0) & (np.cos(angles[..., 2:]) < 0)
        degrees = np.degrees(np.where(is_flipped, np.pi + angles * [1, -1, 1], angles))
        # An unchanged frame keeps its exact values, unless the continuous curve is on another branch there.
        is_kept = unchanged[:, is_changed, None] & (np.abs(degrees - table[:, columns]) < 1).all(2, keepdims=True)
        table[:, columns] = np.where(is_kept, table[:, columns], degrees)
    bones, axes, position_columns = _get_position_columns(hierarchy)
    positions = clip.translations[:, bones, axes]
    table[:, position_columns] = np.where(
        positions == table[:, position_columns].astype(np.float32), table[:, position_columns], positions
    )
    with path.open("w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(f"{hierarchy.text}\nMOTION\nFrames: {len(clip)}\nFrame Time: {1 / clip.fps:.9g}\n")
        file.writelines(format_rows(table[row : row + _CHUNK_ROWS, :-1]) for row in range(0, len(table), _CHUNK_ROWS))


def _read_angles(table: NDArray[np.float64], columns: NDArray[np.int_]) -> Tensor:
    """Return radians (frames, bones, 3), which are 0 for an absent channel."""
    return torch.from_numpy(np.radians(np.where(columns < 0, 0, table[:, columns])))


def _parse_rate(frame_time: str) -> float:
    if not (_is_number(frame_time) and 1e-4 <= float(frame_time) <= 10):
        raise RigFlowError(f"its frame time is {frame_time!r}; set it to the seconds per frame, such as 0.033333")
    return 1 / float(frame_time)


def _parse_rows(text: str, width: int, first_line: int) -> NDArray[np.float64]:
    """Return the table (frames, `width`). The header's frame count is ignored, because exporters often get it wrong."""
    if "#" in text or "(" in text:
        text = _WINDOWS_NAN.sub("nan", text)
    if "," in text and "." not in text:  # decimal commas
        text = text.replace(",", ".")
    if not text.strip():
        raise RigFlowError("it holds no frames; export it with its animation")
    if text.count("\n") > 2 * MAX_FRAMES or sum(1 for _ in _LINE.finditer(text)) > MAX_FRAMES + 1:
        raise RigFlowError(f"it has more than {MAX_FRAMES:,} frames; split it")
    try:
        table = np.loadtxt((line[0] for line in _LINE.finditer(text)), ndmin=2, comments=None)
    except ValueError:
        raise _make_row_error(text.split("\n"), width, first_line) from None
    if table.shape[1] != width:
        raise _make_row_error(text.split("\n"), width, first_line)
    table[(table >= MAX_MAGNITUDE) | (table <= -MAX_MAGNITUDE)] = np.nan
    return table


def _make_row_error(lines: list[str], width: int, first_line: int) -> RigFlowError:
    for line_number, line in enumerate(lines, first_line):
        tokens = line.split()
        if invalid := [token for token in tokens if not _is_number(token)]:
            return RigFlowError(
                f"line {line_number} holds {invalid[0][:20]!r}, which is not a number such as -1.5; export it again"
            )
        if tokens and len(tokens) != width:
            return RigFlowError(f"line {line_number} has {len(tokens)} values for {width} channels; export it again")
    return RigFlowError("its frames are not rows of plain numbers; export it again")


def _is_number(token: str) -> bool:
    try:
        float(token)
    except ValueError:
        return False
    return True


def _group_rotation_columns(
    hierarchy: Hierarchy, frame_count: int
) -> Iterator[tuple[str, tuple[NDArray[np.int_], NDArray[np.int_]]]]:
    """Yield an Euler order, a chunk of its bones, and their columns (bones, 3). An absent channel is column -1."""
    rows = defaultdict(list)
    for bone, channels in enumerate(hierarchy.channels):
        axis_columns = {name[0]: column for name, column in channels.items() if name.endswith("ROTATION")}
        axis_columns |= {axis: -1 for axis in "XYZ" if axis not in axis_columns}
        rows["".join(axis_columns)].append([bone, *axis_columns.values()])
    for order, group in rows.items():
        for chunk in np.array_split(group, min(len(group) * frame_count // _CHUNK_TRANSFORMS + 1, len(group))):
            yield order, (chunk[:, 0], chunk[:, 1:])


def _get_position_columns(hierarchy: Hierarchy) -> NDArray[np.int_]:
    """Return rows of bones, axes and columns. A position channel replaces the bone's offset along its axis."""
    rows = [
        (bone, "XYZ".index(name[0]), column)
        for bone, channels in enumerate(hierarchy.channels)
        for name, column in channels.items()
        if name.endswith("POSITION")
    ]
    return np.array(rows, int).reshape(-1, 3).T
