"""A flow's density, by the change of variables: log p(x_1) = log p(x_0) - the integral of div v along the path."""

from itertools import pairwise

import torch
from torch import Tensor

from rigflow.flows.flow import Euler, Flow


def compute_log_likelihood(flow: Flow, data: Tensor, ode: Euler, probes: int | None = None, seed: int = 0) -> Tensor:
    """Return log densities (batch,) in the manifold's volume measure. `probes` selects Hutchinson's estimator."""
    with torch.no_grad():
        path = ode.integrate(flow, data, backwards=True)[::-1]
    generator, size = torch.Generator().manual_seed(seed), flow.std[0].numel()

    def compute_divergence(x: Tensor, t: float) -> Tensor:
        if probes:
            directions = (2.0 * torch.randint(2, (probes, *flow.std.shape), generator=generator) - 1) / probes**0.5
        else:
            directions = torch.eye(size).view(size, 1, *flow.std.shape[1:]).expand(-1, *flow.std.shape)
        with torch.enable_grad():
            perturbation = torch.zeros_like(flow.std, requires_grad=True)
            velocity = flow.velocity(flow.manifold.exp(x, perturbation), x.new_full(x.shape[:1], t))
            products = (
                torch.autograd.grad(velocity, perturbation, d, retain_graph=True)[0] * d for d in directions.to(x)
            )
            return torch.stack([product.flatten(1).sum(1) for product in products]).sum(0)

    divergences = [(t, compute_divergence(x, t)) for x, t in zip(path, ode.compute_times(), strict=True)]
    return flow.log_source_density(path[0]) - sum(
        (t_end - t_start) * (a + b) / 2 for (t_start, a), (t_end, b) in pairwise(divergences)
    )
