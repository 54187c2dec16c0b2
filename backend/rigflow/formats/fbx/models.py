"""The transform of an FBX model.

It is T Roff Rp Rpre R Rpost^-1 Rp^-1 Soff Sp S Sp^-1, with offsets and pivots for rotation and scale. A node's origin
is put at the rotation pivot, where the joint is, so that its translation does not depend on R.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rigflow.formats.assets.asset import Attribute
from rigflow.geometry import euler, so3

PROPERTIES: dict[Attribute, str] = {
    "translation": "Lcl Translation",
    "rotation": "Lcl Rotation",
    "scale": "Lcl Scaling",
}
_ORDERS = ("XYZ", "XZY", "YZX", "YXZ", "ZXY", "ZYX", "XYZ")  # the first axis is applied first
_IGNORES_PARENT_SCALE = 2


@dataclass(frozen=True, eq=False)
class Model:
    defaults: dict[str, np.ndarray]  # T, R in degrees, and S, by attribute
    order: str
    pre_rotation: Tensor
    post_rotation: Tensor
    pivot: np.ndarray  # in the model's own space
    offset: np.ndarray  # from T to the pivot, in the parent's space
    geometry: tuple[np.ndarray, np.ndarray, np.ndarray]  # a further transform, of its mesh only
    ignores_parent_scale: bool

    def to_matrices(self, degrees: np.ndarray) -> Tensor:
        """Return R for the X, Y and Z angles `degrees` (..., 3)."""
        return so3.from_wxyz(_to_wxyz(self.order, degrees))

    def to_degrees(self, matrices: Tensor, reference: np.ndarray) -> np.ndarray:
        """Return angles for R (frames, 3, 3). They are continuous, unless that changes a correct `reference`."""
        columns, order = _get_columns(self.order), self.order[::-1]
        radians, quaternions = torch.from_numpy(np.radians(reference[:, columns])), so3.to_wxyz(matrices)
        nearest = euler.compute_continuous_curves(order, quaternions[None], radians[None])[0]
        continuous = euler.compute_continuous_curves(order, quaternions, radians)
        is_unchanged = ((nearest - radians).abs() < 1e-5).all(1)
        is_consistent = torch.allclose(continuous[is_unchanged], nearest[is_unchanged], atol=1e-4)
        angles = (continuous if is_consistent and continuous.isfinite().all() else nearest).numpy()
        return np.degrees(angles)[:, np.argsort(columns)]

    def to_local_rotations(self, degrees: np.ndarray) -> np.ndarray:
        return so3.to_wxyz(self.pre_rotation @ self.to_matrices(degrees) @ self.post_rotation.mT).numpy()

    def from_local_rotations(self, quaternions: np.ndarray) -> Tensor:
        return self.pre_rotation.mT @ so3.from_wxyz(torch.from_numpy(quaternions)) @ self.post_rotation


def read_model(properties: dict[str, list[Any]]) -> Model:
    def get_vector(name: str, default: float = 0) -> np.ndarray:
        return np.array(properties.get(name, [default] * 3), float).reshape(3)

    def get_number(name: str) -> int:
        return int(properties.get(name, [0])[0])

    is_active = bool(get_number("RotationActive") and not get_number("RotationSpaceForLimitOnly"))
    defaults: dict[str, np.ndarray] = {
        attribute: get_vector(name, attribute == "scale") for attribute, name in PROPERTIES.items()
    }
    fixed = _to_wxyz(
        "XYZ",
        np.array(
            [
                get_vector("PreRotation") * is_active,
                get_vector("PostRotation") * is_active,
                get_vector("GeometricRotation"),
            ]
        ),
    )
    rotation_pivot, scaling_pivot, scale = get_vector("RotationPivot"), get_vector("ScalingPivot"), defaults["scale"]
    return Model(
        defaults,
        _ORDERS[get_number("RotationOrder") * is_active],
        so3.from_wxyz(fixed[0]),
        so3.from_wxyz(fixed[1]),
        pivot=scaling_pivot
        + (rotation_pivot - get_vector("ScalingOffset") - scaling_pivot) / np.where(scale, scale, 1),
        offset=get_vector("RotationOffset") + rotation_pivot,
        geometry=(get_vector("GeometricTranslation"), fixed[2].numpy(), get_vector("GeometricScaling", 1)),
        ignores_parent_scale=get_number("InheritType") == _IGNORES_PARENT_SCALE,
    )


def _get_columns(order: str) -> list[int]:
    return ["XYZ".index(axis) for axis in reversed(order)]


def _to_wxyz(order: str, degrees: np.ndarray) -> Tensor:
    return euler.to_wxyz(order[::-1], torch.from_numpy(np.radians(degrees[..., _get_columns(order)])))
