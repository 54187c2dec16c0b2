"""The user's own SMPL-H or SMPL-X model files. Their licence does not let RigFlow ship them."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.errors import RigFlowError, prefix_errors
from rigflow.extras import require_extra
from rigflow.formats.arrays import READ_ERRORS, check_archive
from rigflow.motion import body

BETAS = 16  # as many as AMASS has
_FULL_SHAPE_COUNT, _SMALL_EXPRESSION_COUNT = 300, 10
_KINDS = {24: "smpl", 52: "smplh", 55: "smplx"}
_ARRAY_NAMES = ("v_template", "shapedirs", "posedirs", "J_regressor", "kintree_table", "weights")
_DOWNLOAD_HINT = "get SMPL-X's .npz files from smpl-x.is.tue.mpg.de, or the extended SMPL+H's from mano.is.tue.mpg.de"


@dataclass(frozen=True, eq=False)
class BodyModel:
    gender: str
    template: Tensor  # (vertices, 3)
    shapes: Tensor  # (vertices, 3, BETAS)
    correctives: Tensor  # (9 (joints - 1), 3 vertices)
    regressor: Tensor  # (joints, vertices)
    parents: Tensor
    weights: Tensor  # (vertices, joints)

    @property
    def kind(self) -> str:
        return _KINDS[len(self.parents)]

    def offsets(self) -> tuple[Tensor, Tensor]:
        """Return the body joints' parent-relative offsets (joints, 3), and their shape basis (joints, 3, BETAS)."""
        stacked = torch.cat([self.template[..., None], self.shapes], 2)
        joints = torch.einsum("jv,vik->jik", self.regressor[: body.COUNT], stacked)
        offsets = torch.cat([joints[:1], joints[1:] - joints[list(body.PARENTS[1:])]])
        return offsets[..., 0], offsets[..., 1:]

    def vertices(self, poses: Tensor, betas: Tensor) -> Tensor:
        """Return (frames, vertices, 3) for rotation vectors `poses` (frames, 3 joints or fewer) and BETAS `betas`."""
        with require_extra("smplx", "Vertices"):
            from smplx.lbs import lbs
        poses, betas = pad(poses, (0, 3 * len(self.parents) - poses.shape[1])), betas.expand(len(poses), -1)
        return lbs(
            betas, poses, self.template, self.shapes, self.correctives, self.regressor, self.parents, self.weights
        )[0]


def find_model(path: str | Path, gender: str = "neutral") -> BodyModel:
    """Load the model at `path`, which is a model file or a directory with one for each gender."""
    path = Path(path)
    with prefix_errors(path):
        if path.is_dir():
            matches = [
                candidate
                for candidate in sorted(path.rglob("*.npz"))
                if _parse_gender(candidate.relative_to(path)) == gender
            ]
            if len(matches) != 1:
                raise RigFlowError(
                    f"it holds {len(matches)} {gender} models in .npz files; give the directory of one model"
                )
            return _read_model(matches[0], gender, matches[0].stat().st_mtime_ns)
        if path.suffix.lower() != ".npz" or not path.is_file():
            raise RigFlowError(
                f"this is not an .npz file, and .pkl files are not opened, since they can run code; {_DOWNLOAD_HINT}"
            )
        return _read_model(path, _parse_gender(Path(*path.parts[-2:])), path.stat().st_mtime_ns)


def _parse_gender(path: Path) -> str:
    return ["neutral", *re.findall("female|male|neutral", str(path).lower())][-1]


@lru_cache(maxsize=3)
def _read_model(path: Path, gender: str, _mtime_ns: int) -> BodyModel:
    """Read the model's arrays directly: the smplx package's loader would unpickle the file's other members."""
    try:
        with ZipFile(path) as archive:
            check_archive(archive)
        with np.load(path) as content:
            template, shapes, correctives, regressor, tree, weights = (
                torch.from_numpy(content[name].astype(np.float32)) for name in _ARRAY_NAMES
            )
        parents = torch.cat([torch.tensor([-1]), tree[0, 1:].long()])
        if len(parents) not in _KINDS or tuple(parents[: body.COUNT].tolist()) != body.PARENTS:
            raise ValueError("its joints are not SMPL's")
        if _KINDS[len(parents)] == "smplx" and _SMALL_EXPRESSION_COUNT < shapes.shape[2] < _FULL_SHAPE_COUNT:
            shapes = shapes[..., :-_SMALL_EXPRESSION_COUNT]  # the expression directions follow those of the shape
        shapes = pad(shapes, (0, BETAS - shapes.shape[2]))
        return BodyModel(gender, template, shapes, correctives.flatten(0, 1).T, regressor, parents, weights)
    except (*READ_ERRORS, LookupError, TypeError) as error:
        raise RigFlowError(f"it is not a body model ({error}); {_DOWNLOAD_HINT}") from error
