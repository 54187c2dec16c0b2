"""A request's armature as a take, and a job's result as the armature's new channels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from rigflow.armature import control_rig, keyed_rig
from rigflow.armature.control_solver import solve_controls
from rigflow.armature.handles import Handle, find_handles
from rigflow.denoising.rate_estimation import estimate_rate
from rigflow.errors import RigFlowError
from rigflow.geometry import kinematics
from rigflow.jobs.fix import Pinned
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.server.fields import Fields, parse_fields
from rigflow_protocol.armature import CHANNELS, Armature
from rigflow_protocol.messages import ProtocolError, array_field

_CHECKED_FRAMES = 5
_LIMBS = [
    [side + joint for joint in joints]
    for side in ("Left", "Right")
    for joints in (("Arm", "ForeArm", "Hand"), ("UpLeg", "Leg", "Foot"))
]


@dataclass(frozen=True)
class _RigRequest:
    fps: float
    estimate_fps: bool = False
    bone_map: dict[str, str] = field(default_factory=dict)
    bones: Sequence[str] | None = None
    pinned_places: Sequence[str] = ()
    pinned_turns: Sequence[str] = ()


@dataclass(frozen=True)
class _FollowRequest:
    watched: Annotated[np.ndarray, None]
    handles: Sequence[dict]
    separate: bool = False


class Rig:
    def __init__(self, fields: Fields, context: Context) -> None:
        self.fields, self.armature, self.is_control_rig = fields, Armature.from_fields(fields), "matrices" in fields
        self.sizes = {"bones": len(self.armature.names), "frames": self.armature.channels.shape[2]}
        request = parse_fields(_RigRequest, fields)
        if self.is_control_rig:  # `bones` has the armature's index of each bone of the take
            clip, self.bones = control_rig.build_evaluated_clip(
                self.armature, _parse_matrices(fields, self.armature), request.fps
            )
        else:
            clip, self.bones = keyed_rig.to_clip(self.armature, request.fps), list(range(len(self.armature.names)))
        self.take = take = prepare_take(clip, request.bone_map)
        if request.estimate_fps:
            fps = estimate_rate(take, context.device_name)
            self.take = replace(take, gap_filled_clip=replace(take.gap_filled_clip, fps=fps))
        self.watched, self.selected = [self.bones[bone] for bone in take.binding.bones if bone >= 0], request.bones
        self.handles: list[Handle] = []
        self.pins = [
            Pinned(bone, joint in request.pinned_places, joint in request.pinned_turns)
            for joint in dict.fromkeys([*request.pinned_places, *request.pinned_turns])
            if (bone := take.binding.full_bone_map.get(joint))
        ]

    @property
    def root_motion_bone(self) -> int:
        """The hips or their nearest ancestor that can translate."""
        ancestors = self.take.binding.rig.ancestors(self.take.binding.bones[0])
        return next(bone for bone in ancestors if self.is_control_rig or not self.armature.connected[bone])

    def require_pose(self) -> None:
        if len(self.take.gap_filled_clip) != 1:
            raise ProtocolError("a pose is one frame; see docs/protocol.md")
        self.find_handles(one_per_bone=True)

    def repeat(self, frames: int) -> None:
        """Treat the single pose as a take of this many `frames`."""
        self.armature = replace(self.armature, channels=self.armature.channels.repeat(frames, 2))
        self.take = replace(self.take, original=self.take.original.repeat_frames(frames))

    def find_handles(self, with_unmapped: bool = False, one_per_bone: bool = False, with_fingers: bool = False) -> None:
        """On a control rig, find which bone each control drives, and map the selected controls to those bones."""
        if not self.is_control_rig:
            return
        names, controls = (
            self.armature.names,
            _validate_indices(array_field(self.fields, "controls", None), "controls", self.armature),
        )
        probes = torch.tensor(array_field(self.fields, "probes", None, len(controls), 3, len(names), 4, 4)).float()
        binding = self.take.binding
        fingers = {bone for hand in binding.hands for bone in hand.finger_bones} if with_fingers else ()
        unmapped = [
            bone for i, bone in enumerate(self.bones) if i in fingers or (with_unmapped and i not in binding.chain)
        ]
        watched = sorted(self.watched, key=self.bones.index)
        bone_map = binding.bone_map
        limbs = [tuple(names.index(bone_map[joint]) for joint in limb) for limb in _LIMBS if bone_map.get(limb[0])]
        self.handles = find_handles(self.armature, controls, probes, watched, unmapped, limbs, one_per_bone)
        if self.selected is not None:
            selected_handles = [handle for handle in self.handles if names[handle.control] in self.selected]
            self.selected = [names[bone] for handle in selected_handles for bone in (handle.bone, *handle.bends)]
            if not one_per_bone:
                self.handles, watched = selected_handles, []
        driven = [bone for handle in self.handles for bone in (handle.bone, *handle.limb)]
        self.watched = sorted({*watched, *driven}, key=self.bones.index)

    def encode_mapping(self) -> Fields:
        binding = self.take.binding
        return {
            "bone_map": binding.full_bone_map,
            "doubts": binding.ambiguous_bones,
            "fps": self.take.gap_filled_clip.fps,
            "handles": [asdict(handle) for handle in self.handles],
            "watched": np.array(self.watched, np.int32),
            "leg_length": body.LEG_METRES / binding.calibration.metres,
        }

    def encode_changes(self, result: Clip, separate: bool = False) -> Fields:
        clip = self.take.original
        changed = (
            {} if self.is_control_rig else keyed_rig.compute_changed_channels(self.armature, clip, result, separate)
        )
        return _encode_channels(changed, len(clip))

    def encode_check(self, result: Clip) -> Fields:
        checked = np.arange(len(result)) if self.is_control_rig else _select_check_frames(self.take.original, result)
        expected = kinematics.make_rigid_transforms(*result[checked].world())[
            :, [self.bones.index(bone) for bone in self.watched]
        ]
        return {"checked": checked.astype(np.int32), "expected": expected.numpy()}

    def encode_result(self, result: Clip, separate: bool = False) -> Fields:
        return self.encode_mapping() | self.encode_changes(result, separate) | self.encode_check(result)


def handle_follow(fields: Fields, context: Context) -> Fields:
    armature, request = Armature.from_fields(fields), parse_fields(_FollowRequest, fields)
    matrices, watched = _parse_matrices(fields, armature), _validate_indices(request.watched, "watched", armature)
    expected = torch.tensor(array_field(fields, "expected", len(matrices), len(watched), 4, 4))
    handles = [parse_fields(Handle, handle, bends=()) for handle in request.handles]
    if not all(handle.bone in watched and 0 <= handle.control < len(armature.names) for handle in handles):
        raise ProtocolError("each handle must have a bone as its control, and drive one that is watched")
    if not all(len(handle.limb) in (0, 3) and {*handle.limb} <= {*watched} for handle in handles):
        raise ProtocolError("a handle's limb must be empty, or hold three bones that are watched")
    if not np.isfinite(armature.channels).all():
        raise ProtocolError("channels must be finite on a control rig; fill their gaps first")
    if singular := [handle.control for handle in handles if not matrices[:, handle.control].double().det().all()]:
        raise RigFlowError(f"the control {armature.names[singular[0]]!r} has a scale of zero; give it a nonzero scale")
    targets = dict(zip(watched, expected.unbind(1), strict=True))
    return _encode_channels(solve_controls(armature, handles, matrices, targets, request.separate), len(matrices))


def _select_check_frames(before: Clip, after: Clip) -> np.ndarray:
    """Return the frame that changed most and a few evenly spaced ones, without those that have a gap."""
    change = np.nan_to_num(np.abs(after.rotations - before.rotations).reshape(len(after), -1).max(1))
    frames = np.unique([change.argmax(), *np.linspace(0, len(before) - 1, _CHECKED_FRAMES - 1).astype(int)])
    return frames[np.isfinite(after.rotations[frames]).all((1, 2))]


def _encode_channels(changed: dict[int, Tensor], frames: int) -> Fields:
    channels = torch.stack(list(changed.values())) if changed else torch.empty(0, CHANNELS, frames)
    return {"changed": np.array(list(changed), np.int32), "channels": channels.numpy()}


def _parse_matrices(fields: Fields, armature: Armature) -> Tensor:
    return torch.tensor(array_field(fields, "matrices", armature.channels.shape[2], len(armature.names), 4, 4)).float()


def _validate_indices(bones: np.ndarray, name: str, armature: Armature) -> list[int]:
    if ((bones < 0) | (bones >= len(armature.names))).any():
        raise ProtocolError(f"{name} must hold indices of bones; see docs/protocol.md")
    return bones.astype(int).tolist()
