"""Helpers for tests in Blender. They need only bpy and numpy."""

from contextlib import contextmanager

import numpy as np
import pytest

bpy = pytest.importorskip("bpy", exc_type=ImportError)

LEFT_LIMBS = ["LeftArm", "LeftForeArm", "LeftHand", "LeftUpLeg", "LeftLeg", "LeftFoot"]


def import_bvh(path, **options):
    bpy.ops.import_anim.bvh(filepath=str(path), **options)
    return bpy.context.active_object


def get_curves(action):
    if hasattr(action, "layers"):
        return [
            c for layer in action.layers for strip in layer.strips for bag in strip.channelbags for c in bag.fcurves
        ]
    return list(action.fcurves)


def read_keys(action):
    return {
        (c.data_path, c.array_index): [(*k.co, k.interpolation) for k in c.keyframe_points] for c in get_curves(action)
    }


def sample_positions(rig, frames=range(1, 91), names=None):
    """Return the evaluated world positions of the bones' heads, shape (frames, bones, 3)."""
    rows = []
    for frame in frames:
        bpy.context.scene.frame_set(int(frame), subframe=frame % 1)
        rows.append(get_positions(rig, names))
    return np.array(rows)


def get_positions(rig, names=None):
    """Return the world positions of the bones' heads in the current pose, shape (bones, 3)."""
    bpy.context.view_layer.update()
    return np.array([rig.matrix_world @ rig.pose.bones[name].head for name in names or rig.pose.bones.keys()])


def thin_keys(rig, frames):
    """Keep keys only on `frames`, as in hand-keyed animation."""
    for curve in get_curves(rig.animation_data.action):
        values = [(frame, curve.evaluate(frame)) for frame in frames]
        curve.keyframe_points.clear()
        for frame, value in values:
            curve.keyframe_points.insert(frame, value)


def mean_distance(a, b):
    return float(np.linalg.norm(a - b, axis=-1).mean())


def mean_angle_degrees(a, b):
    """Return the mean angle between the bones of two sets of LEFT_LIMBS (frames, 6, 3)."""
    a, b = (np.diff(limbs.reshape(-1, 3, 3), axis=1) for limbs in (a, b))
    cosines = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    return float(np.degrees(np.arccos(cosines.clip(-1, 1))).mean())


def measure_roughness(positions):
    return float(np.linalg.norm(np.diff(positions, 3, axis=0), axis=-1).mean())


def activate(rig):
    bpy.context.view_layer.objects.active = rig
    rig.select_set(True)


def select_bones(rig, names):
    for bone in rig.pose.bones:
        (bone if hasattr(bone, "select") else bone.bone).select = bone.name in names


def rekey_rig(rig, change, frames=range(1, 91)):
    """Call `change`, which modifies the rig, then key the rig again so that its world-space motion is the same."""
    poses = []
    for frame in frames:
        bpy.context.scene.frame_set(frame)
        poses.append({bone.name: rig.matrix_world @ bone.matrix for bone in rig.pose.bones})
    rig.animation_data_clear()
    change()
    for frame, world in zip(frames, poses, strict=True):
        bpy.context.view_layer.update()
        pose = {name: rig.matrix_world.inverted() @ matrix for name, matrix in world.items()}
        for bone in rig.pose.bones:
            parent_matrices = (
                {"parent_matrix": pose[bone.parent.name], "parent_matrix_local": bone.parent.bone.matrix_local}
                if bone.parent
                else {}
            )
            bone.matrix_basis = bone.bone.convert_local_to_pose(
                pose[bone.name], bone.bone.matrix_local, invert=True, **parent_matrices
            )
            insert_keys(bone, frame)


def insert_keys(target, frame):
    rotation = {"QUATERNION": "rotation_quaternion", "AXIS_ANGLE": "rotation_axis_angle"}.get(
        target.rotation_mode, "rotation_euler"
    )
    for name in ("location", rotation):
        target.keyframe_insert(name, frame=frame)


@contextmanager
def use_editor(area_type):
    """Provide a context for the operators of an animation editor."""
    window = bpy.context.window_manager.windows[0]
    area = window.screen.areas[0]
    area.type = area_type
    area.spaces[0].dopesheet.show_only_selected = False
    with bpy.context.temp_override(window=window, area=area, region=area.regions[-1]):
        yield


@contextmanager
def use_graph_editor():
    """Provide a context for Blender's own curve operators, with every key selected."""
    with use_editor("GRAPH_EDITOR"):
        bpy.ops.graph.select_all(action="SELECT")
        yield


def read_scene_state():
    """Return what a failed or cancelled job must not change."""
    animated = [o for o in bpy.data.objects if o.animation_data]
    actions = {action.name: (read_keys(action), action.use_fake_user) for action in bpy.data.actions}
    return actions, [o.animation_data.action for o in animated], bpy.context.scene.frame_current
