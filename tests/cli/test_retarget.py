"""rigflow retarget, and the other commands that use its code."""

import numpy as np
import pytest

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.characters import make_character


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "takes").mkdir()
    for name in ("a", "b"):
        rigflow.save(make_standard_clip(make_walk(1), 30), tmp_path / "takes" / f"{name}.bvh")
    for suffix in ("bvh", "glb", "fbx"):
        rigflow.save(make_character("unreal4", "A"), tmp_path / f"hero.{suffix}")
    return tmp_path


@pytest.mark.parametrize("suffix", ["glb", "fbx"])
def test_directory_becomes_animations_of_character(run, directory, suffix):
    rig, output = directory / f"hero.{suffix}", directory / f"set.{suffix}"
    assert run("retarget", directory / "takes", "--onto", rig, "-o", output)[0] == 0
    clips = rigflow.load_clips(output)
    assert [(clip.name, len(clip)) for clip in clips] == [("a", 30), ("b", 30)]
    assert clips[0].skeleton.names == rigflow.load(rig).skeleton.names


def test_root_without_position_channels_gains_them(run, directory):
    rig, positions = directory / "hero.bvh", "6 Xposition Yposition Zposition"
    header, _ = rig.read_text().split("MOTION")
    header = header.replace(positions, "3")
    rig.write_text(f"{header}MOTION\nFrames: 1\nFrame Time: 0.033333\n{'0 ' * 3 * header.count('CHANNELS')}\n")
    assert run("retarget", directory / "takes", "--onto", rig, "-o", directory / "out")[0] == 0
    root = rigflow.load(directory / "out" / "a.bvh").translations[:, 0]
    assert np.abs(root[:, 1]).max() < 1e-3
    assert root[-1, 2] - root[0, 2] > 80


def test_character_is_never_overwritten(run, directory):
    rig = directory / "hero.glb"
    content = rig.read_bytes()
    assert run("retarget", directory / "takes" / "a.bvh", "--onto", rig, "-o", rig)[0] == 1
    assert rig.read_bytes() == content


def test_clean_moves_arms_out_of_body_if_asked(run, directory):
    motion = make_walk(1)
    motion.offsets[1:3] *= 2.5  # wide hips
    rigflow.save(make_standard_clip(motion, 30), source := directory / "wide.bvh")
    assert run("clean", source, "-o", directory / "clear.bvh", "--avoid-collisions")[0] == 0
    before, after = (rigflow.load(path) for path in (source, directory / "clear.bvh"))
    hands = [before.skeleton.index(name) for name in ("RightHand", "LeftHand")]
    spans = [clip.world()[1][:, hands, 0].diff(dim=1).mean() for clip in (before, after)]
    assert spans[1] > spans[0] + 4
