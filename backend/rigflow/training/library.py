"""A directory of clips as canonical motion, split into runs that are free of capture faults."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from rigflow.errors import RigFlowError
from rigflow.formats.clips import load_clips
from rigflow.geometry import series, so3
from rigflow.mapping.take import prepare_take
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.clip import Clip
from rigflow.progress import Progress

log = logging.getLogger(__name__)

_Run = TypeVar("_Run")

_MIN_MOTION_FPS = 20  # slower clips give poses only
_TYPICAL_VERTICAL_SPEED = 0.2  # metres a second
_KEYED_SECONDS, _KEYED_HOLD_FRAMES = 7, 8


@dataclass(frozen=True, eq=False)
class Run:
    motion: Motion
    fps: float
    family: tuple[str, ...]  # the skeleton's bone names


class Library:
    def __init__(self, runs: list[Run]) -> None:
        self.runs = runs
        self.frames = np.array([len(run.motion.root) for run in runs])
        self.fps = np.array([run.fps for run in runs])
        seconds: dict[tuple[str, ...], float] = defaultdict(float)
        for run, frames in zip(runs, self.frames, strict=True):
            seconds[run.family] += frames / run.fps
        self.minutes = sum(seconds.values()) / 60
        # Sample each skeleton by the square root of its duration, so that one large data set does not dominate.
        self._weight = np.array([seconds[run.family] ** -0.5 for run in runs])
        self._strides = np.maximum(np.round(self.fps / 30), 1)
        # The longest window that a run can fill, in slow motion if necessary.
        self._max_lengths = self.frames / self._strides / 0.7 * (self.fps >= _MIN_MOTION_FPS)
        # Jumps and acrobatics are rare and the easiest to degrade, so runs with vertical motion are oversampled.
        vertical_speeds = np.array(
            [float(run.motion.root[:, 1].diff().square().mean().sqrt().nan_to_num()) for run in runs]
        )
        self._activity = 1 + np.minimum(vertical_speeds * self.fps / _TYPICAL_VERTICAL_SPEED, 3)
        self.max_window_length = int(self._max_lengths.max())

    def draw_poses(self, count: int, rng: np.random.Generator) -> Motion:
        """Return `count` random windows of one frame."""
        runs = _draw_indices(self._weight * self.frames / self.fps, count, rng)
        frames = (rng.random(count) * self.frames[runs]).astype(int)
        motions = [self.runs[run].motion for run in runs]
        return Motion.stack([motion[frame : frame + 1] for motion, frame in zip(motions, frames, strict=True)])

    def draw_windows(self, count: int, frame_count: int, rng: np.random.Generator) -> Motion:
        return self.cut_windows(self.choose_runs(count, frame_count, rng), frame_count, rng)

    def cut_windows(self, runs: np.ndarray, frame_count: int, rng: np.random.Generator) -> Motion:
        """Return a window of each run at about 30 fps: half as captured, and half retimed."""
        return Motion.stack([_draw_window(self.runs[run], frame_count, int(self._strides[run]), rng) for run in runs])

    def draw_resampled_windows(self, count: int, frame_count: int, rng: np.random.Generator) -> tuple[Motion, Tensor]:
        """Return windows resampled to between 15 and 130 fps, and their rates."""
        windows, rates = [], []
        for run in self.choose_runs(count, frame_count, rng):
            speed = min(
                self.fps[run] / np.exp(rng.uniform(np.log(15), np.log(130))), (self.frames[run] - 1) / frame_count
            )
            windows.append(_resample(self.runs[run].motion, np.full(frame_count, speed), rng))
            rates.append(self.fps[run] / speed)
        return Motion.stack(windows), torch.tensor(rates, dtype=torch.float32)

    def choose_runs(self, count: int, frame_count: int, rng: np.random.Generator) -> np.ndarray:
        usable = self._weight * self._activity * (self._max_lengths >= frame_count)
        if not usable.any():
            raise RigFlowError("no clip has a second of valid motion at 20 fps or more; add longer clips")
        return _draw_indices(usable * self.frames / self.fps, count, rng)


def read_library(
    paths: Sequence[Path],
    progress: Progress,
    keyed: Collection[Path] = (),
    select: Callable[[list[Clip]], list[Clip]] = list,
) -> Library:
    """Read the animations that `select` keeps of each of `paths`. Those in `keyed` keep their abrupt moves."""
    if not (runs := read_runs(paths, progress, select, lambda clip, path: _split_into_runs(clip, path in keyed))):
        raise RigFlowError("none of the clips is usable for training; give a directory of humanoid takes")
    return Library(runs)


def read_runs(
    paths: Sequence[Path],
    progress: Progress,
    select: Callable[[list[Clip]], list[Clip]],
    split: Callable[[Clip, Path], list[_Run]],
) -> list[_Run]:
    """Return what `split` makes of each selected animation. Unusable ones are skipped with a warning."""
    runs = []
    for done, path in enumerate(paths):
        progress(done / len(paths), "Reading clips")
        try:
            clips = select(load_clips(path))
        except RigFlowError as error:
            log.warning("Skipped %s: %s.", path, str(error).removeprefix(f"{path}: "))
            continue
        for clip in clips:
            try:
                runs += split(clip, path)
            except RigFlowError as error:
                log.warning("Skipped %s%s: %s.", path, f" ({clip.name})" if clip.name else "", error)
    return runs


def _split_into_runs(clip: Clip, is_keyed: bool) -> list[Run]:
    take = prepare_take(clip)
    take.binding.require_unambiguous()
    motion, fps, family = take.motion, clip.fps, clip.skeleton.names
    if is_keyed and take.is_animated:
        return [Run(_extend_keyed(motion, round(_KEYED_SECONDS * fps)), fps, family)]
    is_valid = ~(find_glitches(motion, fps) | take.missing.any(1))
    return [Run(motion[span], fps, family) for span in series.find_spans(is_valid)]


def _extend_keyed(motion: Motion, frame_count: int) -> Motion:
    """Repeat a closed cycle, or play an open action forwards and backwards with holds between."""
    last, frames = len(motion.root) - 1, torch.arange(max(frame_count, len(motion.root)))
    if so3.angle(motion.rotations[0], motion.rotations[-1]).max() < 0.03:
        indices, translation = frames % last, (frames // last)[:, None] * (motion.root[-1] - motion.root[0])
        return replace(motion, rotations=motion.rotations[indices], root=motion.root[indices] + translation)
    half_period = last + _KEYED_HOLD_FRAMES
    indices = (half_period - _KEYED_HOLD_FRAMES // 2 - (frames % (2 * half_period) - half_period).abs()).clamp(0, last)
    return replace(motion, rotations=motion.rotations[indices], root=motion.root[indices])


def find_glitches(motion: Motion, fps: float) -> Tensor:
    """Return (frames,) bool: the frames near a flipped limb, an impossibly large step, or an isolated one."""
    if len(motion.root) < 2:
        return torch.zeros(len(motion.root), dtype=torch.bool)
    angles = so3.angle(motion.rotations[1:], motion.rotations[:-1]).rad2deg()
    step = torch.cat([angles, 200 * motion.root.diff(dim=0).norm(dim=-1, keepdim=True)], 1)  # 5 cm counts as 10 degrees
    padded = pad(step, (0, 0, 2, 2))
    neighbour_step = torch.maximum(padded[:-4], padded[4:]).minimum(torch.maximum(padded[1:-3], padded[3:-1]))
    rate_scale = (30 / fps) ** 0.7
    is_glitch = (
        (step > 65 * rate_scale) | ((step > 14 * rate_scale) & (step > 4.5 * neighbour_step) & (fps >= _MIN_MOTION_FPS))
    ).any(1)
    margin = round(0.12 * fps) + 1
    return (
        max_pool1d((pad(is_glitch, (0, 1)) | _find_flipped_frames(motion)).float()[None], 2 * margin + 1, 1, margin)[0]
        > 0
    )


def _find_flipped_frames(motion: Motion) -> Tensor:
    """Return (frames,) bool. A limb can stay flipped for seconds, and 2% of CMU's arms are."""
    limb_roots = [limb[0] for limb in body.LIMBS]
    twist = so3.twist(motion.rotations[:, limb_roots], body.LIMB_AXES[limb_roots].abs()).rad2deg()
    return ((twist > 115) | (twist < -145)).any(1)


