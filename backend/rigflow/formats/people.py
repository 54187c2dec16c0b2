"""The people in a detector's output, each on evenly spaced frames, and the choice of one."""

from dataclasses import dataclass

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.detections import NOBODY_MESSAGE, Detections
from rigflow.formats.tracking import Bodies, group_rows, track_people
from rigflow.motion.points import find_valid_points
from rigflow_protocol.armature import MAX_FRAMES

_MIN_CONFIDENCE, _MIN_POINTS = 0.2, 3
_DEFAULT_FPS = 30
_MIN_SECONDS, _MIN_FRACTION = 0.25, 0.2  # of the take; a track that is shorter than both is a false detection
_MAX_LISTED = 6


@dataclass(frozen=True, eq=False)
class Person:
    detections: Detections
    rows: np.ndarray  # sorted by frame
    description: str

    def compute_values(self, row_values: np.ndarray | None = None) -> np.ndarray:
        """Return `row_values`, by default the body's, as (frames, points, 3). Unseen points have a confidence of 0."""
        detections = self.detections
        row_values = detections.values if row_values is None else row_values
        values = np.zeros((detections.frame_count, *row_values.shape[1:]))
        values[detections.frames[self.rows]] = row_values[self.rows]
        if detections.times is None or not detections.fps:
            return values
        grid = np.arange(round(detections.times[-1] * detections.fps) + 1) / detections.fps
        indices = np.interp(grid, detections.times, np.arange(len(values)))
        before, after = values[np.floor(indices).astype(int)], values[np.ceil(indices).astype(int)]
        fractions = (indices % 1)[:, None, None]
        is_bracketed = (before[..., 2:] > 0) & (after[..., 2:] > 0)
        return np.where(is_bracketed, before + fractions * (after - before), np.where(fractions < 0.5, before, after))


def find_people(detections: Detections, fps: float | None = None, is_still: bool = False) -> list[Person]:
    """Return everyone, the largest and longest seen first. If `is_still`, the frames are unrelated images."""
    fps = detections.fps or fps or _DEFAULT_FPS
    times = (
        np.arange(min(detections.frame_count, MAX_FRAMES + 1)) / fps if detections.times is None else detections.times
    )
    if max(len(times), round(times[-1] * fps) if len(times) else 0) > MAX_FRAMES:
        raise RigFlowError(f"it spans more than {MAX_FRAMES:,} frames; split it")
    coordinates, confidence = detections.values[..., :2], detections.values[..., 2]
    valid_mask = (confidence >= _MIN_CONFIDENCE) & find_valid_points(coordinates)
    rows = np.flatnonzero(valid_mask.sum(1) >= _MIN_POINTS)
    if not len(rows):
        raise RigFlowError(NOBODY_MESSAGE)
    rows = rows[np.argsort(detections.frames[rows], kind="stable")]
    frames, positions = detections.frames[rows], np.where(valid_mask[..., None], coordinates, np.nan)[rows]
    sizes = np.maximum((np.nanmax(positions, 1) - np.nanmin(positions, 1)).max(1), 1e-9)
    weights = sizes * np.where(valid_mask, confidence, 0)[rows].sum(1)
    if detections.identities is not None:
        tracks = group_rows(detections.identities[rows])
    elif is_still:  # a person is a rank in each image
        ranks = np.empty(len(rows), int)
        ranks[np.lexsort((-weights, frames))] = np.arange(len(rows)) - np.searchsorted(frames, frames)
        tracks = group_rows(ranks)
    else:
        colours = np.zeros((len(rows), 1, 3)) if detections.colours is None else detections.colours[rows]
        tracks = track_people(Bodies(positions, times[frames], sizes, colours))
    tracks.sort(key=lambda track: -weights[track].sum())
    min_length = 0 if is_still else min(_MIN_SECONDS * fps, _MIN_FRACTION * len(times), max(map(len, tracks)))
    return [
        Person(
            detections, rows[track], f"around x = {np.nanmedian(positions[track, :, 0]):.0f}, in {len(track):,} frames"
        )
        for track in tracks
        if len(track) >= min_length
    ]


def select_person(descriptions: list[str], person: int | None) -> tuple[int, str]:
    """Return the index of `person`, who is counted from 1, and a note on the others if that was the default."""
    summary = ", ".join(f"{number} ({text})" for number, text in enumerate(descriptions[:_MAX_LISTED], 1))
    summary += f" and {len(descriptions) - _MAX_LISTED} more" * (len(descriptions) > _MAX_LISTED)
    if not 1 <= (person or 1) <= len(descriptions):
        raise RigFlowError(f"there is no person {person}; choose from {summary}")
    note = f"person 1 was followed, of {summary}; --person selects another" * (len(descriptions) > 1 and not person)
    return (person or 1) - 1, note
