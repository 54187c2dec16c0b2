"""Checkpoints: a run's complete state in one safetensors file, so that resuming needs no pickle."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load as from_bytes
from safetensors.torch import save as as_bytes
from torch import Tensor, nn
from torch.optim import Optimizer

from rigflow.errors import RigFlowError
from rigflow.files import write_atomically
from rigflow.models.layers import pad_to_shape
from rigflow.models.weights import build_model


def save(path: Path, model: nn.Module, optimisers: list[Optimizer], step: int) -> None:
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    for i, optimiser in enumerate(optimisers):
        for parameter, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{i}/{parameter}/{name}": value for name, value in state.items()}
    with write_atomically(path) as partial:
        partial.write_bytes(
            as_bytes({name: value.contiguous() for name, value in tensors.items()}, {"step": str(step)})
        )


@dataclass(frozen=True, eq=False)
class Checkpoint:
    model: nn.Module
    tensors: dict[str, Tensor]
    step: int

    def restore_optimisers(self, optimisers: list[Optimizer]) -> int:
        """Load the optimisers' state, and return the number of steps done."""
        for i, optimiser in enumerate(optimisers):
            state: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for name, value in self.tensors.items():
                if name.startswith(f"{i}/"):
                    _, index, key = name.split("/")
                    parameter = optimiser.param_groups[0]["params"][int(index)]
                    state[int(index)][key] = pad_to_shape(value, parameter.shape) if value.ndim else value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return self.step


def read(path: Path, kind: type[nn.Module]) -> Checkpoint:
    """Read a checkpoint into memory, because Windows cannot replace a memory-mapped file."""
    try:
        tensors = from_bytes(path.read_bytes())
        model = build_model(kind, {name[6:]: value for name, value in tensors.items() if name.startswith("model/")})
        with safe_open(path, "pt") as file:
            return Checkpoint(model, tensors, int(file.metadata()["step"]))
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise RigFlowError(
            f"{path} is not a checkpoint of this kind of model; move it, or choose another output"
        ) from error
