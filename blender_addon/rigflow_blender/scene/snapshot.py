"""Read an armature's state: from its keys if they determine the pose, and otherwise from the evaluated scene."""

from dataclasses import dataclass, field
from typing import Any

import bpy
import numpy as np

from rigflow_protocol.armature import CHANNELS, SCALE, Armature
from rigflow_protocol.deforming_bones import find_skeleton_parents

from ..steps import JobError, Steps, scale_progress
from . import curves, evaluation, ik_controls, layers
from .channel_masks import channels_determine_pose, get_driven_mask, get_editable_mask, get_varying_mask
from .timing import Timing, detect_timing, find_key_pose_times, list_actions

_MAX_ROOT_OFFSET = 0.05  # from the armature's origin, as a fraction of the furthest bone's


@dataclass(frozen=True, eq=False)
class RigSnapshot:
    animation_targets: list[Any]  # the object, then its pose bones with parents first
    armature: Armature
    timing: Timing
    is_layered: bool  # the NLA or the action's blending contributes, so the action's keys are not the channels' values
    matrices: np.ndarray | None  # (frames, bones, 4, 4) in world space, if the channels do not determine the pose
    dense_channels: frozenset[curves.Channel] = frozenset()  # those whose keys are exactly their samples
    blended_properties: layers.PropertySamples = field(default_factory=dict)

    @property
    def rig(self) -> bpy.types.Object:
        return self.animation_targets[0]

    @property
    def controls(self) -> np.ndarray:
        """The indices of the targets that have a channel that may be changed."""
        return np.flatnonzero(self.armature.keyed.any(1)).astype(np.int32)

    def to_fields(self, is_fps_known: bool = False) -> dict[str, Any]:
        """Return the fields of a request that describe the rig."""
        settings = self.rig.rigflow
        fields = self.armature.fields() | {
            "fps": settings.rate if settings.override_rate else self.timing.fps,
            "estimate_fps": self.timing.is_fps_ambiguous and not (settings.override_rate or is_fps_known),
            "bone_map": settings.corrections(),
            "pinned_places": [pin.name for pin in settings.pins if pin.position],
            "pinned_turns": [pin.name for pin in settings.pins if pin.rotation],
        }
        return fields if self.matrices is None else fields | {"matrices": self.matrices}


def read_take(
    scene: bpy.types.Scene,
    rig: bpy.types.Object,
    allow_static: bool = False,
    key_pose_range: tuple[float, float] | None = None,
    whole_frames: bool = False,
) -> Steps[RigSnapshot]:
    """Sample every frame of the take or, given `key_pose_range` in scene frames, only the key poses within it."""
    targets, animation = _list_animation_targets(rig), rig.animation_data
    check_not_tweaking(rig)
    transforms = curves.find_transform_curves(targets)
    strips = _list_active_strips(animation) if animation else []
    if not (transforms or strips or allow_static):
        raise JobError(
            f"{rig.name!r} has no animation of its own; give it an action with keys on its bones, or bake one"
        )
    timing, keys = detect_timing(scene, list(transforms.values()), strips), {}
    for i, (channel, curve) in enumerate(transforms.items()):
        keys[channel] = curves.read_points(curve)
        yield 0.2 * i / len(transforms), "Reading keys"
    if whole_frames:
        timing = timing.to_whole_frames()
    if key_pose_range:
        pose_times = find_key_pose_times((curve, keys[channel]) for channel, curve in transforms.items())
        first, last = key_pose_range
        if not len(times := pose_times[(pose_times >= first) & (pose_times <= last)]):
            raise JobError(f"frames {first:g} to {last:g} have no keys; give a range that has some")
        timing = Timing(times, timing.fps, is_fps_ambiguous=False)
    is_layered = bool(
        strips or (transforms and (animation.action_influence < 1 or animation.action_blend_type != "REPLACE"))
    )

    channels = np.empty((len(targets), CHANNELS, len(timing.times)), np.float32)
    for bone, values in enumerate(evaluation.read_channels(targets)):
        channels[bone] = values[:, None]
        yield 0.2, "Reading keys"
    keyed, dense = np.zeros((2, *channels.shape[:2]), bool)
    for i, (channel, curve) in enumerate(transforms.items()):
        channels[channel], dense[channel] = curves.sample_curve(curve, keys.pop(channel), timing.times)
        keyed[channel] = True
        yield 0.2 + 0.1 * i / len(transforms), "Reading keys"

    matrices = None
    if is_layered or not channels_determine_pose(targets, channels):
        controls = keyed | ik_controls.get_ik_control_mask(targets, keyed.any(1))
        bones = [*list_skeleton_bones(_make_armature(targets, channels, keyed)), *np.flatnonzero(controls.any(1))]
        with evaluation.RigEvaluator(scene, targets, None if is_layered else bones) as evaluator:
            steps = evaluator.evaluate_frames(timing.times, with_channels=is_layered)
            matrices, evaluated_channels = yield from scale_progress(steps, 0.3, 1)
        if is_layered:
            channels = evaluated_channels
        keyed = (keyed | is_layered) & (yield from get_varying_mask(targets, channels, keyed.any(1) | is_layered))
        if channels_determine_pose(targets, channels):
            matrices = None
        else:
            keyed |= ik_controls.get_ik_control_mask(targets, keyed.any(1))
            keyed &= ~get_driven_mask(targets)
    keyed[:, SCALE] = False
    for channel, curve in curves.find_transform_curves(targets, muted=True).items():
        keyed[channel] &= not curves.is_locked(curve) and (is_layered or channel in transforms)
    properties = {}
    if is_layered:
        properties = yield from scale_progress(layers.sample_blended_properties(scene, targets, timing.times), 1, 1)

    dense_channels = frozenset(channel for channel in transforms if dense[channel] and not is_layered)
    armature = _make_armature(targets, channels, keyed)
    return RigSnapshot(targets, armature, timing, is_layered, matrices, dense_channels, properties)


