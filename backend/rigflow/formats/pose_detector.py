"""MediaPipe's pose landmarker, kept silent and off the network."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import torch

from rigflow.errors import RigFlowError
from rigflow.extras import require_extra

_MIN_CONFIDENCE = 0.35  # MediaPipe's visibility is low for an occluded limb, which it still locates well
_FRAME_MILLISECONDS = 10**6  # MediaPipe's low-pass filter, which lags and has no switch, passes so slow a stream
_MAX_THREADS = 4
# MediaPipe posts usage metrics through libcurl, and has no switch for that. With this proxy, libcurl opens no socket.
_OFFLINE_ENVIRONMENT = {"https_proxy": "disabled://", "no_proxy": "invalid"}


@contextmanager
def block_metrics() -> Iterator[None]:
    """Wrap the whole life of a PoseDetector."""
    previous = {name: os.environ.get(name) for name in _OFFLINE_ENVIRONMENT}
    os.environ.update(_OFFLINE_ENVIRONMENT)
    try:
        yield
    finally:
        for name, value in previous.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@contextmanager
def _discard_native_log() -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as null:  # noqa: PTH123
            os.dup2(null.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def import_mediapipe() -> Any:
    with require_extra("video", "Images and videos"):
        import mediapipe
    return mediapipe


class PoseDetector:
    """Finds one person, and follows them through consecutive images until it loses them."""

    def __init__(self, model: bytes) -> None:
        self._mediapipe = import_mediapipe()
        tasks, self._timestamps = self._mediapipe.tasks, count(0, _FRAME_MILLISECONDS)
        base = tasks.BaseOptions(model_asset_buffer=model, cpu_num_threads=min(torch.get_num_threads(), _MAX_THREADS))
        try:
            with _discard_native_log():
                options = tasks.vision.PoseLandmarkerOptions(base, tasks.vision.RunningMode.VIDEO)
                self._landmarker = tasks.vision.PoseLandmarker.create_from_options(options)
        except (OSError, RuntimeError, ValueError) as error:
            raise RigFlowError(
                f"MediaPipe does not start ({str(error).partition(chr(10))[0]}); "
                "check the pose model, and on Linux install libegl1 and libgles2"
            ) from error

    def close(self) -> None:
        with _discard_native_log():
            self._landmarker.close()

    def detect_landmarks(self, image: np.ndarray) -> Any:
        """Return MediaPipe's own result for the RGB `image`."""
        wrapped = self._mediapipe.Image(self._mediapipe.ImageFormat.SRGB, np.ascontiguousarray(image))
        return self._landmarker.detect_for_video(wrapped, next(self._timestamps))

    def detect_body(self, image: np.ndarray) -> np.ndarray | None:
        """Return (33, 3): x and y in the pixels of `image`, and the confidence. Return None if nobody is found."""
        if not (poses := self.detect_landmarks(image).pose_landmarks):
            return None
        values = np.array([(landmark.x, landmark.y, landmark.visibility) for landmark in poses[0]])
        is_inside = ((values[:, :2] > 0) & (values[:, :2] < 1)).all(1)
        confidence = is_inside * (_MIN_CONFIDENCE + (1 - _MIN_CONFIDENCE) * values[:, 2])
        return np.c_[values[:, :2] * image.shape[1::-1], confidence]
