"""The contacts that an edit must hold."""

from torch import Tensor

from rigflow.denoising.contact_detection import detect_contacts
from rigflow.editing.features import compute_velocities
from rigflow.geometry import series, so3
from rigflow.geometry.heading import HORIZONTAL
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.canonical import Motion

_MAX_SPEED, _MAX_SPEED_RATIO = 0.3, 0.3  # m/s, and of the hips' speed; a faster foot is on a treadmill, or skates
_MAX_STANCE_SECONDS, _MAX_STANCE_HEIGHT, _MAX_STANCE_METRES = 1.0, 0.02, 0.1
_MIN_GAIT_SPEED = 0.5  # m/s of the hips


def find_still_contacts(motion: Motion, fps: float, context: Context) -> Tensor:
    """Return (frames, SUPPORTS) bool: the prior's contacts, and a gait's stances that slide too much for the prior.

    A gait that is animated in place has none.
    """
    exists = motion.present[body.SUPPORTS] | motion.present[body.FEET[0]]
    planted, points = detect_contacts(motion, fps, context) & exists, motion.positions[:, body.SUPPORTS]
    for mask, path in zip(planted.T, points.unbind(1), strict=True):
        for span in series.find_spans(mask):
            distance = so3.length(path[span.stop - 1] - path[span.start])
            mask[span] = distance * fps < _MAX_SPEED * (span.stop - 1 - span.start)
    if motion.present[body.FEET[0]]:
        _add_sliding_stances(planted, points, so3.length(compute_velocities(motion.root, fps) * HORIZONTAL), fps)
    return planted


def _add_sliding_stances(planted: Tensor, points: Tensor, hips_speeds: Tensor, fps: float) -> None:
    """Plant, in place, the toes or else the heel of a foot that is low and slow while the body passes over it."""
    speeds, radius = so3.length(compute_velocities(points, fps)), round(_MAX_STANCE_SECONDS * fps)
    floors = -series.running_max(-points[..., 1], radius)
    is_slow = speeds < (_MAX_SPEED_RATIO * hips_speeds * (hips_speeds > _MIN_GAIT_SPEED))[:, None]
    is_stance = is_slow & (points[..., 1] < floors + _MAX_STANCE_HEIGHT)
    for point in (2, 3, 0, 1):
        for span in series.find_spans(is_stance[:, point]):
            start, last = span.start, span.stop - 1
            if planted[span, point % 2 : len(body.FEET) : 2].any(1).float().mean() < 0.6 and last - start < radius:
                while so3.length(points[last, point] - points[start, point]) > _MAX_STANCE_METRES:
                    start, last = (start + 1, last) if speeds[start, point] > speeds[last, point] else (start, last - 1)
                planted[start : last + 1, point] = True
