"""The diagnosis of a whole take, and the notes that report it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from rigflow.denoising.analysis.buzz import find_buzz
from rigflow.denoising.analysis.clock import measure_clock_jitter
from rigflow.denoising.analysis.cuts import find_cuts, find_root_leaps, is_closed_loop
from rigflow.denoising.analysis.floor import estimate_floor_height
from rigflow.denoising.analysis.packets import (
    find_glitched_frames,
    find_lost_samples,
    find_swapped_frames,
    reorder_frames,
)
from rigflow.denoising.analysis.repeats import find_repeats, interpolate_frames
from rigflow.geometry import series
from rigflow.mapping.take import Take
from rigflow.motion.canonical import Motion
from rigflow.motion.gaps import describe_missing_bones

_MAX_LISTED = 5


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Each tensor has a row for each frame. The first four are those of `Repeats`."""

    lost: Tensor
    interpolated: Tensor
    stalled: Tensor
    held: Tensor
    lost_samples: Tensor  # (frames, PARTS) bool: a part repeats its last sample while the others move on
    glitched: Tensor  # bool: single frames that disagree with those around them
    frame_offsets: Tensor  # from each frame to the one that belongs there
    cuts: Tensor  # bool: the first frame of another take, or of another pose in a stepped one
    root_steps: Tensor  # (frames, 3) metres
    root_excursions: Tensor  # bool
    floor_heights: Tensor  # metres
    is_loop: bool
    clock_jitter: float  # seconds
    buzz_hertz: tuple[float, ...]  # for each part; 0 where it does not ring

    def __getitem__(self, frames: slice) -> "Diagnosis":
        rows = {field.name: getattr(self, field.name)[frames] for field in fields(self) if field.type is Tensor}
        return replace(self, **rows, is_loop=self.is_loop and len(rows["held"]) == len(self.held))

    def measure_true_rate(self, fps: float) -> float:
        """Return the number of real samples per second of movement."""
        return fps * float((~(self.lost | self.interpolated))[~self.held].float().mean())


_DIAGNOSES: WeakKeyDictionary[Take, Diagnosis] = WeakKeyDictionary()


def diagnose_take(take: Take) -> Diagnosis:
    """Return the diagnosis of `take`, cached for the lifetime of `take`."""
    if take not in _DIAGNOSES:
        _DIAGNOSES[take] = diagnose_motion(take.motion, take.missing, take.gap_filled_clip.fps)
    return _DIAGNOSES[take]


def diagnose_motion(motion: Motion, missing: Tensor, fps: float) -> Diagnosis:
    motion = reorder_frames(motion, frame_offsets := find_swapped_frames(motion))
    repeats = find_repeats(motion, missing, fps)
    lost_samples = find_lost_samples(motion, repeats.lost | repeats.stalled | repeats.held, fps) & ~missing
    # Between frequent glitches, motion looks straight. Unlike a real sample, a glitch also bends its neighbours.
    glitched = find_glitched_frames(motion) & ~(repeats.interpolated.roll(1) | repeats.interpolated.roll(-1))
    if 2 * glitched.sum() > len(series.find_spans(repeats.interpolated)):
        repeats = replace(repeats, interpolated=torch.zeros_like(glitched))
    is_regular = not (repeats.lost | repeats.interpolated).float().mean() > 0.1
    glitched &= is_regular
    unknown = (repeats.lost | repeats.stalled | glitched)[:, None] | lost_samples
    continuous = interpolate_frames(motion, unknown, linear=True)
    leaps = find_root_leaps(continuous.root, fps)
    cuts = find_cuts(continuous, leaps.steps, fps) | repeats.stepped
    floor_heights = estimate_floor_height(replace(continuous, root=continuous.root - leaps.steps.cumsum(0)), fps)
    is_loop = is_closed_loop(motion) and not (cuts.any() or missing[[0, -1]].any())
    clock_jitter = measure_clock_jitter(continuous, fps) if is_regular else 0.0
    buzz_hertz = tuple((find_buzz(continuous, fps) * is_regular).tolist())
    glitched &= not clock_jitter  # those frames are valid, and only early or late
    lost_samples[-1] &= not is_loop
    masks = repeats.lost, repeats.interpolated, repeats.stalled, repeats.held, lost_samples, glitched, frame_offsets
    return Diagnosis(*masks, cuts, leaps.steps, leaps.excursions, floor_heights, is_loop, clock_jitter, buzz_hertz)


def describe_take(take: Take, keep_steps: bool = False, frame_range: Sequence[float] = ()) -> list[str]:
    """Return one sentence for each decision. `frame_range` numbers the first and last frame, or else from 0."""
    diagnosis, fps = diagnose_take(take), take.gap_filled_clip.fps
    first, last = frame_range or (0, len(take.gap_filled_clip) - 1)
    numbers = np.linspace(first, last, len(take.gap_filled_clip))[take.calibration_frame_count :]

    def list_frames(mask: Tensor) -> str:
        spans = [(numbers[span.start], numbers[span.stop - 1]) for span in series.find_spans(mask)]
        labels = [f"{start:.0f} to {end:.0f}" if end > start else f"{start:.0f}" for start, end in spans[:_MAX_LISTED]]
        return ", ".join(labels) + (f" and {len(spans) - _MAX_LISTED} more" if len(spans) > _MAX_LISTED else "")

    notes, unsampled = describe_missing_bones(take.original), diagnosis.lost | diagnosis.interpolated
    if unsampled.any() and not keep_steps:
        notes.append(
            f"{int(unsampled.sum())} frames are repeats or straight lines, so the true rate is "
            f"{diagnosis.measure_true_rate(fps):.3g} fps; they are interpolated from the real samples"
        )
    if (part_count := int(diagnosis.lost_samples.any(0).sum())) and not keep_steps:
        notes.append(f"{part_count} of the curves often repeat a sample; they are interpolated from the real samples")
    for mask, text in (
        (diagnosis.stalled & (not keep_steps), "The stream stalls on frames {}, which are filled"),
        (diagnosis.frame_offsets != 0, "Frames {} arrived in the wrong order, and are swapped back"),
        (diagnosis.glitched, "Frames {} disagree with those around them, and are interpolated"),
        (diagnosis.held, "The pose is held on frames {}, and stays held"),
        (diagnosis.cuts, "There is a cut before frame {}; each side is cleaned by itself"),
        (diagnosis.root_steps.any(1) & ~diagnosis.cuts, "The root steps at frame {}; the step is kept"),
        (diagnosis.root_excursions, "The root leaps away and back on frames {}, which are filled"),
        (
            diagnosis.floor_heights.diff(prepend=torch.zeros(1)).abs() > 1e-5,
            "The floor moves on frames {}; that is kept",
        ),
    ):
        if mask.any():
            notes.append(text.format(list_frames(mask)))
    if diagnosis.clock_jitter:
        notes.append(f"Frames were sampled about {1000 * diagnosis.clock_jitter:.1f} ms early or late, and are retimed")
    if hertz := [value for value in diagnosis.buzz_hertz if value]:
        notes.append(
            f"{len(hertz)} of the curves ring at {min(hertz):.1f} to {max(hertz):.1f} Hz; the tones are removed"
        )
    if diagnosis.is_loop:
        notes.append("The take is a closed loop, and stays closed")
    if take.binding.calibration.has_rolled_trunk:
        notes.append("Trunk bones are rolled about their length; those rolls are kept")
    return notes
