"""Footstep events from contacts."""

from dataclasses import dataclass

from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.motion import body

_MIN_STEP_METRES = 0.08  # a foot that moves less between two contacts has only shifted its weight


@dataclass(frozen=True)
class Footstep:
    time: float  # seconds from the take's first frame
    frame: int
    foot: str  # "left" or "right"
    event: str  # "down" on a contact's first frame, "up" on its last


def list_events(planted: Tensor, positions: Tensor) -> list[tuple[int, str, str]]:
    """Return (frame, foot, event) in order. A foot is down while its heel or its toe is in `planted`."""
    events = []
    for side, foot in enumerate(("left", "right")):
        is_down = planted[:, side : len(body.FEET) : 2].any(1)
        points = positions[:, body.FEET[side::2]]
        for swing in series.find_spans(~is_down):
            start = max(swing.start - 1, 0)
            if so3.length(points[start : swing.stop + 1] - points[start]).amax(0).min() > _MIN_STEP_METRES:
                events += [(start, foot, "up")] * (swing.start > 0)
                events += [(swing.stop, foot, "down")] * (swing.stop < len(is_down))
    return sorted(events)
