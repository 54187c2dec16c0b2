"""Riemannian flow matching: the flow, its training loss, and its ODE solvers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor

from rigflow.geometry.manifolds import Manifold


@dataclass(frozen=True, eq=False)
class Flow:
    """Transports the source exp(mean, std * e), with e ~ N(0, I), at t = 0 to the data at t = 1."""

    manifold: Manifold
    mean: Tensor  # a batch of points
    std: Tensor  # a batch of tangent vectors
    velocity: Callable[[Tensor, Tensor], Tensor]  # maps points and times (batch,) to tangent vectors

    def draw_source(self, generator: torch.Generator) -> Tensor:
        return self.make_source(torch.randn(self.std.shape, generator=generator))

    def make_source(self, noise: Tensor) -> Tensor:
        return self.manifold.exp(self.mean, self.std * noise.to(self.std))

    def log_source_density(self, points: Tensor) -> Tensor:
        """Return the log density, shape (batch,), summed over every tangent vector that wraps round to each point."""
        tangents, log_volumes = self.manifold.preimages(self.mean, points)
        scale = self.manifold.dimensions * (self.std * (2 * torch.pi) ** 0.5).log().mean(-1)
        normal = -0.5 * (tangents / self.std).square().sum(-1) - scale
        return (normal - log_volumes).logsumexp(0).flatten(1).sum(1)

    def straighten(self) -> "Flow":
        """Return a flow map whose Euler step equals two of this flow's, at half the cost, if `mean` is the data's.

        At t = 0 the source is independent of the data, so the first step points to the mean and needs no network. The
        second subtracts the velocity at the mean, which is the field's bias. The mean is therefore a fixed point.
        """
        manifold, halfway = self.manifold, self.mean.new_full(self.mean.shape[:1], 0.5)
        bias = self.velocity(self.mean, halfway).detach()

        def velocity(x: Tensor, t: Tensor) -> Tensor:
            midpoint = manifold.exp(self.mean, 0.5 * manifold.log(self.mean, x))
            return manifold.log(x, manifold.exp(midpoint, 0.5 * (self.velocity(midpoint, halfway) - bias)))

        return replace(self, velocity=velocity)


def compute_independent_velocity(deviation: Tensor, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the velocity at `deviation` from the mean, in stds, if the data were distributed as the source is.

    A network predicts the residual. Its inputs are returned too: the point at unit variance, and the time features.
    """
    variance = t.square() + (1 - t).square()
    return (
        deviation * ((2 * t - 1) / variance),
        deviation * variance.rsqrt(),
        torch.cat([4 * t - 2, 4 * variance - 3], -1),
    )


@dataclass(frozen=True)
class Euler:
    """An ODE solver. `retraction` selects the exponential map, or a projection after every step or after the last."""

    steps: int
    retraction: Literal["exp", "every", "last"] = "exp"
    time_exponent: float = 1  # above 1, steps shorten towards the data, where narrow distributions curve paths most

    def compute_times(self) -> list[float]:
        return [1 - (1 - step / self.steps) ** self.time_exponent for step in range(self.steps + 1)]

    def integrate(self, flow: Flow, start: Tensor, backwards: bool = False) -> list[Tensor]:
        """Return the state before each step and after the last, from source to data or, if `backwards`, the reverse."""
        states = [start]
        for t_start, t_end in pairwise(self.compute_times()[:: -1 if backwards else 1]):
            state = self._step(flow, states[-1], t_start, t_end)
            states.append(flow.manifold.project(state) if self.retraction == "every" else state)
        if self.retraction == "last":
            states[-1] = flow.manifold.project(states[-1])
        return states

    def _step(self, flow: Flow, x: Tensor, t_start: float, t_end: float) -> Tensor:
        increment = (t_end - t_start) * flow.velocity(x, x.new_full(x.shape[:1], t_start))
        return flow.manifold.exp(x, increment) if self.retraction == "exp" else x + flow.manifold.embed(x, increment)


class Midpoint(Euler):
    """The explicit midpoint method, which costs two velocity evaluations per step."""

    def _step(self, flow: Flow, x: Tensor, t_start: float, t_end: float) -> Tensor:
        half = super()._step(flow, x, t_start, (t_start + t_end) / 2)
        increment = (t_end - t_start) * flow.velocity(half, x.new_full(x.shape[:1], (t_start + t_end) / 2))
        return flow.manifold.exp(x, increment) if self.retraction == "exp" else x + flow.manifold.embed(half, increment)


def compute_matching_loss(flow: Flow, data: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Return the mean squared error of the velocity, in units of `flow.std`, along x_t = x_0 exp(t log(x_0^T x_1)).

    Without a `generator`, the random numbers are drawn on the data's device.
    """
    with torch.no_grad():
        device = generator.device if generator else data.device
        source = flow.make_source(torch.randn(flow.std.shape, generator=generator, device=device))
        start = flow.manifold.log(source, data)
        t = torch.rand(len(data), generator=generator, device=device).to(data)
        on_path = flow.manifold.exp(source, t.reshape(-1, *[1] * (start.ndim - 1)) * start)
        target = flow.manifold.log(on_path, data) - flow.manifold.log(on_path, source)  # `start`, transported
    return ((flow.velocity(on_path, t) - target) / flow.std).square().mean()
