"""From a directory of takes to a game's animation set, as three.js plays it."""

import subprocess

import numpy as np

import rigflow
from rigflow.demo.walk import make_walk
from tests.support.gltf import Builder
from tests.support.paths import PROGRAM
from tests.support.rigs import make_rig_clip
from tests.support.takes import add_jitter


def run_program(*arguments):
    return subprocess.run([PROGRAM, *arguments], check=False).returncode


def test_chained_steps_make_a_set_on_a_character(tmp_path, play_files):
    hero = Builder(make_rig_clip(make_walk(0.1), "humanik", rest="A", rolled=True)).write(tmp_path / "hero.glb")
    for name, seed in (("walk", 0), ("stroll", 1)):
        clip = make_rig_clip(add_jitter(make_walk(3), 1, seed))
        clip.translations[:, 0, 1] -= 50
        rigflow.save(clip, tmp_path / f"takes/{name}.bvh")
    steps = ["--ground", "--onto", hero, "--loop", "--root", "root-bone", "--reduce"]
    assert run_program("clean", tmp_path / "takes", "-o", tmp_path / "set.glb", *steps) == 0
    assert run_program("clean", tmp_path / "takes", "-o", hero, *steps) == 1
    (report,) = play_files(tmp_path / "set.glb")
    assert report["errors"] == [] and [animation["name"] for animation in report["animations"]] == ["stroll", "walk"]
    for animation in report["animations"]:
        positions = np.stack(list(animation["positions"].values()), 1)
        travel = positions[-1] - positions[0]
        assert np.ptp(travel, axis=0).max() < 5e-4 and np.linalg.norm(travel[0]) > 1
        assert -0.01 < positions[..., 1].min() < 0.03
