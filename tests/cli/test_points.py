import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.motion.skeleton_template import HUMAN
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.views import compute_human_points, get_core_points, measure_aligned_error_mm, write_points, write_trc

CORE = HUMAN.index(*HUMAN.core)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("points")
    write_points(make_walk(2), directory)
    rigflow.save(make_standard_clip(make_walk(0.2), 30), directory / "rig.bvh")
    return directory


def test_lift_and_fit_write_skeletons(run, files, tmp_path):
    output, ground_truth = tmp_path / "out.bvh", compute_human_points(make_walk(2))[:, CORE]
    assert run("lift", files / "openpose", "-o", output, "--fps", 25, "--size", "1280x720")[0] == 0
    assert rigflow.load(output).fps == pytest.approx(25)
    assert measure_aligned_error_mm(get_core_points(rigflow.load(output)), ground_truth).mean() < 35
    assert run("fit", files / "walk.trc", "-o", output, "--onto", files / "rig.bvh")[0] == 0
    assert (get_core_points(rigflow.load(output)) - ground_truth).norm(dim=-1).mean() < 0.015
    assert run("lift", files / "dog.npy", "-o", output, "--species", "quadruped")[0] == 0
    assert "LeftBackPaw" in rigflow.load(output).skeleton.names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lift", "dog.npy", "--size", "big"], "--size is 'big'"),
        (["lift", "walk.trc"], "walk.trc: its points are 3D; use fit"),
        (["lift", "rig.bvh"], "rig.bvh: the suffix '.bvh' is not a keypoint format"),
        (["lift", "dog.npy", "--person", "0"], "--person is '0'"),
        (["lift", "absent.json"], "absent.json: there is no such file"),
        (["fit", "rig.bvh"], "rig.bvh: the suffix '.bvh' is not a 3D point format"),
    ],
)
def test_invalid_input_gives_one_line_error_and_no_output(run, files, tmp_path, arguments, message):
    exit_code, _, error = run(arguments[0], files / arguments[1], *arguments[2:], "-o", tmp_path / "out.bvh")
    assert (exit_code, error.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
    assert message in error


def test_person_all_writes_file_for_each(run, tmp_path):
    limbs = compute_human_points(make_walk(0.2))[:, CORE]
    names = [f"{subject}:{name}" for subject in ("Ann", "Bob") for name in HUMAN.core]
    path = write_trc(tmp_path / "two.trc", torch.cat([limbs, limbs + 1], 1), names)
    assert run("fit", path, "-o", tmp_path / "out.bvh", "--person", "all")[0] == 0
    first, second = (get_core_points(rigflow.load(tmp_path / f"out_{number}.bvh")) for number in (1, 2))
    assert (second - first - 1).abs().max() < 0.01
    path = path.rename(tmp_path / "take_2.trc")
    assert "would overwrite the input" in run("fit", path, "-o", tmp_path / "take.trc", "--person", "all")[2]


def test_fit_never_overwrites_target_rig(run, files):
    before = (files / "rig.bvh").read_bytes()
    assert run("fit", files / "walk.trc", "-o", files / "rig.bvh", "--onto", files / "rig.bvh")[0] == 1
    assert (files / "rig.bvh").read_bytes() == before


@pytest.mark.parametrize("is_link", [False, True])
def test_points_are_never_overwritten(run, files, tmp_path, is_link):
    before, output = (files / "walk.trc").read_bytes(), tmp_path / "link.bvh" if is_link else files / "walk.trc"
    if is_link:
        output.hardlink_to(files / "walk.trc")
    exit_code, _, error = run("fit", files / "walk.trc", "-o", output)
    assert (exit_code, output.read_bytes()) == (1, before)
    assert "would overwrite the input" in error


@pytest.mark.video
def test_lift_accepts_video_and_image(run, tmp_path):
    pytest.importorskip("mediapipe", reason="the video extra is not installed")
    from tests.support.video import write_video

    ground_truth = compute_human_points(make_walk(2))
    write_video(ground_truth, tmp_path / "wälk.mp4", tmp_path / "last.png")
    for name, frames, fps in (("wälk.mp4", ground_truth, 25), ("last.png", ground_truth[-1:], 30)):
        assert run("lift", tmp_path / name, "-o", tmp_path / "out.bvh")[0] == 0
        clip = rigflow.load(tmp_path / "out.bvh")
        assert clip.fps == pytest.approx(fps)
        assert measure_aligned_error_mm(get_core_points(clip), frames[:, CORE]).mean() < 85
    (tmp_path / "empty.mp4").write_bytes(b"no video")
    assert "empty.mp4: it is not a video" in run("lift", tmp_path / "empty.mp4", "-o", tmp_path / "none.bvh")[2]
