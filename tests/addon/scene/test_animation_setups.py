"""The same noisy take must give the same evaluated result, whichever way Blender stores its animation."""

import numpy as np
import pytest

from tests.support.blender import (
    bpy,
    get_curves,
    import_bvh,
    insert_keys,
    mean_distance,
    measure_roughness,
    read_keys,
    read_scene_state,
    rekey_rig,
    sample_positions,
    use_editor,
)

TOLERANCE = 0.15  # centimetres


@pytest.fixture(scope="module")
def reference(addon, takes):
    bpy.ops.wm.read_homefile(use_empty=True)
    rig = import_bvh(takes / "noisy30.bvh", update_scene_fps=True)
    bpy.ops.rigflow.clean_motion()
    return sample_positions(rig)


@pytest.fixture
def rig(reference, scene, takes):
    return import_bvh(takes / "noisy30.bvh", update_scene_fps=True)


def edit_bones(rig, change):
    bpy.ops.object.mode_set(mode="EDIT")
    for bone in rig.data.edit_bones:
        change(bone)
    bpy.ops.object.mode_set(mode="OBJECT")


@pytest.mark.parametrize("mode", ["QUATERNION", "AXIS_ANGLE", "XYZ", "YZX"])
def test_rotation_mode_is_kept_without_flips_between_keys(rig, reference, mode):
    rekey_rig(rig, lambda: [setattr(bone, "rotation_mode", mode) for bone in rig.pose.bones])
    for curve in get_curves(rig.animation_data.action):
        if "quaternion" in curve.data_path:  # the same rotations, as an importer might sign them
            for point in curve.keyframe_points[30:50]:
                point.co.y *= -1
    bpy.ops.rigflow.clean_motion()
    assert {bone.rotation_mode for bone in rig.pose.bones} == {mode}
    cleaned = sample_positions(rig)
    assert mean_distance(cleaned, reference) < TOLERANCE
    halfway = sample_positions(rig, np.arange(1.5, 90))
    assert np.abs(halfway - 0.5 * (cleaned[1:] + cleaned[:-1])).max() < 2.5


def test_result_is_invariant_to_bone_roll_and_location_space(rig, reference):
    def change(bone):
        bone.roll += len(bone.name)
        bone.use_local_location = False

    rekey_rig(rig, lambda: edit_bones(rig, change))
    bpy.ops.rigflow.clean_motion()
    assert mean_distance(sample_positions(rig), reference) < TOLERANCE


def test_result_is_invariant_to_rotation_inheritance(rig, reference):
    rekey_rig(
        rig,
        lambda: [
            setattr(rig.data.bones[name], "use_inherit_rotation", False) for name in ("Head", "LeftArm", "RightLeg")
        ],
    )
    bpy.ops.rigflow.clean_motion()
    assert mean_distance(sample_positions(rig), reference) < TOLERANCE


@pytest.mark.parametrize("parented", [False, True])
def test_result_is_invariant_to_object_transform(rig, reference, parented):
    transformed = rig
    if parented:
        transformed = rig.parent = bpy.data.objects.new("parent", None)
        bpy.context.collection.objects.link(transformed)
    transformed.location, transformed.rotation_euler, transformed.scale = (3, -2, 0), (0, 0, 2), (0.01, 0.01, 0.01)
    bpy.ops.rigflow.clean_motion()
    transformed.location, transformed.rotation_euler, transformed.scale = (0, 0, 0), (0, 0, 0), (1, 1, 1)
    assert mean_distance(sample_positions(rig), reference) < TOLERANCE


def test_root_motion_on_object_gives_same_result(rig, reference):
    hips, matrices = rig.pose.bones["Hips"], []
    for frame in range(1, 91):
        bpy.context.scene.frame_set(frame)
        matrices.append(hips.matrix @ hips.bone.matrix_local.inverted())
    for curve in get_curves(rig.animation_data.action):
        curve.mute = '"Hips"' in curve.data_path
    hips.matrix_basis.identity()
    for frame, matrix in enumerate(matrices, 1):
        rig.matrix_basis = matrix
        insert_keys(rig, frame)
    bpy.ops.rigflow.clean_motion()
    assert mean_distance(sample_positions(rig), reference) < TOLERANCE


def test_subframe_key_times_are_kept(reference, scene, takes):
    rig = import_bvh(takes / "noisy30.bvh", use_fps_scale=True)
    times = {path: [k[0] for k in keys] for path, keys in read_keys(rig.animation_data.action).items()}
    bpy.ops.rigflow.clean_motion()
    assert {path: [k[0] for k in keys] for path, keys in read_keys(rig.animation_data.action).items()} == times
    assert mean_distance(sample_positions(rig, next(iter(times.values()))), reference) < TOLERANCE


