"""The measurements of the floor: one sample for each point and frame that bears weight."""

import numpy as np

from rigflow.grounding.stance import Stance
from rigflow.grounding.supports import HANDS, SOLE_COUNT, Supports

_MIN_WEIGHT, _MIN_SEAT_HEIGHT, _MIN_GRIP_HEIGHT, _MAX_ROLLING_SPEED = 0.15, 0.1, 0.3, 2.0
_MIN_HEEL_COSINE, _MIN_BALL_COSINE = 0.8, 0.3  # between a sole's normal and the vertical, for its point to touch


class Samples:
    """Each attribute has a row for each sample, sorted by point and then by frame, unless it says otherwise."""

    def __init__(self, supports: Supports, stance: Stance) -> None:
        weights, heights = stance.weights.double().numpy(), supports.heights.double().numpy()
        weights = weights * (weights > min(_MIN_WEIGHT, 0.5 * weights.max()))
        points, frames = self.points, self.frames = weights.T.nonzero()
        self.weights = (weights / np.maximum(weights.sum(1, keepdims=True), 1))[frames, points]
        self.heights = heights[frames, points]
        self.positions = supports.points.double().numpy()[frames, points, ::2]  # horizontal

        min_cosines = np.where(points < 2, _MIN_HEEL_COSINE, _MIN_BALL_COSINE)
        self.is_sole = (points < SOLE_COUNT) & (supports.sole_normals.numpy()[frames, points % 2, 1] > min_cosines)
        self.is_raised = (points == SOLE_COUNT) & (self.heights > heights.min(1)[frames] + _MIN_SEAT_HEIGHT)
        self.is_raised |= np.isin(points, HANDS) & (self.heights > heights.min(1)[frames] + _MIN_GRIP_HEIGHT)
        self.is_raised &= ~self.is_raised.all()

        self.is_continued = np.append(False, (np.diff(frames) == 1) & (np.diff(points) == 0))
        contacts = np.cumsum(~self.is_continued) - 1
        speeds = stance.velocity.norm(dim=1).clamp(max=_MAX_ROLLING_SPEED).double().numpy()
        self.travel = speeds.cumsum()[frames] / supports.fps  # of the body, since the middle of the sample's contact
        self.travel -= (np.bincount(contacts, self.travel) / np.bincount(contacts))[contacts]

        order = np.lexsort((self.weights, frames))
        order = order[~self.is_raised[order]]
        self.dominant = order[np.diff(frames[order], append=-1) != 0]  # the index of each frame's heaviest sample
        self.is_switch = (np.diff(self.dominant) != 1) | ~self.is_continued[self.dominant[1:]]  # between two of those
