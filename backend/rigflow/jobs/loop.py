"""Loop: the best cycle of a take, closed."""

from dataclasses import dataclass, replace

import torch

from rigflow.denoising.analysis.cuts import is_closed_loop
from rigflow.denoising.selection import validate_frame_range
from rigflow.editing.cycle_search import MIN_PERIOD, find_cycle
from rigflow.editing.cycles import complete_cycle
from rigflow.editing.features import compute_finger_features
from rigflow.editing.looping import close_cycle
from rigflow.editing.trimming import find_take_cuts
from rigflow.errors import RigFlowError
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.take import Take, prepare_take
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion.clip import Clip
from rigflow.progress import Progress, ignore_progress

_MAX_KEPT_SECONDS = 8  # a longer take that ends in its first pose is searched like any other


@dataclass(frozen=True)
class LoopOptions:
    """The arguments of `make_loop`."""

    frames: tuple[int, int] | None = None
    search: bool = True


@fall_back_to_cpu
def make_loop(
    clip: Clip,
    *,
    frames: tuple[int, int] | None = None,
    search: bool = True,
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """The take's best cycle, closed: its last frame repeats its first, but for the root's travel.

    Args:
        frames: Use only the frames from A up to, but not including, B.
        search: With False, all those frames are closed just as they stand.
        bone_map: As for `clean`, and so are `weights`, `device` and `progress`.
    """
    context = Context(device, progress, {MotionPrior: weights})
    return loop_take(prepare_take(clip, bone_map), LoopOptions(frames, search), context)[0]


@torch.no_grad()
def loop_take(take: Take, options: LoopOptions, context: Context) -> tuple[Clip, int]:
    """Return the loop, and the frame of `take.original` at which it starts."""
    context.progress(0, "Finding the cycle")
    cycle = find_cycle_frames(take, options.frames) if options.search else None
    frames = cycle or _validate_frames(take, options.frames)
    clip = take.gap_filled_clip[frames]
    if options.search and not cycle:
        clip = complete_cycle(clip, take.binding) or clip
    loop = close_cycle(clip, take.binding, context.scale_progress(0.1, 1))
    context.progress(1, "Done")
    return replace(loop, start_time=clip.start_time), frames.start


@torch.no_grad()
def find_cycle_frames(take: Take, frames: tuple[int, int] | None = None) -> slice | None:
    """Return the best cycle's frames in `take.original`, or None if `frames` are a short loop already."""
    span, skipped = _validate_frames(take, frames), take.calibration_frame_count
    clip, inner = take.gap_filled_clip[span], slice(span.start - skipped, span.stop - skipped)
    is_short = len(clip) <= _MAX_KEPT_SECONDS * clip.fps
    if is_short and (complete_cycle(clip, take.binding) or is_closed_loop(take.motion[inner])):
        return None
    is_invalid = take.missing.any(1)
    is_invalid[[cut - skipped for cut in find_take_cuts(take)]] = True
    start, last = find_cycle(
        take.motion[inner], compute_finger_features(clip, take.binding), clip.fps, is_invalid[inner]
    )
    return slice(span.start + start, span.start + last + 1)


def _validate_frames(take: Take, frames: tuple[int, int] | None) -> slice:
    """Return `frames` without the calibration pose."""
    span = validate_frame_range(frames, len(take.original))
    start = max(span.start, take.calibration_frame_count)
    if span.stop - start <= MIN_PERIOD or not take.is_animated:
        raise RigFlowError(f"there is no animation to loop; give a take that moves for {MIN_PERIOD + 1} frames or more")
    take.binding.require_unambiguous()
    return slice(start, span.stop)
