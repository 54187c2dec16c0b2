"""Edit Motion: `open_edit` starts a session with a take, and each `edit` solves a list of edits of it."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch

from rigflow.armature import keyed_rig
from rigflow.denoising.selection import validate_frame_range
from rigflow.editing.motion_edits.edits import Edit, JointEdit
from rigflow.editing.motion_edits.section import EditedSection
from rigflow.editing.motion_edits.session import EditSession
from rigflow.errors import RigFlowError
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.server.fields import Fields, parse_fields
from rigflow.server.rigs import Rig
from rigflow_protocol.armature import LOCATION, ROTATION
from rigflow_protocol.contacts import Contact
from rigflow_protocol.messages import ProtocolError

_MAX_SESSIONS = 4  # each holds a whole take
_sessions: dict[str, tuple[Rig, EditSession]] = {}


@dataclass(frozen=True)
class _OpenRequest:
    contacts: Sequence[Contact] = ()


@dataclass(frozen=True)
class _EditRequest:
    session: str
    edits: Sequence[dict]
    points: Annotated[np.ndarray, None, 7]  # each edit's rows in turn: a position and a WXYZ quaternion
    preview_frame: int | None = None


@dataclass(frozen=True)
class _EditFields:
    frames: tuple[int, int]
    count: int  # of its rows in `points`
    joint: str = ""  # "" for a path
    frame: int = 0  # of the first row
    is_offset: bool = False
    has_rotation: bool = False


def handle_open_edit(fields: Fields, context: Context) -> Fields:
    rig, session_id = Rig(fields, context), secrets.token_hex(8)
    rig.find_handles()
    binding, keyed = rig.take.binding, rig.armature.keyed.copy()
    root_motion_bone = binding.root_motion_bone if binding.has_root_motion else rig.root_motion_bone
    if not rig.is_control_rig:  # a bone that an edit must move may have no keys yet
        root_motion_bone = rig.root_motion_bone if rig.armature.connected[root_motion_bone] else root_motion_bone
        keyed[root_motion_bone, LOCATION] = True
        for bone in set(binding.bones) - {-1}:
            keyed[bone, ROTATION][: 4 if rig.armature.modes[bone] in ("QUATERNION", "AXIS_ANGLE") else 3] = True
        rig.armature = replace(rig.armature, keyed=keyed)
    _sessions[session_id] = rig, EditSession(rig.take, parse_fields(_OpenRequest, fields).contacts, root_motion_bone)
    if len(_sessions) > _MAX_SESSIONS:
        del _sessions[next(iter(_sessions))]
    return rig.encode_mapping() | {"session": session_id, "keyed": keyed}


def handle_edit(fields: Fields, context: Context) -> Fields:
    request = parse_fields(_EditRequest, fields)
    if not (entry := _sessions.get(request.session)):
        raise RigFlowError("the backend no longer holds this take; start the edit again")
    rig, session = entry
    edits = _parse_edits(request, session)
    sections = session.solve(edits, context, is_live=request.preview_frame is not None)
    if request.preview_frame is not None:
        return _encode_preview(rig, session, sections[0], edits[-1], request.preview_frame)
    pairs = [(next(section for section in sections if edit in section.edits), edit) for edit in edits]
    offsets = [
        section.compute_heading_offset(edit) if isinstance(edit, JointEdit) else torch.zeros(3)
        for section, edit in pairs
    ]
    return (
        rig.encode_result(session.to_clip(sections), separate=True)
        | _encode_trails(pairs)
        | {
            "offsets": torch.stack(offsets).numpy(),
            "shortfalls": [shortfall for section in sections for shortfall in section.list_shortfalls()],
        }
    )


def _parse_edits(request: _EditRequest, session: EditSession) -> list[Edit]:
    items, edits = [parse_fields(_EditFields, item) for item in request.edits], list[Edit]()
    counts = [item.count for item in items]
    if min(counts, default=0) < 1 or sum(counts) != len(request.points):
        raise ProtocolError("each of edits must have a count of rows in points; see docs/protocol.md")
    for item, points in zip(items, torch.tensor(request.points).float().split(counts), strict=True):
        frames, positions = validate_frame_range(item.frames, len(session.take.original)), points[:, :3]
        if not item.joint:
            edits.append(session.make_path_edit(frames, positions))
            continue
        indices, quaternions = item.frame + torch.arange(item.count), points[:, 3:] if item.has_rotation else None
        edits.append(
            session.make_joint_edit(
                frames, item.joint, indices, positions, quaternions, "heading_offset" if item.is_offset else "world"
            )
        )
    return edits


def _encode_trails(pairs: list[tuple[EditedSection, Edit]]) -> Fields:
    trails = [_compute_trail(*pair) for pair in pairs]
    return {"trails": np.concatenate(trails), "trail_lengths": [len(trail) for trail in trails]}


def _compute_trail(section: EditedSection, edit: Edit) -> np.ndarray:
    """Return (frames, 7): each frame's index, and the position of the edit's joint before and after."""
    joint, indices = edit.joint if isinstance(edit, JointEdit) else 0, torch.tensor(edit.frames)[:, None]
    poses = section.section.rig_motion.pose, section.solution.pose
    return torch.cat([indices, *(section.compute_positions(pose, edit.frames)[:, joint] for pose in poses)], 1).numpy()


def _encode_preview(rig: Rig, session: EditSession, section: EditedSection, edit: Edit, frame: int) -> Fields:
    """Return the edit's trail, the body's bones on each of its frames, and the channels on `frame`."""
    positions = section.compute_positions(section.solution.pose, edit.frames)
    joints = rig.take.binding.calibration.present.nonzero()[1:, 0].tolist()
    segments = positions[:, torch.tensor([(joint, body.PARENTS[joint]) for joint in joints])]
    fields = _encode_trails([(section, edit)]) | {"segments": segments.numpy()}
    if rig.is_control_rig or frame not in edit.frames:
        return fields
    armature = replace(rig.armature, channels=rig.armature.channels[..., frame : frame + 1].copy())
    after = section.to_clip(session.root_motion_bone)[frame - section.section.frames.start]
    changed = keyed_rig.compute_changed_channels(armature, rig.take.gap_filled_clip[frame], after, separate=True)
    for bone, channels in changed.items():
        armature.channels[bone] = channels.numpy()
    return fields | {"pose": armature.channels[..., 0]}
