"""Gauss-Newton over a whole take, in world space: the smallest smooth correction that satisfies a list of terms.

Each iteration solves overlapping chunks of frames, so time and memory are linear in the frame count. A term must
therefore couple frames only locally: give a long contact a target position, not only a zero velocity.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import series, so3
from rigflow.mapping.rig_pose import Pose
from rigflow.progress import Progress, ignore_progress, scale_progress
from rigflow.solve.gauss_newton import Kinematics, NormalEquations, solve_in_chunks

_MAX_STEP = 0.4  # radians or metres
_TOLERANCE = 0.02  # radians or metres; a chunk whose last step was smaller has converged, to about its square
_MARGIN_TIME_CONSTANTS = 3
_ACTIVE_SET_ITERATIONS, _RELEASE_FACTOR = 4, 0.1
_DAMPING_GROWTH, _FIXED_DAMPING = 4, 1e14


@dataclass(frozen=True, eq=False)
class CorrectionPrior:
    """A Gaussian on the correction and on its acceleration. Both tensors broadcast against (joints + 1, 3)."""

    std: Tensor  # radians about each joint's own axes, then metres for the root; 0 fixes that coordinate
    time_constant: Tensor  # in frames; 0 makes the frames independent


class Residuals(NamedTuple):
    """A term's loss is |values|^2 / 2. jacobians[k][t] is the derivative of values[t] with respect to frame t + k."""

    values: Tensor  # (frames - order, rows)
    jacobians: list[Tensor]  # order + 1 of (frames - order, rows, unknowns), for an order of up to 2
    is_lower_bound: bool = False  # only negative values count. The order must be 0


