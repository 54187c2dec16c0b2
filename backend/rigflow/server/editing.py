"""The requests whose result has frames of its own: loop, join, resample and root motion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from rigflow.armature import keyed_rig
from rigflow.editing.cycles import measure_travel
from rigflow.editing.root_bone import find_root_bone
from rigflow.editing.root_path import RootPath
from rigflow.editing.trimming import find_performance
from rigflow.geometry.heading import measure_yaw
from rigflow.jobs.join import JoinOptions, join_takes
from rigflow.jobs.loop import LoopOptions, loop_take
from rigflow.jobs.resample import resample_clip
from rigflow.jobs.root_motion import RootOptions, convert_take
from rigflow.mapping.conversion import to_body
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion.clip import Clip
from rigflow.server.fields import Fields, parse_fields
from rigflow.server.rigs import Rig
from rigflow_protocol.armature import CHANNELS, Armature
from rigflow_protocol.messages import ProtocolError, array_field

_ROUNDING = 1e-6  # of a quaternion's components, or of a bone's mean length
_MIN_TURN_RADIANS = 0.01


@dataclass(frozen=True)
class _JoinRequest(JoinOptions):
    lengths: Sequence[int] = ()
    speeds: Sequence[float] = ()


@dataclass(frozen=True)
class _ResampleRequest:
    fps: float
    new_fps: float


@dataclass(frozen=True)
class _RootRequest(RootOptions):
    trim: bool = False


def handle_loop(fields: Fields, context: Context) -> Fields:
    rig = _parse_rig(fields, context)
    loop, start = loop_take(rig.take, parse_fields(LoopOptions, fields), context)
    turns = bool(measure_yaw(measure_travel(to_body(loop, rig.take.binding))).abs() > _MIN_TURN_RADIANS)
    return _encode_take(rig, loop, start + np.arange(len(loop))) | {"turns": turns}


def handle_join(fields: Fields, context: Context) -> Fields:
    rig, request = _parse_rig(fields, context), parse_fields(_JoinRequest, fields, cuts=None)
    whole, lengths, speeds = replace(rig.take.original, fps=rig.take.clip.fps), request.lengths, request.speeds
    if sum(lengths) != len(whole) or len(speeds) != len(lengths) or min((*lengths, *speeds)) <= 0:
        raise ProtocolError("lengths must add up to the frames, and speeds hold a positive factor for each")
    bounds = list(pairwise(accumulate(lengths, initial=0)))
    clips = [replace(whole[start:stop], fps=whole.fps * k) for (start, stop), k in zip(bounds, speeds, strict=True)]
    clips[0] = resample_clip(clips[0], whole.fps) if speeds[0] != 1 else clips[0]
    joined, joins = join_takes(clips, rig.take.binding.bone_map, request, context)
    frames = np.arange(len(joined))
    source_frames = np.minimum(rig.take.calibration_frame_count + frames * speeds[0], lengths[0] - 1.0)
    for (transition, end), (start, stop), speed in zip(joins, bounds[1:], speeds[1:], strict=True):
        later = frames >= (transition.start + transition.stop) // 2
        source_frames[later] = (stop - 1 - (end - 1 - frames[later]) * speed).clip(start, stop - 1)
    return _encode_take(rig, joined, source_frames)


def handle_resample(fields: Fields, context: Context) -> Fields:
    """The channels themselves are resampled, so that this works on any armature, mapped or not."""
    armature, request = Armature.from_fields(fields), parse_fields(_ResampleRequest, fields)
    if not request.fps > 0:
        raise ProtocolError(f"fps is {request.fps:g}; send the take's rate")
    result = resample_clip(keyed_rig.to_clip(armature, request.fps), request.new_fps)
    source_frames = (np.arange(len(result)) * request.fps / request.new_fps).clip(max=armature.channels.shape[2] - 1)
    return _encode_channels(armature, result, source_frames)


def handle_root(fields: Fields, context: Context) -> Fields:
    rig, request = _parse_rig(fields, context), parse_fields(_RootRequest, fields)
    take, source_frames = rig.take, np.arange(len(rig.take.original))
    if request.mode == "root_bone" and find_root_bone(take.clip, take.binding) is None:
        top = take.binding.rig.ancestors(take.binding.bones[0])[-2]
        return {"needs_root_above": take.clip.skeleton.names[top]}
    if request.trim:
        source_frames = source_frames[frames := find_performance(take)]
        take = prepare_take(replace(take.original, fps=take.clip.fps)[frames], take.binding.bone_map)
    path = None
    if fields.get("path") is not None and len(rows := array_field(fields, "path", None, 4)) == len(rig.take.original):
        path = RootPath(rows[source_frames, :3], rows[source_frames, 3], take.clip.fps)
    result, path = convert_take(take, request, path)
    return _encode_take(rig, result, source_frames) | {
        "speed": path.speed,
        "path": np.c_[path.positions, path.headings],
    }


def _parse_rig(fields: Fields, context: Context) -> Rig:
    """The root bone is watched too, so that on a control rig its control is solved."""
    rig = Rig(fields, context)
    if (root := find_root_bone(rig.take.clip, rig.take.binding)) is not None:
        rig.watched.append(rig.bones[root])
    rig.find_handles(with_unmapped=True)
    return rig


def _encode_take(rig: Rig, result: Clip, source_frames: np.ndarray) -> Fields:
    source_frames = source_frames.clip(max=len(rig.take.original) - 1)
    rig.take = replace(rig.take, original=rig.take.original[source_frames.round().astype(int)])
    fields = _encode_channels(rig.armature, None if rig.is_control_rig else result, source_frames)
    return rig.encode_mapping() | fields | rig.encode_check(result)


def _encode_channels(armature: Armature, result: Clip | None, source_frames: np.ndarray) -> Fields:
    """Return the channels of the bones in which `result` differs from the nearest of `source_frames`."""
    changed = {}
    if result is not None:
        channels = armature.channels[..., source_frames.round().astype(int)]
        armature = replace(armature, channels=channels, keyed=np.ones_like(armature.keyed))
        before = keyed_rig.to_clip(armature, result.fps)
        size = np.linalg.norm(before.skeleton.rest_translations[1:], axis=1).mean()
        # A change that would be invisible after cleaning still opens a loop, so NaN marks every change.
        for old, new, scale in (
            (before.rotations, result.rotations, 1),
            (before.translations, result.translations, size),
        ):
            old[:, np.abs(new - old).max((0, 2)) > _ROUNDING * scale] = np.nan
        changed = keyed_rig.compute_changed_channels(armature, before, result)
    return {
        "source_frames": source_frames.astype(np.float32),
        "changed": np.array(list(changed), np.int32),
        "channels": np.array([v.numpy() for v in changed.values()], np.float32).reshape(
            -1, CHANNELS, len(source_frames)
        ),
    }
