"""Procedural files under the names that the documentation's examples use. Run as a module, it writes the videos too."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.layouts import LAYOUTS
from rigflow.models.weights import SHIPPED
from rigflow.motion.quadruped import QUADRUPED
from rigflow.motion.standard_skeleton import make_skeleton_clip, make_standard_clip
from rigflow_protocol.bone_map import write_bone_map
from tests.support.amass import write_amass, write_body_models
from tests.support.takes import make_noisy_walk
from tests.support.views import compute_human_points, make_trot, write_points


def write_example_inputs(directory):
    rigflow.save(make_standard_clip(make_noisy_walk(4), 30), directory / "take.bvh")
    rigflow.save(rigflow.load(directory / "take.bvh"), directory / "take.glb")
    rigflow.save(make_standard_clip(make_walk(0.2), 30), directory / "my_rig.bvh")
    animal = make_skeleton_clip(QUADRUPED.joints, QUADRUPED.parents, QUADRUPED.offsets, *make_trot(), 30)
    for seed in range(2):
        rigflow.save(make_standard_clip(make_noisy_walk(2, seed=seed), 30), directory / f"takes/{seed}.bvh")
        rigflow.save(make_standard_clip(make_walk(6 + seed), 30), directory / f"DATA/{seed}.bvh")
        rigflow.save(animal, directory / f"ANIMALS/dog/{seed}.bvh")
    write_bone_map(directory / "ANIMALS/dog/bones.json", {joint: joint for joint in QUADRUPED.joints})
    for name in ("AMASS/CMU", "models/smplx", "backend/rigflow/weights"):
        (directory / name).mkdir(parents=True)
    shutil.copy(SHIPPED / "quadruped.safetensors", directory / "backend/rigflow/weights")
    shutil.copy(write_amass(directory / "take.npz", make_walk(1)), directory / "AMASS/CMU")
    write_body_models(directory / "models/smplx")
    write_points(make_walk(1), directory)
    (directory / "openpose").rename(directory / "openpose_json")
    shutil.copy((directory / "walk.trc").rename(directory / "take.trc"), directory / "triangulated.trc")
    _write_deeplabcut(directory / "dog.csv", np.load(directory / "dog.npy"))
    if find_spec("av"):
        from tests.support.video import write_video

        write_video(compute_human_points(make_walk(1)), directory / "dance.mp4", directory / "pose.jpg")
    return directory


def _write_deeplabcut(path, keypoints):
    names = next(layout.points for layout in LAYOUTS if layout.name == "animal3d")
    rows = [
        ["scorer", *["DLC"] * 3 * len(names)],
        ["bodyparts", *np.repeat(names, 3)],
        ["coords", *["x", "y", "likelihood"] * len(names)],
        *([frame, *values.ravel()] for frame, values in enumerate(keypoints)),
    ]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


if __name__ == "__main__":
    write_example_inputs(Path(sys.argv[1]))
