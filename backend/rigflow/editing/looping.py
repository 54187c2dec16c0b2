"""Closing a frame range into a loop, in pose, velocity and contacts."""

import torch
from torch import Tensor

from rigflow.editing.contacts import find_still_contacts
from rigflow.editing.cycles import extend_cycle, is_seamless
from rigflow.editing.placement import make_placement, measure_headings, move_clip
from rigflow.editing.seams import blend_poses, smooth_seam
from rigflow.editing.transitions import generate_frames
from rigflow.geometry import so3
from rigflow.geometry.heading import HORIZONTAL, make_yaw_rotation
from rigflow.mapping.binding import Binding
from rigflow.mapping.conversion import to_body
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.solve.contact_locking import lock_contacts

_MAX_DRIFT_RADIANS, _MAX_DRIFT_METRES, _MAX_DRIFT_HEIGHT = 0.26, 0.15, 0.12  # per cycle; more is intended travel
_BLEND_SECONDS, _CONTEXT_SECONDS = 1.0, 0.8
_MAX_GENERATED_SECONDS = 0.15  # at each side of the seam


def close_cycle(clip: Clip, binding: Binding, context: Context) -> Clip:
    """Return `clip` changed so that its last frame is its first, moved by the cycle's travel."""
    if is_seamless(clip, binding):
        return clip.copy()
    period, margin = len(clip) - 1, max(round(_CONTEXT_SECONDS * clip.fps), 2)
    straight, travel = _remove_drift(clip, binding)

    # The cycle is solved from its middle to its middle, so that the seam has context at both sides.
    middle, seam = period // 2, period - period // 2
    cycle = smooth_seam(_shift_phase(straight, binding, travel, middle), seam)
    extended = extend_cycle(cycle, binding, travel, margin)
    phases = torch.arange(-margin, period + margin + 1) % period
    radius = min(round(_MAX_GENERATED_SECONDS * clip.fps), period // 8)
    extended = generate_frames(extended, binding, (phases - seam).abs(), radius, context.scale_progress(0, 0.4))
    planted = find_still_contacts(to_body(extended, binding), clip.fps, context.scale_progress(0.4, 0.6))
    planted = planted[margin + phases]
    locked = lock_contacts(extended, binding, planted, context.scale_progress(0.6, 1).progress)
    closed = _shift_phase(locked[margin:-margin], binding, travel, seam)
    return move_clip(closed, binding, travel.inverse())


def _remove_drift(clip: Clip, binding: Binding) -> tuple[Clip, Tensor]:
    """Return `clip` with a slight curve of its path straightened, and the placement by which each cycle travels."""
    motion = to_body(clip, binding)
    yaw, root = measure_headings(motion)[[0, -1]].diff()[0], motion.root
    yaw, positions = torch.atan2(yaw.sin(), yaw.cos()), motion.positions[[0, -1]]
    foot_travel = so3.length((positions[1] - positions[0])[body.FEET] * HORIZONTAL).min()
    is_travelling = bool(foot_travel > _MAX_DRIFT_METRES)
    if yaw.abs() < _MAX_DRIFT_RADIANS:
        if is_travelling:
            angles = yaw * torch.linspace(0.5, -0.5, len(clip))
            path = so3.rotate(make_yaw_rotation(angles), root.diff(dim=0, prepend=root[:1])).cumsum(0)
            path += (root - path).mean(0)
            clip, root = move_clip(clip, binding, make_placement(angles, path, root)), path
        yaw = 0 * yaw
    translation = (root[-1] - root[0]) * (is_travelling or bool(yaw))
    lowest = positions[..., 1].amin(1)
    translation[1] *= min(translation[1].abs(), (lowest[1] - lowest[0]).abs()) > _MAX_DRIFT_HEIGHT
    return clip, make_placement(yaw, root[0] + translation, root[0])


def _shift_phase(cycle: Clip, binding: Binding, travel: Tensor, start: int) -> Clip:
    """Return one period of `cycle` from frame `start`, with the gap between its last and first pose distributed."""
    following = move_clip(cycle[: start + 1], binding, travel)
    return blend_poses(cycle[start:], following, round(_BLEND_SECONDS * cycle.fps))
