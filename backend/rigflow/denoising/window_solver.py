"""Cleaning a batch of windows of canonical motion, by D-Flow through the motion prior."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from rigflow.denoising.analysis.repeats import EQUALITY_TOLERANCE
from rigflow.denoising.burst_filter import filter_bursts
from rigflow.denoising.windows import Cleaned
from rigflow.flows.flow import Euler
from rigflow.geometry import kinematics, series, so3
from rigflow.geometry.constants import get_constant
from rigflow.models.motion_prior import Hints, MotionPrior
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.progress import Progress
from rigflow.solve.dflow import Settings, Term
from rigflow.solve.linearisation import Linearisation, solve_linearised
from rigflow.solve.optimisers import LBFGS
from rigflow.solve.terms.observations import make_observation_term
from rigflow.solve.terms.position import (
    estimate_floor_heights,
    make_contact_term,
    make_floor_term,
    make_smoothness_term,
)
from rigflow.solve.terms.source import compute_source_loss

DEFAULT_SETTINGS = Settings(
    Euler(1), partial(LBFGS, 0.1, partial(series.blur, frames=2)), 8, tolerance=0.012, use_cuda_graph=True
)
CLEANING_SETTINGS = replace(DEFAULT_SETTINGS, iterations=5, tolerance=0)  # more only steady the feet a little further
_TEMPERATURE, _SOURCE_BLUR_FRAMES = 1.1, 7
_OBSERVATION_WEIGHT, _MIN_NOISE_METRES, _LEVER_METRES = 1.5, 0.002, 0.5
_CORRECTION_STD_FRACTION = 0.7
_MAX_JERK_METRES, _JERK_NOISE_RATIO, _JERK_RADIUS = 0.03, 20, 30
_ANCESTORS = tuple(map(tuple, kinematics.build_descendant_matrix(body.PARENTS).T.tolist()))
_EASE_FRAMES = 5  # frames on each side
_CONTACT_WEIGHT, _FLOOR_WEIGHT = 3.0, 1.0
_CONTACT_STD, _ACCELERATION_STD = 0.002, 0.00707  # metres per frame, and per frame squared


def solve_windows(
    prior: MotionPrior,
    settings: Settings,
    strength: float,
    observed: Motion,
    hints: Hints,
    progress: Progress,
    variation: int = 0,
    extra_terms: Sequence[Term] = (),
    symmetric: bool = False,
) -> Cleaned:
    """With a `variation`, gaps are filled with a random sample of the flow, and not its mean.

    `symmetric` also evaluates the prior on the mirror image, which takes half as long again and is about 2% better.
    """
    estimator = prior.estimate_symmetrically if symmetric else prior.estimate
    estimate = estimator(observed, hints.missing, hints.free)
    observations = []
    if hints.noise is not None:
        # The measured noise is white. Where the prior expects more error than that, the rest is slow.
        noise = hints.noise.maximum(2 * so3.length(estimate.std).median(1, keepdim=True).values)
        is_frozen = _find_frozen_parts(observed, estimate.outlier_logit)
        observations.append(_make_capture_term(observed.positions, noise, hints.missing | is_frozen))
        mean = filter_bursts(
            observed, estimate.mean, correction := observed.compute_tangent(estimate.mean), hints.missing
        )
        # On a fault that it never saw, the prior is overconfident in a large correction, and no term could undo it.
        std = estimate.std.maximum(_CORRECTION_STD_FRACTION * series.blur(correction, 3).abs())
        estimate = replace(
            estimate, mean=mean, world=estimate.world if mean is estimate.mean else mean.world(), std=std
        )
    flow = prior.tangent_flow(estimate).straighten()
    base = Linearisation(estimate.mean, estimate.world, flow.mean)
    if variation:
        flow = replace(flow, mean=_sample_smooth_source(flow.std, hints.missing, variation))
        sample = settings.ode.integrate(flow, flow.mean)[-1]
        motion = base.evaluate(sample).to_motion()
        base = Linearisation(motion, motion.world(), sample)
    terms: list[Term] = [
        compute_source_loss,
        make_contact_term(_CONTACT_WEIGHT * estimate.contact.sigmoid().square(), _CONTACT_STD),
        make_floor_term(estimate_floor_heights(estimate.world[1], estimate.contact > 1), _FLOOR_WEIGHT, _CONTACT_STD),
        make_smoothness_term(base.world[1], _ACCELERATION_STD),
        *observations,
        *extra_terms,
    ]
    solved = solve_linearised(flow, base, terms, settings, progress)
    cleaned = _ease_half_rotations(observed, solved.without_absent_joints())
    cleaned = apply_strength(strength, observed, cleaned, estimate.outlier_logit)
    return Cleaned(cleaned, estimate.contact.sigmoid())


def _find_frozen_parts(observed: Motion, outlier_logit: Tensor) -> Tensor:
    """Return (batch, frames, PARTS) bool: outliers that repeat exactly. Their paths are smooth, and yet wrong."""
    return (series.compute_differences(observed.channels()).abs().amax(-1) < EQUALITY_TOLERANCE) & (outlier_logit > 0)


def _make_capture_term(positions: Tensor, noise: Tensor, missing: Tensor) -> Term:
    """Return a term on the joints whose paths have no jump or gap nearby, whatever their ancestors' rotations did."""
    ancestors = get_constant(_ANCESTORS, noise)
    noise = _LEVER_METRES * (noise[..., :-1].square() @ ancestors).sqrt() + _MIN_NOISE_METRES
    jerk = pad(so3.length(positions.diff(n=3, dim=1)), (0, 0, 2, 1))
    is_suspect = (jerk > _MAX_JERK_METRES + _JERK_NOISE_RATIO * noise) + missing[..., :-1].float() @ ancestors
    is_reliable = max_pool1d(is_suspect.mT, 2 * _JERK_RADIUS + 1, 1, _JERK_RADIUS).mT == 0
    # A tracker that makes other joints jump also misplaces these, however smooth they look.
    reliability = is_reliable.float().mean((1, 2), keepdim=True) ** 4
    return make_observation_term(positions, noise, series.blur(reliability * is_reliable, 3), _OBSERVATION_WEIGHT)


