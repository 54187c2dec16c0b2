"""Riemannian D-Flow: minimise terms over a flow's source point, so that the solution is a sample of the flow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from rigflow.flows.flow import Euler, Flow
from rigflow.models.cuda_graphs import capture_graph
from rigflow.progress import Progress, ignore_progress
from rigflow.solve.optimisers import Optimiser


class MotionLike(Protocol):
    """A `Motion`, or its linearisation."""

    @property
    def rotations(self) -> Tensor: ...

    @property
    def root(self) -> Tensor: ...

    @property
    def positions(self) -> Tensor: ...

    def world(self) -> tuple[Tensor, Tensor]: ...


@dataclass(frozen=True, eq=False)
class Trial:
    """The flow's path and sample for one source point."""

    flow: Flow
    path: list[Tensor]  # from the source to the sample
    motion: MotionLike  # the decoded sample


Term = Callable[[Trial], Tensor]
"""A loss for each point of the flow's batch, which are then separate problems, or else one for all."""

Decoded = TypeVar("Decoded", bound=MotionLike)


@dataclass(frozen=True)
class Settings:
    ode: Euler
    optimiser: Callable[[], Optimiser]
    iterations: int
    tolerance: float = 0.0  # a problem has converged once its loss changes by less than tolerance * max(loss, 1)
    use_cuda_graph: bool = False  # requires that an iteration never synchronises with the host
    rounds: int = 1  # of `solve_linearised`. One is enough for corrections of a few degrees


def solve(
    flow: Flow,
    source: Tensor,
    decode: Callable[[Tensor], Decoded],
    terms: Sequence[Term],
    settings: Settings,
    progress: Progress = ignore_progress,
) -> Decoded:
    """Return the sample with the lowest loss, starting from `source`. `decode` maps a sample to motion."""

    def compute_loss(path: list[Tensor]) -> Tensor:
        trial = Trial(flow, path, decode(path[-1]))
        return torch.stack([term(trial) for term in terms]).sum(0)

    return decode(optimise(flow, source, compute_loss, settings, progress))


def optimise(
    flow: Flow,
    source: Tensor,
    compute_loss: Callable[[list[Tensor]], Tensor],
    settings: Settings,
    progress: Progress = ignore_progress,
) -> Tensor:
    """Run D-Flow on any manifold, for a loss of the path from the source to the sample."""

    def sample_and_score(source: Tensor) -> tuple[Tensor, Tensor]:
        path = settings.ode.integrate(flow, source)
        return path[-1], compute_loss(path)

    def evaluate_with_gradient(source: Tensor) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            sample, loss = sample_and_score(variable := source.detach().requires_grad_())
            (ambient,) = torch.autograd.grad(loss.sum(), variable)
        # Steps are in standard deviations of the source, in which the problem is well conditioned.
        return sample.detach(), loss.detach(), flow.std * flow.manifold.gradient(source, ambient)

    optimiser, best_samples = settings.optimiser(), _BestSamples(source, settings.tolerance)
    evaluate = capture_graph(evaluate_with_gradient) if settings.use_cuda_graph else evaluate_with_gradient
    for iteration in range(settings.iterations):
        progress(iteration / settings.iterations, "Solving")
        sample, loss, gradient = evaluate(source)
        best_samples.add(sample, loss)
        if source.is_cpu and best_samples.solved.all():  # on a GPU this would synchronise
            return best_samples.best
        source = flow.manifold.exp(source, flow.std * optimiser.step(gradient))
    with torch.no_grad():
        best_samples.add(*sample_and_score(source))
    return best_samples.best


class _BestSamples:
    """Each problem's best sample until it converged, so that no result depends on the rest of its batch."""

    def __init__(self, start: Tensor, tolerance: float) -> None:
        self.best, self.solved, self._tolerance = start, start.new_zeros((), dtype=torch.bool), tolerance
        self._min_loss = self._last_loss = start.new_full((), torch.inf)

    def add(self, sample: Tensor, loss: Tensor) -> None:
        is_better = (loss < self._min_loss) & ~self.solved
        self.best = torch.where(is_better.view(-1, *[1] * (sample.ndim - 1)), sample, self.best)
        self.solved = self.solved | ((self._last_loss - loss).abs() < self._tolerance * loss.clamp(min=1))
        self._min_loss, self._last_loss = torch.where(is_better, loss, self._min_loss), loss


def blend_sources(flow: Flow, observed: Tensor, ode: Euler, fraction: float, generator: torch.Generator) -> Tensor:
    """Return sqrt(fraction) of the source that flows to `observed`, plus sqrt(1 - fraction) of a random one."""
    inverted = ode.integrate(flow, observed, backwards=True)[-1]
    return flow.manifold.project(fraction**0.5 * inverted + (1 - fraction) ** 0.5 * flow.draw_source(generator))
