"""How far Clean Motion moves hand-keyed animation, which needs no cleaning: python -m tests.benchmarks.keyframed"""

import os

import numpy as np

from tests.support.blender import activate, bpy, sample_positions
from tests.support.paths import MATERIAL, PROGRAM

LIBRARY = MATERIAL / "samples/rigs/quaternius/AnimationLibrary_Godot_Standard.gltf"


def measure_displacements():
    """For each action, how far each mapped joint moves on each frame, in millimetres on a body of ordinary size."""
    bpy.ops.import_scene.gltf(filepath=str(LIBRARY))
    rig = next(o for o in bpy.context.scene.objects if o.type == "ARMATURE")
    activate(rig)
    rig.animation_data.use_nla = False
    bpy.ops.rigflow.detect_bones()
    names = [joint.bone for joint in rig.rigflow.joints if joint.bone]
    leg = sum(rig.data.bones[rig.rigflow.joints[joint].bone].length for joint in ("LeftUpLeg", "LeftLeg")) * rig.scale.x
    for action in list(bpy.data.actions):
        rig.animation_data.action = action
        if hasattr(action, "slots"):
            rig.animation_data.action_slot = action.slots[0]
        frames = np.arange(action.frame_range[0], action.frame_range[1] + 0.01, 0.8).tolist()
        before = sample_positions(rig, frames, names)
        try:
            bpy.ops.rigflow.clean_motion()
        except RuntimeError as error:
            assert "no animation to clean" in str(error)  # a few are single poses
        yield action.name, np.linalg.norm(sample_positions(rig, frames, names) - before, axis=-1) * 820 / leg


if __name__ == "__main__":
    if not LIBRARY.exists():
        raise SystemExit("skipped: the keyframed actions are not in ../shared")
    import rigflow_blender

    os.environ["RIGFLOW_BACKEND"] = str(PROGRAM)
    rigflow_blender.register()
    moved = dict(measure_displacements())
    for name, mm in sorted(moved.items(), key=lambda item: -item[1].mean()):
        print(f"{name:28}{len(mm):5} frames  mean {mm.mean():6.2f} mm  max {mm.max():6.1f} mm")
    means = [mm.mean() for mm in moved.values()]
    print(f"{len(means)} actions: mean {np.mean(means):.2f}, median {np.median(means):.2f}, worst {max(means):.2f} mm")
    rigflow_blender.unregister()
