import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rigflow.demo.walk import make_walk
from rigflow.errors import RigFlowError
from rigflow.formats import point_names
from rigflow.formats.keypoints import ReadOptions, read_keypoints, read_people
from rigflow.formats.layouts import LAYOUTS
from rigflow.formats.markers import read_markers
from rigflow.motion.quadruped import QUADRUPED
from rigflow.motion.skeleton_template import HUMAN, JOINTED
from rigflow.progress import ignore_progress
from tests.support.views import compute_human_points, convert_to_layout, project_keypoints, write_openpose, write_trc

COCO_NAMES = ["nose"] + [
    f"{side}_{part}"
    for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for side in ("left", "right")
]
WALK = compute_human_points(make_walk(0.4))
KEYPOINTS = project_keypoints(WALK, HUMAN, range(26), np.random.default_rng(0))[0]
COCO = convert_to_layout(KEYPOINTS, "coco").astype(float)
COCO[4] = 0
ROWS = [(frame, body.ravel().tolist()) for frame, body in enumerate(COCO) if body.any()]


def read_points(source, template=HUMAN, layout=None, person=None):
    return read_keypoints(source, template, layout, person, ignore_progress)


def format_deeplabcut(values, individuals=()):
    columns = [
        (individual, name, axis)
        for individual in individuals or [""]
        for name in COCO_NAMES
        for axis in ("x", "y", "likelihood")
    ]
    column_individuals, names, axes = zip(*columns, strict=True)
    header = [
        ["scorer", *["DLC"] * len(names)],
        *[["individuals", *column_individuals]] * bool(individuals),
        ["bodyparts", *names],
    ]
    rows = [[frame, *(x or "" for x in row.ravel().tolist())] for frame, row in enumerate(values)]
    return "\n".join(",".join(map(str, row)) for row in [*header, ["coords", *axes], *rows])


MMPOSE = [
    {
        "frame_id": frame,
        "instances": [{"keypoints": body[:, :2].tolist(), "keypoint_scores": body[:, 2].tolist()}] * bool(body.any()),
    }
    for frame, body in enumerate(COCO)
]
FILES = {
    "mmpose_inferencer.json": json.dumps(MMPOSE),
    "mmpose_demo.json": json.dumps(
        {"meta_info": {"keypoint_id2name": dict(enumerate(COCO_NAMES))}, "instance_info": MMPOSE}
    ),
    "results.json": json.dumps([{"image_id": 100 + frame, "keypoints": body} for frame, body in ROWS]),
    "alphapose.json": json.dumps([{"image_id": f"{frame}.jpg", "keypoints": body} for frame, body in ROWS[::-1]]),
    "annotations.json": json.dumps(
        {
            "images": [{"id": 900 - frame, "file_name": f"cam2/shot7_{frame}.png"} for frame in range(len(COCO))],
            "annotations": [{"image_id": 900 - frame, "keypoints": body} for frame, body in ROWS],
            "categories": [{"keypoints": COCO_NAMES}],
        }
    ),
    "take.csv": format_deeplabcut(COCO),
    "spreadsheet.csv": format_deeplabcut(COCO).replace(",", ";").replace(".", ","),
    "floats.json": json.dumps([{"image_id": 1.0 * frame, "keypoints": body} for frame, body in ROWS]),
    "take.trc": None,
}


@pytest.mark.parametrize("name", [name for name in FILES if FILES[name]])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_every_format_gives_same_points(tmp_path, name, encoding):
    (tmp_path / name).write_text(FILES[name], encoding, newline="\r\n")
    points, expected = read_points(tmp_path / name), read_points(COCO)
    assert torch.equal(points.confidence, expected.confidence)
    assert torch.allclose(points.positions, expected.positions)


@pytest.mark.parametrize(
    "layout", [layout for layout in LAYOUTS if layout.template is HUMAN], ids=lambda layout: layout.name
)
def test_openpose_directory_maps_points_by_name_in_every_layout(tmp_path, layout):
    points = read_points(write_openpose(tmp_path / "take", convert_to_layout(KEYPOINTS, layout.name)))
    valid_mask = KEYPOINTS.confidence * torch.tensor([name in layout.points for name in HUMAN.names]) > 0
    assert torch.equal(points.confidence > 0, valid_mask)
    assert torch.allclose(points.positions[valid_mask], KEYPOINTS.positions[valid_mask])


def test_missing_file_is_empty_frame_and_mixed_takes_are_rejected(tmp_path):
    directory = write_openpose(tmp_path / "take", convert_to_layout(KEYPOINTS, "body-25"))
    sorted(directory.iterdir())[3].rename(tmp_path / "other_3.json")
    assert read_points(directory).confidence.any(1).tolist() == [frame != 3 for frame in range(len(COCO))]
    (tmp_path / "other_3.json").rename(directory / "other_3.json")
    with pytest.raises(RigFlowError, match="give each take its own directory"):
        read_points(directory)


