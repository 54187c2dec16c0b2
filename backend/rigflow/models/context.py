"""What every job runs with: its device, its models and its progress callback."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from rigflow.errors import RigFlowError
from rigflow.models import weights
from rigflow.models.devices import select_device
from rigflow.progress import Progress, ignore_progress, scale_progress

Weights = str | Path | Sequence[str | Path] | None  # files made by `rigflow train`, at most one of each kind

_default_paths: dict[type, Path] = {}


def set_default_weights(paths: Sequence[Path]) -> None:
    """Load `paths`, and use them instead of the shipped weights in every later job of this process."""
    path_by_kind = _index_by_kind(paths)
    for kind, path in path_by_kind.items():
        weights.load(kind, torch.device("cpu"), path)
    _default_paths.clear()
    _default_paths.update(path_by_kind)


@dataclass(frozen=True, eq=False)
class Context:
    device_name: str | None = None
    progress: Progress = ignore_progress
    # By model class. Every file serves the kind that it holds, and one must hold a kind among the keys.
    weight_paths: Mapping[type, Weights] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return select_device(self.device_name)

    def load_model(self, kind: type[weights.Model], device: torch.device | None = None) -> weights.Model:
        """Return the user's model of this class, or else the shipped one. Models are cached."""
        groups = ([value] if isinstance(value, str | Path) else value for value in self.weight_paths.values() if value)
        paths = [Path(path) for group in groups for path in group]
        path_by_kind = _index_by_kind(paths)
        if paths and not path_by_kind.keys() & self.weight_paths.keys():
            name = weights.KINDS[next(iter(self.weight_paths))]
            raise RigFlowError(f"{paths[0]} holds no {name} model; give a file made by rigflow train {name}")
        return weights.load(kind, device or self.device, (_default_paths | path_by_kind).get(kind))

    def scale_progress(self, start: float, end: float) -> "Context":
        """Return the context of a step that covers this range of the progress."""
        return replace(self, progress=scale_progress(self.progress, start, end))


def _index_by_kind(paths: Iterable[Path]) -> dict[type, Path]:
    path_by_kind: dict[type, Path] = {}
    for path in paths:
        if not (kind := weights.read_kind(path)):
            raise RigFlowError(f"{path} holds no model that RigFlow knows; give a file made by rigflow train")
        if not (other := path_by_kind.setdefault(kind, path)).samefile(path):
            raise RigFlowError(f"{other} and {path} both hold a {weights.KINDS[kind]} model; give one of each kind")
    return path_by_kind
