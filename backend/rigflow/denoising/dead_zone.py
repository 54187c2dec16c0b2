"""A dead zone on the prior's corrections, set per part over the whole take, so that clean joints keep their keys."""

import torch
from torch import Tensor

from rigflow.geometry import series
from rigflow.motion import body

_CORE = [0, *(joint for limb in body.LIMBS for joint in limb[:2])]  # which every tracker drives
_METRES_PER_RADIAN = 0.3  # puts the root's corrections on the scale of the joints'
_DEAD_ZONE = 0.012  # radians; on a clean part, a correction counts in full from twice this
_NOISY_TAKE = 0.003  # measured noise, from which there is no dead zone
# Median corrections, from twice which there is no dead zone.
_NOISY_PART, _NOISY_CORE, _NOISY_ROOT = 0.006, 0.0007, 0.0012
_OUTLIER_CORRECTION, _OUTLIER_NOISE_RATIO = 0.012, 2  # from twice this, a correction is a repair and applies in full
_DRIFT = 0.008  # the median of the root's corrections, from twice which it is drifting
_FAINT_NOISE = 0.008  # fast corrections, from twice which the slow ones apply too
_FAST_SECONDS, _SLOW_SECONDS, _REPAIR_SECONDS, _BLOCK_SECONDS = 0.1, 0.09, 0.3, 3
_MIN_DRIFT_SECONDS, _MAX_ROOT_NOISE, _MAX_ROOT_JERK = 0.75, 0.001, 0.05  # the last two in metres


def is_short_clean_root(root: Tensor, missing: Tensor, noise: Tensor, fps: float) -> bool:
    """Return whether the root has no noise, jump or gap, in a take too short to drift. Its sliding is then intended."""
    is_short = len(root) < _MIN_DRIFT_SECONDS * fps and not missing[:, -1].any()
    return is_short and bool(
        (noise[:, -1] < _MAX_ROOT_NOISE).all() & (root.diff(n=3, dim=0).abs() < _MAX_ROOT_JERK).all()
    )


def limit_corrections(corrections: Tensor, missing: Tensor, noise: Tensor, fps: float) -> Tensor:
    """Return `corrections`, shape (frames, PARTS, 3), without those that are more likely the prior's own error.

    On a part that the prior rarely corrects, small corrections are dropped. A part that it corrects on most frames is
    noisy, and keeps them all. Faint noise does not justify a change of pose, so its slow corrections are dropped.
    """
    frame_count, block_length = len(corrections), round(_BLOCK_SECONDS * fps)
    squared = corrections.square().sum(-1)
    squared[:, -1] /= _METRES_PER_RADIAN**2
    magnitudes = series.gaussian_filter(squared, _FAST_SECONDS * fps).sqrt()

    slow = series.gaussian_filter(corrections, _SLOW_SECONDS * fps)
    fast_level = series.block_median((corrections - slow).norm(dim=-1), block_length, frame_count)
    level = fast_level.maximum(fast_level.quantile(0.7, 1, keepdim=True))
    radius, outlier_score = (
        round(_REPAIR_SECONDS * fps),
        magnitudes / (_OUTLIER_CORRECTION + _OUTLIER_NOISE_RATIO * level) - 1,
    )
    is_repair = series.running_max(outlier_score.clamp(0, 1).maximum(missing), radius)
    slow_weight = (
        (level / _FAINT_NOISE - 1)
        .clamp(0, 1)
        .lerp(torch.ones(()), series.gaussian_filter(is_repair, _FAST_SECONDS * fps))
    )
    root_magnitude = series.block_median(magnitudes[:, -1:], block_length, frame_count)[:, 0]
    slow_weight[:, -1] = slow_weight[:, -1].maximum(
        (root_magnitude / _DRIFT - 1).clamp(0, 1)
    )  # a root drifts with no noise at all

    # A good optical take has a trace of noise on some joints. A tracker's is on nearly all, and all are then cleaned.
    core_noise = noise[:, _CORE].quantile(0.15, 1, keepdim=True)
    is_noisy = ((noise > 0.5 * core_noise) * (2 * core_noise / _NOISY_TAKE - 1)).maximum(fast_level / _NOISY_PART - 1)
    # A tracker's own filter hides its noise from that measurement, but not from the prior.
    is_noisy = is_noisy.maximum(fast_level[:, _CORE].amin(1, keepdim=True) / _NOISY_CORE - 1)
    is_noisy[:, -1] = root_magnitude / _NOISY_ROOT - 1
    weight = (magnitudes / _DEAD_ZONE - 1).maximum(is_noisy).clamp(0, 1).maximum(missing)
    return weight[..., None] * (corrections - (1 - slow_weight)[..., None] * slow)
