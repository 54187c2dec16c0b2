"""RigFlow's glTF and FBX files in Blender's importers."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.support.blender import bpy
from tests.support.paths import PROGRAM, PROJECT


@pytest.fixture(scope="module")
def directory(addon, takes, tmp_path_factory):
    path = tmp_path_factory.mktemp("assets")
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.import_anim.bvh(filepath=str(takes / "noisy30.bvh"), global_scale=0.01, update_scene_fps=True)
    bpy.context.scene.frame_end = 40
    options = {"add_leaf_bones": False, "bake_anim_use_all_actions": False, "bake_anim_use_nla_strips": False}
    bpy.ops.export_scene.fbx(filepath=str(path / "exported.fbx"), **options)
    python = shutil.which("python", path=PROGRAM.parent)
    subprocess.run([python, "-m", "tests.support.asset_files", path], check=True, cwd=PROJECT)
    return path


@pytest.mark.parametrize("name", ["converted.glb", "converted.fbx", "reduced.glb", "reduced.fbx", "cleaned.fbx"])
def test_blender_plays_the_file_as_its_clip(scene, directory, name):
    scene.render.fps = 30
    (bpy.ops.import_scene.gltf if name.endswith("glb") else bpy.ops.import_scene.fbx)(filepath=str(directory / name))
    rig = next(item for item in scene.objects if item.type == "ARMATURE")
    with np.load(directory / f"{name}.npz") as archive:
        expected = np.stack([archive[bone.name] for bone in rig.pose.bones], 1)[..., [0, 2, 1]] * [1, -1, 1]
    start, stop = map(round, rig.animation_data.action.frame_range)
    assert (scene.render.fps, stop + 1 - start) == (30, len(expected)) and len(rig.pose.bones) >= 22
    for frame, positions in enumerate(expected, start):
        scene.frame_set(frame)
        played = np.array([rig.matrix_world @ bone.head for bone in rig.pose.bones])
        assert np.linalg.norm(played - positions, axis=1).max() < (0.01 if name.startswith("reduced") else 1e-4)