@pytest.mark.parametrize("suffix", [[], [0.9], [0.9, 7]], ids=["plain", "confidence", "tracked"])
@pytest.mark.parametrize("stride", [2, 3])
def test_yolo_labels_are_scaled_by_image_size(tmp_path, stride, suffix):
    (tmp_path / "classes.txt").write_text("person")
    for frame, body in enumerate(COCO / [1280, 720, 1]):
        if len(visible := body[body[:, 2] > 0, :2]):
            box = [0, *(visible.min(0) + visible.max(0)) / 2, *np.ptp(visible, axis=0)]
            (tmp_path / f"walk_{frame + 1}.txt").write_text(
                " ".join(map(str, [*box, *body[:, :stride].ravel(), *suffix]))
            )
    (person,) = read_people(tmp_path, ReadOptions((1280, 720)), ignore_progress)
    assert np.allclose(person.compute_values()[..., :stride], COCO[..., :stride])
    with pytest.raises(RigFlowError, match="--size"):
        read_points(tmp_path)


def test_deeplabcut_individuals_stay_separate(tmp_path):
    small = COCO * [0.5, 0.5, 1]
    (tmp_path / "two.csv").write_text(format_deeplabcut(np.stack([small, COCO], 1), ["pup", "mother"]))
    assert torch.allclose(read_points(tmp_path / "two.csv").positions, read_points(COCO).positions)
    assert torch.allclose(read_points(tmp_path / "two.csv", person=2).positions, read_points(small).positions)


def test_tracking_merges_person_who_leaves_and_returns(tmp_path):
    values = np.concatenate([COCO, np.zeros((100, 17, 3)), COCO + np.array([400, 0, 0])])
    bystander = np.tile(COCO[:1] * [0.3, 0.3, 1], (len(values), 1, 1)) * (np.arange(len(values)) < 20)[:, None, None]
    assert torch.allclose(
        read_points(write_openpose(tmp_path / "take", values, bystander)).positions, read_points(values).positions
    )


@pytest.mark.parametrize(
    ("template", "names"),
    [
        (HUMAN, {"LWrist": "LeftWrist", "wrist.R": "RightWrist", "Bob:RHJC": "RightHip", "LEFT_KNEE": "LeftKnee"}),
        (
            HUMAN,
            {"leftankle": "LeftAnkle", "RBigToe": "RightToe", "Hip": "Pelvis", "left_eye": "-", "LHEE": "LeftHeel"},
        ),
        (JOINTED, {"LeftShoulder": "LeftShoulderJoint", "LeftArm": "LeftShoulder", "LeftForeArm": "LeftElbow"}),
        (
            QUADRUPED,
            {"front_left_thai": "LeftFrontThigh", "snout": "Nose", "tailbase": "TailBase", "RHock": "RightBackKnee"},
        ),
    ],
)
def test_point_names_match_common_spellings(template, names):
    assert point_names.match_point_names(template, list(names)) == list(names.values())


def test_real_animal_files_are_read_or_rejected(material):
    for name in ("dog", "horse"):
        points = read_points(material / f"samples/keypoints/badja_{name}.json", QUADRUPED)
        assert points.confidence.any(1).sum() == 12 < 50 < len(points.positions)
    with pytest.raises(RigFlowError, match=r"too few of its points \(snout, leftear, rightear, tailbase\)"):
        read_points(material / "samples/keypoints/deeplabcut_mouse.csv", QUADRUPED)


def test_omitted_trc_frames_become_gaps(tmp_path):
    path = write_trc(tmp_path / "take.trc", WALK[:, HUMAN.index(*HUMAN.core)], HUMAN.core)
    lines = path.read_text().splitlines()
    path.write_text("\n".join(lines[:8] + lines[10:]))
    assert read_markers(path, None).confidence.any(1).tolist() == [frame not in (3, 4) for frame in range(len(WALK))]


def test_object_array_is_never_unpickled(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(RigFlowError, match="no Python objects"):
        read_points(tmp_path / "objects.npy")


@given(
    name=st.sampled_from(list(FILES)),
    position=st.floats(0, 1),
    removed=st.integers(0, 400),
    inserted=st.text('[]{},:"\t\n-1e.x', max_size=6),
)
def test_corrupted_file_is_read_or_rejected(tmp_path_factory, name, position, removed, inserted):
    path = tmp_path_factory.mktemp("corrupted") / name
    text = FILES[name] or write_trc(path, WALK[:, HUMAN.index(*HUMAN.core)], HUMAN.core).read_text()
    start = int(position**3 * len(text))
    path.write_text(text[:start] + inserted + text[start + removed :])
    try:
        points = read_points(path) if FILES[name] else read_markers(path, None)
    except RigFlowError as error:
        assert "\n" not in str(error)
    else:
        assert points.positions.isfinite().all()
