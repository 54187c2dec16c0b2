"""D-Flow on a fitted person: a take through the motion prior, and single poses through the pose prior."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.denoising import window_solver
from rigflow.denoising.segments import clean_motion
from rigflow.denoising.windows import Cleaned
from rigflow.flows.flow import Euler, Flow
from rigflow.geometry import series, so3
from rigflow.geometry.manifolds import ROOTED_ROTATIONS
from rigflow.models.context import Context
from rigflow.models.gaussian import FPS
from rigflow.models.motion_prior import Hints, MotionPrior
from rigflow.models.pose_prior import PosePrior
from rigflow.motion import body
from rigflow.motion.canonical import PARTS, Motion
from rigflow.parallel import get_batch_size, map_parallel
from rigflow.progress import Progress
from rigflow.solve.dflow import Settings, Trial, solve
from rigflow.solve.observations import Observations, PositionObservations
from rigflow.solve.optimisers import Adam
from rigflow.solve.skeleton_fit import Fit, Fitter
from rigflow.solve.terms.bending import make_bending_term
from rigflow.solve.terms.observations import make_point_observation_term
from rigflow.solve.terms.source import compute_source_loss

_POSE_SETTINGS = Settings(
    Euler(4, time_exponent=1.4), partial(Adam, 0.08, (0.8, 0.95)), iterations=60, use_cuda_graph=True
)
_POSE_BATCH = 256
_ROOT_ROTATION_STD, _ROOT_POSITION_STD = 0.1, (0.03, 0.03, 0.3)  # about the fit's, in the camera's axes
_OBSERVATION_WEIGHT, _FIT_WEIGHT, _BENDING_WEIGHT = 0.3, 30.0, 0.5
_MAX_DEVIATION, _DEVIATION_FRAMES = 0.4, 4  # from the fit, in standard deviations of the observations


@dataclass(frozen=True, eq=False)
class _IndexedHints(Hints):
    frames: Tensor


def fit_to_motion(fit: Fit) -> Motion:
    return Motion(fit.rotations, fit.root, fit.shape.offsets, torch.ones(body.COUNT, dtype=torch.bool))


def refine_with_motion_prior(
    fit: Fit, observed_fit: Fit, observations: Observations, empty: Tensor, is_metric: bool, context: Context
) -> tuple[Fit, Tensor]:
    """Return the refined fit, and the probabilities (frames, SUPPORTS) of its contacts.

    `observed_fit` is `fit` in the coordinates of `observations`, and `empty` (frames,) is where there are none.
    If `is_metric`, the observations fix the root's position. Otherwise the camera follows the path that the feet give.
    """
    prior, device = context.load_model(MotionPrior), context.device
    offsets, weight = fit.shape.point_offsets.to(device), _FIT_WEIGHT if is_metric else _OBSERVATION_WEIGHT

    def solve_windows(observed: Motion, hints: Hints, progress: Progress) -> Cleaned:
        assert isinstance(hints, _IndexedHints)
        indices = hints.frames.cpu()
        rotation, root = (
            observed.rotations[:, :, 0] @ observed_fit.rotations[indices, 0].to(device).mT,
            observed_fit.root[indices].to(device),
        )

        def transform(points: Tensor, trial: Trial) -> Tensor:
            return (points - (observed if is_metric else trial.motion).root[:, :, None]) @ rotation + root[:, :, None]

        terms = [
            make_point_observation_term(observations[indices].to(device), fit.template, offsets, transform, weight),
            make_bending_term(fit.template.hinges.to(device), _BENDING_WEIGHT),
        ]
        return window_solver.solve_windows(
            prior, window_solver.DEFAULT_SETTINGS, 1, observed, hints, progress, extra_terms=terms
        )

    free = torch.zeros(len(empty), len(body.SUPPORTS), dtype=torch.bool)
    hints = _IndexedHints(empty[:, None].expand(-1, PARTS), free, torch.arange(len(empty)))
    motion, contact = clean_motion(solve_windows, fit_to_motion(fit), hints, FPS, device, context.progress)
    return replace(fit, rotations=motion.rotations, root=motion.root), contact


def denoise_with_motion_prior(fit: Fit, fitter: Fitter, context: Context) -> Fit:
    """Combine `fit` with the motion prior's own estimate from the 3D observations of `fitter`.

    The prior leaves a smooth fit unchanged, so its input has the noise restored. The fit is D-Flow's data term.
    """
    assert isinstance(fitter.observations, PositionObservations)
    noisy = fitter.restore_residuals(fit, context.scale_progress(0, 0.2).progress)
    target = replace(fitter.observations, positions=fit.points())
    refined, _ = refine_with_motion_prior(
        noisy, noisy, target, ~target.weight.any(1), True, context.scale_progress(0.2, 1)
    )
    # Where the prior changes more than noise explains, as by planting a foot that does slide, the fit is kept.
    deviation = series.gaussian_filter(
        target.compute_residuals(refined.points()).square().mean((1, 2)), _DEVIATION_FRAMES
    )
    fraction = 1 / (1 + (deviation[:, None] / _MAX_DEVIATION**2) ** 3)
    rotations = so3.slerp(fit.rotations, refined.rotations, fraction[..., None])
    return replace(fit, rotations=rotations, root=fit.root.lerp(refined.root, fraction))


def refine_with_pose_prior(fit: Fit, observations: Observations, context: Context) -> Fit:
    """Refine each frame independently, with the root's rotation and position free."""
    prior, device = context.load_model(PosePrior), context.device
    batches = torch.arange(len(fit.root)).split(get_batch_size(device, _POSE_BATCH))

    def refine_batch(indices: Tensor, progress: Progress) -> Motion:
        return _refine_poses(prior, fit[indices], observations[indices].to(device), progress).to(fit.root.device)

    parts = map_parallel(refine_batch, batches, context.progress, device)
    return replace(fit, rotations=torch.cat([p.rotations for p in parts]), root=torch.cat([p.root for p in parts]))


def _refine_poses(prior: PosePrior, fit: Fit, observations: Observations, progress: Progress) -> Motion:
    motion, joints = fit_to_motion(fit).to(prior.usual.device), prior.make_posing_flow(len(fit.root))

    def join_root(rotations: Tensor) -> Tensor:
        return ROOTED_ROTATIONS.join(torch.cat([motion.rotations[:, :1], rotations], 1), motion.root)

    def velocity(x: Tensor, t: Tensor) -> Tensor:
        return pad(joints.velocity(ROOTED_ROTATIONS.split(x)[0][:, 1:], t), (0, 0, 1, 1))

    def decode(point: Tensor) -> Motion:
        rotations, root = ROOTED_ROTATIONS.split(point)
        return replace(motion, rotations=rotations, root=root)

    std = pad(joints.std, (0, 0, 1, 1), value=_ROOT_ROTATION_STD)
    std[:, -1] = std.new_tensor(_ROOT_POSITION_STD)
    flow = Flow(ROOTED_ROTATIONS, join_root(joints.mean), std, velocity)
    source = _POSE_SETTINGS.ode.integrate(flow, join_root(motion.rotations[:, 1:]), backwards=True)[-1]
    data_term = make_point_observation_term(
        observations, fit.template, fit.shape.point_offsets.to(std), lambda points, trial: points, 1
    )
    return solve(
        flow,
        source,
        decode,
        [compute_source_loss, data_term, make_bending_term(fit.template.hinges.to(std), _BENDING_WEIGHT)],
        _POSE_SETTINGS,
        progress,
    )
