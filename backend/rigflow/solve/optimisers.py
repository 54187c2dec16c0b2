"""From gradients to steps. Both are tangent vectors in the body frame, where moments need no transport."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor


class Optimiser(Protocol):
    def step(self, gradient: Tensor) -> Tensor: ...


@dataclass
class Adam:
    """Riemannian Adam, with one second moment for each rotation so that steps do not depend on its axes."""

    rate: float
    betas: tuple[float, float] = (0.9, 0.999)
    decay: float = 1.0  # of the rate, with each step
    _count: int = 0
    _mean: Tensor | float = 0.0
    _square: Tensor | float = 0.0

    def step(self, gradient: Tensor) -> Tensor:
        first, second = self.betas
        self._count += 1
        self._mean = mean = first * self._mean + (1 - first) * gradient
        self._square = square = second * self._square + (1 - second) * gradient.square().sum(-1, keepdim=True)
        size = (square / (1 - second**self._count)).sqrt() + 1e-8
        return -self.rate * self.decay ** (self._count - 1) / (1 - first**self._count) * mean / size


@dataclass
class LBFGS:
    """Quasi-Newton steps with no line search, for a batch of independent problems that are nearly quadratic."""

    first_step: float  # the largest entry of the first step, which only measures the curvature
    precondition: Callable[[Tensor], Tensor] = torch.clone  # the initial inverse Hessian, up to scale
    max_step: float = 2.0
    _history: list[tuple[Tensor, Tensor, Tensor]] = field(default_factory=list)
    _last: tuple[Tensor, Tensor] | None = None

    def step(self, gradient: Tensor) -> Tensor:
        def dot(a: Tensor, b: Tensor) -> Tensor:
            return (a * b).sum(tuple(range(1, a.ndim)), keepdim=True)

        def max_abs(a: Tensor) -> Tensor:
            return a.abs().amax(tuple(range(1, a.ndim)), keepdim=True) + 1e-20

        if self._last is None:
            step = -self.precondition(gradient)
            step = step * (self.first_step / max_abs(step)).clamp(max=1)
        else:
            last_step, change = self._last[0], gradient - self._last[1]
            curvature = dot(last_step, change).clamp(min=0)
            self._history.append((last_step, change, torch.where(curvature > 1e-12, 1 / curvature, 0)))
            step, coefficients = -gradient, []
            for s, y, inverse in reversed(self._history):
                coefficients.append(inverse * dot(s, step))
                step = step - coefficients[-1] * y
            step = self.precondition(step) * curvature / (dot(change, self.precondition(change)) + 1e-20)
            for (s, y, inverse), coefficient in zip(self._history, reversed(coefficients), strict=True):
                step = step + (coefficient - inverse * dot(y, step)) * s
            step = step * (self.max_step / max_abs(step)).clamp(max=1)
        self._last = step, gradient
        return step