def _sample_smooth_source(std: Tensor, missing: Tensor, seed: int) -> Tensor:
    """Return a low-pass filtered source. One step cannot turn white noise into smooth motion."""
    noise = torch.randn(std[:1].shape, generator=torch.Generator().manual_seed(seed))
    noise = series.blur(noise.to(std), _SOURCE_BLUR_FRAMES)
    return _TEMPERATURE * noise / noise.std() * series.blur(std * missing[..., None], 1.5)


def _ease_half_rotations(observed: Motion, cleaned: Motion) -> Motion:
    """Ease a lasting 180-degree roll. Matrices have no midpoint there, so smoothing makes it snap."""
    before, after = cleaned.rotations[:, :-1], cleaned.rotations[:, 1:]
    observed_angles = so3.angle(observed.rotations[:, :-1], observed.rotations[:, 1:])
    rotations = cleaned.rotations.clone()
    for window, frame, joint in (so3.angle(before, after) > (observed_angles + 0.15).clamp(min=1.2)).nonzero().tolist():
        indices = torch.arange(
            max(frame - _EASE_FRAMES + 1, 0), min(frame + _EASE_FRAMES + 1, rotations.shape[1]), device=rotations.device
        )
        fraction = 0.5 + (indices - frame - 0.5) / (2 * _EASE_FRAMES) - (indices > frame).float()
        rotations[window, indices, joint] @= so3.exp(
            fraction[:, None] * so3.log(before[window, frame, joint].T @ after[window, frame, joint])
        )
    return replace(cleaned, rotations=rotations)


def apply_strength(strength: float, observed: Motion, cleaned: Motion, outlier_logit: Tensor) -> Motion:
    if strength < 1:
        # Half a pop is still a pop: outliers are removed first, and it is the noise that a low strength keeps.
        fraction = (strength + (min(4 * strength, 1) - strength) * outlier_logit.sigmoid())[..., None]
        rotations = so3.slerp(observed.rotations, cleaned.rotations, fraction[:, :, :-1])
        return replace(cleaned, rotations=rotations, root=observed.root.lerp(cleaned.root, fraction[:, :, -1]))
    if strength > 1:
        channels = cleaned.channels().transpose(1, 2)
        ones = torch.ones_like(channels[..., 0])
        return cleaned.with_channels(
            series.smooth(channels, ones, 0 * ones, 3 * (strength - 1) ** 2 * ones).transpose(1, 2)
        )
    return cleaned
