"""D-Flow by Gauss-Newton for a correction of a take: the motion prior's flow, linearised about the take.

With a section of the take masked, the flow maps a change z of its source to a change J z of the motion. The source's
loss |z|^2 / 2 is then a Gaussian on the correction, whose covariance J J^T says which joints move, and which together.
"""

from dataclasses import replace

import torch
from torch import Tensor

from rigflow.denoising.resampling import MODEL_FPS
from rigflow.flows.flow import Euler
from rigflow.geometry import series
from rigflow.geometry.heading import compute_heading
from rigflow.models.context import Context
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion import body
from rigflow.motion.canonical import PARTS, Motion
from rigflow.solve.take_solver import CorrectionPrior, Residuals, TakeState, TakeTerm

# In the model's frames, on each side of a window's centre: the window, its mask, and the velocity's receptive field.
_WINDOW_RADIUS, _MASK_RADIUS, _FLOW_RADIUS = 24, 12, 7
_MAX_WINDOWS, _SECONDS_PER_WINDOW = 4, 2
_PERTURBATION = 0.1  # in standard deviations of the source
_LIMB_STD = 0.25  # radians
# Radians by which a joint may leave the flow, in which one that is at rest in the take can hardly move.
_MIN_STDS = torch.where(body.LIMB_AXES.any(1), 0.2, 0.05)
_LIMB_ROOTS = [limb[0] for limb in body.LIMBS]
_ROTATION_COUNT = 3 * body.COUNT


def compute_flow_covariance(motion: Motion, frames: range, fps: float, context: Context) -> Tensor:
    """Return the covariance (3 joints, 3 joints) of a slow change of the rotations, averaged over `frames`."""
    prior, count = context.load_model(MotionPrior), min(int(len(frames) / fps / _SECONDS_PER_WINDOW) + 1, _MAX_WINDOWS)
    centres = frames.start + len(frames) * (torch.arange(count)[:, None] + 0.5) / count
    offsets = torch.arange(-_WINDOW_RADIUS, _WINDOW_RADIUS + 1)
    is_masked = offsets.abs() <= _MASK_RADIUS
    offsets = torch.where(is_masked, torch.where(offsets < 0, -1, 1) * (_MASK_RADIUS + 1), offsets)
    windows = motion.windows((centres + offsets * fps / MODEL_FPS).long().clamp(0, len(motion.root) - 1))
    inverse_heading = compute_heading(windows.rotations[:, :1, 0]).mT
    windows.rotations[:, :, 0] = inverse_heading @ windows.rotations[:, :, 0]
    windows = replace(windows, root=(windows.root - windows.root[:, :1]) @ inverse_heading[:, 0].mT)
    missing = is_masked[:, None].expand(count, -1, PARTS)
    estimate = prior.estimate(windows.to(context.device), missing.to(context.device))

    # Finite differences in one batch: each coordinate of the source is perturbed by a constant in time.
    size, centre = 3 * PARTS, slice(_WINDOW_RADIUS - _FLOW_RADIUS, _WINDOW_RADIUS + _FLOW_RADIUS + 1)
    std, conditioning = (values[:, centre].repeat_interleave(size, 0) for values in (estimate.std, estimate.context))
    flow = prior.tangent_flow(replace(estimate, std=std, context=conditioning)).straighten()
    source = flow.make_source(_PERTURBATION * torch.eye(size).repeat(count, 1).view(-1, 1, PARTS, 3))
    responses = Euler(1).integrate(flow, source)[-1][:, _FLOW_RADIUS].flatten(1)[:, :_ROTATION_COUNT].cpu()
    covariance = responses.T @ responses
    # The scale says how uncertain the masked motion is, which has no bearing on how large an edit may be.
    covariance *= _LIMB_STD**2 / covariance.diag().view(-1, 3)[_LIMB_ROOTS].mean()
    return covariance + _MIN_STDS.square().repeat_interleave(3).diag()


def make_source_terms(covariance: Tensor, prior: CorrectionPrior) -> list[TakeTerm]:
    """Return the source's loss for the correction, and for its acceleration over `prior`'s time constants."""
    columns = prior.std.flatten().nonzero()[:, 0]
    rotation_columns = columns[columns < _ROTATION_COUNT]
    whitening = torch.zeros(len(rotation_columns), len(columns))
    whitening[:, : len(whitening)] = torch.linalg.cholesky(covariance[rotation_columns][:, rotation_columns]).inverse()

    def make_term(order: int) -> TakeTerm:
        matrix = whitening * prior.time_constant.expand_as(prior.std).flatten()[columns] ** order

        def compute_residuals(state: TakeState) -> Residuals:
            values = state.correction[:, columns].diff(order, 0) @ matrix.T
            stencil = series.make_difference_stencil(order)
            return Residuals(values, [(coefficient * matrix).expand(len(values), -1, -1) for coefficient in stencil])

        return compute_residuals

    return [make_term(0), make_term(2)]
