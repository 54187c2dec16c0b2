"""The in-betweener's training batches and losses."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from rigflow.geometry import kinematics, series, so3
from rigflow.geometry.constants import get_constant, select_indices
from rigflow.models import gap_encoding
from rigflow.models.gap_encoding import FOOT_POINTS, POINTS, GapEncoding
from rigflow.models.inbetweener import Inbetweener, make_source
from rigflow.motion import body
from rigflow.motion.canonical import PARTS, Motion
from rigflow.training.library import Library
from rigflow.training.motion_objective import vary_windows
from rigflow.training.random_tensors import draw_normal, to_float_tensor

_SAMPLE_COUNTS, _SAMPLE_COUNT_PROBABILITIES = (16, 32, 48, 64), (0.12, 0.33, 0.35, 0.2)
_FRAMES_PER_SAMPLE = 3.5  # at 30 fps, as `Library.choose_runs` counts them
_ESTIMATE_FRACTION = 0.6  # of the windows, which are trained at the flow's time 0
_PLANTED_SPEED = 0.2  # metres per second
_ANCESTORS = tuple(kinematics.build_descendant_matrix(body.PARENTS)[:, 1:].flatten().tolist())


def draw_gap_batch(library: Library, sample_count: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
    """Return the arguments of `compute_gap_losses`."""
    length = int(rng.choice(_SAMPLE_COUNTS, p=_SAMPLE_COUNT_PROBABILITIES))
    length = min(length, max(int(library.max_window_length / _FRAMES_PER_SAMPLE), 8))
    windows, times, masks = [], [], []
    for index in library.choose_runs(max(sample_count // length, 1), round(_FRAMES_PER_SAMPLE * length), rng):
        run = library.runs[index]
        frames, known, fps = _draw_samples(len(run.motion.root), run.fps, length, rng)
        windows.append(run.motion[torch.from_numpy(frames)])
        times.append((frames - frames[0]) / fps)
        masks.append(known)
    clean = vary_windows(Motion.stack(windows), rng)
    jitter = to_float_tensor(rng.uniform(0, 0.03, len(windows)) * (rng.random(len(windows)) < 0.06))
    noise = jitter[:, None, None, None] * draw_normal(rng, len(windows), length, PARTS, 3)
    noise[:, :, -1] *= 0.2
    encoding = gap_encoding.encode_gaps(
        clean.apply_tangent(noise), to_float_tensor(np.stack(times)), torch.from_numpy(np.stack(masks))
    )
    world, positions = clean.world()
    return gap_encoding.encode_states(world, positions), positions, clean.offsets, *vars(encoding).values()


def _draw_samples(
    frame_count: int, fps: float, length: int, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.bool_], float]:
    """Return `length` frames of a run, which of them are known, and the frame rate after a random change of pace."""
    fps *= np.exp(rng.uniform(-0.15, 0.15))
    while True:
        known = _draw_known_mask(min(frame_count, round(length * fps / 8)), fps, rng)
        if len(frames := gap_encoding.select_sample_frames(known, fps)[:length]) == length:
            known[frames[-1]] = True
            return frames + rng.integers(frame_count - frames[-1]), known[frames], fps
        fps *= 0.9  # the run is too short, so play it more slowly


def _draw_known_mask(frame_count: int, fps: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Return (frames,) bool: gaps in dense motion, single keys, or a mixture."""
    known, frame = np.zeros(frame_count, bool), 0
    key_probability = rng.choice([0, 1, 0.5], p=[0.55, 0.37, 0.08])
    gap_seconds = np.exp(rng.uniform(np.log(0.3 if key_probability else 0.6), np.log(3)))
    while frame < frame_count:
        span = 1 if rng.random() < key_probability else round(rng.uniform(0.1, 1.4) * fps)
        known[frame : frame + span] = True
        frame += span + max(round(gap_seconds * np.exp(rng.normal(0, 0.3)) * fps), 1)
    known[[0, -1]] = True
    return known


def compute_gap_losses(
    model: Inbetweener, states: Tensor, positions: Tensor, offsets: Tensor, *encoding: Tensor
) -> dict[str, Tensor]:
    """Return the named losses. Distances are not squared, so an estimate is a median, which keeps feet planted."""
    gaps, point_count = GapEncoding(*encoding), len(POINTS)
    t = torch.rand(len(states), device=states.device) * 0.9
    t = t * (torch.arange(len(t), device=t.device) >= _ESTIMATE_FRACTION * len(t))
    data = gaps.to_residuals(states[:, :, :point_count])
    residuals, logits = model(
        gaps, make_source(gaps.times, torch.randn_like(data)).lerp(data, t[:, None, None, None]), t
    )
    predicted = gaps.to_states(residuals)

    parents = select_indices(gap_encoding.decode_rotations(predicted), body.PARENTS[1:], 2)
    bones = (parents * offsets[:, None, 1:, None]).sum(-1)
    joints = predicted[:, :, :1] + (bones.mT @ get_constant(_ANCESTORS, bones).view(body.COUNT, -1).T).mT
    error, intervals = predicted - states, series.compute_differences(gaps.times)[..., None]
    feet = series.compute_differences(states[:, :, FOOT_POINTS])
    planted = (so3.length(feet) < _PLANTED_SPEED * intervals).float()
    distances, step_errors = so3.length(error), so3.length(series.compute_differences(error))

    in_gap = (gaps.scale > 0)[..., 0].float()
    weights = in_gap / (gaps.scale[..., 0] + 0.08) / in_gap.mean().clamp(min=0.01)
    joint_errors = so3.length(joints - positions)
    losses = {
        "joints": (weights * joint_errors).mean(),
        "points": 0.5 * (weights * distances[:, :, :point_count]).mean(),
        "axes": 0.7 * (weights * distances[:, :, point_count:]).mean(),
        "velocity": (weights * step_errors).mean() + 0.5 * (weights * step_errors[:, :, FOOT_POINTS]).mean(),
        "contact": 0.15 * binary_cross_entropy_with_logits(logits, planted),
    }
    is_estimate = in_gap * (t == 0)[:, None, None]
    millimetres = 1000 * (is_estimate * joint_errors).mean() / is_estimate.mean().clamp(min=1e-6)
    return {"loss": torch.stack(list(losses.values())).sum(), "mm": millimetres, **losses}
