import copy
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.takes import measure_error_mm
from rigflow.demo.walk import make_walk
from rigflow.models import weights
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.takes import make_noisy_walk


@pytest.fixture
def take(tmp_path):
    path = tmp_path / "takes [1] é" / "walk.bvh"
    rigflow.save(make_standard_clip(make_noisy_walk(2), 30), path)
    return path


def test_help_needs_no_pytorch():
    code = "import sys, rigflow.cli.app; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_demo(run, tmp_path):
    code, out, _ = run("demo", "-o", tmp_path)
    before, after = map(float, re.findall(r"([\d.]+) mm", out))
    assert code == 0
    assert after < 0.6 * before
    assert len(rigflow.load(tmp_path / "clean.bvh")) == len(rigflow.load(tmp_path / "noisy.bvh"))
    assert (tmp_path / "before_after.png").read_bytes().startswith(b"\x89PNG")


def test_sample(run, tmp_path):
    assert run("sample", "-n", 5, "-o", tmp_path / "poses.bvh")[0] == 0
    poses = rigflow.load(tmp_path / "poses.bvh")
    assert measure_error_mm(poses, rigflow.sample(5)) < 0.01
    assert {"Hips", "LeftArm"} < set(poses.skeleton.names)


def test_clean_a_file_with_options(run, take, tmp_path):
    assert (
        run("clean", take, "-o", tmp_path / "out.bvh", "--frames", "20:50", "--bone", "LeftArm", "--bone", "Head")[0]
        == 0
    )
    before, after = rigflow.load(take), rigflow.load(tmp_path / "out.bvh")
    frames, bones = np.nonzero(np.abs(after.rotations - before.rotations).max(-1) > 1e-6)
    assert (frames.min(), frames.max()) == (20, 49)
    assert {before.skeleton.names[bone] for bone in bones} == {"LeftArm", "Head"}


def test_lock_feet_locks_contacts_of_cleaned_take(run, take, tmp_path):
    assert run("clean", take, "-o", tmp_path / "out.bvh", "--lock-feet")[0] == 0
    locked, ground_truth = rigflow.load(tmp_path / "out.bvh"), make_standard_clip(make_walk(2), 30)
    steps, true_steps = (clip.world()[1].diff(dim=0).norm(dim=-1) for clip in (locked, ground_truth))
    assert steps[true_steps < 1e-3].median() < 1e-3
    assert measure_error_mm(locked, ground_truth) < 0.5 * measure_error_mm(rigflow.load(take), ground_truth)


@pytest.mark.parametrize("command", ["clean", "fill"])
@pytest.mark.parametrize(
    "selection", ["--bones LeftArm Head", "--bone LeftArm --bone Head", "--bones LeftArm --bones Head"]
)
def test_both_commands_accept_each_spelling_of_bones(run, take, tmp_path, command, selection):
    assert run(command, take, "-o", tmp_path / "out.bvh", *selection.split(), "--frames", "30:50")[0] == 0
    before, after = rigflow.load(take), rigflow.load(tmp_path / "out.bvh")
    frames, bones = np.nonzero(np.abs(after.rotations - before.rotations).max(-1) > 1e-6)
    assert (frames.min(), frames.max()) == (30, 49)
    assert {before.skeleton.names[bone] for bone in bones} == {"LeftArm", "Head"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["clean", "--strength", 0, "--lock-feet"],
        ["clean", "--strength", 0, "--report", "{directory}/report.html"],
        ["fill", "--frames", "30:50"],
    ],
)
def test_every_step_uses_given_weights(run, take, tmp_path, arguments):
    custom = copy.deepcopy(weights.load(MotionPrior, torch.device("cpu")))
    for parameter in custom.parameters():
        parameter.mul_(0.5)
    weights.save(custom, tmp_path / "custom.safetensors", {})
    outputs = []
    for name, path in (("default", None), ("shipped", weights.SHIPPED / "motion"), ("custom", tmp_path / "custom")):
        options = [str(word).format(directory=tmp_path / name) for word in arguments]
        options += ["--weights", f"{path}.safetensors"] if path else []
        assert run(*options, take, "-o", tmp_path / name / "out.bvh")[0] == 0
        outputs.append([file.read_bytes() for file in sorted((tmp_path / name).iterdir())])
    assert outputs[0] == outputs[1] != outputs[2]