class TakeState:
    """The current world pose on some `frames` of the take, and its derivatives with respect to the unknowns."""

    def __init__(self, pose: Pose, correction: Tensor, frames: slice, columns: Tensor) -> None:
        descendants, size = pose.template.descendants, correction.shape[1]
        joints, indices = torch.cat([columns // 3, torch.tensor([size // 3 - 1])]).unique(return_inverse=True)
        joints, local = joints[:-1], pose.rotations.clone()  # only the free joints are rotated
        halves = so3.exp(0.5 * correction.unflatten(1, (-1, 3))[:, joints])
        local[:, joints] = local[:, joints] @ halves @ halves
        self.frames, self.correction = frames, correction
        self.rotations, self.positions = replace(pose, rotations=local, root=pose.root + correction[:, -3:]).world
        # The unknowns are the correction's coordinates. exp(-v / 2) is the right Jacobian of exp(v) to first order.
        free = Kinematics(self.rotations[:, joints] @ halves.mT, self.positions[:, joints], descendants)
        self._twists = free.twists[..., 3 * indices[:-1] + columns % 3]
        self._masks = pad(descendants, (0, 1), value=1).repeat_interleave(3, 1)[:, columns]

    def compute_jacobian(
        self, joints: Tensor, directions: Tensor, points: Tensor | None = None, origins: Tensor | None = None
    ) -> Tensor:
        """Return (frames, rows, unknowns): the displacement along `directions` of `points` that `joints` carry.

        Without `points`, it is the joints' rotation about `directions`. `joints` broadcasts against (frames, rows),
        as does `origins`, the joints relative to which the motion is measured; by default it is the world.
        """
        masks = self._masks[joints] if origins is None else self._masks[joints] - self._masks[origins]
        if points is None:
            return (directions @ self._twists[:, :3]).mul_(masks)
        wrenches = torch.cat([torch.linalg.cross(points, directions), directions], -1)
        return (wrenches @ self._twists).mul_(masks)


TakeTerm = Callable[[TakeState], Residuals]


def solve_take(
    pose: Pose,
    terms: Sequence[TakeTerm],
    prior: CorrectionPrior,
    iterations: int = 6,
    start: Tensor | None = None,
    progress: Progress = ignore_progress,
    damping: float = 0,
    is_fixed: Tensor | None = None,
) -> Tensor:
    """Return the correction (frames, step) of `pose`, for `pose.apply_step`.

    `start` is its initial value, which it keeps wherever the mask `is_fixed` (frames, step) is true.

    Gauss-Newton oscillates around a target that is out of reach. Each time that a coordinate's step reverses, its
    Levenberg weight grows, from `damping` the first time.
    """
    frame_count, columns = len(pose.root), prior.std.flatten().nonzero()[:, 0]
    precision = prior.std.flatten()[columns] ** -2
    time_constants = prior.time_constant.expand_as(prior.std).flatten()[columns]
    stiffness, margin = precision * time_constants**4, int(_MARGIN_TIME_CONSTANTS * time_constants.max().ceil())
    correction = torch.zeros(frame_count, prior.std.numel()) if start is None else start.clone()
    step_sizes = torch.full((frame_count,), torch.inf)
    previous = torch.zeros(frame_count, len(columns))
    is_fixed = previous.bool() if is_fixed is None else is_fixed[:, columns]
    dampings = _FIXED_DAMPING * is_fixed

    def solve_chunk(frames: slice) -> Tensor:
        current = correction[frames][:, columns]
        if step_sizes[frames].max() < _TOLERANCE:
            return torch.zeros_like(current)
        frames = slice(frames.start, frames.start + len(current))
        state = TakeState(pose[frames], correction[frames], frames, columns)
        residuals = [term(state) for term in terms]
        is_coupled = margin > 0 or any(len(each.jacobians) > 1 for each in residuals)
        blocks = torch.zeros(3 if is_coupled else 1, len(current), len(columns), len(columns))
        equations = NormalEquations(list(blocks), torch.zeros_like(current))
        _add_prior(equations, current, precision, stiffness)
        equations.blocks[0].diagonal(0, 1, 2).add_(dampings[frames])
        groups = {(len(each.jacobians), each.is_lower_bound) for each in residuals}
        merged = [
            _merge([r for r in residuals if (len(r.jacobians), r.is_lower_bound) == key]) for key in sorted(groups)
        ]
        for each in merged:
            if not each.is_lower_bound:
                equations.add_residuals(each.jacobians, each.values)
        bounds = next((each for each in merged if each.is_lower_bound), None)
        return _solve_bounded(equations, bounds) if bounds else equations.solve()

    for index in range(iterations):
        iteration_progress = scale_progress(progress, index / iterations, (index + 1) / iterations)
        step = solve_in_chunks(solve_chunk, frame_count, margin, iteration_progress, "Solving")
        step = step.masked_fill(is_fixed, 0)
        correction[:, columns] += _MAX_STEP * (step / _MAX_STEP).tanh()
        if (step_sizes := step.abs().amax(1)).max() < _TOLERANCE:
            break
        is_reversed = step * previous < -(_TOLERANCE**2)
        dampings, previous = torch.where(is_reversed, _DAMPING_GROWTH * dampings + damping, dampings), step
    return correction


def _merge(residuals: list[Residuals]) -> Residuals:
    jacobians = [torch.cat(parts, 1) for parts in zip(*(each.jacobians for each in residuals), strict=True)]
    return Residuals(torch.cat([each.values for each in residuals], 1), jacobians, residuals[0].is_lower_bound)


def _solve_bounded(equations: NormalEquations, bounds: Residuals) -> Tensor:
    """Return the step under the linearised `bounds`, by updating the set of those that it violates.

    A bound that the last step satisfied keeps a part of its weight, so that the set does not oscillate.
    """
    jacobian, weights = bounds.jacobians[0], (bounds.values < 0).float()
    for _ in range(_ACTIVE_SET_ITERATIONS):
        bounded = NormalEquations([equations.blocks[0].clone(), *equations.blocks[1:]], equations.gradient.clone())
        bounded.add_residuals([weights[..., None] * jacobian], weights * bounds.values)
        step = bounded.solve()
        is_violated = bounds.values + (step[:, None] @ jacobian.mT)[:, 0] < 0
        if torch.equal(is_violated, weights == 1):
            break
        weights = torch.where(is_violated, 1, _RELEASE_FACTOR * weights)
    return step


def _add_prior(equations: NormalEquations, correction: Tensor, precision: Tensor, stiffness: Tensor) -> None:
    """Its Hessian is diagonal in each block, which is far cheaper to add than `add_differences`' dense one."""
    equations.blocks[0].diagonal(0, 1, 2).add_(precision)
    equations.gradient.add_(precision * correction)
    if stiffness.any():
        stencil, gradient = series.make_difference_stencil(2), stiffness * correction.diff(2, 0)
        for first, coefficient in enumerate(stencil):
            frames = slice(first, first + len(gradient))
            equations.gradient[frames] += coefficient * gradient
            for band, other in enumerate(stencil[first:]):
                equations.blocks[band][frames].diagonal(0, 1, 2).add_(stiffness, alpha=coefficient * other)
