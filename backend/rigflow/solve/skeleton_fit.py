"""Fit a skeleton to observations of its points, by Gauss-Newton under the Gaussian priors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad

from rigflow.geometry import kinematics, so3
from rigflow.models.gaussian import FPS
from rigflow.motion.body_shape import BodyShape
from rigflow.motion.skeleton_template import SkeletonTemplate
from rigflow.progress import Progress
from rigflow.solve.gauss_newton import Kinematics, NormalEquations, ReducedKinematics, solve_in_chunks
from rigflow.solve.marginal_prior import MarginalPrior
from rigflow.solve.observations import Observations, compute_robust_weights
from rigflow.solve.terms.bending import compute_hyperextension
from rigflow.solve.terms.position import PositionTerm

_STAGE = "Fitting the skeleton"
_MARGIN_FRAMES = 16  # of context on each side of a chunk
_MAX_STEP_RADIANS = 0.7
_DAMPING, _HINGE_PRECISION, _FIXED_PRECISION = 2.0, 400.0, 1e10
_RESIDUAL_DAMPING = 52.0
_TAKE_POSE_WEIGHT, _RESIDUAL_POSE_WEIGHT = 0.05, 0.15  # of the pose prior; neighbouring frames are correlated
_STANCE_STD, _STANCE_WEIGHT = 0.002, 0.5  # metres per frame that a planted foot moves


@dataclass(frozen=True, eq=False)
class Fit:
    template: SkeletonTemplate
    shape: BodyShape
    rotations: Tensor  # (frames, joints, 3, 3)
    root: Tensor  # (frames, 3)

    def __getitem__(self, frames: slice | Tensor) -> "Fit":
        return replace(self, rotations=self.rotations[frames], root=self.root[frames])

    def world(self) -> tuple[Tensor, Tensor]:
        rotations, positions = kinematics.forward(self.rotations, self.shape.offsets, self.template.parents)
        return rotations, positions + self.root[:, None]

    def points(self) -> Tensor:
        return self.template.compute_points(self.world(), self.shape.point_offsets)

    def scale(self, factor: float) -> "Fit":
        shape = replace(self.shape, mean=factor * self.shape.mean, basis=factor * self.shape.basis)
        return replace(self, shape=shape, root=factor * self.root)

    def apply_step(self, step: Tensor, joints: Tensor) -> "Fit":
        """`step` holds a rotation vector for each of `joints`, and then the root's translation."""
        rotvecs = step[:, :-3].unflatten(1, (-1, 3))
        rotvecs = rotvecs * (_MAX_STEP_RADIANS / so3.length(rotvecs)).clamp(max=1)[..., None]
        rotations = self.rotations.index_copy(1, joints, self.rotations[:, joints] @ so3.exp(rotvecs))
        return replace(self, rotations=rotations, root=self.root + step[:, -3:])