@pytest.mark.parametrize("constrained", [False, True])
def test_sparse_keys_outside_range_are_kept(scene, takes, constrained):
    rig = import_bvh(takes / "true30.bvh", update_scene_fps=True)
    rekey_rig(rig, lambda: None, range(1, 91, 3))
    if constrained:
        rig.pose.bones["Head"].constraints.new("LIMIT_SCALE")
    ground_truth, arm = sample_positions(rig), rig.pose.bones["LeftArm"]
    for frame, pop in ((44, 0), (45, 1), (46, 0)):
        scene.frame_set(frame)
        arm.rotation_euler.x += pop
        insert_keys(arm, frame)
    popped, before = sample_positions(rig), read_keys(rig.animation_data.action)
    bpy.ops.rigflow.clean_motion(use_range=True, frame_start=41, frame_end=50)
    cleaned = sample_positions(rig)
    assert mean_distance(cleaned[44], ground_truth[44]) < 0.25 * mean_distance(popped[44], ground_truth[44])
    assert np.abs(np.delete(cleaned - popped, slice(40, 50), 0)).max() < 1e-3
    for path, keys in read_keys(rig.animation_data.action).items():
        assert [k for k in keys if not 37 < k[0] < 53] == [k for k in before[path] if not 37 < k[0] < 53]


def test_noise_modifier_is_cleaned_and_kept_on_original(scene, takes):
    rig = import_bvh(takes / "true30.bvh", update_scene_fps=True)
    original = rig.animation_data.action
    for curve in get_curves(original):
        if "rotation" in curve.data_path:
            noise = curve.modifiers.new("NOISE")
            noise.strength, noise.scale, noise.phase = 0.15, 0.7, 7 * len(curve.data_path) + 31 * curve.array_index
    noisy = sample_positions(rig)
    bpy.ops.rigflow.clean_motion()
    assert measure_roughness(sample_positions(rig)) < 0.25 * measure_roughness(noisy)
    assert any(curve.modifiers for curve in get_curves(original))


def test_other_action_users_and_custom_properties_are_unchanged(rig, reference):
    rig["mood"] = 1.0
    rig.keyframe_insert('["mood"]', frame=5)
    duplicate = rig.copy()
    bpy.context.collection.objects.link(duplicate)
    rig.name = "no longer the slot's name"
    noisy = sample_positions(duplicate)
    bpy.ops.rigflow.clean_motion()
    assert mean_distance(sample_positions(rig), reference) < TOLERANCE
    assert np.array_equal(sample_positions(duplicate), noisy)
    assert (
        read_keys(rig.animation_data.action)['["mood"]', 0] == read_keys(duplicate.animation_data.action)['["mood"]', 0]
    )


@pytest.mark.parametrize("layer_on_top", [False, True])
def test_nla_layers_are_baked_into_result(rig, reference, layer_on_top):
    animation = rig.animation_data
    strip = animation.nla_tracks.new().strips.new("take", 1, animation.action)
    animation.action = None
    if layer_on_top:
        animation.action_blend_type = "ADD"
        rig.location = (10, 0, 0)
        rig.keyframe_insert("location", frame=1)
        rig.location = (0, 0, 0)
    noisy, keys = sample_positions(rig), read_keys(strip.action)
    assert noisy[0, 0, 0] == pytest.approx(10 * layer_on_top, abs=3)
    bpy.ops.rigflow.clean_motion()
    assert mean_distance(sample_positions(rig), reference + np.array([10 * layer_on_top, 0, 0])) < TOLERANCE
    bpy.ops.rigflow.flip()
    assert np.array_equal(sample_positions(rig), noisy)
    assert read_keys(strip.action) == keys


def test_inactive_limit_constraint_does_not_change_result(rig, reference):
    limit = rig.pose.bones["Head"].constraints.new("LIMIT_SCALE")
    limit.use_max_x, limit.max_x = True, 5
    bpy.ops.rigflow.clean_motion()
    assert mean_distance(sample_positions(rig), reference) < TOLERANCE


def constrain_bones(rig, source, names):
    for name in names:
        constraint = rig.pose.bones[name].constraints.new("COPY_TRANSFORMS")
        constraint.name, constraint.target, constraint.subtarget = "Retarget", source, name


