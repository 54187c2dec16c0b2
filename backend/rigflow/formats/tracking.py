"""Identities across frames: detections are linked into continuous tracks, and tracks are merged into people."""

from bisect import bisect
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import linear_sum_assignment

from rigflow.errors import RigFlowError

# Lengths are in body sizes, and times in seconds.
_MATCH_RADIUS, _RADIUS_GROWTH, _TRACK_TIMEOUT = 0.35, 0.6, 1.0
_VELOCITY_SECONDS, _PREDICTION_SECONDS, _COLOUR_SECONDS = 0.15, 0.5, 0.5
_MAX_STEP, _MAX_SPEED, _MAX_SIZE_RATIO = 0.4, 3.0, 1.5  # between two tracks of one person
_MAX_COLOUR_DISTANCE, _COLOUR_WEIGHT, _SIZE_WEIGHT, _AGE_WEIGHT = 0.18, 2.0, 0.3, 0.1
_MAX_BODIES = 200


@dataclass(frozen=True, eq=False)
class Bodies:
    """A row for each body on each frame, sorted by time."""

    positions: np.ndarray  # (rows, points, 2), with NaN for a missing point
    times: np.ndarray  # (rows,)
    sizes: np.ndarray  # (rows,)
    colours: np.ndarray  # (rows, body parts, 3); constant if they are not known

    def measure_steps(self, old: np.ndarray, new: np.ndarray, motion: np.ndarray | float = 0) -> np.ndarray:
        """Return the mean distance from the points of rows `old`, moved by `motion`, to those of rows `new`."""
        distances = np.linalg.norm(self.positions[old] + motion - self.positions[new], axis=-1)
        counts = np.isfinite(distances).sum(-1)
        centre_distances = np.linalg.norm(
            np.nanmean(self.positions[old], -2) - np.nanmean(self.positions[new], -2), axis=-1
        )
        means = np.where(counts, np.nansum(distances, -1) / np.maximum(counts, 1), centre_distances)
        return means / np.maximum(self.sizes[old], self.sizes[new])

    def compare_sizes(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return np.abs(np.log(self.sizes[old] / self.sizes[new]))


def group_rows(labels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(labels[order][1:] != labels[order][:-1]) + 1)


def track_people(bodies: Bodies) -> list[np.ndarray]:
    """Return the rows of each person."""
    rows, is_alone = np.arange(len(bodies.times)), bool(np.diff(bodies.times).all())
    is_similar = _compare_colours(bodies.colours[:-1], bodies.colours[1:]) < _MAX_COLOUR_DISTANCE
    is_continuous = is_alone and (is_similar & (bodies.measure_steps(rows[:-1], rows[1:]) < _MATCH_RADIUS)).all()
    return [rows] if is_continuous else _merge_tracks(bodies, _build_tracks(bodies), is_alone)


def _compare_colours(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.linalg.norm(first - second, axis=-1).mean(-1)


def _build_tracks(bodies: Bodies) -> list[np.ndarray]:
    """Return the rows of each continuous track, in the order of their starts."""
    times, track_ids, latest = bodies.times, np.arange(len(bodies.times)), np.empty(0, int)
    velocities, colours = np.zeros((len(times), 2)), bodies.colours.copy()  # running means along each row's track
    period = np.median(np.diff(np.unique(times))) if times[-1] > times[0] else 0
    for current in group_rows(times):
        if len(current) > _MAX_BODIES:
            raise RigFlowError(f"one frame has more than {_MAX_BODIES} bodies; remove the irrelevant ones")
        latest = latest[times[current[0]] - times[latest] <= _TRACK_TIMEOUT][-2 * _MAX_BODIES :]
        elapsed = times[current[0]] - times[latest, None]
        motion = (velocities[latest] * np.minimum(elapsed, _PREDICTION_SECONDS))[:, None, None]
        steps = bodies.measure_steps(latest[:, None], current, motion)
        colour_distances = _compare_colours(colours[latest, None], colours[current])
        # A body that looks different is someone else if its track was lost, or if it looks like another track.
        has_lookalike = colour_distances.min(0, initial=np.inf) < 0.5 * colour_distances
        is_lost = elapsed > 1.5 * period
        is_stranger = (colour_distances > _MAX_COLOUR_DISTANCE) & (has_lookalike | is_lost)
        can_match = (steps < _MATCH_RADIUS + _RADIUS_GROWTH * elapsed) & ~is_stranger
        costs = steps + _SIZE_WEIGHT * bodies.compare_sizes(latest[:, None], current) + _AGE_WEIGHT * elapsed
        # The cost of no match is bounded, so that a good match is never given up for two poor ones.
        costs = np.minimum(costs + _COLOUR_WEIGHT * colour_distances, 0.99)
        old, new = linear_sum_assignment(np.where(can_match, costs, 1))
        old, new = old[can_match[old, new]], current[new[can_match[old, new]]]
        previous, seconds = latest[old], elapsed[old]
        displacements = bodies.positions[new] - bodies.positions[previous]
        observed = np.nansum(displacements, 1) / np.maximum(np.isfinite(displacements).sum(1), 1) / seconds
        velocities[new] = observed + np.exp(-seconds / _VELOCITY_SECONDS) * (velocities[previous] - observed)
        colours[new] += np.exp(-seconds[..., None] / _COLOUR_SECONDS) * (colours[previous] - colours[new])
        track_ids[new] = track_ids[previous]
        latest = np.concatenate([np.delete(latest, old), current])
    return group_rows(track_ids)


def _merge_tracks(bodies: Bodies, tracks: list[np.ndarray], is_alone: bool) -> list[np.ndarray]:
    """Add each track to the person who could have made it. If `is_alone`, no frame has two bodies."""
    people: list[list[int]] = []  # the most recently seen is last
    colours: list[np.ndarray] = []
    for track in tracks:
        colour, candidates = np.median(bodies.colours[track], 0), range(len(people))[-_MAX_BODIES:]
        costs = {
            index: _measure_merge_cost(bodies, people[index], track, is_alone) + _COLOUR_WEIGHT * distance
            for index in candidates
            if (distance := _compare_colours(colours[index], colour)) < _MAX_COLOUR_DISTANCE
        }
        rows = []
        if costs and costs[best := min(costs, key=costs.__getitem__)] < np.inf:
            rows, previous_colour = people.pop(best), colours.pop(best)
            colour += (previous_colour - colour) * len(rows) / (len(rows) + len(track))
        overlap = slice(bisect(rows, track[0]), bisect(rows, track[-1]))
        rows[overlap] = sorted(rows[overlap] + track.tolist())
        people.append(rows)
        colours.append(colour)
    return [np.array(rows) for rows in people]


def _measure_merge_cost(bodies: Bodies, person: list[int], track: np.ndarray, is_alone: bool) -> float:
    """Return the cost of the transitions between the rows of `person` and `track`, or inf if one is impossible."""
    nearby = person[max(bisect(person, track[0]) - 1, 0) : bisect(person, track[-1]) + 1]
    merged = sorted([(row, False) for row in nearby] + [(row, True) for row in track.tolist()])
    old, new = np.transpose([(a, b) for (a, was_track), (b, is_track) in pairwise(merged) if was_track != is_track])
    elapsed, steps = bodies.times[new] - bodies.times[old], bodies.measure_steps(old, new)
    size_changes = bodies.compare_sizes(old, new)
    is_reachable, is_similar = steps < _MAX_STEP + _MAX_SPEED * elapsed, size_changes < np.log(_MAX_SIZE_RATIO)
    # Where only one body is ever seen, and the earlier one does not return, a jump is a cut in the footage.
    is_possible = is_reachable | is_similar if is_alone and len(old) == 1 else is_reachable & is_similar
    costs = steps / (1 + elapsed) + size_changes + _AGE_WEIGHT * elapsed
    return float(costs.max()) if (is_possible & (elapsed > 0)).all() else np.inf
