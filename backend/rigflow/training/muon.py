"""Muon: momentum that is orthogonalised before each step.

PyTorch's implementation always multiplies in bfloat16. On a processor that emulates it, that takes as long as the rest
of a training step.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from rigflow.models.devices import get_fast_dtype

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.775, 2.0315)  # five Newton-Schulz iterations take every singular value near 1
_ADAM_STEP_RMS = 0.2  # of a typical Adam step, so that one learning rate means the same to both


class Muon(Optimizer):
    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        by_shape = defaultdict(list)  # a GPU processes a stack of matrices as fast as one
        for matrix in group["params"]:
            by_shape[matrix.shape].append(matrix)
        for shape, matrices in by_shape.items():
            for matrix in matrices:
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            momenta, gradients = [self.state[m]["momentum"] for m in matrices], [m.grad for m in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            directions = (
                _orthogonalise(torch.stack(gradients).lerp_(torch.stack(momenta), _MOMENTUM)).float().contiguous()
            )
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(matrices, directions.unbind(), alpha=group["lr"] * _ADAM_STEP_RMS * max(shape) ** 0.5)


def _orthogonalise(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    first, third, fifth = _QUINTIC
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)).to(get_fast_dtype(matrices.device))
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=third, alpha=fifth), x, beta=first)
    return x
