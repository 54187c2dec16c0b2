"""The fingers of a filled take."""

import numpy as np
import torch
from torch import Tensor

from rigflow.denoising.hand_cleaning import fill_hand
from rigflow.editing.inbetweens.timeline import Timeline
from rigflow.geometry import series, so3
from rigflow.mapping.binding import Binding
from rigflow.mapping.hand_conversion import find_missing_joints, from_hand, to_hand
from rigflow.models.context import Context
from rigflow.models.hand_prior import HandPrior
from rigflow.motion.clip import Clip

_HOLD_RADIANS = 0.005


def fill_fingers(clip: Clip, binding: Binding, missing_rotations: np.ndarray, context: Context) -> Clip:
    """Return `clip`, which has no NaN, with new fingers where `missing_rotations` (frames, bones) is true.

    A joint that has the same rotation on both sides of a gap holds it, as in a grip.
    """
    for hand in binding.hands:
        poses, missing = to_hand(clip, hand), find_missing_joints(hand, missing_rotations)
        is_known = ~missing[:, hand.present & (torch.arange(len(hand.present)) > 0)].all(1)
        if (is_blocked := _find_blocked_frames(is_known, clip.fps)).any():
            poses[is_blocked], missing[is_blocked] = _interpolate_poses(poses, is_known, is_blocked), False
            clip = from_hand(clip, hand, poses)
        before, after = (
            poses.take_along_dim(keys.T[..., None, None].clamp(0, len(poses) - 1), 0)
            for keys in series.find_known_neighbours(~missing.T)
        )
        missing &= (so3.angle(before, after) > _HOLD_RADIANS) | missing.all(0)
        if missing.any():
            prior = context.load_model(HandPrior, torch.device("cpu"))
            clip = from_hand(clip, hand, fill_hand(prior, poses, missing, hand.present, clip.fps), missing.any(0))
    return clip


def _find_blocked_frames(is_known: Tensor, fps: float) -> Tensor:
    """Return (frames,) bool: the gaps between two known frames of which at least one is a single pose."""
    timeline = Timeline.from_known(is_known, fps)
    return timeline.expand_to_gaps(timeline.is_isolated) & is_known[timeline.keys[0]] & is_known[timeline.keys[1]]


def _interpolate_poses(poses: Tensor, is_known: Tensor, mask: Tensor) -> Tensor:
    """Return the poses on `mask`, on monotone cubics. Between single poses they are more accurate than the prior."""
    from scipy.interpolate import PchipInterpolator

    curves = PchipInterpolator(np.flatnonzero(is_known), so3.log(poses[is_known]).numpy())
    return so3.exp(torch.from_numpy(curves(np.flatnonzero(mask))).float())
