"""Lay out the animals of ../shared for rigflow train quadruped: python -m tests.benchmarks.animals DATA OUT

DATA is where ../shared/mocap/unpack.py wrote the clips. OUT gets train/dog, train/fox, train/horse and test/dog.
"""

import shutil
import sys
from pathlib import Path

from rigflow.motion.quadruped import QUADRUPED
from rigflow_protocol.bone_map import write_bone_map
from tests.support.paths import MATERIAL

# For each animal, its bones in the order of the quadruped's joints: the axial ones, one side's, then the side names.
BONES = {
    "dog": (
        "b_Hips b_Spine1 b_Spine3 b__Neck b_Head Bip01_HeadNub b_Tail001 b_Tail006 b_Tail009",
        "b_{0}Arm b_{0}ForeArm b_{0}Hand {1} b_{0}LegUpper b_{0}Leg b_{0}Leg1 b_{0}Toe",
        [("Left", "b__LeftFinger"), ("Right", "b_RightFinger")],
    ),
    "fox": (
        "Hips Spine_1 Spine_2.001 Spine_3 Head Head.tip Tail_Base Tail_Mid.001 Tail_Tip",
        "Front_Leg_Upper_{0} Front_Leg_Lower_{0} Front_Leg_Ankle_{0} Front_Leg_Tip_{0} "
        "Back_Leg_Upper_{0} Back_Leg_Lower_{0} Back_Leg_Ankle_{0} Back_Leg_Foot_1_{0}",
        ["L", "R"],
    ),
    "horse": (
        "hips spine_2 spine_4 spine_5 head head_leaf tail_1 tail_3 tail_leaf",
        "front_humerus_{0} front_leg_upper_{0} front_leg_lower_{0} front_leg_foot_{0} "
        "back_leg_upper_{0} back_leg_lower_{0} back_leg_ankle_{0} back_leg_toe_{0}",
        ["l", "r"],
    ),
}


def write_animal_bone_map(animal, directory):
    axial_bones, limb_bones, sides = BONES[animal]
    names = " ".join([axial_bones, *(limb_bones.format(*side_names) for side_names in sides)]).split()
    write_bone_map(directory / "bones.json", dict(zip(QUADRUPED.joints, names, strict=True)))
    return directory


def export_actions(animal, directory):
    import bpy

    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.context.scene.render.fps = 30
    bpy.ops.import_scene.gltf(filepath=str(MATERIAL / f"samples/animals/{animal}-animations.glb"))
    rig = bpy.context.view_layer.objects.active = next(o for o in bpy.data.objects if o.type == "ARMATURE")
    directory.mkdir(parents=True, exist_ok=True)
    for action in bpy.data.actions:
        rig.animation_data.action, rig.animation_data.action_slot = action, action.slots[0]
        first, last = map(round, action.frame_range)
        bpy.ops.export_anim.bvh(filepath=str(directory / f"{action.name}.bvh"), frame_start=first, frame_end=last)


def main(data_directory, output_directory):
    for split in ("train", "test"):
        write_animal_bone_map(
            "dog", shutil.copytree(data_directory / split / "dog", output_directory / split / "dog", dirs_exist_ok=True)
        )
    for animal in ("fox", "horse"):
        export_actions(animal, output_directory / "train" / animal)
        write_animal_bone_map(animal, output_directory / "train" / animal)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
