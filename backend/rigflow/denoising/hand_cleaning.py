"""Cleaning and filling of one hand's motion, (frames, joints, 3, 3), on the CPU."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from rigflow.denoising.analysis.noise import measure_noise
from rigflow.denoising.hand_repair import complete_hand_poses, splice_span
from rigflow.denoising.pipeline import clean_between_cuts
from rigflow.denoising.segments import clean_segments, measure_gap_lengths
from rigflow.denoising.window_solver import apply_strength
from rigflow.denoising.windows import Cleaned, Segment
from rigflow.geometry import series, so3
from rigflow.models.hand_denoiser import HandEstimate
from rigflow.models.hand_prior import HandPrior
from rigflow.models.motion_prior import Hints
from rigflow.motion import body, hand
from rigflow.motion.canonical import Motion
from rigflow.motion.hand_motion import SLOTS, pack_fingers, pack_mask, unpack_fingers
from rigflow.progress import Progress, ignore_progress

_FAULT_LOGITS = (1.0, 2.5)  # a correction is dropped below the first, and applies in full from the second
_MIN_CORRECTION = 5e-4  # radians; less is the rounding of windows and resampling
_MAX_INTERPOLATED_SECONDS = 1.5
_SLOW_FRAMES = 3  # the std of the blur that isolates slow motion
_SLOW_NOISE_RATIO = 0.7  # 1.2 stds of white noise after that blur, over the median magnitude of the rest
_OUTLIER_LOGIT = -1.0


@torch.no_grad()
def clean_hand(
    prior: HandPrior,
    poses: Tensor,
    missing: Tensor,
    present: Tensor,
    fps: float,
    strength: float = 1.0,
    cuts: Tensor | None = None,
    is_loop: bool = False,
    progress: Progress = ignore_progress,
) -> Tensor:
    """Remove noise, pops and freezes, and fill `missing` (frames, joints). Joints without a fault are unchanged.

    Each range between `cuts` (frames,) is cleaned as if alone, and with `is_loop` the ends meet.
    """
    is_long = present & (measure_gap_lengths(missing) > min(_MAX_INTERPOLATED_SECONDS * fps, len(poses) - 1))
    completed = _complete_gaps(prior, poses, missing, is_long, present, fps) if is_long.any() else poses
    missing = missing & present & ~is_long
    motion = pack_fingers(hand.to_anatomical(completed)[:, 1:], present[1:])
    free = torch.zeros(len(poses), len(body.SUPPORTS), dtype=torch.bool)
    segment = Segment(motion, Hints(pack_mask(missing[:, 1:]), free, noise=measure_noise(motion, fps)))
    clean = partial(clean_segments, partial(_clean_windows, prior, strength), fps=fps, device=poses.device)
    cuts = torch.zeros(len(poses), dtype=torch.bool) if cuts is None else cuts
    cleaned = unpack_fingers(clean_between_cuts(partial(clean, progress=progress), segment, cuts, is_loop, fps).motion)
    cleaned = hand.from_anatomical(torch.cat([poses[:, :1], cleaned], 1))
    return torch.where(((so3.angle(poses, cleaned) > _MIN_CORRECTION) & present)[..., None, None], cleaned, poses)


def fill_hand(prior: HandPrior, poses: Tensor, missing: Tensor, present: Tensor, fps: float) -> Tensor:
    """Return `poses` with new motion where `missing` (frames, joints) is set, and unchanged elsewhere."""
    return torch.where(missing[..., None, None], clean_hand(prior, poses, missing, present, fps), poses)


def _complete_gaps(
    prior: HandPrior, poses: Tensor, missing: Tensor, is_long: Tensor, present: Tensor, fps: float
) -> Tensor:
    """Fill the gaps `is_long`, which exceed the temporal network's range, by completing the known joints' pose."""
    completed, result = complete_hand_poses(prior, poses, missing, present), poses.clone()
    completed = so3.from_rows(series.gaussian_filter(completed[..., :2, :], 0.05 * fps))
    for joint in range(1, hand.COUNT):
        for span in series.find_spans(is_long[:, joint]):
            result[span] = splice_span(result, completed, span, joint)
    return result


def _clean_windows(prior: HandPrior, strength: float, observed: Motion, hints: Hints, progress: Progress) -> Cleaned:
    progress(0, "Cleaning fingers")
    rotvecs, missing = so3.log(unpack_fingers(observed)), hints.missing[..., SLOTS]
    estimate = prior.denoiser(rotvecs, missing, observed.present[:, SLOTS])
    low, high = _FAULT_LOGITS
    weight = ((estimate.fault_logit - low) / (high - low)).clamp(0, 1).maximum(missing)
    weight = max_pool1d(weight.mT, 3, 1, 1).mT
    cleaned = pack_fingers(
        so3.exp(rotvecs.lerp(_restore_slow_flexion(rotvecs, estimate, missing), weight[..., None])),
        observed.present[:, SLOTS],
    )
    outlier_logit = torch.zeros(hints.missing.shape)
    outlier_logit[..., SLOTS] = estimate.outlier_logit.masked_fill(missing, torch.inf)
    cleaned = apply_strength(strength, observed, cleaned, outlier_logit)
    return Cleaned(cleaned, hints.free.float())


def _restore_slow_flexion(observed: Tensor, estimate: HandEstimate, missing: Tensor) -> Tensor:
    """Return the estimate's mean, plus the slow flexion that it removed from inliers beyond what noise explains.

    The network flattens a slow move of a few joints, if its window is too short to show that they move together.
    """
    is_inlier = (estimate.outlier_logit < _OUTLIER_LOGIT) & ~missing
    residual = (observed - estimate.mean)[..., 2] * is_inlier
    slow = series.blur(residual, _SLOW_FRAMES)
    slow = slow + series.blur(residual - slow, _SLOW_FRAMES)  # a second pass restores peaks and the window's ends
    noise = _SLOW_NOISE_RATIO * (residual - slow).abs().median(1, keepdim=True).values
    restored = slow * (1 - noise.square() / (series.blur(slow.square(), 2 * _SLOW_FRAMES) + 1e-12)).clamp(min=0)
    return estimate.mean + pad(restored[..., None], (2, 0))