def test_overridden_bone_is_named_in_warning(addon, scene, rig, takes):
    source, rig = rig, import_bvh(takes / "noisy30.bvh")
    constrain_bones(rig, source, ["Head"])
    addon.process.BACKEND.start(addon.preferences.program)
    warning = addon.steps.run_steps(addon.clean.clean_take(scene, rig, addon.clean.TakeOptions()))
    assert "'Head' does not show the result, because its constraint 'Retarget' overrides" in warning


def test_fully_constrained_rig_is_rejected(rig, takes):
    source, rig = rig, import_bvh(takes / "noisy30.bvh")
    constrain_bones(rig, source, rig.pose.bones.keys())
    before = read_scene_state()
    with pytest.raises(RuntimeError, match="'Hips' does not show the result, because its constraint 'Retarget'"):
        bpy.ops.rigflow.clean_motion()
    assert read_scene_state() == before


def clean_and_get_warning(addon, rig):
    addon.process.BACKEND.start(addon.preferences.program)
    return addon.steps.run_steps(addon.clean.clean_take(bpy.context.scene, rig, addon.clean.TakeOptions()))


def push_down(rig):
    animation = rig.animation_data
    strip = animation.nla_tracks.new().strips.new("take", 1, animation.action)
    animation.action = None
    return strip


@pytest.mark.parametrize("operator", ["clean_motion", "reduce_keys"])
def test_cycles_with_offset_keys_keep_their_period(scene, takes, operator):
    rig = import_bvh(takes / ("noisy30.bvh" if operator == "clean_motion" else "true30.bvh"), update_scene_fps=True)
    for curve in get_curves(rig.animation_data.action):
        curve.modifiers.new("CYCLES")
        for key in curve.keyframe_points if '"Head"' in curve.data_path else ():
            key.co.x += 2
    ranges = [tuple(curve.range()) for curve in get_curves(rig.animation_data.action)]
    before = sample_positions(rig, range(5, 88))
    getattr(bpy.ops.rigflow, operator)()
    assert [tuple(curve.range()) for curve in get_curves(rig.animation_data.action)] == ranges
    after = sample_positions(rig, range(5, 88))
    assert np.abs(sample_positions(rig, range(5 + 178, 88 + 178)) - after).max() < 0.01
    if operator == "clean_motion":
        assert measure_roughness(after) < 0.25 * measure_roughness(before)
    else:
        assert np.abs(after - before).max() < 1.1


def test_short_cycle_is_cleaned_throughout_and_keeps_cycling(rig):
    head_curves = [c for c in get_curves(rig.animation_data.action) if '"Head"].rot' in c.data_path]
    for curve in head_curves:
        curve.modifiers.new("CYCLES")
        curve.modifiers.new("NOISE").mute = True
        for key in list(curve.keyframe_points)[:20:-1]:
            curve.keyframe_points.remove(key)
    bpy.ops.rigflow.clean_motion()
    for original in head_curves:
        curve = next(c for c in get_curves(rig.animation_data.action) if c.data_path == original.data_path)
        assert tuple(curve.range()) == (1, 101)
        assert [modifier.type for modifier in curve.modifiers] == ["CYCLES", "NOISE"]


@pytest.mark.parametrize(("blend", "influence"), [("COMBINE", 1), ("REPLACE", 0.5)])
def test_properties_in_layers_keep_their_values(rig, scene, blend, influence):
    def insert_property_keys(values):
        for frame, value in zip((1, 120), values, strict=True):
            rig["mood"], rig.pose.bones["Head"]["blink"], rig.color[1] = value, 2 * value, 0.1 * value
            for owner, path in ((rig, '["mood"]'), (rig.pose.bones["Head"], '["blink"]'), (rig, "color")):
                owner.keyframe_insert(path, frame=frame)

    def sample_properties():
        return [
            scene.frame_set(frame) or (rig["mood"], rig.pose.bones["Head"]["blink"], *rig.color)
            for frame in (1, 30, 90, 110, 200)
        ]

    insert_property_keys((1.0, 2.0))
    push_down(rig)
    insert_property_keys((3.0, 1.0))
    rig.animation_data.action_blend_type, rig.animation_data.action_influence = blend, influence
    before = sample_properties()
    bpy.ops.rigflow.clean_motion()
    assert np.allclose(sample_properties(), before, atol=1e-5)


def test_time_stretching_gives_same_result(addon, rig, scene, reference):
    rig.pose.bones["Head"].constraints.new("LIMIT_SCALE")
    scene.render.frame_map_new = 200
    scene.frame_set(33)
    assert clean_and_get_warning(addon, rig) == ""
    assert scene.frame_current == 33
    assert mean_distance(sample_positions(rig, range(2, 182, 2)), reference) < TOLERANCE


