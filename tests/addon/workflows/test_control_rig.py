"""A generated Rigify rig, animated on its controls in FK and in IK."""

import numpy as np
import pytest

from tests.support.blender import (
    LEFT_LIMBS,
    activate,
    bpy,
    get_positions,
    import_bvh,
    insert_keys,
    mean_angle_degrees,
    mean_distance,
    measure_roughness,
    read_keys,
    sample_positions,
)
from tests.support.rigify import generate_rig, switch_limbs

FRAMES = range(1, 61)
WATCHED = [
    "DEF-spine",
    "DEF-spine.006",
    *(f"DEF-{b}.{s}" for b in ("forearm", "hand", "shin", "foot", "toe") for s in "LR"),
]
TRUNK = {
    "torso": "Hips",
    "chest": "Spine2",
    "neck": "Neck",
    "head": "Head",
    "shoulder.L": "LeftShoulder",
    "shoulder.R": "RightShoulder",
}
FK = {
    "upper_arm_fk": "Arm",
    "forearm_fk": "ForeArm",
    "hand_fk": "Hand",
    "thigh_fk": "UpLeg",
    "shin_fk": "Leg",
    "foot_fk": "Foot",
}
IK = {"hand_ik": "Hand", "foot_ik": "Foot"}


@pytest.fixture(scope="module")
def rigify_file(addon, tmp_path_factory):
    generate_rig()
    path = tmp_path_factory.mktemp("rigify") / "rig.blend"
    bpy.ops.wm.save_as_mainfile(filepath=str(path))
    return path


def animate_controls(rig, path, limbs):
    """Retarget a take onto the controls, as an animator's tool would."""
    source = import_bvh(path, update_scene_fps=True, global_scale=0.0107)
    pairs = TRUNK | {f"{control}.{s[0]}": s + joint for s in ("Left", "Right") for control, joint in limbs.items()}
    rig.animation_data.action = None
    for frame in FRAMES:
        bpy.context.scene.frame_set(frame)
        for name, joint in pairs.items():
            control, bone = rig.pose.bones[name], source.pose.bones[joint]
            rest = control.bone.matrix_local.to_quaternion()
            if "arm" in name or "hand" in name:  # from Rigify's A-pose to the take's T-pose
                rest = (control.bone.tail_local - control.bone.head_local).rotation_difference(
                    bone.bone.tail_local - bone.bone.head_local
                ) @ rest
            matrix = (
                (bone.matrix.to_quaternion() @ bone.bone.matrix_local.to_quaternion().inverted() @ rest)
                .to_matrix()
                .to_4x4()
            )
            matrix.translation = bone.head if name == "torso" or "_ik" in name else control.head
            if name == "torso":
                matrix.translation.z += 0.04
            control.matrix = matrix
            if name != "torso" and "_ik" not in name:
                control.location = (0, 0, 0)
            insert_keys(control, frame)
            bpy.context.view_layer.update()
    bpy.data.objects.remove(source)
    activate(rig)
    return set(pairs)


def open_rig(path, limbs):
    bpy.ops.wm.open_mainfile(filepath=str(path))
    rig = bpy.data.objects["rig"]
    return rig, switch_limbs(rig, limbs is FK)


@pytest.mark.parametrize("limbs", [FK, IK], ids=["FK", "IK"])
def test_lock_feet_locks_deforming_feet(rigify_file, takes, limbs):
    rig, _ = open_rig(rigify_file, limbs)
    animate_controls(rig, takes / "true30.bvh", limbs)
    bpy.ops.rigflow.lock_feet()
    contacts = [row for row in rig.rigflow.contacts[0].rows if row.name == "LeftToeBase"]
    assert len(contacts) >= 2
    for row in contacts:
        assert (
            np.ptp(sample_positions(rig, range(int(row.first), int(row.last) + 1), ["DEF-toe.L"]), axis=0).max() < 0.002
        )


@pytest.mark.parametrize("limbs", [FK, IK], ids=["FK", "IK"])
def test_deforming_bones_match_clean_result(addon, rigify_file, takes, limbs, monkeypatch):
    monkeypatch.setattr(f"{addon.name}.workflows.control_rig._SAMPLE_FRAMES", 12)  # as if the take were long
    rig, switches = open_rig(rigify_file, limbs)
    animate_controls(rig, takes / "true30.bvh", limbs)
    ground_truth = sample_positions(rig, FRAMES, WATCHED)
    controls = animate_controls(rig, takes / "noisy30.bvh", limbs)
    noisy, before = sample_positions(rig, FRAMES, WATCHED), read_keys(rig.animation_data.action)

    addon.process.BACKEND.start(addon.preferences.program)
    assert addon.steps.run_steps(addon.clean.clean_take(bpy.context.scene, rig, addon.clean.TakeOptions())) == ""
    cleaned = sample_positions(rig, FRAMES, WATCHED)
    assert mean_distance(cleaned, ground_truth) < 0.6 * mean_distance(noisy, ground_truth)
    assert measure_roughness(cleaned) < 0.2 * measure_roughness(noisy)
    after = read_keys(rig.animation_data.action)
    swivels = {f"{name}_ik.{side}" for name in ("thigh", "upper_arm") for side in "LR" if limbs is IK}
    assert after.keys() - before.keys() == {(f'pose.bones["{name}"].rotation_euler', 1) for name in swivels}
    assert {path.split('"')[1] for path, i in before if after[path, i] != before[path, i]} == controls
    assert np.array_equal([bone["IK_FK"] for bone in switches], [limbs is FK] * 4)
    assert rig.rigflow.joints["LeftForeArm"].bone == "ORG-forearm.L"
    bpy.ops.rigflow.flip()
    assert np.abs(sample_positions(rig, FRAMES, WATCHED) - noisy).max() < 1e-5


