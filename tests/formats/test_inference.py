"""What the readers infer, report and reject: names, layouts, up axes, missing parts and sizes."""

import struct
from zipfile import ZipFile

import numpy as np
import pytest
import torch

import rigflow
from rigflow import RigFlowError
from rigflow.demo.walk import make_walk
from rigflow.formats import point_names
from rigflow.formats.body_model import find_model
from rigflow.formats.keypoints import read_keypoints
from rigflow.formats.layout_inference import guess_layout
from rigflow.formats.markers import read_markers
from rigflow.geometry import so3
from rigflow.motion.clip import Clip, Skeleton
from rigflow.motion.gaps import describe_missing_bones
from rigflow.motion.skeleton_template import HUMAN, JOINTED
from rigflow.motion.up_axis import estimate_up_axis
from rigflow.progress import ignore_progress
from tests.support.amass import Z_UP, write_amass, write_body_models
from tests.support.rigs import make_rig_clip
from tests.support.views import compute_human_points, convert_to_layout, project_keypoints, write_trc

CORE = HUMAN.index(*HUMAN.core)
WALK = compute_human_points(make_walk(0.5))
HALPE = (
    *("Nose", "LEye", "REye", "LEar", "REar"),
    *(side + part for part in ("Shoulder", "Elbow", "Wrist", "Hip", "Knee", "Ankle") for side in "LR"),
    *("Head", "Neck", "Hip", *(side + part for part in ("BigToe", "SmallToe", "Heel") for side in "LR")),
)


@pytest.mark.parametrize("change_case", [str, str.lower, str.upper, str.capitalize])
def test_halpe_names_match_its_layout_in_any_case(change_case):
    names, expected = list(map(change_case, HALPE)), point_names.get_layout(JOINTED, "halpe-26", 26)
    assert point_names.match_point_names(JOINTED, names) == expected
    subset = [0, *range(5, 19)]
    assert point_names.match_point_names(JOINTED, [names[i] for i in subset]) == [expected[i] for i in subset]


@pytest.mark.parametrize("layout", ["coco", "h36m", "body-25", "body-25b"])
@pytest.mark.parametrize("hidden", [(), ("Wrist", "Hip", "Knee", "Ankle", "Heel", "Toe"), ("RightElbow", "RightWrist")])
@pytest.mark.parametrize("seed", range(3))
def test_layout_is_inferred_with_hidden_points(layout, hidden, seed):
    visible = [index for index, name in enumerate(HUMAN.names) if not name.endswith(hidden)]
    values = convert_to_layout(project_keypoints(WALK, HUMAN, visible, np.random.default_rng(seed))[0], layout)
    expected = point_names.get_layout(HUMAN, layout, values.shape[1])
    assert guess_layout(HUMAN, values[..., :2], values[..., 2] > 0) == expected


def make_lying_points(degrees):
    """Return a still body on the floor at y = 0, with its head towards +Z rotated by `degrees` about +Y."""
    pose = HUMAN.rest_points[CORE] @ (so3.exp(torch.tensor([0, np.radians(degrees), 0]).float()) @ Z_UP).T
    return (pose + torch.tensor([0.7, 0.08, -2])).expand(8, -1, -1)


@pytest.mark.parametrize("degrees", [60, 90, 180, 270])
def test_lying_body_keeps_its_floor(degrees):
    assert estimate_up_axis(make_lying_points(degrees).unflatten(1, (2, 6))) == (1, None)


def test_fit_asks_for_ambiguous_up_axis():
    with pytest.raises(RigFlowError, match=r"lying with \+Y up, or standing with \+Z up.*--up"):
        rigflow.fit(make_lying_points(0))


@pytest.mark.parametrize(("degrees", "up_axis"), [(0, "+Y"), (90, "+Z"), (180, "-Y")])
def test_smpl_up_axis_ignores_leaning_pelvis(tmp_path, degrees, up_axis):
    motion, lean = make_walk(1), so3.exp(torch.tensor([torch.pi / 4, 0, 0]))
    motion.rotations[:, 0] @= lean
    motion.rotations[:, 1:4] = lean.T @ motion.rotations[:, 1:4]
    path = write_amass(
        tmp_path / "take.npz", motion, "smpl", so3.exp(torch.tensor([np.radians(degrees), 0, 0]).float())
    )
    assert rigflow.inspect(rigflow.load(path)).up_axis == up_axis


def test_expression_directions_are_not_used_as_shape(tmp_path):
    content = dict(np.load(write_body_models(tmp_path) / "SMPLX_NEUTRAL.npz"))
    np.savez(tmp_path / "small.npz", **content | {"shapedirs": np.ones((330, 3, 20))})
    assert find_model(tmp_path / "small.npz").shapes.any(1).any(0).tolist() == [True] * 10 + [False] * 6


