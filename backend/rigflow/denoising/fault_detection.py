"""Fault detection from the corrections that cleaning made to a take."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from rigflow.denoising.analysis.defects import find_frame_defects
from rigflow.denoising.analysis.noise import measure_noise
from rigflow.geometry import series, so3
from rigflow.mapping.take import Take
from rigflow.motion import body
from rigflow.motion.canonical import Motion

_OUTLIER_DEGREES, _FLIP_DEGREES = 7, 80
# Good optical capture has small, brief blips. They are repaired, but too slight to see, and so are not listed.
_VISIBLE_DEGREES, _VISIBLE_DEGREE_SECONDS, _TOE_WEIGHT = 20, 0.5, 0.35
_SEVERE_NOISE_DEGREES = 3  # it hides smaller faults
_MAX_POP_SECONDS = 0.6
_DRIFT_MM, _JUMP_MM = 20, 40
_NOISE_MARGIN = 3  # an outlier's correction exceeds this multiple of the bone's median correction


@dataclass(frozen=True)
class Fault:
    bone: str
    kind: str  # gap, pop, flip, hold or contortion; of the root's position, gap, jump or drift; see find_all_faults
    start: int
    stop: int  # excluded
    size: float  # the largest correction, in `unit`
    unit: str  # "degrees", or "mm" on a body of ordinary size, or "frames"


def find_faults(take: Take, cleaned: Motion) -> list[Fault]:
    """Return the faults in order of start frame. Noise affects a whole take, and is not listed."""
    from scipy.ndimage import uniform_filter1d

    fps, names, faults = take.gap_filled_clip.fps, take.binding.bone_map, []

    def add_fault(joint: int, kind: str, span: slice, magnitudes: np.ndarray, unit: str) -> None:
        size = round(float(magnitudes[span].max()), 1)
        faults.append(
            Fault(
                names[body.NAMES[joint]],
                kind,
                take.calibration_frame_count + span.start,
                take.calibration_frame_count + span.stop,
                size,
                unit,
            )
        )

    missing, corrections = take.missing.numpy(), so3.angle(take.motion.rotations, cleaned.rotations).rad2deg().numpy()
    for joint in np.flatnonzero(cleaned.present).tolist():
        magnitudes, before, after = corrections[:, joint], take.motion.rotations[:, joint], cleaned.rotations[:, joint]
        for span in _find_fault_spans(missing[:, joint], fps):
            add_fault(joint, "gap", span, magnitudes, "degrees")
        is_outlier = (magnitudes > _OUTLIER_DEGREES + _NOISE_MARGIN * np.median(magnitudes)) & ~missing[:, joint]
        rolls, large = np.zeros_like(magnitudes), np.flatnonzero(magnitudes > _FLIP_DEGREES).tolist()
        rolls[large] = (so3.log(before[large].mT @ after[large]) @ body.LIMB_AXES[joint]).abs().rad2deg()
        rows = before.flatten(1).numpy(), after.flatten(1).numpy()
        for span in _find_fault_spans(is_outlier, fps):
            weighted = magnitudes[span] * (_TOE_WEIGHT if joint in body.TOES else 1)
            is_sustained = weighted.max() > _OUTLIER_DEGREES and weighted.sum() > _VISIBLE_DEGREE_SECONDS * fps
            if not (is_sustained or weighted.max() > _VISIBLE_DEGREES):
                continue
            if rolls[span].max() > _FLIP_DEGREES:
                add_fault(joint, "flip", span, magnitudes, "degrees")
            elif hold := _find_hold(*rows, span, magnitudes[span].max(), fps):
                add_fault(joint, "hold", hold, magnitudes, "degrees")
            else:
                is_brief = span.stop - span.start < _MAX_POP_SECONDS * fps
                add_fault(joint, "pop" if is_brief else "contortion", span, magnitudes, "degrees")

    translation = 1000 * (cleaned.root - take.motion.root).numpy() * ~missing[:, -1:]
    slow = uniform_filter1d(translation, 2 * round(0.15 * fps) + 1, axis=0)
    magnitudes, fast = np.linalg.norm(translation, axis=1), np.linalg.norm(translation - slow, axis=1)
    jumps = (fast > _JUMP_MM + _NOISE_MARGIN * np.median(fast)) & (magnitudes > _JUMP_MM)
    for kind, mask in (("gap", missing[:, -1]), ("jump", jumps), ("drift", np.linalg.norm(slow, axis=1) > _DRIFT_MM)):
        for span in _find_fault_spans(mask, fps):
            if kind != "drift" or not jumps[span].any():
                add_fault(0, kind, span, magnitudes, "mm")
    return sorted(faults, key=lambda fault: fault.start)


def find_all_faults(take: Take, cleaned: Motion) -> list[Fault]:
    """Return `find_faults`, and those that no local correction reveals: "noise", "dead", "repeat" and "skip"."""
    fps, first_frame, faults = take.gap_filled_clip.fps, take.calibration_frame_count, find_faults(take, cleaned)
    bones, defects = (
        [take.binding.bone_map[name] for name in body.NAMES],
        find_frame_defects(take.motion, take.motion.positions, take.missing, fps),
    )
    holds = [fault for fault in faults if fault.kind == "hold"]

    def add_fault(joint: int, kind: str, span: slice, size: float, unit: str) -> None:
        faults.append(
            Fault(bones[joint], kind, first_frame + span.start, first_frame + span.stop, round(size, 1), unit)
        )

    noise = measure_noise(take.motion, fps).rad2deg()
    for joint in np.flatnonzero(cleaned.present).tolist():
        for span in series.find_spans(noise[:, joint] > _SEVERE_NOISE_DEGREES, max_gap=round(2 * fps)):
            if span.stop - span.start >= min(2 * fps, len(noise)):
                add_fault(joint, "noise", span, float(noise[span, joint].mean()), "degrees")
    for limb, is_dead in zip(body.LIMBS, defects.dead.T, strict=True):
        is_listed = torch.zeros_like(is_dead)
        for fault in holds:
            is_listed[fault.start - first_frame : fault.stop - first_frame] |= fault.bone in (bones[j] for j in limb)
        for span in series.find_spans(is_dead):
            if not is_listed[span].any():
                add_fault(limb[0], "dead", span, float(span.stop - span.start), "frames")
    for kind, counts in (("repeat", defects.repeated), ("skip", defects.skipped)):
        for span in series.find_spans(counts > 0, max_gap=round(fps)):
            add_fault(0, kind, span, float(counts[span].sum()), "frames")
    return sorted(faults, key=lambda fault: fault.start)


def _find_hold(before: np.ndarray, after: np.ndarray, span: slice, degrees: float, fps: float) -> slice | None:
    """Return the frames on which a bone froze instead of moving, or None. Rotations are flattened, (frames, 9)."""

    def measure_max_degrees(rows: np.ndarray, other: np.ndarray) -> float:
        return math.degrees(2 * math.asin(min(np.square(rows - other).sum(-1).max() / 8, 1) ** 0.5))

    start, last = span.start, span.stop - 1
    # A hold starts at the correct pose, and so before the correction is large.
    while start and np.abs(before[start - 1] - before[last]).max() < 1e-4:
        start -= 1
    if (
        last - start > 0.1 * fps
        and (start == 0 or measure_max_degrees(before[start - 1], before[start]) < 0.5 * degrees)
        and measure_max_degrees(before[start : span.stop], before[last])
        < 0.4 * measure_max_degrees(after[start : span.stop], after[last])
    ):
        return slice(start + (start < span.start), span.stop)
    return None


def _find_fault_spans(mask: np.ndarray, fps: float) -> list[slice]:
    """Return the spans in which `mask` is set, merged across gaps of up to 0.1 s."""
    return series.find_spans(torch.from_numpy(mask), max_gap=max(round(0.1 * fps), 1))
