"""A rig that is evaluated apart from its scene, with fewer bones, has the matrices that the scene gives it."""

import importlib
from itertools import islice

import numpy as np
import pytest

from tests.addon.workflows.test_control_rig import IK, open_rig, rigify_file  # noqa: F401
from tests.support.blender import activate, bpy, get_curves, insert_keys, measure_roughness, sample_positions
from tests.support.rigify import add_heavy_mesh

TIMES = np.array([1, 2.5, 4, 7.0])
CONTROLS = ("torso", "chest", "head", "hand_ik.L", "foot_ik.R", "upper_arm_fk.R", "thigh_fk.L")


@pytest.fixture
def evaluation(addon):
    return importlib.import_module(f"{addon.name}.scene.evaluation")


@pytest.fixture
def rig(rigify_file):  # noqa: F811
    rig, _ = open_rig(rigify_file, IK)
    rng = np.random.default_rng(0)
    for frame in (1, 4, 7):
        for bone in (rig.pose.bones[name] for name in CONTROLS):
            bone.location, bone.rotation_quaternion = rng.normal(0, 0.05, 3), np.r_[1, rng.normal(0, 0.2, 3)]
            insert_keys(bone, frame)
    activate(rig)
    return rig


def animate(owner, data_path, first, last, index=-1):
    """Key a property of `owner` from `first` on frame 1 to `last` on frame 7."""
    for frame, value in ((1, first), (7, last)):
        owner.keyframe_insert(data_path, index=index, frame=frame)
        curve = get_curves(owner.id_data.animation_data.action)[-1]
        curve.keyframe_points[-1].co.y = value
        curve.update()


def add_target(rig, bone="hand_ik.R"):
    bpy.context.scene.collection.objects.link(target := bpy.data.objects.new("target", None))
    rig.pose.bones[bone].constraints.new("COPY_LOCATION").target = target
    return target


def add_driver(owner, expression, block=None, data_path=""):
    driver = owner.driver_add("location", 0).driver
    if block:
        target = driver.variables.new().targets[0]
        target.id_type, target.id, target.data_path = block.id_type, block, data_path
    driver.expression = expression


def hold_prop(rig):
    prop = add_target(rig)
    prop.parent, prop.parent_type, prop.parent_bone = rig, "BONE", "DEF-hand.L"


def blend_two_parents(rig):
    constraint = rig.pose.bones["shoulder.L"].constraints.new("COPY_TRANSFORMS")
    constraint.target, constraint.subtarget, constraint.influence = rig, "head", 0.3


def limit_in_world(rig):
    constraint = rig.pose.bones["breast.L"].constraints.new("LIMIT_ROTATION")
    constraint.use_limit_x = constraint.use_limit_y = True


def copy_local_rotation(rig):
    constraint = rig.pose.bones["shoulder.R"].constraints.new("COPY_ROTATION")
    constraint.target, constraint.subtarget = rig, "head"
    constraint.owner_space = constraint.target_space = "LOCAL"


def push_down(rig):
    animation = rig.animation_data
    animation.nla_tracks.new().strips.new("take", 2, animation.action)
    animation.action = None


SETUPS = {
    "plain": lambda rig: None,
    "animated IK switch": lambda rig: animate(rig.pose.bones["thigh_parent.L"], '["IK_FK"]', 0, 1),
    "animated follow": lambda rig: animate(rig.pose.bones["torso"], '["neck_follow"]', 0, 1),
    "animated object": lambda rig: animate(rig, "rotation_euler", 0, 1, 2),
    "animated target": lambda rig: animate(add_target(rig), "location", -0.5, -0.2, 0),
    "driver of time": lambda rig: add_driver(rig.pose.bones["hips"], "frame / 50"),
    "driver of a bone": lambda rig: add_driver(rig.pose.bones["hips"], "var", rig, 'pose.bones["head"].location[1]'),
    "driver of the scene": lambda rig: add_driver(
        rig.pose.bones["hips"], "var / 50", bpy.context.scene, "frame_current"
    ),
    **{
        setup.__name__: setup
        for setup in (hold_prop, blend_two_parents, limit_in_world, copy_local_rotation, push_down)
    },
}


@pytest.mark.parametrize("setup", SETUPS)
def test_required_bones_match_scene(addon, evaluation, rig, setup):
    SETUPS[setup](rig)
    scene, targets = bpy.context.scene, [rig, *rig.pose.bones]
    required = [index for index, bone in enumerate(targets) if bone.name.startswith("ORG-")]
    with evaluation.RigEvaluator(scene, targets, required) as evaluator:
        matrices, _ = addon.steps.run_steps(evaluator.evaluate_frames(TIMES))
        is_pruned = len(evaluator.rig.pose.bones) < 0.6 * len(targets)
    assert is_pruned == (setup not in ("driver of the scene", "hold_prop"))
    for time, actual in zip(TIMES, matrices, strict=True):
        evaluation.set_frame(scene, time)
        assert np.abs(actual - evaluation.evaluate_pose(targets)[0])[required].max() < 1e-4


def test_static_evaluation_keeps_unkeyed_pose(addon, evaluation, rig):
    bpy.context.view_layer.update()
    rig.pose.bones["torso"].location.z = 0.3
    expected = evaluation.evaluate_pose(targets := [rig, *rig.pose.bones])
    with evaluation.RigEvaluator(bpy.context.scene, targets, is_static=True) as evaluator:
        addon.steps.run_steps(evaluator.prepare())
        assert evaluator.rig != rig
        assert np.abs(evaluator.evaluate_pose() - expected).max() < 1e-4
    assert np.array_equal(evaluation.evaluate_pose(targets), expected)


@pytest.mark.parametrize(("stage", "index"), [("Preparing", 0), ("Preparing", 3), ("Evaluating", 1)])
def test_cancelled_evaluation_leaves_nothing(evaluation, rig, stage, index):
    def read_state():
        return [set(blocks) for blocks in (bpy.data.scenes, bpy.data.objects, bpy.data.armatures)], rig.mode

    bpy.ops.object.mode_set(mode="POSE")
    state, steps = read_state(), evaluation.evaluate_frames(bpy.context.scene, [rig, *rig.pose.bones], TIMES)
    next(islice((name for _, name in steps if name.startswith(stage)), index, None))
    steps.close()
    assert read_state() == state


def test_clean_never_plays_scene_with_mesh(rig):
    for curve in get_curves(rig.animation_data.action):
        values = [curve.evaluate(4 + 3 * np.sin(frame / 15)) + 0.01 * (-1) ** frame for frame in range(60)]
        curve.keyframe_points.clear()
        curve.keyframe_points.add(len(values))
        curve.keyframe_points.foreach_set("co", np.c_[1 : len(values) + 1, values].ravel())
        curve.update()
    add_heavy_mesh(rig, 10)
    noisy, scenes = sample_positions(rig, range(20, 30), ["DEF-spine.006"]), []
    bpy.app.handlers.frame_change_post.append(lambda scene, _: scenes.append(scene.name))
    bpy.ops.rigflow.clean_motion()
    bpy.app.handlers.frame_change_post.pop()
    assert scenes
    assert bpy.context.scene.name not in scenes
    assert measure_roughness(sample_positions(rig, range(20, 30), ["DEF-spine.006"])) < 0.3 * measure_roughness(noisy)
