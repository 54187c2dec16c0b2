"""Motion linearised about a known one, and D-Flow over it. The prior's estimate is within a few degrees of the optimum.

A step is a rotation vector for each joint and then the root's translation, (..., frames, PARTS, 3). Positions are
linear in it, which costs far less than forward kinematics, and so does their gradient.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.flows.flow import Flow
from rigflow.geometry import kinematics, so3
from rigflow.geometry.constants import select_indices
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.progress import Progress, scale_progress
from rigflow.solve.dflow import Settings, Term, solve

# Sums over a joint and its ancestors, for rows that hold three values per joint.
_ANCESTOR_SUM = torch.kron(kinematics.build_descendant_matrix(body.PARENTS).T.contiguous(), torch.eye(3))


class Linearisation:
    """About a batch of windows, whose world rotations and positions are `world`, and which `origin` samples."""

    def __init__(self, motion: Motion, world: tuple[Tensor, Tensor], origin: Tensor | float = 0) -> None:
        self.motion, self.world, self.origin = motion, world, origin
        self.free = pad(motion.present, (0, 1), value=True)[:, None, :, None].to(motion.root)
        self.axes = world[0].contiguous()
        self.bones = world[1] - select_indices(world[1], body.PARENT_OR_SELF, -2)
        self.ancestor_sum = _ANCESTOR_SUM.to(motion.root)
        self.parent_sum = select_indices(self.ancestor_sum.unflatten(1, (-1, 3)), body.PARENT_OR_SELF, 1).flatten(1)

    def evaluate(self, sample: Tensor) -> "LinearisedMotion":
        return LinearisedMotion(self, sample, *((sample - self.origin) * self.free).split([body.COUNT, 1], -2))


@dataclass(frozen=True, eq=False)
class LinearisedMotion:
    base: Linearisation
    sample: Tensor
    rotvecs: Tensor  # (batch, frames, joints, 3)
    translation: Tensor  # (batch, frames, 1, 3)

    @property
    def rotations(self) -> Tensor:
        rotations = self.base.motion.rotations
        return rotations + rotations @ so3.hat(self.rotvecs)

    @property
    def root(self) -> Tensor:
        return self.base.motion.root + self.translation[:, :, 0]

    @cached_property
    def positions(self) -> Tensor:
        """Each bone is rotated by all its ancestors, and displaces all its descendants."""
        base, shape = self.base, self.rotvecs.shape
        displacements = torch.linalg.cross((self._world_rotvecs @ base.parent_sum).view(shape), base.bones)
        return base.world[1] + (displacements.flatten(2) @ base.ancestor_sum).view(shape) + self.translation

    def world(self) -> tuple[Tensor, Tensor]:
        rotvecs = (self._world_rotvecs @ self.base.ancestor_sum).view(self.rotvecs.shape)
        return self.base.axes + so3.hat(rotvecs) @ self.base.axes, self.positions

    def to_motion(self) -> Motion:
        motion = self.base.motion
        return replace(motion, rotations=motion.rotations @ so3.exp(self.rotvecs), root=self.root)

    @cached_property
    def _world_rotvecs(self) -> Tensor:
        return so3.rotate(self.base.axes, self.rotvecs).flatten(2)


def solve_linearised(
    flow: Flow, base: Linearisation, terms: Sequence[Term], settings: Settings, progress: Progress
) -> Motion:
    """Run D-Flow on a flow of steps, and relinearise about the result between each of `settings.rounds`."""
    source = flow.mean
    for index in range(1, settings.rounds + 1):
        round_progress = scale_progress(progress, (index - 1) / settings.rounds, index / settings.rounds)
        solved = solve(flow, source, base.evaluate, terms, settings, round_progress)
        motion = solved.to_motion()
        if index < settings.rounds:
            base = Linearisation(motion, motion.world(), solved.sample)
            source = settings.ode.integrate(flow, solved.sample, backwards=True)[-1]
    return motion
