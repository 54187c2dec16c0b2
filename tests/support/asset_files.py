"""Run as a module with a directory, it writes glTF and FBX files there, each with its joints' expected positions.

It cleans the file `exported.fbx`, which must be in that directory.
"""

import sys
from pathlib import Path

import numpy as np

import rigflow
from rigflow.demo.walk import make_walk
from tests.support.gltf import Builder
from tests.support.rigs import make_rig_clip

if __name__ == "__main__":
    directory, walk = Path(sys.argv[1]), make_rig_clip(make_walk(2), rolled=True)
    character = rigflow.load(Builder(walk).add_animation("Walk", walk).write(directory / "source.glb"))
    clips = {
        "converted.glb": walk,
        "converted.fbx": walk,
        "reduced.glb": rigflow.reduce_keys(character),
        "reduced.fbx": rigflow.reduce_keys(walk),
        "cleaned.fbx": rigflow.clean(rigflow.load(directory / "exported.fbx")),
    }
    for name, clip in clips.items():
        rigflow.save(clip, directory / name)
        metres = clip.world()[1].numpy() * (clip.skeleton.unit_metres or 0.01)
        np.savez(directory / f"{name}.npz", **dict(zip(clip.skeleton.names, metres.swapaxes(0, 1), strict=True)))
