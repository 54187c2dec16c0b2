"""Write the missing .blend file of each input: python -m tests.benchmarks.speed.scenes DIRECTORY/FRAMES/FILE...

Blender's importer takes longer than any job, so the keys of a take are computed here.
"""

import os
import sys
from pathlib import Path

import numpy as np

import rigflow
from tests.benchmarks.speed import ONE_MINUTE, TWO_SECONDS
from tests.support.blender import activate, bpy, get_curves, import_bvh
from tests.support.paths import PROGRAM
from tests.support.rigify import generate_rig, switch_limbs


def import_take(path):
    """Return a rig with the Euler keys that the BVH importer would give it."""
    from rigflow_blender.scene.channel_blending import from_quaternions
    from rigflow_blender.scene.key_writing import replace_all_keys

    rig, clip = import_bvh(path.parents[1] / str(TWO_SECONDS) / path.name, global_scale=0.01), rigflow.load(path)
    bpy.context.scene.render.fps, to_z_up = 30, np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
    for curve in get_curves(rig.animation_data.action):
        bone = rig.pose.bones[curve.data_path.split('"')[1]]
        index, to_local = clip.skeleton.index(bone.name), np.array(bone.bone.matrix_local)[:3, :3].T @ to_z_up
        if curve.data_path.endswith("location"):
            values = 0.01 * to_local @ (clip.translations[:, index] - clip.skeleton.rest_translations[index]).T
        else:
            wxyz = clip.rotations[:, index].T
            wxyz = np.vstack([wxyz[:1], to_local @ wxyz[1:]])
            values = np.unwrap(from_quaternions(bone.rotation_mode, wxyz, np.zeros_like(wxyz)))
        replace_all_keys(curve, np.arange(1, len(clip) + 1), values[curve.array_index])
    return rig


def open_rigify_scene(path):
    """Retarget the corrupted take onto Rigify. More than a minute repeats the first."""
    from rigflow_blender.scene.curves import read_points
    from rigflow_blender.scene.key_writing import replace_all_keys

    if (frame_count := int(path.parent.name)) > ONE_MINUTE:
        write_scene(minute := path.parents[1] / str(ONE_MINUTE) / path.name)
        bpy.ops.wm.open_mainfile(filepath=str(minute))
        for curve in get_curves(bpy.context.active_object.animation_data.action):
            replace_all_keys(curve, np.arange(1, frame_count + 1), np.resize(read_points(curve)[:, 1], frame_count))
        return
    rig = generate_rig(is_human := "human" in path.name)
    switch_limbs(rig, is_fk="fk" in path.name)
    source = import_take(path.with_name("fingers.bvh" if is_human else "corrupted.bvh"))
    activate(rig)
    bpy.ops.rigflow.retarget_motion(source=source.name)
    bpy.data.batch_remove([source, source.animation_data.action])


def write_scene(path):
    if path.suffix not in (".bvh", ".blend") or path.with_suffix(".blend").exists():
        return
    if path.suffix == ".blend":
        open_rigify_scene(path)
    else:
        bpy.ops.wm.read_homefile(use_empty=True)
        import_take(path)
    bpy.ops.wm.save_as_mainfile(filepath=str(path.with_suffix(".blend")), compress=False)


if __name__ == "__main__":
    import rigflow_blender

    os.environ["RIGFLOW_BACKEND"] = str(PROGRAM)
    rigflow_blender.register()
    for argument in sys.argv[1:]:
        write_scene(Path(argument))
    rigflow_blender.unregister()