def read_pose(scene: bpy.types.Scene, rig: bpy.types.Object) -> RigSnapshot:
    """Read the current pose, keyed or not. On a control rig, the bones with a custom shape are the controls."""
    targets = _list_animation_targets(rig)
    channels, matrices = evaluation.read_channels(targets)[..., None], None
    editable = np.ones(channels.shape[:2], bool)
    if not channels_determine_pose(targets, channels):
        matrices = evaluation.evaluate_pose(targets)
        has_shape = np.array([False, *(bone.custom_shape is not None for bone in targets[1:])])
        editable[:] = (has_shape if has_shape.any() else np.arange(len(targets)) > 0)[:, None]
        editable &= get_editable_mask(targets)
    editable[:, SCALE] = False
    timing = Timing(np.array([scene.frame_current_final]), scene.render.fps / scene.render.fps_base, False)
    return RigSnapshot(targets, _make_armature(targets, channels, editable), timing, False, matrices)


def list_skeleton_bones(armature: Armature) -> list[int]:
    """Return the bones whose matrices the backend reads, and the top bones, one of which may be the root."""
    return [*find_skeleton_parents(armature), *np.flatnonzero(armature.parents == 0).tolist()]


def find_root_control(snapshot: RigSnapshot) -> int:
    """Return the index of the top bone at the armature's origin that has most descendants, or 0."""
    armature, targets = snapshot.armature, snapshot.animation_targets
    distances = np.linalg.norm(armature.rest[:, :3, 3], axis=1)
    candidates = np.flatnonzero((armature.parents == 0) & (distances < _MAX_ROOT_OFFSET * distances.max())).tolist()
    return max(candidates, key=lambda bone: len(targets[bone].children_recursive), default=0)


def check_not_tweaking(rig: bpy.types.Object) -> None:
    if rig.animation_data and rig.animation_data.use_tweak_mode:
        raise JobError("an NLA strip is being tweaked; press Tab in the NLA editor to leave tweak mode")


def _list_animation_targets(rig: bpy.types.Object) -> list[Any]:
    if rig.data.pose_position == "REST":
        raise JobError(f"{rig.name!r} is in Rest Position; switch it to Pose Position in the armature's properties")
    if not all(rig.matrix_world.to_scale()):
        raise JobError(f"{rig.name!r} has a scale of zero; give it and its parents a nonzero scale")
    return [rig, *sorted(rig.pose.bones, key=lambda bone: len(bone.parent_recursive))]


def _make_armature(targets: list[Any], channels: np.ndarray, keyed: np.ndarray) -> Armature:
    indices = {bone.name: i for i, bone in enumerate(targets) if i}
    bones = [target.bone for target in targets[1:]]
    matrices: list[Any] = [np.eye(4), *(bone.matrix_local for bone in bones)]
    return Armature(
        names=["", *(bone.name for bone in bones)],
        modes=[target.rotation_mode for target in targets],
        parents=np.array([-1, *(indices[bone.parent.name] if bone.parent else 0 for bone in bones)], np.int32),
        rest=np.array(matrices, np.float32),
        connected=np.array([False, *(bone.use_connect for bone in bones)]),
        local_location=np.array([True, *(bone.use_local_location for bone in bones)]),
        deforms=np.array([False, *(bone.use_deform for bone in bones)]),
        channels=channels,
        keyed=keyed,
    )


def _list_active_strips(animation: bpy.types.AnimData) -> list[bpy.types.NlaStrip]:
    if solo := [track for track in animation.nla_tracks if track.is_solo]:
        raise JobError(
            f"the NLA track {solo[0].name!r} is soloed, which would hide the result; click its star to end that"
        )
    tracks = [track for track in animation.nla_tracks if animation.use_nla and not track.mute]
    return [strip for track in tracks for strip in track.strips if list_actions(strip)]