def _draw_window(run: Run, frame_count: int, stride: int, rng: np.random.Generator) -> Motion:
    last = len(run.motion.root) - 1
    if rng.random() < 0.5 and last >= (frame_count - 1) * stride:
        start = int(rng.integers(last - (frame_count - 1) * stride + 1))
        return run.motion[start : start + (frame_count - 1) * stride + 1 : stride]
    pace = rng.choice([1, rng.uniform(0.25, 0.6), rng.uniform(1.3, 1.8)], p=[0.84, 0.08, 0.08])
    speed = np.full(frame_count, run.fps / 30 * pace * np.exp(rng.uniform(-0.35, 0.4)))
    if rng.random() < 0.15:  # keyframed animation eases into holds, which are no fault
        phases = np.arange(frame_count) * rng.uniform(0.08, 0.3) + rng.uniform(0, 7)
        speed *= np.clip(1 + 1.4 * np.sin(phases), 0, 1.7)
    return _resample(run.motion, speed, rng)


def _resample(motion: Motion, speed: np.ndarray, rng: np.random.Generator) -> Motion:
    """Return a window at a random start that advances by `speed` source frames per frame, or slower if it must."""
    last = len(motion.root) - 1
    source_frames = speed.cumsum() * min(1, last / speed.sum())
    source_frames += rng.uniform(0, max(last - source_frames[-1], 0))
    excerpt = motion[max(int(source_frames[0]) - 1, 0) : int(source_frames[-1]) + 3]
    times = torch.from_numpy(source_frames - max(int(source_frames[0]) - 1, 0))
    return excerpt.with_channels(series.interpolate(excerpt.channels(), times))


def _draw_indices(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(len(weights), count, p=weights / weights.sum())
