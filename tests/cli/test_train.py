import re

import torch
from safetensors.torch import load_file

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.clips import save_clips
from rigflow.models.weights import SHIPPED
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.training import progress_log
from tests.support.hands import add_hands

SHORT_RUN = ("--steps", 3, "--batch", 64)


def test_fine_tuning_reads_every_animation_and_compares_weights(run, tmp_path, monkeypatch):
    monkeypatch.setattr(progress_log, "_FIRST_REPORT_SECONDS", 0)
    clip, output = make_standard_clip(make_walk(6), 30), tmp_path / "mine.safetensors"
    clips = [clip.with_motion(clip.rotations, clip.translations, 30, name) for name in ("First", "Second", "Third")]
    save_clips(clips, tmp_path / "data" / "takes.glb")
    exit_code, _, error = run("train", "rate", tmp_path / "data", "-o", output, "--start-from", "shipped", *SHORT_RUN)
    assert exit_code == 0
    assert "Training on 0.2 minutes" in error
    assert re.search(r"Step 2 of 3, about \d+ s left", error)
    old, new = re.search(r"held-out clips.* is (\S+) with the shipped weights and (\S+) with the new", error).groups()
    assert abs(float(new) / float(old) - 1) < 0.05
    torch.testing.assert_close(load_file(output), load_file(SHIPPED / "rate.safetensors"), rtol=0, atol=5e-3)


def test_hand_prior_trains_on_clips_with_fingers_and_is_accepted_by_clean(run, tmp_path):
    clip, output = make_standard_clip(make_walk(1), 30), tmp_path / "mine.safetensors"
    for name in ("first", "second"):
        rigflow.save(clip, tmp_path / "bare" / f"{name}.bvh")
        rigflow.save(add_hands(clip), tmp_path / "data" / f"{name}.glb")
    assert "hand of five fingers" in run("train", "hand", tmp_path / "bare", "-o", output, *SHORT_RUN)[2]
    assert run("train", "hand", tmp_path / "data", "-o", output, "--start-from", "shipped", *SHORT_RUN)[0] == 0
    assert run("clean", tmp_path / "data" / "first.glb", "-o", tmp_path / "clean.glb", "--weights", output)[0] == 0


def test_initial_weights_are_never_overwritten(run, tmp_path):
    rigflow.save(make_standard_clip(make_walk(2), 30), tmp_path / "data" / "take.bvh")
    (path := tmp_path / "mine.safetensors").write_bytes(before := (SHIPPED / "rate.safetensors").read_bytes())
    exit_code, _, error = run("train", "rate", tmp_path / "data", "-o", path, "--start-from", path, *SHORT_RUN)
    assert (exit_code, path.read_bytes()) == (1, before)
    assert "overwrite" in error
