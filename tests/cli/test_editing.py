"""The commands that loop, join, resample, split and convert root motion."""

import json

import pytest
from typer.testing import CliRunner

import rigflow
from rigflow.cli.app import app
from rigflow.demo.walk import make_walk
from rigflow.motion.canonical import Motion
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.editing import make_idle


def run_command(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(autouse=True)
def takes_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, motion in (("walk", make_walk(3)), ("idle", make_idle(3))):
        rigflow.save(make_standard_clip(motion, 30), f"takes/{name}.bvh")


def test_directory_becomes_loops_with_footsteps_at_another_rate(tmp_path):
    run_command("loop takes -o loops")
    run_command("resample loops --fps 24 -o set.glb")
    run_command("footsteps set.glb -o steps.json")
    events = json.loads((tmp_path / "steps.json").read_text())
    assert events["idle"] == []
    assert {event["foot"] for event in events["walk"]} == {"left", "right"}
    assert [clip.fps for clip in rigflow.load_clips("set.glb")] == [24, 24]


@pytest.mark.parametrize("suffix", ["bvh", "glb", "fbx"])
def test_root_motion_survives_files(suffix):
    run_command(f"convert takes/walk.bvh -o a.{suffix}")
    assert "0.96 m/s" in run_command(f"root a.{suffix} --motion in-place -o b.{suffix}")
    run_command(f"root b.{suffix} --motion root-bone -o c.{suffix}")
    run_command(f"root c.{suffix} --motion travelling -o d.{suffix}")
    expected, size = (positions := rigflow.load(f"a.{suffix}").world()[1]), positions.max()
    for name, root_travels in (("c", True), ("d", False)):
        clip = rigflow.load(f"{name}.{suffix}")
        positions, root = clip.world()[1], clip.skeleton.index("Root")
        assert (positions[:, root + 1 :] - expected[:, root:]).abs().max() < 1e-4 * size
        assert (positions[-1, root].norm() > 0.5 * size) == root_travels


def test_join_takes_files_in_order_and_never_overwrites_one():
    run_command("join takes/walk.bvh takes/idle.bvh --cut 60:30 --search 0 -o shot.bvh")
    assert len(rigflow.load("shot.bvh")) == 120
    with pytest.raises(rigflow.RigFlowError, match="would overwrite the input"):
        run_command("join takes -o takes/walk.bvh")


def test_split_numbers_the_parts_and_keeps_the_users_files(tmp_path):
    rigflow.save(make_standard_clip(Motion.concatenate([make_walk(2), make_idle(3)]), 30), "takes/both.bvh")
    for _ in range(2):
        run_command("split takes -o parts")
    lengths = {path.stem: len(rigflow.load(path)) for path in (tmp_path / "parts").glob("*.bvh")}
    assert lengths == {"both_01": 60, "both_02": 90, "idle": 90, "walk": 90}
    (tmp_path / "both_02.bvh").write_text("mine")
    assert CliRunner().invoke(app, ["split", "takes/both.bvh", "-o", "."]).exit_code == 1
    assert (tmp_path / "both_02.bvh").read_text() == "mine"