@pytest.mark.parametrize("has_key", [True, False])
def test_generator_in_additive_layer_is_applied_once(addon, rig, reference, has_key):
    push_down(rig)
    rig.keyframe_insert("location", index=0, frame=1)
    rig.animation_data.action_blend_type = "ADD"
    (curve,) = get_curves(rig.animation_data.action)
    curve.modifiers.new("GENERATOR").coefficients = (10, 0)
    if not has_key:
        curve.keyframe_points.clear()
    assert clean_and_get_warning(addon, rig) == ""
    assert mean_distance(sample_positions(rig), reference + np.array([10, 0, 0])) < TOLERANCE


@pytest.mark.parametrize("chain_count", [2, 0])
def test_ik_with_keyed_influence_is_named_in_warning(addon, rig, scene, chain_count):
    constraint = rig.pose.bones["LeftForeArm"].constraints.new("IK")
    constraint.target, constraint.chain_count = bpy.data.objects.new("target", None), chain_count
    scene.collection.objects.link(constraint.target)
    constraint.target.location = sample_positions(rig, [70], ["LeftHand"])[0, 0]
    for frame, influence in ((50, 0), (60, 1)):
        constraint.influence = influence
        constraint.keyframe_insert("influence", frame=frame)
    noisy = sample_positions(rig, range(45, 0, -1))
    warning = clean_and_get_warning(addon, rig)
    assert warning == "" or "constraint 'IK'" in warning
    assert measure_roughness(sample_positions(rig, range(45, 0, -1))) < 0.25 * measure_roughness(noisy)


def test_meta_strip_gives_same_result(rig, reference):
    push_down(rig).select = True
    with use_editor("NLA_EDITOR"):
        bpy.ops.nla.meta_add()
    assert rig.animation_data.nla_tracks[0].strips[0].type == "META"
    bpy.ops.rigflow.clean_motion()
    assert mean_distance(sample_positions(rig), reference) < TOLERANCE


def test_reversed_strip_under_muted_curves_is_cleaned(addon, rig):
    push_down(rig).use_reverse = True
    rig.pose.bones["LeftArm"].keyframe_insert("rotation_euler", frame=1, group="LeftArm")
    get_curves(rig.animation_data.action)[0].group.mute = True
    noisy = sample_positions(rig)
    assert clean_and_get_warning(addon, rig) == ""
    assert measure_roughness(sample_positions(rig)) < 0.25 * measure_roughness(noisy)


def test_sampled_curves_give_same_result(rig, reference):
    original = rig.animation_data.action
    for curve in get_curves(original):
        curve.convert_to_samples(1, 91)
    bpy.ops.rigflow.clean_motion()
    assert mean_distance(sample_positions(rig), reference) < TOLERANCE
    assert all(curve.sampled_points for curve in get_curves(original))


def test_locked_curves_are_unchanged_and_named_in_refusal(rig):
    before = read_scene_state()
    for curve in get_curves(rig.animation_data.action):
        curve.lock = True
    with pytest.raises(RuntimeError, match="its curves are locked"):
        bpy.ops.rigflow.clean_motion()
    assert read_scene_state() == before


@pytest.mark.parametrize("scale", [(-1, 1, 1), (1, 1.2, 0.9)], ids=["mirrored", "uneven"])
def test_mirrored_or_unevenly_scaled_object_is_cleaned(addon, rig, reference, scale):
    noisy, rig.scale = sample_positions(rig), scale
    warning = clean_and_get_warning(addon, rig)
    assert warning == "" or "the object 'noisy30' has the scale (1, 1.2, 0.9)" in warning
    rig.scale = (1, 1, 1)
    assert mean_distance(sample_positions(rig), reference) < 0.4 * mean_distance(noisy, reference)


def test_mirrored_bone_is_cleaned(rig):
    rig.pose.bones["LeftArm"].scale = (-1, 1, 1)
    noisy = sample_positions(rig)
    bpy.ops.rigflow.clean_motion()
    assert measure_roughness(sample_positions(rig)) < 0.3 * measure_roughness(noisy)


def test_bone_scale_that_prevents_mapping_is_named(rig):
    rig.pose.bones["LeftArm"].scale = (1, 2, 0.5)
    with pytest.raises(RuntimeError, match=r"'LeftArm' has the scale \(1, 2, 0.5\)"):
        bpy.ops.rigflow.clean_motion()
