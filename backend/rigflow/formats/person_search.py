"""Everyone on each frame of a video, with a MediaPipe tracker for each person.

A tracker follows a person in poses in which it would not find them, so it is never restarted while it has one.
Searching costs as much as following, so a spare tracker searches only now and then, with the known people erased.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from rigflow.formats.pose_detector import PoseDetector, block_metrics

_MAX_PEOPLE = 8
_SEARCH_INTERVAL, _LOSS_FRAMES = 10, 20  # after a loss, every frame is searched
_TRUNK = [11, 12, 23, 24]  # MediaPipe's shoulders and hips
_MIN_SEPARATION, _MIN_NEW_SEPARATION = 0.08, 0.2  # body sizes between the trunks of two people, and for a new one
_ERASED_MARGIN = 0.1  # body sizes
_BLANK_IMAGE = np.zeros((16, 16, 3), np.uint8)


class PeopleFinder:
    def __init__(self, model: bytes, stack: ExitStack, executor: ThreadPoolExecutor) -> None:
        self._model, self._stack, self._executor = model, stack, executor
        self._active: list[PoseDetector] = []
        self._spare: list[PoseDetector] = []
        self._frames_since_loss = _LOSS_FRAMES

    def find_bodies(self, image: np.ndarray) -> list[np.ndarray]:
        """Return each body in the video's next `image`, as `PoseDetector.detect_body` does."""
        trackers, self._active, bodies = self._active, [], list[np.ndarray]()
        self._frames_since_loss += 1
        for tracker, body in zip(
            trackers, list(self._executor.map(lambda t: t.detect_body(image), trackers)), strict=True
        ):
            if not self._accept_body(tracker, body, bodies, _MIN_SEPARATION):
                self._frames_since_loss = 0
        is_searching = (
            not bodies or self._frames_since_loss < _LOSS_FRAMES or not self._frames_since_loss % _SEARCH_INTERVAL
        )
        while is_searching and len(bodies) < _MAX_PEOPLE:
            tracker = (
                self._spare.pop() if self._spare else self._stack.enter_context(closing(PoseDetector(self._model)))
            )
            body = tracker.detect_body(_erase_bodies(image, bodies))
            # A second pass sees the whole image, through a crop that fits the body.
            body = None if body is None else tracker.detect_body(image)
            is_searching = self._accept_body(tracker, body, bodies, _MIN_NEW_SEPARATION)
        return bodies

    def reset(self) -> None:
        """Forget the people, before an unrelated image."""
        for tracker in self._active:
            tracker.detect_body(_BLANK_IMAGE)
        self._active, self._spare, self._frames_since_loss = [], self._spare + self._active, 0

    def _accept_body(
        self, tracker: PoseDetector, body: np.ndarray | None, bodies: list[np.ndarray], min_separation: float
    ) -> bool:
        """Append `body` to `bodies` if it is a further person. Otherwise `tracker` becomes a spare."""
        if body is not None:
            if all(_measure_separation(body, other) > min_separation for other in bodies):
                bodies.append(body)
                self._active.append(tracker)
                return True
            tracker.detect_body(_BLANK_IMAGE)
        self._spare.append(tracker)
        return False


@contextmanager
def open_people_finder(model: bytes) -> Iterator[PeopleFinder]:
    with block_metrics(), ExitStack() as stack, ThreadPoolExecutor(_MAX_PEOPLE) as executor:
        yield PeopleFinder(model, stack, executor)


def _measure_separation(first: np.ndarray, second: np.ndarray) -> float:
    size = max(np.ptp(body[:, :2], axis=0).max() for body in (first, second))
    return float(np.linalg.norm((first - second)[_TRUNK, :2].mean(0)) / size)


def _erase_bodies(image: np.ndarray, bodies: list[np.ndarray]) -> np.ndarray:
    """Return `image` with each of `bodies` covered in its median colour."""
    erased = image.copy()
    for body in bodies:
        points, margin = body[:, :2], _ERASED_MARGIN * np.ptp(body[:, :2], axis=0).max()
        (left, top), (right, bottom) = np.clip([points.min(0) - margin, points.max(0) + margin], 0, None).astype(int)
        erased[top:bottom, left:right] = np.median(image[::16, ::16], (0, 1))
    return erased
