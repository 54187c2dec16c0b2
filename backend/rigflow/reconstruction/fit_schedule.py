"""The schedule of the Gauss-Newton fit: an initial pose, the body shape, and then the whole take."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.models.gaussian import Gaussian
from rigflow.motion.body_shape import BodyShape
from rigflow.motion.skeleton_template import SkeletonTemplate
from rigflow.progress import Progress, scale_progress
from rigflow.solve.initial_pose import aim_bones
from rigflow.solve.marginal_prior import MarginalPrior
from rigflow.solve.observations import Observations
from rigflow.solve.skeleton_fit import Fit, Fitter

_LONG_GAP_SECONDS = 1
_SHAPE_FRAMES = 48  # from which the body shape is estimated
_SHAPE_SCALES, _FRAME_SCALES, _STILL_SCALES = (10.0, 5, 2, 1, 1), (4,), (2, 2, 1, 1)  # of the robust loss


def fit_skeleton(
    template: SkeletonTemplate,
    gaussian: Gaussian,
    shape: BodyShape,
    initial: tuple[Tensor, Tensor],
    observations: tuple[Observations, Observations],
    fps: float | None,
    take_scales: Sequence[float],
    progress: Progress,
    root: tuple[Tensor, Tensor] | None = None,
) -> Fit:
    """Without `fps`, each frame is an independent pose.

    `initial` is the points without gaps, and their valid mask (frames, points). The first `observations` are
    smoothed, for fitting single frames, and the second as measured. `root` is the root's known rotation and position.
    `take_scales` has the scale of the robust loss for each iteration that couples the frames.
    """
    points, is_observed = initial
    fit = Fit(template, shape, *aim_bones(template, so3.exp(gaussian.usual), shape.offsets, points, is_observed.any(0)))
    if root:
        fit = replace(fit, rotations=torch.cat([root[0][:, None], fit.rotations[:, 1:]], 1), root=root[1])
    prior = MarginalPrior(gaussian, template)
    smoothed, measured = (Fitter(prior, each, is_root_fixed=bool(root)) for each in observations)
    fit = iterate_fit(fit, (smoothed, measured), is_observed, fps, (_FRAME_SCALES, take_scales), progress)
    return _interpolate_long_gaps(fit, ~is_observed.any(1), fps) if fps else fit


def iterate_fit(
    fit: Fit,
    fitters: tuple[Fitter, Fitter],
    is_observed: Tensor,
    fps: float | None,
    loss_scales: tuple[Sequence[float], Sequence[float]],
    progress: Progress,
) -> Fit:
    """Improve `fit`. The first of `fitters` and `loss_scales` are for single frames, and the second for the take."""
    smoothed, measured = fitters
    well_observed = (is_observed.sum(1) >= 0.7 * is_observed.sum(1).max()).nonzero()[:, 0]
    frames = well_observed[torch.linspace(0, len(well_observed) - 1, min(len(well_observed), _SHAPE_FRAMES)).long()]
    subset, weight = fit[frames], min(smoothed.observations.effective_frame_count / len(frames), 1)
    for loss_scale in _SHAPE_SCALES if len(fit.shape.coefficients) else ():
        progress(0, "Measuring the body")
        subset = smoothed.step_shape(subset, frames, weight, loss_scale)
    fit = replace(fit, shape=subset.shape)

    schedule = (*loss_scales[0], *(loss_scales[1] if fps else _STILL_SCALES))
    for index, loss_scale in enumerate(schedule):
        step_progress = scale_progress(progress, index / len(schedule), (index + 1) / len(schedule))
        if fps and index >= len(loss_scales[0]):
            fit = measured.step_take(fit, fps, loss_scale, step_progress)
        else:
            fit = smoothed.step_frames(fit, loss_scale, step_progress)
    return replace(fit, rotations=measured.prior.predict_unobserved(fit.rotations))


def _interpolate_long_gaps(fit: Fit, empty: Tensor, fps: float) -> Fit:
    """Nothing is known far inside a long gap, so the body eases from how it left to how it comes back."""
    rotations, root = fit.rotations.clone(), fit.root.clone()
    for span in series.find_spans(empty):
        if (length := span.stop - span.start) > _LONG_GAP_SECONDS * fps:
            ends = [frame for frame in (span.start - 1, span.stop) if 0 <= frame < len(empty)]
            fraction = (torch.linspace(0, torch.pi / 2, length + 2)[1:-1].sin() ** 2)[:, None]
            rotations[span] = so3.slerp(rotations[ends[0]], rotations[ends[-1]], fraction[..., None])
            root[span] = root[ends[0]].lerp(root[ends[-1]], fraction)
    return replace(fit, rotations=rotations, root=root)
