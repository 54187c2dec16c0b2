"""Data terms: the distance from captured joints, and the residuals of observed points."""

from collections.abc import Callable

from torch import Tensor

from rigflow.geometry import series
from rigflow.motion.skeleton_template import SkeletonTemplate
from rigflow.solve.dflow import Term, Trial
from rigflow.solve.observations import Observations, compute_robust_loss

_LOW_PASS_FRAMES = 2.0


def make_observation_term(observed: Tensor, noise: Tensor, reliability: Tensor, weight: float) -> Term:
    """Return a robust loss of the joints' distances from `observed` (batch, frames, joints, 3), relative to the root.

    `noise` and `reliability` are (batch, frames, joints). The loss is quadratic up to `noise` metres, then linear.
    The residuals are low-pass filtered: their high frequencies are the noise, which this term would restore.
    """
    scale = reliability[..., None] / noise[..., None]

    def compute_loss(trial: Trial) -> Tensor:
        residuals = trial.motion.positions - observed
        residuals = series.blur(scale * (residuals - residuals[:, :, :1]), _LOW_PASS_FRAMES)
        return weight * ((1 + residuals.square().sum(-1)).sqrt() - 1).sum((1, 2))

    return compute_loss


def make_point_observation_term(
    observations: Observations,
    template: SkeletonTemplate,
    point_offsets: Tensor,
    transform: Callable[[Tensor, Trial], Tensor],
    weight: float,
) -> Term:
    """`transform` maps the trial's points to the coordinates of `observations`. All must be on the flow's device."""

    def compute_loss(trial: Trial) -> Tensor:
        points = transform(template.compute_points(trial.motion.world(), point_offsets), trial)
        return weight * compute_robust_loss(observations.compute_residuals(points)).flatten(1).sum(1)

    return compute_loss
