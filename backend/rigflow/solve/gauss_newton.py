"""The Jacobians and normal equations of Gauss-Newton on a skeleton.

A frame's step is a rotation vector for each joint, in its own frame, and then the root's translation.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import series, so3
from rigflow.parallel import map_parallel
from rigflow.progress import Progress
from rigflow.solve.block_banded import solve_blocks, solve_narrow_blocks
from rigflow.solve.terms.position import PositionTerm

_CHUNK_FRAMES = 192  # in one linear solve
_MAX_NARROW_UNKNOWNS = 40


@dataclass(frozen=True, eq=False)
class Kinematics:
    """World rotations (frames, joints, 3, 3) and positions, and their derivatives with respect to a step.

    A `mask` (n, joints) is 1 where a joint's rotation affects the n-th point or bone.
    """

    rotations: Tensor
    positions: Tensor
    descendants: Tensor  # the template's: row j is the mask of what joint j carries

    def compute_point_jacobian(self, mask: Tensor, points: Tensor) -> Tensor:
        """Return (frames, n, 3, step). A rotation about the axis a through c moves p by a x p + c x a."""
        jacobian = (so3.hat(-points).flatten(1, 2) @ self._axes).unflatten(1, (-1, 3)).add_(self._moments[:, None])
        return jacobian.mul_(pad(mask, (0, 1), value=1).repeat_interleave(3, 1)[:, None])

    def compute_rotation_jacobian(self, mask: Tensor) -> Tensor:
        """Return (frames, n, 3, step), for rotation vectors in world axes."""
        return self._axes[:, None] * pad(mask, (0, 1)).repeat_interleave(3, 1)[:, None]

    @cached_property
    def twists(self) -> Tensor:
        """(frames, 6, step): the angular velocity, and the linear velocity at the origin, of each coordinate."""
        return torch.cat([self._axes, self._moments], 1)

    @cached_property
    def _axes(self) -> Tensor:
        return pad(self.rotations.transpose(1, 2).flatten(2), (0, 3))

    @cached_property
    def _moments(self) -> Tensor:
        moments = (so3.hat(self.positions) @ self.rotations).transpose(1, 2).flatten(2)
        return torch.cat([moments, torch.eye(3).expand(len(moments), 3, 3)], 2)


@dataclass(frozen=True, eq=False)
class ReducedKinematics(Kinematics):
    """Jacobians with respect to the unknowns alone."""

    columns: Tensor  # the indices of the unknowns in a frame's step

    def compute_point_jacobian(self, mask: Tensor, points: Tensor) -> Tensor:
        axes, moments = self._reduced_twists.split(3, 1)
        jacobian = (so3.hat(-points).flatten(1, 2) @ axes).unflatten(1, (-1, 3)).add_(moments[:, None])
        return jacobian.mul_(self._reduce_mask(mask))

    def compute_rotation_jacobian(self, mask: Tensor) -> Tensor:
        return self._reduced_twists[:, None, :3] * self._reduce_mask(mask)

    def _reduce_mask(self, mask: Tensor) -> Tensor:
        return pad(mask, (0, 1), value=1)[:, None, self.columns // 3]

    @cached_property
    def _reduced_twists(self) -> Tensor:
        return self.twists.index_select(2, self.columns)


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """H step = -gradient, where H is block-banded over frames. The `add` methods accumulate in place."""

    blocks: list[Tensor]  # blocks[k][t] is H[t, t + k], each (frames, step, step): one band, or three
    gradient: Tensor  # (frames, step)

    def add_residuals(self, jacobians: Sequence[Tensor], residuals: Tensor) -> None:
        """Add |residuals|^2 / 2, shape (count, rows). jacobians[k][t] is residual t's with respect to frame t + k."""
        for first, jacobian in enumerate(jacobians):
            frames = slice(first, first + len(residuals))
            self.gradient[frames] += (residuals[:, None] @ jacobian)[:, 0]
            for band, other in enumerate(jacobians[first:]):
                self.blocks[band][frames].baddbmm_(jacobian.mT, other)

    def add_differences(self, order: int, hessian: Tensor, gradient: Tensor) -> None:
        """Add a quadratic in the `order`-th differences of the step, given its Hessian and gradient for each."""
        stencil = series.make_difference_stencil(order)
        for first, coefficient in enumerate(stencil):
            frames = slice(first, first + len(gradient))
            self.gradient[frames] += coefficient * gradient
            for band, other in enumerate(stencil[first:]):
                self.blocks[band][frames].add_(hessian, alpha=coefficient * other)

    def add_term(self, term: PositionTerm, kinematics: Kinematics) -> None:
        """Add the term by iteratively reweighted least squares."""
        joints = slice(None) if term.joints is None else list(term.joints)
        jacobian = kinematics.compute_point_jacobian(kinematics.descendants[joints], kinematics.positions[:, joints])
        jacobian = jacobian[:, :, slice(*term.axes)].flatten(1, 2).to(self.gradient) / term.std
        residuals, weights = term.reweight(kinematics.positions)
        scale = weights.sqrt().flatten(1).to(self.gradient)
        jacobians = [
            coefficient * scale[..., None] * jacobian[first : first + len(scale)]
            for first, coefficient in enumerate(series.make_difference_stencil(term.order))
        ]
        self.add_residuals(jacobians, scale * residuals.flatten(1))

    def regularise(self) -> None:
        """Scale up the diagonal slightly, so that rounding cannot make H indefinite."""
        self.blocks[0].diagonal(0, 1, 2).mul_(1 + 1e-5)

    def solve(self) -> Tensor:
        """Return the step, shape (frames, step)."""
        self.regularise()
        if len(self.blocks) > 1:
            is_narrow = self.gradient.shape[1] <= _MAX_NARROW_UNKNOWNS
            return -(solve_narrow_blocks if is_narrow else solve_blocks)(self.blocks, self.gradient)
        return -torch.cholesky_solve(self.gradient[..., None], torch.linalg.cholesky(self.blocks[0]))[..., 0]


def solve_in_chunks(
    solve: Callable[[slice], Tensor], frame_count: int, margin: int, progress: Progress, stage: str
) -> Tensor:
    """Return the steps of all frames, from chunks that each have `margin` frames of context."""

    def solve_chunk(bounds: tuple[int, int], progress: Progress) -> Tensor:
        progress(0, stage)
        first = max(bounds[0] - margin, 0)
        return solve(slice(first, bounds[1] + margin))[bounds[0] - first : bounds[1] - first]

    count = math.ceil(frame_count / _CHUNK_FRAMES)
    bounds = list(pairwise(index * frame_count // count for index in range(count + 1)))
    return torch.cat(map_parallel(solve_chunk, bounds, progress))
