"""The wrists and fingers of a fitted body, from the points of its hands, by the body's own Gauss-Newton fit."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rigflow.denoising.resampling import compute_stride
from rigflow.geometry import kinematics, series, so3
from rigflow.motion import body, hand
from rigflow.motion.body_shape import make_mean_shape
from rigflow.motion.hand_limits import clamp_poses
from rigflow.motion.points import Points
from rigflow.motion.standard_skeleton import Fingers
from rigflow.progress import Progress, scale_progress
from rigflow.reconstruction.fit_schedule import iterate_fit
from rigflow.reconstruction.hand_observations import HandObservations, observe_hand
from rigflow.reconstruction.hand_statistics import make_candidate_poses, make_hand_gaussian
from rigflow.reconstruction.resampling import upsample_fit
from rigflow.solve.marginal_prior import MarginalPrior
from rigflow.solve.skeleton_fit import Fit, Fitter

_TEMPLATE = replace(
    hand.HAND, offsets=hand.OFFSETS.index_fill(0, torch.tensor(0), 1)
)  # above the floor: it has no feet
_MIN_SEEN_FRACTION = 0.1  # of the frames, below which a hand is a false detection
_CANDIDATE_STD, _CANDIDATE_SECONDS, _CANDIDATE_BATCH = 0.02, 0.15, 64  # metres from a point to the nearest candidate's
_FADE_SECONDS = 0.2  # to the body's own wrist, in a gap
_FRAME_SCALES, _TAKE_SCALES = (6, 3), (2, 1, 1)


def fit_hands(
    fit: Fit, observed_fit: Fit, hands: Sequence[Points], fps: float | None, progress: Progress
) -> tuple[Fit, Fingers | None]:
    """Return `fit` with the wrists of `hands`, and their fingers, or None if neither hand is seen.

    `observed_fit` is `fit` in the coordinates of `hands`. Without `fps`, each frame is an independent pose.
    """
    count, fitted = len(fit.root), {}
    rotations, stride = fit.rotations.clone(), compute_stride(fps, count) if fps else 1
    for side, points in enumerate(hands):
        observations = observe_hand(observed_fit, side, points, bool(fps))
        if (is_seen := observations.weight.any(1)).float().mean() < _MIN_SEEN_FRACTION:
            continue
        centres = (torch.arange(0, count, stride) + stride // 2).clamp(max=count - 1)
        part = _fit_hand(
            observations[centres], fps and fps / stride, scale_progress(progress, side / 2, side / 2 + 0.5)
        )
        fitted[side], wrist = upsample_fit(part, count, stride), body.ARMS[side][2]
        weight = is_seen.float()
        if fps:
            weight = (3 * series.gaussian_filter(weight, _FADE_SECONDS * fps)).clamp(max=1)
        measured = hand.mirror_to_side(fitted[side].rotations[:, 0], side)
        rotations[:, wrist] = so3.slerp(rotations[:, wrist], measured, weight[:, None])
    if not fitted:
        return fit, None
    relaxed = so3.exp(make_hand_gaussian().usual).expand(count, -1, -1, -1)
    poses = [clamp_poses(fitted[side].rotations) if side in fitted else relaxed for side in (0, 1)]
    offsets = [fitted.get(side, next(iter(fitted.values()))).shape.offsets for side in (0, 1)]
    return replace(fit, rotations=rotations), Fingers(torch.stack(poses, 1), torch.stack(offsets))


def _fit_hand(observations: HandObservations, fps: float | None, progress: Progress) -> Fit:
    rotations = _select_candidates(observations, fps)
    fit = Fit(_TEMPLATE, make_mean_shape(_TEMPLATE), rotations, torch.zeros(len(rotations), 3))
    fitter = Fitter(MarginalPrior(make_hand_gaussian(), _TEMPLATE), observations)
    return iterate_fit(fit, (fitter, fitter), observations.weight > 0, fps, (_FRAME_SCALES, _TAKE_SCALES), progress)


def _select_candidates(observations: HandObservations, fps: float | None) -> Tensor:
    """Return each frame's best pose of a coarse grid. One view of a palm fits two rotations, so neighbours vote."""
    poses, prior_costs = make_candidate_poses()
    points = hand.HAND.compute_points(kinematics.forward(poses, hand.OFFSETS, hand.PARENTS)).flatten(0, 1)
    weight = (observations.weight > 0) / _CANDIDATE_STD
    curls, costs = [], []
    for frames in torch.arange(len(weight)).split(_CANDIDATE_BATCH):
        residuals = replace(observations[frames], weight=weight[frames]).compute_residuals(points[:, None])
        best = residuals.square_().sum(3).log1p_().sum(2).T.unflatten(1, poses.shape[:2]).min(2)
        curls.append(best.indices)
        costs.append(best.values)
    total = series.gaussian_filter(torch.cat(costs), _CANDIDATE_SECONDS * fps) if fps else torch.cat(costs)
    wrists = (total + prior_costs).argmin(1)
    return poses[wrists, torch.cat(curls).gather(1, wrists[:, None])[:, 0]]