def test_clean_directory_continues_after_invalid_file(run, take):
    directory = take.parent
    (directory / "day 2").mkdir()
    shutil.copy(take, directory / "day 2" / "WALK.BVH")
    (directory / "broken.bvh").write_text(take.read_text()[:-40])
    (directory / "._walk.bvh").write_bytes(b"\0\5")
    for _ in range(2):  # the second time, the first results lie inside the directory
        code, _, err = run("clean", directory, "-o", directory / "clean")
        assert code == 1
        assert re.search(r"takes \[1\] é.broken\.bvh: line \d+ has \d+ values", err)
        assert sorted(path.name for path in (directory / "clean").rglob("[!.]*")) == [
            "WALK.BVH",
            "day 2",
            "rigflow-summary.json",
            "walk.bvh",
        ]
    ground_truth = make_standard_clip(make_walk(2), 30)
    assert measure_error_mm(rigflow.load(directory / "clean/walk.bvh"), ground_truth) < 0.5 * measure_error_mm(
        rigflow.load(take), ground_truth
    )


def test_inputs_are_never_overwritten(run, take, tmp_path):
    (tmp_path / "link.bvh").symlink_to(take)
    (take.parent / "more").mkdir()
    shutil.copy(take, take.parent / "more" / "other.bvh")
    before = {path: path.read_bytes() for path in take.parent.rglob("*.bvh")}
    for source, output in (
        (take, take),
        (take, take.parent),
        (take, tmp_path / "link.bvh"),
        (take.parent, take.parent),
        (take.parent, take.parent / "more"),
    ):
        code, _, err = run("clean", source, "-o", output)
        assert (code, err.count("\n")) == (1, 1)
        assert "choose another" in err
    assert {path: path.read_bytes() for path in take.parent.rglob("*.bvh")} == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["clean", "missing.bvh"], "missing.bvh: there is no such file"),
        (["clean", "{take}", "--frames", "5"], "such as 10:50"),
        (["clean", "{take}", "--map", "{take}"], "not valid JSON"),
        (["clean", "{take}", "--weights", "{take}"], "cannot be read as weights"),
        (["clean", "{take}", "--lock-feet", "--bone", "Head"], "leave one of them out"),
        (
            ["fill", "{take}", "--frames", "5:9", "--weights", str(weights.SHIPPED / "pose.safetensors")],
            "train motion.",
        ),
        (["fill", "{take}"], "say which frames or bones"),
        (["fill", "{take}", "--keys", "5:9"], "such as 0,12,30"),
        (["fill", "{take}", "--keys", "5,19", "--pin", "Tail"], "not a joint"),
        (["fill", "{take}", "Head"], "bones after --bones"),
        (["sample", "-n", "0"], "ask for 1 to"),
    ],
)
def test_bad_input_gets_one_sentence_and_no_file(run, take, tmp_path, arguments, cause):
    code, _, err = run(*(word.format(take=take) for word in arguments), "-o", tmp_path / "out.bvh")
    assert (code, err.count("\n")) == (1, 1)
    assert cause in err
    assert not (tmp_path / "out.bvh").exists()


def test_clean_uses_bone_map_saved_by_inspect(run, take, tmp_path):
    code, out, _ = run("inspect", take, "--save-map", tmp_path / "map.json")
    assert code == 0
    assert "60 frames at 30 fps, +Y up" in out
    assert re.search(r"39:42 +pop +LeftArm, \d+ degrees", out)
    saved = json.loads((tmp_path / "map.json").read_text())
    saved["bones"]["Head"] = ""
    (tmp_path / "map.json").write_text(json.dumps(saved))
    assert json.loads(run("inspect", take, "--json", "--map", tmp_path / "map.json")[1])["bone_map"]["Head"] == ""
    run("clean", take, "-o", tmp_path / "out.bvh", "--map", tmp_path / "map.json")
    before, after = rigflow.load(take), rigflow.load(tmp_path / "out.bvh")
    unchanged = (before.rotations == after.rotations).all((0, 2))
    assert [name for name, same in zip(before.skeleton.names, unchanged, strict=True) if same] == ["Head"]


@pytest.mark.parametrize("kind", ["pose", "motion", "rate"])
def test_train_validates_and_resumes(run, tmp_path, kind):
    for i in range(3):
        rigflow.save(make_standard_clip(make_walk(2 + i), 30), tmp_path / "data" / f"{i}.bvh")
    (tmp_path / "data" / "broken.bvh").write_text("nothing")
    output = tmp_path / "model.safetensors"
    for steps, start in ((2, 0), (3, 2)):
        code, _, err = run("train", kind, tmp_path / "data", "-o", output, "--steps", steps, "--batch", 64)
        assert code == 0
        assert re.search(
            rf"Skipped .*broken.bvh.*from step {start}.*Step {steps}, validation: loss -?\d", err, re.DOTALL
        )
    if kind == "pose":
        assert measure_error_mm(rigflow.sample(2, weights=output), rigflow.sample(2)) > 50
    if kind == "motion":
        assert run("clean", tmp_path / "data/0.bvh", "-o", tmp_path / "out.bvh", "--weights", output)[0] == 0