@pytest.mark.parametrize("placeholder", [np.nan, 0, -1, 9999])
def test_points_that_are_missing_throughout_are_reported(tmp_path, placeholder):
    values = convert_to_layout(project_keypoints(WALK, HUMAN, range(26), np.random.default_rng(0))[0], "coco")[..., :2]
    assert not read_keypoints(values, HUMAN, None, None, ignore_progress).note
    values[:, [7, 9]] = placeholder
    assert "no data for LeftElbow, LeftWrist," in read_keypoints(values, HUMAN, None, None, ignore_progress).note
    positions = torch.cat([WALK[:, CORE], torch.full_like(WALK[:, :1], placeholder)], 1)
    path = write_trc(tmp_path / "take.trc", positions, [*HUMAN.core, "Head"])
    assert "no data for Head," in read_markers(path, None).note


def test_bones_that_are_missing_throughout_are_reported():
    clip = make_rig_clip(make_walk(0.5))
    clip.rotations[1:, 4] = np.nan
    assert not describe_missing_bones(clip)
    clip.rotations[0, 4] = np.nan
    assert clip.skeleton.names[4] in describe_missing_bones(clip)[0]


def test_one_of_two_subjects_is_read(tmp_path):
    names = [f"{subject}:{name}" for subject in ("Ann", "Bob") for name in HUMAN.core]
    path = write_trc(tmp_path / "take.trc", torch.cat([WALK[:, CORE], WALK[:, CORE] + 1], 1), names)
    assert torch.equal((points := read_markers(path, None)).positions[:, CORE], WALK[:, CORE])
    assert "'Bob'" in points.note


@pytest.mark.parametrize("unit", [1, 70])
def test_second_character_is_reported_once(caplog, unit):
    clips = make_rig_clip(make_walk(1)), make_rig_clip(make_walk(1), "unreal4", unit=unit)
    first, second = (clip.skeleton for clip in clips)
    skeleton = Skeleton(
        first.names + second.names,
        (*first.parents, *(parent + len(first.names) * (parent >= 0) for parent in second.parents)),
        np.r_[first.rest_rotations, second.rest_rotations],
        np.r_[first.rest_translations, second.rest_translations],
    )
    motion = (np.hstack([getattr(clip, name) for clip in clips]) for name in ("rotations", "translations"))
    rigflow.inspect(clips[0])
    assert not caplog.messages
    rigflow.inspect(Clip(skeleton, *motion, 30))
    (message,) = caplog.messages
    assert "more than one character" in message
    assert "'pelvis'" in message


@pytest.mark.parametrize(
    ("read", "shape", "message"),
    [
        (rigflow.load, (2_000_001, 72), "more than 2,000,000 frames"),
        (rigflow.fit, (2_000_001, 12, 3), "more than 2,000,000 frames"),
        (rigflow.fit, (1, 2_000_001, 12, 3), "more than 2,000,000 frames"),
        (rigflow.fit, (10, 10**8, 3), "more than 2 GB"),
    ],
)
def test_oversized_array_is_rejected_from_its_header(tmp_path, read, shape, message):
    with ZipFile(tmp_path / "take.npz", "w") as archive, archive.open("poses.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with pytest.raises(RigFlowError, match=message):
        read(tmp_path / "take.npz")


@pytest.mark.parametrize(("byte_order", "processor"), [("<", 84), (">", 86)])
def test_truncated_c3d_is_rejected_from_its_header(tmp_path, byte_order, processor):
    header = struct.pack(f"{byte_order}2B5HfH", 2, 0x50, 12, 0, 1, 60, 0, -1.0, 3).ljust(512, b"\0")
    (tmp_path / "take.c3d").write_bytes(header + bytes([1, 0x50, 1, processor]).ljust(512 + 33 * 12 * 16, b"\0"))
    with pytest.raises(RigFlowError, match="cut short, with 33 of the 60 frames"):
        rigflow.fit(tmp_path / "take.c3d")


@pytest.mark.extra
def test_c3d_labels_continue_past_255_points(tmp_path):
    ezc3d = pytest.importorskip("ezc3d")
    content, positions = ezc3d.c3d(), torch.cat([torch.ones(len(WALK), 260, 3), WALK[:, CORE]], 1).numpy().T
    content["parameters"]["POINT"]["RATE"]["value"] = [30]
    content["parameters"]["POINT"]["LABELS"]["value"] = [*(f"M{index}" for index in range(260)), *HUMAN.core]
    content["data"]["points"] = np.concatenate([positions, np.ones_like(positions[:1])])
    content.write(str(tmp_path / "take.c3d"))
    assert torch.equal(read_markers(tmp_path / "take.c3d", None).positions[:, CORE], WALK[:, CORE])
