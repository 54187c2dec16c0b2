import json
from importlib import import_module

import numpy as np
import pytest

from tests.addon.fake_ui import RecordingLayout, find_class
from tests.support.blender import (
    LEFT_LIMBS,
    bpy,
    get_positions,
    import_bvh,
    mean_angle_degrees,
    mean_distance,
    read_keys,
    read_scene_state,
    sample_positions,
)


@pytest.fixture
def rig(scene, takes):
    return import_bvh(takes / "true30.bvh", update_scene_fps=True, global_scale=0.01)


def measure_knee_angles(limbs):
    thigh, shin = np.diff(limbs[:, 3:], axis=1).transpose(1, 0, 2)
    return np.degrees(np.arccos((thigh * shin).sum(1) / np.linalg.norm(thigh, axis=1) / np.linalg.norm(shin, axis=1)))


def get_first_file(takes):
    return str(min((takes / "openpose").iterdir()))


def test_lift_without_rig_creates_armature_on_floor(rig, scene, takes):
    ground_truth = sample_positions(rig, names=LEFT_LIMBS)
    bpy.data.objects.remove(rig)
    assert bpy.ops.rigflow.lift(filepath=get_first_file(takes)) == {"FINISHED"}
    new_rig = bpy.context.active_object
    assert (new_rig.name, len(new_rig.data.bones), tuple(new_rig.animation_data.action.frame_range)) == (
        "take",
        22,
        (1, 90),
    )
    result = sample_positions(new_rig, names=LEFT_LIMBS)
    assert np.abs(measure_knee_angles(result) - measure_knee_angles(ground_truth)).mean() < 10
    assert np.abs(result[..., 2] - ground_truth[..., 2]).mean() < 0.05
    assert np.linalg.norm(result[-1, 3] - result[0, 3]) == pytest.approx(
        np.linalg.norm(ground_truth[-1, 3] - ground_truth[0, 3]), rel=0.15
    )


def test_lift_onto_rig_keeps_its_transform_and_action(rig, scene, takes):
    ground_truth, original = sample_positions(rig, names=LEFT_LIMBS), rig.animation_data.action
    rig.location, rig.scale, keys = (5, 2, 1), (2, 2, 2), read_keys(original)
    scene.frame_set(1)
    start = get_positions(rig, ["Hips"])
    assert bpy.ops.rigflow.lift(filepath=str(takes / "openpose"), size=(1280, 720)) == {"FINISHED"}
    assert (len(bpy.data.objects), read_keys(original), original.use_fake_user) == (1, keys, True)
    result = sample_positions(rig, names=LEFT_LIMBS)
    assert np.abs(measure_knee_angles(result) - measure_knee_angles(ground_truth)).mean() < 10
    assert np.abs(result[..., 2] - 1 - 2 * ground_truth[..., 2]).mean() < 0.1
    assert mean_distance(sample_positions(rig, [1], ["Hips"]), start) < 0.2


def test_imported_take_keeps_its_speed(scene, takes):
    scene.render.fps, scene.frame_start, scene.frame_end = 60, 11, 20
    bpy.ops.rigflow.fit(filepath=str(takes / "walk.trc"))
    assert tuple(bpy.context.active_object.animation_data.action.frame_range) == (11, 189)
    assert scene.frame_end == 189


@pytest.mark.parametrize("selected", [True, False])
def test_fit_keeps_world_positions(rig, takes, selected):
    ground_truth = sample_positions(rig, names=LEFT_LIMBS)
    rig.animation_data_clear()
    rig.select_set(selected)
    bpy.ops.rigflow.fit(filepath=str(takes / "walk.trc"))
    assert (bpy.context.active_object == rig) == selected
    result = sample_positions(bpy.context.active_object, names=LEFT_LIMBS)
    assert mean_distance(result, ground_truth) < 0.02
    assert mean_angle_degrees(result, ground_truth) < 4


def test_points_of_hands_give_armature_with_bent_fingers(scene, takes):
    bpy.ops.rigflow.fit(filepath=str(takes / "hands.trc"))
    names = [f"RightHandIndex{number}" for number in (1, 2, 3)]
    first, second = np.diff(sample_positions(bpy.context.active_object, names=names)[0], axis=0)
    assert len(bpy.context.active_object.pose.bones) == 52
    assert 0 < first @ second / np.linalg.norm(first) / np.linalg.norm(second) < np.cos(np.radians(10))


def test_match_picture_poses_rig_without_changing_keys(rig, scene, takes):
    ground_truth, keys = sample_positions(rig, [26], LEFT_LIMBS), read_scene_state()[0]
    before = sample_positions(rig, [1], LEFT_LIMBS)
    bpy.ops.rigflow.match_picture(filepath=str(sorted((takes / "openpose").iterdir())[25]))
    result = get_positions(rig, LEFT_LIMBS)[None]
    assert (
        abs(measure_knee_angles(result) - measure_knee_angles(ground_truth))
        < 15
        < abs(measure_knee_angles(before) - measure_knee_angles(ground_truth))
    )
    assert np.linalg.norm((result - before)[0, 3]) < 0.25
    assert read_scene_state()[0] == keys


