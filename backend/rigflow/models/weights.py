"""Weights on disk: safetensors in 16 bits, with the kind of model and a format version in the metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load as from_bytes
from safetensors.torch import save as as_bytes
from torch import Tensor, nn

from rigflow.errors import RigFlowError
from rigflow.files import write_atomically
from rigflow.models.frame_rate import RateModel
from rigflow.models.hand_prior import HandPrior
from rigflow.models.inbetweener import Inbetweener
from rigflow.models.lifter import HumanLifter, QuadrupedLifter
from rigflow.models.motion_prior import MotionPrior
from rigflow.models.pose_prior import FlatPosePrior, PosePrior

FORMAT = "1"
SHIPPED = Path(__file__).parents[1] / "weights"
KINDS: dict[type[nn.Module], str] = {
    PosePrior: "pose",
    FlatPosePrior: "flat",
    MotionPrior: "motion",
    Inbetweener: "inbetween",
    HandPrior: "hand",
    RateModel: "rate",
    HumanLifter: "lifter",
    QuadrupedLifter: "quadruped",
}

Model = TypeVar("Model", bound=nn.Module)


def save(model: nn.Module, path: Path, metadata: dict[str, str]) -> None:
    tensors = {name: value.detach().cpu().half().contiguous() for name, value in model.state_dict().items()}
    with write_atomically(path) as partial:
        partial.write_bytes(as_bytes(tensors, {"rigflow_format": FORMAT, "kind": KINDS[type(model)], **metadata}))


def get_shipped_path(kind: type[nn.Module]) -> Path:
    return SHIPPED / f"{KINDS[kind]}.safetensors"


def read_kind(path: Path) -> type[nn.Module] | None:
    """Return the class of the model that `path` holds, or None if its metadata names no known kind."""
    name = _read_metadata(path, _get_modification_time(path)).get("kind")
    return next((kind for kind in KINDS if KINDS[kind] == name), None)


def load(kind: type[Model], device: torch.device, path: Path | None = None) -> Model:
    """Return a frozen model from `path`, or by default from the weights that ship with RigFlow."""
    path = path or get_shipped_path(kind)
    model = _load(KINDS[kind], device, path, _get_modification_time(path))
    assert isinstance(model, kind)
    return model


def build_model(kind: type[nn.Module], tensors: dict[str, Tensor]) -> nn.Module:
    """Return a model with the state dict `tensors`, which also gives the motion prior its sizes."""
    if kind is MotionPrior:
        return MotionPrior.from_tensors(tensors)
    if kind is Inbetweener:
        return Inbetweener.from_tensors(tensors)
    model = kind()
    model.load_state_dict(tensors)
    return model


@lru_cache(maxsize=8)
def _load(name: str, device: torch.device, path: Path, modified: int) -> nn.Module:
    if (kind := read_kind(path)) is None or KINDS[kind] != name:
        raise RigFlowError(f"{path} holds no {name} model; give a file made by rigflow train {name}")
    if _read_metadata(path, modified).get("rigflow_format") != FORMAT:
        raise RigFlowError(f"{path} was made by a newer RigFlow; upgrade this one")
    with _convert_read_errors(path):
        model = build_model(kind, from_bytes(path.read_bytes()))
    return model.to(device).requires_grad_(False).eval()  # device errors reach `fall_back_to_cpu`


@lru_cache(maxsize=32)
def _read_metadata(path: Path, _modified: int) -> dict[str, str]:
    with _convert_read_errors(path), safe_open(path, "pt") as file:
        return file.metadata() or {}


def _get_modification_time(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError, KeyError, ValueError) as error:
        raise RigFlowError(
            f"{path} cannot be read as weights ({str(error).splitlines()[0]}); give a file made by rigflow train"
        ) from error
