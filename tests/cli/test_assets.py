import pytest

import rigflow
from rigflow.demo.walk import make_walk
from tests.support.gltf import Builder, list_changed_curves
from tests.support.rigs import make_rig_clip
from tests.support.takes import add_jitter

NOISY = make_rig_clip(add_jitter(make_walk(1)))


def test_every_animation_is_cleaned_or_reported(run, tmp_path):
    builder = Builder(NOISY).add_animation("Pose", NOISY[:2]).add_animation("A", NOISY).add_animation("B", NOISY)
    source = builder.write(tmp_path / "a.glb")
    code, _, messages = run("clean", source, "-o", tmp_path / "b.glb", "--report", tmp_path / "b.html")
    assert code == 0 and "'Pose' was not processed" in messages and (tmp_path / "b.html").is_file()
    assert {index for index, *_ in list_changed_curves(source, tmp_path / "b.glb")} == {1, 2}
    assert run("clean", source, "-o", tmp_path / "c.glb", "--animation", "B")[0] == 0
    assert {index for index, *_ in list_changed_curves(source, tmp_path / "c.glb")} == {2}


@pytest.mark.parametrize("command", ["convert", "reduce"])
def test_a_directory_becomes_files_of_another_format_or_one_file(run, tmp_path, command):
    for name, length in (("walk", 30), ("day 2/step", 12)):
        rigflow.save(NOISY[:length], tmp_path / f"takes/{name}.bvh")
    assert run(command, tmp_path / "takes", "-o", tmp_path / "out", "--to", "fbx")[0] == 0
    assert len(rigflow.load(tmp_path / "out/day 2/step.fbx")) == 12
    (tmp_path / "takes/broken.bvh").write_text("broken")
    code, _, messages = run(command, tmp_path / "takes", "-o", tmp_path / "all.glb")
    assert code == 1 and "broken.bvh" in messages
    assert {clip.name: len(clip) for clip in rigflow.load_clips(tmp_path / "all.glb")} == {"walk": 30, "day 2/step": 12}


def test_keys_cannot_be_reduced_into_bvh(run, tmp_path):
    rigflow.save(NOISY, tmp_path / "a.bvh")
    code, _, messages = run("reduce", tmp_path / "a.bvh", "-o", tmp_path / "b.bvh")
    assert code == 1 and "write glTF or FBX" in messages and not (tmp_path / "b.bvh").exists()