def test_uncertainty_is_saved_and_limited_to_lifted_take(rig, scene, takes, tmp_path):
    original, name = rig.animation_data.action.name, rig.name
    bpy.ops.rigflow.lift(filepath=get_first_file(takes))
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "lifted.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "lifted.blend"))
    rig = bpy.data.objects[name]
    spheres = rig.rigflow.uncertainty.spheres(40)
    assert len(spheres) == 22
    assert all(0.004 < radius < 0.3 for _, radius in spheres)
    assert rig.rigflow.uncertainty.spheres(0) == rig.rigflow.uncertainty.spheres(91) == []
    rig.animation_data.action = bpy.data.actions[original]
    assert rig.rigflow.uncertainty.spheres(40) == []


def test_quadruped_gets_new_armature(rig, takes):
    bpy.ops.rigflow.lift(filepath=str(takes / "dog.npy"), species="QUADRUPED")
    heights = sample_positions(
        bpy.context.active_object, range(1, 61), ["Hips", "Head", "LeftFrontPaw", "RightBackPaw"]
    )[..., 2]
    assert heights.mean(0) == pytest.approx([0.54, 0.67, 0.04, 0.04], abs=0.08)


def test_invalid_file_is_named_and_changes_nothing(rig, tmp_path):
    (tmp_path / "points.json").write_text("[{}]")
    before = read_scene_state()
    with pytest.raises(RuntimeError, match=r"Error: Points.json: it is not OpenPose"):
        bpy.ops.rigflow.lift(filepath=str(tmp_path / "points.json"))
    with pytest.raises(RuntimeError, match="cannot be read"):
        bpy.ops.rigflow.fit(filepath=str(tmp_path / "absent.trc"))
    assert read_scene_state() == before


@pytest.mark.parametrize("use_rig", [True, False])
def test_cancel_while_writing_keys_changes_nothing(addon, rig, scene, takes, use_rig):
    before, pose = read_scene_state(), get_positions(rig)
    addon.process.BACKEND.start(addon.preferences.program)
    steps = addon.import_motion.import_take(scene, rig if use_rig else None, "fit", takes / "walk.trc", {})
    next(stage for _, stage in steps if stage == "Writing keys")
    steps.close()
    assert (read_scene_state(), list(bpy.data.objects), bpy.context.active_object) == (before, [rig], rig)
    assert np.allclose(get_positions(rig), pose)


def write_two_people(takes, directory):
    """Write the OpenPose take with a smaller copy of its person on the right."""
    for path in sorted((takes / "openpose").iterdir())[:20]:
        (person,) = json.loads(path.read_text())["people"]
        values = np.reshape(person["pose_keypoints_2d"], (-1, 3))
        other = {"pose_keypoints_2d": (values * [0.8, 0.8, 1] + [600, 0, 0]).ravel().tolist()}
        (directory / path.name).write_text(json.dumps({"people": [other, person]}))
    return str(min(directory.iterdir()))


def test_people_are_offered_with_thumbnails_and_imported_together(scene, takes, tmp_path):
    assert bpy.ops.rigflow.lift(filepath=write_two_people(takes, tmp_path), size=(1280, 720)) == {"FINISHED"}
    module = find_class(bpy.types.Operator, "rigflow.choose_person").__module__.removesuffix("operators.capture")
    people_ui, layout = import_module(f"{module}ui.people"), RecordingLayout(bpy.context)
    people_ui.draw_people(layout)
    assert [call.function for call in layout.calls].count("template_icon") == 2
    assert np.ptp(np.reshape(people_ui.PEOPLE.previews["2"].image_pixels_float[:], (128, 128, 4))[..., 0]) > 0.5
    first = bpy.context.active_object
    assert bpy.ops.rigflow.choose_person(person=2) == {"FINISHED"}
    assert (len(bpy.data.objects), first.animation_data.action.name.startswith("take 2")) == (1, True)
    assert bpy.ops.rigflow.choose_person(person=0) == {"FINISHED"}
    hips = [sample_positions(bpy.data.objects[name], [1], ["Hips"]).ravel() for name in ("take.001", "take 2")]
    assert hips[1][0] - hips[0][0] > 1


def test_calibration_file_selects_all_cameras(scene, takes):
    scene.render.fps = 30
    assert bpy.ops.rigflow.lift(filepath=str(takes / "cameras/calibration.toml")) == {"FINISHED"}
    result = sample_positions(bpy.data.objects["cameras"], range(1, 21), LEFT_LIMBS)
    ground_truth = import_bvh(takes / "true30.bvh", update_scene_fps=True, global_scale=0.01)
    assert mean_distance(result, sample_positions(ground_truth, range(1, 21), LEFT_LIMBS)) < 0.02
