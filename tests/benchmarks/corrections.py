"""Time a change of strength on a one-minute take, and measure how far the additive layer is from the result.

Run it with a Python that has bpy and the backend: python -m tests.benchmarks.corrections
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import rigflow
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.paths import PROGRAM
from tests.support.takes import make_noisy_walk


def measure_take(path, rotate_mode):
    from tests.support.blender import bpy, import_bvh, sample_positions

    bpy.ops.wm.read_homefile(use_empty=True)
    rig = import_bvh(path, update_scene_fps=True, global_scale=0.01, rotate_mode=rotate_mode)
    bpy.ops.rigflow.clean_motion()
    action = rig.animation_data.action
    for index, limb in enumerate(("BODY", "LEFT_ARM")):
        bpy.ops.rigflow.add_strength(limb=limb)
        seconds = []
        for strength in np.linspace(0.9, 0.5, 5):
            start = time.process_time()
            action.rigflow.strengths[index].strength = strength
            bpy.context.view_layer.update()
            seconds.append(time.process_time() - start)
        print(f"MEASURED {path.stem} {rotate_mode} {limb}: {1000 * np.median(seconds):.0f} ms of CPU time")
    frames = range(1, int(action.frame_range[1]), 7)
    expected = sample_positions(rig, frames)
    bpy.ops.rigflow.write_layer()
    error = np.linalg.norm(sample_positions(rig, frames) - expected, axis=-1).max()
    print(f"MEASURED {path.stem} {rotate_mode} layer: {1000 * error:.4f} mm")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.environ |= {"BLENDER_USER_RESOURCES": directory, "RIGFLOW_BACKEND": str(PROGRAM)}
        import bpy

        subprocess.run([PROGRAM, "addon", "-o", zip_path := f"{directory}/rigflow.zip"], check=True)
        bpy.ops.extensions.package_install_files(filepath=zip_path, repo="user_default", enable_on_install=True)
        for fps, mode in ((30, "QUATERNION"), (120, "NATIVE")):
            rigflow.save(make_standard_clip(make_noisy_walk(60, fps), fps), take := Path(directory, f"{fps}fps.bvh"))
            measure_take(take, mode)
        bpy.ops.preferences.addon_disable(module="bl_ext.user_default.rigflow")