@dataclass(frozen=True, eq=False)
class Fitter:
    """Each `step` method makes one iteration. `loss_scale` multiplies the scale of the observations' robust loss."""

    prior: MarginalPrior
    observations: Observations
    is_root_fixed: bool = False

    def step_frames(
        self, fit: Fit, loss_scale: float, progress: Progress, pose_weight: float = 1, damping: float = _DAMPING
    ) -> Fit:
        """Solve each frame independently."""

        def solve_chunk(frames: slice) -> Tensor:
            world = self._compute_kinematics(fit[frames])
            return self._build_equations(fit[frames], world, frames, loss_scale, pose_weight, damping)[0].solve()

        return fit.apply_step(solve_in_chunks(solve_chunk, len(fit.root), 0, progress, _STAGE), self.prior.joints)

    def restore_residuals(self, fit: Fit, progress: Progress) -> Fit:
        """Return `fit` with each frame moved towards its own observations, noise included, by one damped step."""
        return self.step_frames(fit, 1, progress, _RESIDUAL_POSE_WEIGHT, _RESIDUAL_DAMPING)

    def step_shape(self, fit: Fit, frames: Tensor, weight: float, loss_scale: float) -> Fit:
        """Solve for the body shape and for `fit`, which holds these `frames`. Each frame has `weight`."""
        equations, jacobian, residuals = self._build_equations(
            fit, self._compute_kinematics(fit), frames, loss_scale, 1, with_shape=True
        )
        by_pose, by_shape = jacobian.double().split([equations.gradient.shape[1], len(fit.shape.coefficients)], 2)
        coupling, hessian = by_pose.mT @ by_shape, equations.blocks[0]
        equations.regularise()
        solved = torch.cholesky_solve(
            torch.cat([equations.gradient[..., None], coupling], 2), torch.linalg.cholesky(hessian.double())
        )
        # The Schur complement eliminates the poses.
        schur = weight * (by_shape.mT @ torch.cat([residuals[..., None], by_shape], 2) - coupling.mT @ solved).sum(0)
        step = -torch.linalg.solve(schur[:, 1:] + torch.eye(len(schur)), schur[:, 0] + fit.shape.coefficients)
        updated = fit.apply_step(-(solved[..., 0] + solved[..., 1:] @ step).float(), self.prior.joints)
        return replace(updated, shape=fit.shape.apply_step(step.float()))

    def step_take(
        self,
        fit: Fit,
        fps: float,
        loss_scale: float,
        progress: Progress,
        make_terms: Callable[[slice], Sequence[PositionTerm]] = lambda frames: (),
    ) -> Fit:
        """Solve with each frame coupled to its neighbours. `make_terms` returns further terms for a chunk's frames."""

        def solve_chunk(frames: slice) -> Tensor:
            current = fit[frames]
            world = self._compute_kinematics(current)
            equations = self._build_equations(current, world, frames, loss_scale, _TAKE_POSE_WEIGHT * FPS / fps)[0]
            equations.blocks.extend(torch.zeros(2, *equations.blocks[0].shape))
            velocities = self.prior.compute_velocities(current.rotations, current.root)
            for order in (1, 2):
                equations.add_differences(order, *self.prior.compute_temporal_terms(velocities, order, fps))
            stance = [_make_stance_term(world, feet, fps)] if (feet := fit.template.feet) else []
            for term in (*stance, *make_terms(frames)):
                equations.add_term(term, world)
            return equations.solve()

        step = solve_in_chunks(solve_chunk, len(fit.root), _MARGIN_FRAMES, progress, _STAGE)
        return fit.apply_step(step, self.prior.joints)

    def _compute_kinematics(self, fit: Fit) -> Kinematics:
        return ReducedKinematics(*fit.world(), fit.template.descendants, self.prior.columns)

    def _build_equations(
        self,
        fit: Fit,
        world: Kinematics,
        frames: slice | Tensor,
        loss_scale: float,
        pose_weight: float,
        damping: float = _DAMPING,
        with_shape: bool = False,
    ) -> tuple[NormalEquations, Tensor, Tensor]:
        """Return the equations of each of `frames`, which `fit` holds, and the observations' Jacobian and residuals."""
        observations, template, joints = self.observations[frames], fit.template, self.prior.joints
        points = template.compute_points((world.rotations, world.positions), fit.shape.point_offsets)
        jacobian = world.compute_point_jacobian(template.descendants[template.parent_joints], points)
        if with_shape:
            jacobian = torch.cat([jacobian, _compute_shape_jacobian(fit, world.rotations)], 3)
        residuals = observations.compute_residuals(points)
        scale = compute_robust_weights(residuals, loss_scale).sqrt()[..., None]
        jacobian = observations.compute_jacobian(points, jacobian).mul_(scale[..., None]).flatten(1, 2)
        residuals = (residuals * scale).flatten(1)

        precision, hinges = pose_weight * self.prior.pose_precision, template.hinges[joints]
        backwards = compute_hyperextension(fit.rotations[:, joints], hinges)[..., None]
        diagonal = pad((_HINGE_PRECISION * (backwards > 0) * hinges.abs()).flatten(1), (0, 3)) + damping
        diagonal[:, [0, 1, 2, -3, -2, -1]] += _FIXED_PRECISION * self.is_root_fixed
        gradient = self.prior.compute_pose_deviations(fit.rotations) @ precision
        gradient[:, :-3] -= _HINGE_PRECISION * (backwards * hinges).flatten(1)
        hessian = precision.repeat(len(gradient), 1, 1)
        hessian.diagonal(0, 1, 2).add_(diagonal)
        equations = NormalEquations([hessian], gradient)
        equations.add_residuals([jacobian[..., : len(precision)]], residuals)
        return equations, jacobian, residuals


def _make_stance_term(world: Kinematics, feet: list[int], fps: float) -> PositionTerm:
    """A slow foot is most likely planted: a Cauchy loss on its velocity, reweighted by its smoothed speed."""
    velocities = world.positions[:, feet].diff(dim=0) * fps / FPS
    smoothed = avg_pool1d(velocities.flatten(1).T, 3, 1, 1, count_include_pad=False).T.view(velocities.shape)
    weight = _STANCE_WEIGHT * FPS / fps / (_STANCE_STD**2 + smoothed.square().sum(-1))
    return PositionTerm(weight, FPS / fps, joints=feet, order=1)


def _compute_shape_jacobian(fit: Fit, rotations: Tensor) -> Tensor:
    """Return the points' Jacobian with respect to the shape coefficients, shape (frames, points, 3, coefficients)."""
    template = fit.template
    joint_basis, point_basis = fit.shape.basis.split([len(template.joints), len(template.points)])
    bones = (kinematics.get_parent_rotations(rotations, template.parents) @ joint_basis).flatten(2)
    joints = (template.descendants[template.parent_joints] @ bones).unflatten(2, (3, -1))
    return joints + rotations[:, template.parent_joints] @ point_basis
