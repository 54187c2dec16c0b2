"""The training loop that all models share."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.overrides import TorchFunctionMode

from rigflow.errors import RigFlowError
from rigflow.models import weights
from rigflow.models.cuda_graphs import capture_graph
from rigflow.progress import Progress, ignore_progress
from rigflow.training import checkpoint
from rigflow.training.batches import load_batches
from rigflow.training.muon import Muon
from rigflow.training.objectives import Objective
from rigflow.training.progress_log import ProgressLog, log_comparison
from rigflow.training.ranks import Rank

log = logging.getLogger(__name__)

_SINGLE_PROCESS = Rank()
_WARM_UP_STEPS = 100
_DECAY_FRACTION = 0.6
_SAVE_SECONDS = 60
_VALIDATE_STEPS = 500
_VALIDATION_BATCHES, _MAX_VALIDATION_FRAMES = 12, 4096
_MAX_SMALL_MATRIX = 4


def train(
    objective: Objective,
    data: Any,
    held_out: Any,
    output: Path,
    device: torch.device,
    seed: int = 0,
    progress: Progress = ignore_progress,
    start_from: Path | None = None,
    rank: Rank = _SINGLE_PROCESS,
    worker_count: int = 0,
) -> dict[str, float]:
    """Train, or resume from OUTPUT.checkpoint, then write the weights and return the validation losses.

    The losses are compared with those of `start_from`, or else of the shipped weights.
    Each step's batch depends only on the seed and the step index, so a resumed run equals an uninterrupted one.
    Of several processes, only the first validates and writes.
    """
    checkpoint_path = output.with_name(f"{output.name}.checkpoint")
    saved_state = checkpoint.read(checkpoint_path, objective.model) if checkpoint_path.exists() else None
    model = saved_state.model if saved_state else _create_model(objective, data, seed, start_from)
    optimisers = _create_optimisers(objective, model.to(device))
    first_step = saved_state.restore_optimisers(optimisers) if saved_state else 0
    if not rank.is_unanimous(first_step, device):
        raise RigFlowError(
            f"the processes do not see the same {checkpoint_path}; put the output on a disk that they share"
        )
    log.info("Training on %.1f minutes of motion, on %s, from step %d.", data.minutes, device, first_step)
    frame_count = min(objective.batch, _MAX_VALIDATION_FRAMES)
    validation = [
        [tensor.to(device) for tensor in objective.draw_batch(held_out, frame_count, np.random.default_rng([0, 1, i]))]
        for i in range(0 if rank.index else _VALIDATION_BATCHES)
    ]
    steps, compute_gradient = range(first_step, objective.steps), _make_gradient_function(objective, model)
    batches, last_save_time = load_batches(objective, data, steps, seed, rank, worker_count, device), time.monotonic()
    progress_log = ProgressLog(objective.steps)
    for step in steps:
        progress(step / objective.steps, "Training")
        gradients: list[Tensor] = []
        for shard in rank.own_shards:
            batch = next(batches)
            torch.manual_seed(np.random.SeedSequence([seed, step, shard]).generate_state(1)[0])
            gradients += compute_gradient(*batch)
        _set_gradients(optimisers, rank.all_reduce(torch.stack(gradients).sum(0)) / rank.shard_count)
        rate_factor = min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / objective.steps) / _DECAY_FRACTION)
        for optimiser, peak_rate in zip(
            optimisers, (objective.learning_rate, 0.3 * objective.learning_rate), strict=True
        ):
            optimiser.param_groups[0]["lr"] = rate_factor * peak_rate
            optimiser.step()
        if rank.index:
            continue
        progress_log.update(step + 1)
        if (step + 1) % _VALIDATE_STEPS == 0 and step + 1 < objective.steps:
            _validate(objective, model, validation, step + 1)
        if time.monotonic() - last_save_time > _SAVE_SECONDS:
            checkpoint.save(checkpoint_path, model, optimisers, step + 1)
            last_save_time = time.monotonic()
    if rank.index:
        return {}
    step_count = max(first_step, objective.steps)
    checkpoint.save(checkpoint_path, model, optimisers, step_count)
    old_losses = _compute_mean_losses(objective, weights.load(objective.model, device, start_from), validation)
    weights.save(model, output, {"steps": str(step_count), "batch": str(objective.batch), "seed": str(seed)})
    losses = _validate(objective, model, validation, step_count)
    is_shipped = start_from in (None, weights.get_shipped_path(objective.model))
    log_comparison(old_losses, losses, "the shipped weights" if is_shipped else f"the weights of {start_from}")
    return losses


def _create_model(objective: Objective, data: Any, seed: int, start_from: Path | None) -> nn.Module:
    if start_from:
        return deepcopy(weights.load(objective.model, torch.device("cpu"), start_from)).requires_grad_().train()
    torch.manual_seed(seed)
    model = objective.model()
    if objective.initialise:
        objective.initialise(model, data, objective.batch, np.random.default_rng([seed, 2]))
    return model


def _make_gradient_function(objective: Objective, model: nn.Module) -> Callable[..., tuple[Tensor, ...]]:
    """Return a function from a batch to its loss's gradient, as one vector in the optimisers' order."""
    parameters = [parameter for group in _group_parameters(objective, model) for parameter in group]

    def compute_gradient(*batch: Tensor) -> tuple[Tensor]:
        with _SmallMatrixMode() if batch[0].is_cuda else nullcontext():
            loss = objective.compute_losses(model, *batch)["loss"]
        return (torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, parameters)]),)

    return capture_graph(compute_gradient) if objective.use_cuda_graph else compute_gradient


def _set_gradients(optimisers: list[Optimizer], gradient: Tensor) -> None:
    """Clip the norm to 1, and zero a gradient that is not finite, without reading from the device."""
    gradient = (gradient / gradient.norm().clamp(min=1)).nan_to_num(0)
    parameters = [parameter for optimiser in optimisers for parameter in optimiser.param_groups[0]["params"]]
    for parameter, values in zip(parameters, gradient.split([p.numel() for p in parameters]), strict=True):
        parameter.grad = values.view_as(parameter)


class _SmallMatrixMode(TorchFunctionMode):
    """Multiplies batches of 3x3 and 4x4 matrices elementwise. cuBLAS pads each to a full tile, and is far slower."""

    def __torch_function__(self, function: Any, types: Any, arguments: tuple = (), options: Any = None) -> Any:
        if function.__name__ in ("matmul", "__matmul__"):
            left, right = arguments
            if right.ndim > 2 and max(right.shape[-2:]) <= _MAX_SMALL_MATRIX:
                return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)
        return function(*arguments, **(options or {}))


def _group_parameters(objective: Objective, model: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Return the inner matrices, on which Muon needs fewer steps than Adam, and the output layers and vectors."""
    trained = {name: p for name, p in model.named_parameters() if name.startswith(objective.prefix)}
    inner = {name: p for name, p in trained.items() if p.ndim == 2 and "output" not in name}
    return list(inner.values()), [p for name, p in trained.items() if name not in inner]


def _create_optimisers(objective: Objective, model: nn.Module) -> list[Optimizer]:
    inner, rest = _group_parameters(objective, model)
    return [Muon(inner, weight_decay=0.04), AdamW(rest, betas=(0.9, 0.98), weight_decay=0.0)]


@torch.no_grad()
def _compute_mean_losses(objective: Objective, model: nn.Module, batches: list[list[Tensor]]) -> dict[str, float]:
    torch.manual_seed(0)
    rows = [objective.compute_losses(model, *batch) for batch in batches]
    return {name: float(np.mean([float(row[name]) for row in rows])) for name in rows[0]}


def _validate(objective: Objective, model: nn.Module, batches: list[list[Tensor]], step: int) -> dict[str, float]:
    means = _compute_mean_losses(objective, model, batches)
    log.info("Step %d, validation: %s", step, ", ".join(f"{name} {value:.3f}" for name, value in means.items()))
    return means
