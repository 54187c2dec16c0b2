"""The schedule of one gap's steps: the most probable stances and swings of both feet, by dynamic programming.

A foot's phases cover the gap's intervals, and each is a stance or a swing. A stance costs as much as the predicted foot
slips in it, so a long move gets more steps. The feet swing together only in flight.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]

_SLIP_STD, _KEY_SLIP_STD, _HEIGHT_STD = 0.16, 0.012, 0.07  # metres
_STEP_COST, _SWING_SECONDS, _SHORT_SWING_STD, _LONG_SWING_STD = 3.5, 0.4, 0.2, 0.14  # logarithmic, and seconds
_LOW_SWING_METRES, _MAX_GESTURE_METRES, _MIN_STANCE_SECONDS = 0.12, 1.5, 0.12
FORBIDDEN_COST = 1e4


@dataclass(frozen=True, eq=False)
class FootObservations:
    """One foot in one gap. Its samples include both keys, and its intervals lie between the samples."""

    times: Floats  # (samples,), in seconds
    slips: Floats  # (samples, channels): the accumulated motion of the point that would touch the ground, in metres
    clearances: Floats  # (samples,)
    logits: Floats  # (intervals,), that the foot is planted
    key_contacts: Floats  # (2,), the probability that it is planted on each key


def schedule_stances(feet: list[FootObservations], unsupported_costs: Floats) -> NDArray[np.bool_]:
    """Return (intervals, 2) bool. `unsupported_costs` (intervals,) apply where neither foot is in stance."""
    count = len(unsupported_costs)
    costs = [compute_phase_costs(foot) for foot in feet]
    # totals[i, a, j, b]: the left foot's open phase has kind i and started on sample a, and the right's j and b.
    totals = np.full((2, count, 2, count), np.inf)
    totals[:, 0, :, 0] = 0
    starts = np.zeros((count, 2, 2, 2, count), int)  # of the phase that a foot closes, given the other foot's state
    for sample in range(count):
        for side, view in enumerate((totals, totals.transpose(2, 3, 0, 1)) if sample else ()):
            closed = view[:, :sample] + costs[side][:, :sample, sample, None, None]
            view[::-1, sample], starts[sample, side] = closed.min(1), closed.argmin(1)
        totals[0, :, 0] += unsupported_costs[sample]
    totals += costs[0][:, :count, count, None, None] + costs[1][:, :count, count]

    state = np.reshape(np.unravel_index(totals.argmin(), totals.shape), (2, 2))
    in_stance = np.zeros((count, 2), bool)
    for sample in reversed(range(count)):
        in_stance[sample] = state[:, 0]
        for side in (1, 0):
            if sample and state[side, 1] == sample:
                kind = 1 - state[side, 0]
                state[side] = kind, starts[(sample, side, kind, *state[1 - side])]
    return in_stance


def compute_phase_costs(foot: FootObservations) -> Floats:
    """Return (2, samples, samples): the cost of a swing, and of a stance, from the row's sample to the column's."""

    def sum_ranges(values: Floats) -> Floats:
        sums = np.concatenate([np.zeros_like(values[:1]), values.cumsum(0)])
        return sums[None] - sums[:, None]

    def sum_samples(values: Floats) -> Floats:
        return sum_ranges(values)[:-1, 1:]

    seconds = np.maximum(foot.times[None] - foot.times[:, None], 1e-3)
    counts = np.maximum(sum_samples(np.ones(len(seconds))), 1)
    slips = foot.slips - foot.slips[0]
    deviations = sum_samples((slips**2).sum(1)) - (sum_samples(slips) ** 2).sum(2) / counts
    stance = deviations / _SLIP_STD**2 + sum_samples(np.minimum(foot.clearances / _HEIGHT_STD, 3) ** 2)
    stance += 2 * _STEP_COST * (seconds < _MIN_STANCE_SECONDS)
    # A stance that includes a key is at that key's position, whatever its height.
    stance[0] = (slips**2).sum(1).cumsum() / _SLIP_STD**2
    stance[:, -1] = ((slips - slips[-1]) ** 2).sum(1)[::-1].cumsum()[::-1] / _SLIP_STD**2
    stance[0, -1] += (slips[-1] ** 2).sum() / _KEY_SLIP_STD**2

    is_complete = np.ones_like(seconds)  # a swing that includes a key may extend beyond it
    is_complete[0] *= foot.key_contacts[0]
    is_complete[:, -1] *= foot.key_contacts[1]
    # A foot may stay in the air for long only if it is held high, and travels little.
    is_step = np.maximum(
        sum_samples((foot.clearances < _LOW_SWING_METRES) * 1.0) / counts,
        np.linalg.norm(slips[None] - slips[:, None], axis=2) > _MAX_GESTURE_METRES,
    )
    swing = _STEP_COST + 0.5 * is_complete * (np.log(seconds / _SWING_SECONDS).clip(max=0) / _SHORT_SWING_STD) ** 2
    swing += 0.5 * (is_step * (seconds - _SWING_SECONDS).clip(min=0) / _LONG_SWING_STD) ** 2
    return np.stack(
        [swing + sum_ranges(np.logaddexp(0, foot.logits)), stance + sum_ranges(np.logaddexp(0, -foot.logits))]
    )