@pytest.mark.parametrize("limbs", [FK, IK], ids=["FK", "IK"])
def test_reduced_controls_keep_deforming_bones_within_tolerance(rigify_file, takes, limbs):
    rig, _ = open_rig(rigify_file, limbs)
    animate_controls(rig, takes / "true30.bvh", limbs)
    before, count = sample_positions(rig, FRAMES, WATCHED), sum(map(len, read_keys(rig.animation_data.action).values()))
    bpy.ops.rigflow.reduce_keys(tolerance=0.005)
    leg = sum(rig.data.bones[name].length for name in ("ORG-thigh.L", "ORG-shin.L"))
    assert np.linalg.norm(sample_positions(rig, FRAMES, WATCHED) - before, axis=2).max() <= 0.005 * leg / 0.82
    assert sum(map(len, read_keys(rig.animation_data.action).values())) < 0.3 * count


@pytest.mark.parametrize("limbs", [FK, IK], ids=["FK", "IK"])
def test_posing_moves_only_main_controls(rigify_file, limbs):
    rig, _ = open_rig(rigify_file, limbs)
    bpy.ops.rigflow.toggle_handles()
    feet, target = get_positions(rig, ["DEF-foot.L", "DEF-foot.R"]), (0.3, -0.45, 1.0)
    bpy.ops.rigflow.solve_pose(joint="LeftHand", location=target)
    assert np.linalg.norm(get_positions(rig, ["DEF-hand.L"]) - target) < (0.003 if limbs is IK else 0.03)
    assert np.abs(get_positions(rig, ["DEF-foot.L", "DEF-foot.R"]) - feet).max() < (0.003 if limbs is IK else 0.02)
    moved = {bone.name for bone in rig.pose.bones if not bone.matrix_basis.is_identity}
    assert [name for name in moved if any(part in name for part in ("_tweak", "MCH", "ORG", "DEF", "root"))] == []


@pytest.mark.parametrize("limbs", [FK, IK], ids=["FK", "IK"])
def test_fit_keys_only_controls(rigify_file, takes, limbs):
    rig, _ = open_rig(rigify_file, limbs)
    bpy.context.scene.render.fps = 30
    activate(rig)
    assert bpy.ops.rigflow.fit(filepath=str(takes / "walk.trc")) == {"FINISHED"}
    limb = [f"DEF-{bone}.L" for bone in ("upper_arm", "forearm", "hand", "thigh", "shin", "foot")]
    result = sample_positions(rig, FRAMES, limb)
    assert not [path for path, _ in read_keys(rig.animation_data.action) if "DEF" in path or "MCH" in path]
    ground_truth = sample_positions(import_bvh(takes / "true30.bvh", global_scale=0.01), FRAMES, LEFT_LIMBS)
    assert mean_angle_degrees(result, ground_truth) < 8


@pytest.mark.parametrize(("use_poles", "scale"), [(False, -1), (True, 1)], ids=["mirrored rotation control", "poles"])
def test_new_motion_keys_ik_targets_and_swivels(rigify_file, takes, use_poles, scale):
    results = []
    for limbs in (FK, IK):
        rig, switches = open_rig(rigify_file, limbs)
        for bone in switches:
            bone["pole_vector"] = use_poles
        for bone in rig.pose.bones:
            bone.ik_stretch = 0  # it would shorten a bent limb
        rig.scale.x, rig.rotation_euler.z, bpy.context.scene.render.fps = scale, 2.5, 30
        rig.update_tag()
        activate(rig)
        bpy.ops.rigflow.fit(filepath=str(takes / "walk.trc"))
        results.append(sample_positions(rig, FRAMES, WATCHED))
    distances = np.linalg.norm(results[0] - results[1], axis=2).max(0)
    assert distances[6:].max() < 0.005, distances  # knees, ankles and toes
    assert distances[2:6].max() < 0.005, distances  # elbows and wrists, which in FK inherit any error of the spine
    keyed = {path.split('"')[1] for path, _ in read_keys(rig.animation_data.action)}
    assert {"torso", "foot_ik.L", "hand_ik.R", "thigh_ik_target.L" if use_poles else "thigh_ik.L"} <= keyed
    assert not [name for name in keyed if "spin_ik" in name or "heel" in name]
