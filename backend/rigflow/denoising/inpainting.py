"""Generate the missing parts of a motion: a limb's long gaps by the pose prior, and the rest by the motion prior."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from rigflow.denoising.resampling import compute_stride
from rigflow.denoising.segments import MAX_FILL_SECONDS, clean_motion, measure_gap_lengths
from rigflow.denoising.window_solver import DEFAULT_SETTINGS, solve_windows
from rigflow.errors import RigFlowError
from rigflow.geometry import series
from rigflow.models.context import Context
from rigflow.models.motion_prior import Hints, MotionPrior
from rigflow.models.pose_prior import PosePrior
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.solve.plausibility import complete_poses_by_dflow

_SMOOTHING_SECONDS, _DECAY_SECONDS = 0.08, 0.2
_MAX_LIMB_GAP_SECONDS = 2  # beyond this, the rest of the body predicts a limb better than the ends of its gap do


def inpaint_motion(
    known: Motion, missing: Tensor, fps: float, variation: int, context: Context, steady_feet: bool = True
) -> Motion:
    """Return `known` with its `missing` parts, (frames, PARTS) bool, generated. `steady_feet` runs D-Flow on them."""
    lengths, motion = measure_gap_lengths(missing), known
    if lengths[:, [0, -1]].max() > min(MAX_FILL_SECONDS * fps, len(missing) - 1):
        raise RigFlowError(f"the hips can be regenerated for at most {MAX_FILL_SECONDS} s; give fewer frames")
    is_long = (
        (lengths > min(_MAX_LIMB_GAP_SECONDS * fps, len(missing) - 1)) & ~missing[:, :1] & pad(known.present, (0, 1))
    )
    if is_long.any():
        generated = _generate_limbs(known, is_long[:, :-1], fps, variation, context.scale_progress(0, 0.5))
        motion, context = _match_known(generated, known, is_long, fps), context.scale_progress(0.5, 1)
    free = torch.zeros(len(missing), len(body.SUPPORTS), dtype=torch.bool)
    hints = Hints(_dilate_isolated_keys(missing & ~is_long, fps), free)
    settings = DEFAULT_SETTINGS if steady_feet else replace(DEFAULT_SETTINGS, iterations=0)
    solver = partial(solve_windows, context.load_model(MotionPrior), settings, 1, variation=variation)
    generated = clean_motion(solver, motion, hints, fps, context.device, context.progress).motion
    return _match_known(generated, known, missing, fps)


def _generate_limbs(known: Motion, missing: Tensor, fps: float, variation: int, context: Context) -> Motion:
    """Return a smooth motion whose `missing` joints (frames, joints) are the pose prior's, given the other joints."""
    prior, frames = context.load_model(PosePrior), torch.arange(len(missing))
    stride = max(round(1.5 * _SMOOTHING_SECONDS * fps), 1)
    is_sampled = (frames % stride == 0) | (frames == frames[-1])
    solved = is_sampled & (max_pool1d(missing.any(1)[None].float(), 8 * stride + 1, 1, 4 * stride)[0] > 0)
    noise = torch.randn(prior.usual.shape, generator=torch.Generator().manual_seed(variation)) if variation else None
    rotations = known.rotations.clone()
    rotations[solved] = complete_poses_by_dflow(prior, rotations[solved], missing.any(0), noise, context.progress)
    # Frames are completed independently, which passes on the other joints' noise. Smoothing needs few of them.
    channels, ones = replace(known, rotations=rotations).channels().flatten(1), torch.ones(len(missing))
    smoothed = series.smooth(channels, stride * is_sampled + 1e-9, 0 * ones, (_SMOOTHING_SECONDS * fps) ** 4 * ones)
    return known.with_channels(smoothed.unflatten(1, (-1, 6)))


def _dilate_isolated_keys(missing: Tensor, fps: float) -> Tensor:
    """At a high frame rate, a single known frame must cover a whole frame at the model's rate."""
    radius, padded = compute_stride(fps, len(missing)) - 1, pad(missing, (0, 0, 1, 1), value=True)
    is_isolated = ~missing & padded[:-2] & padded[2:]
    return missing & (series.running_max(is_isolated.float(), radius) == 0)


def _match_known(generated: Motion, known: Motion, missing: Tensor, fps: float) -> Motion:
    """Return `generated` with a smooth correction that makes it equal `known` wherever that is not missing."""
    residuals = torch.where(missing[..., None], 0, generated.compute_tangent(known)).transpose(0, 1)
    decay, ones = torch.full((missing.shape[1], 1), (_DECAY_SECONDS * fps) ** -2), torch.ones(missing.T.shape)
    decay[-1] *= 1e-4  # the root's correction must not decay inside a gap, or the feet would slide
    correction = series.smooth(residuals, torch.where(missing.T, decay, 1e6), ones, 0 * ones)
    return generated.apply_tangent(correction.transpose(0, 1))
