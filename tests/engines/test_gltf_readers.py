"""RigFlow's glTF files in readers that share no code with it."""

from dataclasses import replace

import numpy as np

import rigflow
from rigflow.demo.walk import make_walk
from tests.support.gltf import Builder
from tests.support.rigs import make_rig_clip
from tests.support.takes import add_jitter


def test_written_files_are_valid_and_play_as_their_clips(tmp_path, play_files):
    walk = make_rig_clip(add_jitter(make_walk(2), 0.5), rolled=True)[:41]
    builder = Builder(walk).add_animation("Walk", walk, "CUBICSPLINE").add_animation("Other", walk)
    clip = rigflow.load(builder.write(tmp_path / "source.glb"))
    cleaned = rigflow.clean(clip)
    cases = {
        "cleaned": (cleaned, 1, 1e-5),
        "reduced": (rigflow.reduce_keys(cleaned), 1, 0.01),
        "cropped": (cleaned[10:31], 1, 1e-5),
        "new": (clip.with_motion(cleaned.rotations, cleaned.translations, 24, "Walk"), 1, 1e-5),
        "converted": (replace(walk, name="Walk"), 0.01, 1e-5),
    }
    for name, (result, *_) in cases.items():
        rigflow.save(result, tmp_path / f"{name}.glb")
    reports = play_files(*(tmp_path / f"{name}.glb" for name in cases))
    for (name, (result, unit, tolerance)), report in zip(cases.items(), reports, strict=True):
        animation = report["animations"][0]
        assert (report["errors"], animation["name"]) == ([], "Walk"), name
        played = np.stack([animation["positions"][bone] for bone in walk.skeleton.names], 1)
        expected = result.world()[1][:, -played.shape[1] :].numpy() * unit
        assert np.linalg.norm(played[:: 40 // (len(result) - 1)] - expected, axis=-1).max() < tolerance, name
