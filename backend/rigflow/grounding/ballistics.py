"""The height of a body whose hips are pinned vertically too: on the floor, or on a parabola under gravity."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import series
from rigflow.geometry.heading import UP
from rigflow.grounding.stance import estimate_stance
from rigflow.grounding.supports import Supports
from rigflow.motion.mass import GRAVITY

_DETAIL_SECONDS, _MAX_ROOT_RATIO, _MIN_SOLE_METRES = 0.25, 0.025, 0.002
_SMOOTHING_SECONDS, _MAX_PENETRATION = 0.015, 0.015
_MIN_JUMP_SECONDS, _MAX_JUMP_SECONDS, _LENGTH_BONUS = 0.12, 1.1, 0.3
_MAX_MISMATCH, _MAX_KINKED_MISMATCH, _MISMATCH_SPEED = 0.45, 0.8, 0.3  # fractions of the take-off speed plus these m/s
_KINK_SECONDS, _MIN_KINK = 0.1, 0.75  # a fraction of gravity
_MAX_FLIGHT_WEIGHT, _MIN_RUNNING_SPEED, _MAX_STRIDE_FLIGHT_SECONDS = 0.3, 1.8, 0.3


def is_height_pinned(supports: Supports) -> bool:
    """Return whether the lowest point moves up and down while the root does not, slow drift apart."""
    heights = torch.stack([supports.root[:, 1], supports.heights.amin(1)], 1)
    detail = heights - series.low_pass(heights, _DETAIL_SECONDS * supports.fps)
    root, lowest = detail.square().mean(0).sqrt().tolist()
    return lowest > _MIN_SOLE_METRES and root < _MAX_ROOT_RATIO * lowest


def rebuild_centre_height(supports: Supports) -> Tensor:
    """Return the height (frames,) of the centre of mass above a level floor. In flight it follows a parabola."""
    fps = supports.fps
    grounded = series.low_pass(supports.centre[:, 1] - supports.heights.amin(1), _SMOOTHING_SECONDS * fps)
    heights, in_flight = grounded.clone(), torch.zeros(len(grounded), dtype=torch.bool)
    on_floor = supports.translate((grounded - supports.centre[:, 1])[:, None] * UP)
    for span in [*_list_jumps(grounded, fps), *_list_running_flights(on_floor)]:
        if not in_flight[span].any():
            times = torch.arange(span.stop - span.start) / fps
            parabola = grounded[span.start].lerp(grounded[span.stop - 1], times / times[-1])
            parabola += 0.5 * GRAVITY * times * (times[-1] - times)
            if (parabola - grounded[span]).min() > -_MAX_PENETRATION:
                heights[span], in_flight[span] = parabola, True
    return heights


def _list_jumps(grounded: Tensor, fps: float) -> list[slice]:
    """Return the frame ranges whose parabola would continue the legs' push and their yielding, the best match first.

    A body that stayed on the floor could not stop rising, or start to sink, faster than gravity allows. Where both
    happen, the speeds need not match as well: the toes' last push is missing from most rigs.
    """
    speeds, lag, candidates = grounded.diff() * fps, max(round(_KINK_SECONDS * fps), 1), []
    is_kink = (speeds[:-lag] - speeds[lag:]) * fps / lag > _MIN_KINK * GRAVITY
    is_take_off, is_landing = pad(is_kink, (0, lag)), pad(is_kink, (lag, 0))
    for length in range(max(round(_MIN_JUMP_SECONDS * fps), 2), min(round(_MAX_JUMP_SECONDS * fps), len(speeds) - 1)):
        before, after, fall = slice(-length - 1), slice(length + 1, None), 0.5 * GRAVITY * length / fps
        mean_speed = (grounded[length + 1 : -1] - grounded[1 : -length - 1]) * fps / length
        mismatch = torch.hypot(speeds[before] - mean_speed - fall, speeds[after] - mean_speed + fall)
        mismatch /= fall + _MISMATCH_SPEED
        is_jump = mismatch < torch.where(is_take_off[before] & is_landing[after], _MAX_KINKED_MISMATCH, _MAX_MISMATCH)
        candidates += [
            (float(mismatch[index]) - _LENGTH_BONUS * length / fps, index + 1, index + length + 2)
            for index in is_jump.nonzero()[:, 0].tolist()
        ]
    return [slice(start, stop) for _, start, stop in sorted(candidates)]


def _list_running_flights(supports: Supports) -> list[slice]:
    """Return the brief frame ranges in which the body travels and no point keeps pace with the floor."""
    stance = estimate_stance(supports)
    is_unsupported = (stance.weights.amax(1) < _MAX_FLIGHT_WEIGHT) & (stance.velocity.norm(dim=1) > _MIN_RUNNING_SPEED)
    return [
        slice(span.start - 1, span.stop + 1)
        for span in series.find_spans(is_unsupported)
        if 0 < span.start < span.stop < len(is_unsupported)
        and span.stop - span.start < _MAX_STRIDE_FLIGHT_SECONDS * supports.fps
    ]
