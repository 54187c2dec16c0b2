"""The content of a glTF or FBX file that RigFlow reads. All else stays in the file's own representation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from struct import error as StructError  # noqa: N812
from typing import Literal, NamedTuple, Self
from zlib import error as ZlibError  # noqa: N812

import numpy as np
import torch

from rigflow.errors import RigFlowError
from rigflow.formats.assets.curve import Curve
from rigflow.geometry import so3

Attribute = Literal["translation", "rotation", "scale"]


@dataclass(frozen=True, eq=False)
class Node:
    """The transform is the rest pose, relative to the parent."""

    name: str
    parent: int  # -1 for a root
    translation: np.ndarray
    rotation: np.ndarray  # WXYZ
    scale: np.ndarray
    is_joint: bool = True


class Channel(NamedTuple):
    """What a curve animates. For anything but a node's transform, `node` is -1 and the rest identifies the curve."""

    node: int
    attribute: str
    layer: int = 0
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Animation:
    name: str
    curves: Mapping[Channel, Curve] = field(default_factory=dict)
    index: int | None = None  # among the file's animations; None for a new one
    time_range: tuple[float, float] = (-np.inf, np.inf)  # keys outside it are not part of the take


@dataclass(frozen=True, eq=False)
class Surface:
    """One skinned mesh."""

    vertices: np.ndarray  # (vertices, 3)
    triangles: np.ndarray  # (triangles, 3)
    nodes: Sequence[int]  # of each joint
    inverse_binds: np.ndarray  # (joints, 4, 4), from the mesh's space to each joint's
    influences: np.ndarray  # (3, influences): a vertex, a joint and a weight


class Asset(ABC):
    """An immutable file. `encode` copies it with other animations."""

    format_name: str
    nodes: list[Node]
    has_meshes: bool
    animations: list[Animation]
    up_axis: tuple[float, float, float] = (0.0, 1.0, 0.0)
    unit_metres: float = 1  # on the class, the unit of new files
    fps: float | None = None  # the scene's, if the format has one
    humanoid_nodes: Mapping[str, int] = {}  # from joint name to node, if the file declares a bone map

    @classmethod
    @abstractmethod
    def create(cls, nodes: Sequence[Node], fps: float) -> Self:
        """Return a Y-up asset with only the joints `nodes`."""

    @abstractmethod
    def insert_joint(self, name: str, children: Sequence[int]) -> Self:
        """Return a copy with one more node, with the identity transform, between `children` and their parent."""

    @abstractmethod
    def sample(self, animation: Animation, node: int, attribute: Attribute, times: np.ndarray) -> np.ndarray:
        """Return the node's local `attribute`, (times, 3) or (times, 4)."""

    @abstractmethod
    def compute_targets(
        self, animation: Animation, node: int, attribute: Attribute, times: np.ndarray, values: np.ndarray
    ) -> Iterator[tuple[Channel, np.ndarray, np.ndarray]]:
        """Yield channels, with their current samples and the samples with which `sample` would return `values`."""

    @abstractmethod
    def read_surfaces(self) -> Iterator[Surface]: ...

    @abstractmethod
    def encode(self, animations: Sequence[Animation], path: Path) -> dict[Path, bytes]:
        """Return the content of `path`, last, and of any files that it references and that do not exist yet."""


def decompose_matrix(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the translation, rotation and scale of a 4x4 `matrix`. A mirror becomes a negative scale along X."""
    scale = np.linalg.norm(matrix[:3, :3], axis=0)
    scale[0] *= -1 if np.linalg.det(matrix[:3, :3]) < 0 else 1
    rotation = so3.to_wxyz(torch.from_numpy(matrix[:3, :3] / np.where(scale, scale, 1)))
    return matrix[:3, 3], rotation.numpy(), scale


def compose_matrix(translation: np.ndarray, rotation: np.ndarray, scale: np.ndarray) -> np.ndarray:
    linear = so3.from_wxyz(torch.tensor(rotation)).numpy() * scale
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = linear, translation
    return matrix


@contextmanager
def report_malformed(format_name: str) -> Iterator[None]:
    """Convert the errors that a file with a missing, mistyped or out-of-range field causes."""
    try:
        yield
    except RigFlowError:
        raise
    except (
        LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError, StructError, ZlibError
    ) as error:  # fmt: skip
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:100]
        raise RigFlowError(f"it is not valid {format_name} ({cause}); export it again") from error
