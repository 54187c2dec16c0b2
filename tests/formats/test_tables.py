"""TRC and CSV files as programs and spreadsheets save them, and the writers of positions."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rigflow
from rigflow import RigFlowError
from rigflow.demo.walk import make_walk
from rigflow.formats.frame_numbers import parse_frame_numbers
from rigflow.formats.keypoints import read_keypoints
from rigflow.formats.markers import read_markers
from rigflow.formats.positions import write_csv, write_trc
from rigflow.mapping.binding import bind
from rigflow.motion import body
from rigflow.motion.skeleton_template import HUMAN
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.progress import ignore_progress
from tests.support import views
from tests.support.rigs import FAMILIES, make_rig_clip

CORE = HUMAN.index(*HUMAN.core)
LIMB_JOINTS = [joint for arm, leg in zip(body.ARMS, body.LEGS, strict=True) for joint in arm + leg]
CLIP = make_standard_clip(make_walk(0.4), 30)
POINTS = 10 * CLIP.world()[1][:, [CLIP.skeleton.index(body.NAMES[joint]) for joint in LIMB_JOINTS]]
WRITERS = {"take.trc": write_trc, "take.csv": write_csv}


def make_rows(kind):
    numbers = [[str(value) for value in frame.ravel().tolist()] for frame in POINTS]
    if kind == "trc":
        header = [["PathFileType", "4"], ["DataRate", "NumFrames", "Units"], ["30.0", str(len(POINTS)), "mm"]]
        header += [["Frame#", "Time", *(cell for name in HUMAN.core for cell in (name, "", ""))]]
        header += [["", "", *(f"{axis}{index + 1}" for index in range(12) for axis in "XYZ")]]
    elif kind == "columns":
        header = [["frame", "time", *(f"{name}_{axis}" for name in HUMAN.core for axis in "xyz")]]
    else:
        header = [["scorer", *["DLC"] * 36], ["bodyparts", *np.repeat(HUMAN.core, 3)]]
        header += [["coords", *["x", "y", "likelihood"] * 12]]
        for index, row in enumerate(numbers):
            row[2::3] = ["0.01" if index == 3 else "0.9", *["0.9"] * 11]
        return header + [[str(index), *row] for index, row in enumerate(numbers)]
    return header + [[str(index), f"{index / 30:.5f}", *row] for index, row in enumerate(numbers)]


def read_rows(directory, kind, rows, encoding="utf-8", **dialect):
    path = directory / ("take.trc" if kind == "trc" else "take.csv")
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return read_keypoints(path, HUMAN, None, None, ignore_progress) if kind == "dlc" else read_markers(path, None)


@given(
    kind=st.sampled_from(["trc", "columns", "dlc"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    delimiter=st.sampled_from("\t,;"),
    lineterminator=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    decimal_mark=st.sampled_from(".,"),
    change_case=st.sampled_from([str, str.upper, str.lower, str.title]),
    title=st.sampled_from([[], [["Séance 3"], []]]),
    margin=st.sampled_from([[], [""]]),
)
def test_table_reads_alike_however_it_is_saved(
    tmp_path_factory, kind, decimal_mark, change_case, title, margin, **form
):
    rows = [[*margin, *(change_case(c).replace(".", decimal_mark) for c in row), *margin] for row in make_rows(kind)]
    points = read_rows(tmp_path_factory.mktemp("table"), kind, title + rows, **form)
    valid_mask = torch.ones(len(POINTS), 12, dtype=torch.bool)
    valid_mask[3, 0] = kind != "dlc"
    assert torch.equal(points.confidence[:, CORE] > 0, valid_mask)
    assert torch.equal(points.positions[:, CORE][valid_mask], POINTS[..., : points.positions.shape[2]][valid_mask])
    assert points.fps == (None if kind == "dlc" else 30)


@pytest.mark.parametrize("kind", ["trc", "columns", "dlc"])
@pytest.mark.parametrize(("cell", "message"), [("1,343", "one decimal mark"), ("#DIV/0!", "not a number")])
def test_ambiguous_cell_error_names_line_and_value(tmp_path, kind, cell, message):
    rows = make_rows(kind)
    rows[-1][4] = cell
    with pytest.raises(RigFlowError, match=f"line {len(rows)} holds '{cell}'.*{message}"):
        read_rows(tmp_path, kind, rows)


@pytest.mark.parametrize("index", [0, 5, 12])
def test_unnamed_marker_keeps_other_names_on_their_columns(tmp_path, index):
    positions, names = torch.cat([POINTS[:, :index], POINTS[:, :1] + 99, POINTS[:, index:]], 1), list(HUMAN.core)
    path = views.write_trc(tmp_path / "take.trc", positions, [*names[:index], "", *names[index:]])
    assert torch.equal(read_markers(path, None).positions[:, CORE], POINTS)
    path.write_text(path.read_text().replace("\t", " "))
    with pytest.raises(RigFlowError, match="give each marker a name"):
        read_markers(path, None)


@pytest.mark.parametrize(
    ("labels", "frames", "fps"),
    [
        ([f"walk.front_{frame:012}_keypoints" for frame in (0, 1, 3)], [0, 1, 3], None),
        ([f"cam1_{1_700_000_000_000 + time}" for time in (0, 33, 67, 133, 167)], [0, 1, 2, 4, 5], 30),
        ([f"{1_700_000_000 * 10**9 + 40_000_000 * frame}.png" for frame in range(4)], [0, 1, 2, 3], 25),
        ([f"t{frame / 0.12:.0f}.jpg" for frame in range(30)], list(range(30)), 120),
        ([0.0, 0.05, 0.1, 0.15], [0, 1, 2, 3], 20),
        ([f"img{frame}.png" for frame in (0, 5, 10, 15)], [0, 5, 10, 15], None),
        (["120059_967", "120100_000", "120100_033"], [0, 1, 2], None),
    ],
)
def test_labels_give_frame_indices_and_rate(labels, frames, fps):
    indices, rate = parse_frame_numbers(labels)
    assert (indices.tolist(), rate) == (frames, fps)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("family", FAMILIES)
def test_written_positions_are_read_back_on_any_rig(tmp_path, name, family):
    clip = make_rig_clip(make_walk(0.4), family, fps=25)
    WRITERS[name](clip, tmp_path / name)
    points = read_markers(tmp_path / name, None)
    expected = clip.world()[1][:, np.take(bind(clip).bones, LIMB_JOINTS)]
    assert torch.allclose(points.positions[:, CORE], expected, atol=1e-4)
    assert points.fps == 25


@pytest.mark.parametrize("name", WRITERS)
def test_fit_reproduces_written_positions_across_a_gap(tmp_path, name):
    clip = CLIP.copy()
    clip.rotations[5, clip.skeleton.index("LeftArm")] = np.nan
    WRITERS[name](clip, tmp_path / name)
    assert (read_markers(tmp_path / name, None).confidence[:, CORE] == 0).nonzero().tolist() == [[5, 1], [5, 2]]
    assert (rigflow.fit(tmp_path / name).world()[1] - CLIP.world()[1]).norm(dim=-1).mean() < 0.5


@pytest.mark.parametrize("name", WRITERS)
def test_written_names_are_never_formulas(tmp_path, name):
    names = ("=1+1", "@SUM(A1)", "a;-2", "b\t+3\n=4", *CLIP.skeleton.names[4:])
    WRITERS[name](replace(CLIP, skeleton=replace(CLIP.skeleton, names=names), name="=A1"), tmp_path / name)
    header = (tmp_path / name).read_text().splitlines()[: -len(CLIP)]
    cells = [cell for delimiter in "\t,;" for row in csv.reader(header, delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    assert "=1+1" in "".join(header)
