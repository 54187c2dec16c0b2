"""Live posing: `grab` starts a drag session, and each `drag` updates its pose."""

import math
import secrets
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field

from rigflow.errors import RigFlowError
from rigflow.jobs.pose import LIVE, THOROUGH, PoseOptions, PoseSession
from rigflow.mapping.rig_pose import RigPose
from rigflow.models.context import Context
from rigflow.posing.markers import find_markers
from rigflow.server.fields import Fields, parse_fields
from rigflow.server.retargeting import parse_mesh
from rigflow.server.rigs import Rig
from rigflow.solve.inverse_kinematics import Pin

_MAX_SESSIONS = 64
_sessions: dict[str, tuple[Rig, PoseSession, list[Pin], list[int]]] = {}  # the last are the pivots


@dataclass(frozen=True)
class _GrabRequest:
    pivots: Sequence[str] = ()  # the feet whose pins let their heels lift
    fingers: bool = False  # on a control rig, find the fingers' controls too


@dataclass(frozen=True)
class _DragRequest:
    grip: str  # the session's id
    targets: dict = field(default_factory=dict)
    orientations: dict = field(default_factory=dict)
    poles: dict = field(default_factory=dict)
    look_at: tuple[float, float, float] | None = None
    live: bool = False


def handle_grab(fields: Fields, context: Context) -> Fields:
    rig, request = Rig(fields, context), parse_fields(_GrabRequest, fields)
    selected = rig.selected
    rig.require_pose()
    if rig.is_control_rig and request.fingers and rig.take.binding.hands:
        _add_finger_handles(rig, selected)
    binding, session_id = rig.take.binding, secrets.token_hex(8)
    locked = [name for name in rig.selected or () if name in binding.full_bone_map.values()]
    rig_pose = RigPose(rig.take.gap_filled_clip, binding, rig.root_motion_bone)
    options, mesh = parse_fields(PoseOptions, fields, hold=locked), parse_mesh(rig, rig_pose.frame)
    session = PoseSession(rig_pose, options, context, mesh)
    labels = rig_pose.frame.skeleton.labels
    wrists = {labels[bone]: each.names[0] for each in binding.hands for bone in each.finger_bones}
    pins = [
        session.pin_current_pose(wrists[pin.bone], True, True)  # a pin on a finger locks its hand
        if pin.bone in wrists
        else session.pin_current_pose(pin.bone, pin.position, pin.rotation)
        for pin in rig.pins
    ]
    pivots = [rig_pose.find_joint(name) for name in request.pivots if binding.bone_map.get(name)]
    _sessions[session_id] = rig, session, pins, pivots
    if len(_sessions) > _MAX_SESSIONS:
        del _sessions[next(iter(_sessions))]
    return rig.encode_mapping() | {"grip": session_id} | _encode_stance(rig, session)


def handle_drag(fields: Fields, context: Context) -> Fields:
    request = parse_fields(_DragRequest, fields)
    if not (entry := _sessions.get(request.grip)):
        raise RigFlowError("the backend no longer holds this pose; start the drag again")
    rig, session, pins, pivots = entry
    schedule = LIVE if request.live else THOROUGH
    result = session.solve(
        request.targets,
        request.orientations,
        pins,
        schedule,
        poles=request.poles,
        look_at=request.look_at,
        pivots=pivots,
    )
    return rig.encode_check(result) if rig.is_control_rig else rig.encode_changes(result, separate=True)


def _add_finger_handles(rig: Rig, selected_controls: Sequence[str] | None) -> None:
    fingers = {rig.bones[bone] for each in rig.take.binding.hands for bone in each.bones[1:] if bone >= 0}
    bones, selected, rig.selected = {*rig.watched, *fingers}, rig.selected, None
    if selected_controls:  # any control of a finger selects it, not only the one that will drive it
        probed, names = copy(rig), rig.armature.names
        probed.find_handles(with_fingers=True)
        handles = (each for each in probed.handles if each.bone in fingers and names[each.control] in selected_controls)
        selected = [*(selected or ()), *(names[handle.bone] for handle in handles)]
    rig.find_handles(one_per_bone=True, with_fingers=True)
    rig.handles = [handle for handle in rig.handles if handle.bone in bones]
    rig.watched, rig.selected = [bone for bone in rig.watched if bone in bones], selected


def _encode_stance(rig: Rig, session: PoseSession) -> Fields:
    stance, names = session.weight.stance, [rig.armature.names[bone] for bone in rig.bones]
    floor_height = stance.floor_height / session.rig_pose.binding.calibration.metres
    markers = {
        name: [[names[bone], weight, offset.tolist()] for bone, weight, offset in marker]
        for name, marker in find_markers(session.weight.skin, session.hands).items()
    }
    return {
        "posture": stance.posture,
        "floor_height": floor_height if math.isfinite(floor_height) else None,
        "markers": markers,
    }
