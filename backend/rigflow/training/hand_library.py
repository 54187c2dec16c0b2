"""The finger motion of a directory of clips, as the anatomical rotation vectors (frames, 15, 3) of left hands."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.geometry import series, so3
from rigflow.mapping.hand_conversion import to_hand
from rigflow.mapping.take import prepare_take
from rigflow.motion.clip import Clip
from rigflow.motion.hand_limits import measure_excess
from rigflow.progress import Progress
from rigflow.training.hand_synthesis import to_rotvecs
from rigflow.training.library import read_runs

_TYPICAL_STD = 0.1  # radians, of the joints of a hand that moves
_MIN_SECONDS = 3  # a shorter take is sampled as often as one of this length


class HandLibrary:
    def __init__(self, runs: list[tuple[Tensor, float]]) -> None:
        """Each run has its frame rate."""
        self.runs = runs
        seconds = np.array([len(rotvecs) / fps for rotvecs, fps in runs])
        activity = np.array([float(so3.length(rotvecs.std(0)).mean()) / _TYPICAL_STD for rotvecs, _ in runs])
        weights = seconds.clip(_MIN_SECONDS) * activity.clip(0.15, 2)
        self.minutes, self._probabilities = seconds.sum() / 60, weights / weights.sum()

    def draw_poses(self, count: int, rng: np.random.Generator) -> Tensor:
        runs = [self.runs[index][0] for index in rng.choice(len(self.runs), count, p=self._probabilities)]
        return torch.stack([run[int(u * len(run))] for run, u in zip(runs, rng.random(count), strict=True)])

    def draw_window(self, frame_count: int, rng: np.random.Generator) -> Tensor:
        """Return a window at about 30 fps, as captured or retimed. A short run plays forwards and backwards."""
        rotvecs, fps = self.runs[rng.choice(len(self.runs), p=self._probabilities)]
        speed = max(round(fps / 30), 1) if rng.random() < 0.5 else fps / 30 * np.exp(rng.uniform(-0.4, 0.7))
        last = len(rotvecs) - 1
        times = torch.arange(frame_count) * speed + rng.integers(max(last - speed * frame_count, last / 4, 1))
        return series.interpolate(rotvecs, last - (times % (2 * last) - last).abs())


def read_hand_library(
    paths: Sequence[Path], progress: Progress, select: Callable[[list[Clip]], list[Clip]] = list
) -> HandLibrary:
    if not (runs := read_runs(paths, progress, select, lambda clip, _: split_into_hand_runs(clip))):
        raise RigFlowError("none of the clips has a hand of five fingers with three bones each; give takes that do")
    return HandLibrary(runs)


def split_into_hand_runs(clip: Clip) -> list[tuple[Tensor, float]]:
    """Return the spans of each complete hand that are within the joint limits."""
    take = prepare_take(clip)
    hands = [to_hand(take.clip, binding) for binding in take.binding.hands if binding.present.all()]
    spans = [poses[span] for poses in hands for span in series.find_spans(measure_excess(poses).amax(1) < 0)]
    return [(to_rotvecs(poses), clip.fps) for poses in spans if len(poses) > 3]
