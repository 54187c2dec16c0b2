"""Recording, streaming and export faults: lost or mistimed frames, and quantised values."""

from itertools import pairwise

import numpy as np

from rigflow.motion import body
from rigflow.motion.canonical import PARTS
from rigflow.training.corruption.plan import ALL_PARTS, LIMB_JOINTS, ROOT, Plan


def add_freezes(plan: Plan) -> None:
    """A tracker holds occluded parts and then snaps or eases back, or interpolates linearly across the gap."""
    rng = plan.rng
    sampling = plan.sensor_sampling if rng.random() < 0.35 else plan.stream_sampling
    is_linear, ease_length = rng.random() < 0.15, rng.choice([0, 1, 4], p=[0.6, 0.3, 0.1])
    for span in plan.draw_events(0.6, 5, 40):
        parts, frames = plan.draw_parts(), np.arange(span.start, span.stop)
        if is_linear:
            last = min(span.stop, plan.frame_count - 1)
            sampling.set(span, parts, span.start - 1, last, (frames - span.start + 1) / (last - span.start + 1))
        else:
            recovery = (frames - span.stop + ease_length + rng.random()).clip(0) / max(ease_length, 1)
            sampling.set(span, parts, span.start - 1, frames, recovery)
        plan.outlier[span, parts] = True


def add_stalls(plan: Plan) -> None:
    """The whole stream stalls, and then catches up. Without that jump, a stall would be a held pose."""
    has_soft_end = plan.rng.random() < 0.3
    for event in plan.draw_events(0.3, 2, 30):
        span = slice(event.start, min(event.stop, plan.frame_count - 2))
        frames = np.arange(span.start, span.stop)
        recovery = (frames == span.stop - 1) * plan.rng.random() * has_soft_end
        plan.stream_sampling.set(span, ALL_PARTS, span.start - 1, frames, recovery)
        plan.outlier[span] = True


def add_gaps(plan: Plan) -> None:
    """Frames that are known to be missing: here and there, between sparse keys, of one limb for long, or at the end."""
    rng, kind = plan.rng, plan.rng.random()
    if kind < 0.22:
        keys = np.cumsum(np.ceil(plan.draw_log_normal(9, 0.5) * rng.uniform(0.6, 1.4, plan.frame_count))).astype(int)
        gaps = [(slice(a + 1, b), ALL_PARTS) for a, b in pairwise([0, *keys[keys < plan.frame_count]])]
    elif kind < 0.37:
        length = round(plan.draw_log_uniform(45, 400))
        start = int(rng.integers(8 - length, plan.frame_count - 8))
        gaps = [(slice(max(start, 0), start + length), body.LIMBS[rng.integers(4)])]
    elif kind < 0.47:  # the padding after a take's end
        gaps = [(slice(plan.frame_count - int(rng.integers(1, 17)), plan.frame_count), ALL_PARTS)]
    else:
        gaps = [(span, ALL_PARTS if rng.random() < 0.5 else plan.draw_parts()) for span in plan.draw_events(0.4, 3, 60)]
    for span, parts in gaps:
        source = span.start - 1 if span.start else int(rng.integers(plan.frame_count))
        plan.stream_sampling.set(span, parts, source, 0, np.zeros(1))
        plan.outlier[span, parts] = plan.missing[span, parts] = True


def add_clock_jitter(plan: Plan) -> None:
    """Frames that were sampled early or late."""
    noise = plan.draw_smooth_noise(1, plan.rng.choice([0, 0, 0, 0.6]))[:, 0, 0]
    times = (np.arange(plan.frame_count) + plan.draw_log_uniform(0.05, 0.5) * noise).clip(0, plan.frame_count - 1.001)
    plan.sensor_sampling.set(slice(None), ALL_PARTS, times.astype(int), times.astype(int) + 1, times % 1)


def add_lost_frames(plan: Plan) -> None:
    """Dropped frames, or a slower tracker exported at this rate. The rest are repeats, straight lines or gaps."""
    rng, frames = plan.rng, np.arange(plan.frame_count)
    if is_random := rng.random() < 0.35:
        keys = np.flatnonzero(rng.random(plan.frame_count) > rng.uniform(0.05, 0.45))
    else:
        keys = (frames * rng.choice([2, 2, 3, rng.uniform(1.2, 4.2)]) + rng.integers(3)).astype(int)
    keys = np.unique([0, *keys[keys < plan.frame_count], frames[-1]])
    segment = np.minimum(np.searchsorted(keys, frames, "right") - 1, len(keys) - 2)
    before, after = keys[segment], keys[segment + 1]
    weight = (frames - before) / (after - before)
    is_linear = rng.random() < (0.25 if is_random else 0.6)
    plan.stream_sampling.set(slice(None), ALL_PARTS, before, after, weight if is_linear else np.floor(weight))
    if not is_linear and rng.random() < 0.5:
        plan.missing |= (weight % 1 > 0)[:, None]
        plan.outlier |= plan.missing


def add_quantisation(plan: Plan) -> None:
    """Angles, and at times the root's position, stored with few bits."""
    steps = np.full((PARTS, 1), plan.draw_log_uniform(0.006, 0.08))
    steps[ROOT] *= plan.rng.choice([1e-4, 0.3])
    offsets = plan.rng.uniform(0, 1, (PARTS, 3))
    plan.codecs.append(lambda values: (np.round(values / steps + offsets) - offsets) * steps)


def add_deadband(plan: Plan) -> None:
    """A part is sent only once it has moved by more than a threshold, as networked and filtered streams do."""
    thresholds = np.full((PARTS, 1), plan.draw_log_uniform(0.01, 0.12))
    thresholds[ROOT] *= plan.rng.choice([0, 0.3])

    def apply_deadband(values: np.ndarray) -> np.ndarray:
        for previous, current in pairwise(values):
            np.copyto(current, previous, where=np.abs(current - previous).max(-1, keepdims=True) < thresholds)
        return values

    plan.codecs.append(apply_deadband)


def add_saturation(plan: Plan) -> None:
    """Joint limits that cut the peaks off some curves."""
    joints, fraction = plan.rng.choice(LIMB_JOINTS, plan.rng.integers(2, 9)), plan.rng.uniform(0.03, 0.15)

    def clip_peaks(values: np.ndarray) -> np.ndarray:
        values[:, joints] = values[:, joints].clip(*np.quantile(values[:, joints], [fraction, 1 - fraction], axis=0))
        return values

    plan.codecs.append(clip_peaks)
