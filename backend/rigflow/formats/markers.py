"""3D points: TRC, C3D, CSV and arrays."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rigflow.errors import RigFlowError
from rigflow.formats import amass, arrays, c3d, kimodo, named_columns, point_names, trc
from rigflow.formats.hand_points import gather_hands, match_hand_columns
from rigflow.formats.layout_inference import guess_layout
from rigflow.formats.people import select_person
from rigflow.formats.point_checks import check_depth, check_proportions
from rigflow.motion import body
from rigflow.motion.points import Points, describe_missing_points, find_valid_points, gather_points
from rigflow.motion.skeleton_template import JOINTED

_METRES_PER_UNIT = {"m": 1, "dm": 0.1, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}
_SMPL_COUNTS = (body.COUNT, 24, 45, 52, 55, 73, 127, 144)  # each starts with the body's 22 joints

# The positions (frames, points, 3), the points' names, the frame rate and the unit.
_Content = tuple[np.ndarray, list[str] | None, float | None, str]


def read_markers(source: Path | ArrayLike, layout: str | None) -> Points:
    """Return the first subject's points."""
    subjects = read_subjects(source, layout)
    return subjects[0][1].add_note(select_person([name for name, _ in subjects], None)[1])


def read_subjects(source: Path | ArrayLike, layout: str | None) -> list[tuple[str, Points]]:
    """Return each subject's quoted name and points. Names such as Ann:LKnee give several."""
    positions, names, fps, unit = (
        read_file(source) if isinstance(source, Path) else (arrays.validate_frames(source, (3,)), None, None, "")
    )
    subjects = []
    for subject, template_names in _match_subjects(positions, names, layout).items():
        if missing := [name for name in JOINTED.core if name not in template_names]:
            raise RigFlowError(
                f"it has no point for {missing[0]}, and all 12 limb joints are needed; "
                + point_names.describe_layouts(JOINTED)
            )
        values, confidence = gather_points(JOINTED, template_names, positions)
        note = describe_missing_points(JOINTED, template_names, confidence)
        own_names = names and [name if name.rpartition(":")[0] == subject or not subject else "-" for name in names]
        labels = match_hand_columns(layout.split(",") if layout else own_names, positions.shape[1], is_3d=True)
        metres, hands = _METRES_PER_UNIT.get(unit.strip().lower()), gather_hands(labels, positions)
        points = Points(JOINTED, values, confidence, fps, None, metres, note, hands)
        check_depth(points)
        if not (layout or names):
            check_proportions(points)
        subjects.append((repr(subject), points))
    return [(name, points) for name, points in subjects if points.confidence.any()] or subjects[:1]


def read_file(path: Path) -> _Content:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise RigFlowError("there is no such file; check the path")
    if suffix == ".npz" and f"{kimodo.POSITIONS}.npy" in arrays.list_members(path):
        clip = amass.read(path)
        return clip.world()[1].double().numpy(), list(clip.skeleton.names), clip.fps, "m"
    if suffix in arrays.SUFFIXES:
        return arrays.validate_frames(arrays.read(path), (3,)), None, None, ""
    if not (read := {".trc": trc.read, ".c3d": c3d.read, ".csv": _read_csv}.get(suffix)):
        raise RigFlowError(f"the suffix {suffix!r} is not a 3D point format; give a .trc, .c3d, .csv or .npy file")
    return read(path)


def _match_subjects(positions: np.ndarray, names: list[str] | None, layout: str | None) -> dict[str, list[str]]:
    """Return for each subject the template's name of every column, with "-" for another subject's."""
    point_count = positions.shape[1]
    if layout:
        return {"": point_names.get_layout(JOINTED, layout, point_count)}
    if not names:
        if point_count in _SMPL_COUNTS:
            return {"": point_names.match_joint_names(JOINTED) + ["-"] * (point_count - body.COUNT)}
        return {"": guess_layout(JOINTED, positions, find_valid_points(positions))}
    columns_by_owner: dict[str, list[int]] = {}
    for column, name in enumerate(names):
        columns_by_owner.setdefault(name.rpartition(":")[0], []).append(column)
    subjects = {}
    for owner, columns in columns_by_owner.items():
        if len(columns) >= len(JOINTED.core):
            matches = point_names.match_point_names(JOINTED, [names[column] for column in columns])
            if {*JOINTED.core} <= {*matches}:
                name_by_column = dict(zip(columns, matches, strict=True))
                subjects[owner] = [name_by_column.get(column, "-") for column in range(point_count)]
    return subjects or {"": point_names.match_point_names(JOINTED, names)}


def _read_csv(path: Path) -> tuple[np.ndarray, list[str], float | None, str]:
    if not ((columns := named_columns.read(path)) and columns.has_depth):
        raise RigFlowError("it has no columns such as LKnee_x, LKnee_y and LKnee_z; name them so, or for 2D use lift")
    return columns.values[..., :3], columns.names, columns.fps, columns.unit
