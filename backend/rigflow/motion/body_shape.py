"""A linear, left-right symmetric model of a body's proportions and of its points' offsets."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import so3
from rigflow.motion.skeleton_template import SkeletonTemplate

_SIZE_STD = 0.1
_TRUNK_STD_FACTOR = 3  # the relative std of trunk bones over that of limb bones
_WIDTH_STD = 0.02  # metres
_X_AXIS = torch.eye(3)[0]


@dataclass(frozen=True, eq=False)
class BodyShape:
    """A shape that is linear in `coefficients`, each of which is N(0, 1) across bodies."""

    mean: Tensor  # (joints + points, 3): the offsets of the joints, and then of the points
    basis: Tensor  # (joints + points, 3, coefficients)
    coefficients: Tensor
    joint_count: int

    @property
    def offsets(self) -> Tensor:
        return (self.mean + self.basis @ self.coefficients)[: self.joint_count]

    @property
    def point_offsets(self) -> Tensor:
        return (self.mean + self.basis @ self.coefficients)[self.joint_count :]

    def apply_step(self, step: Tensor) -> "BodyShape":
        return replace(self, coefficients=self.coefficients + step)


def make_mean_shape(
    template: SkeletonTemplate, offsets: Tensor | None = None, shapes: Tensor | None = None
) -> BodyShape:
    """Return the mean shape of `template`, with its basis.

    `offsets` (joints, 3) fixes the skeleton, except along `shapes` (joints, 3, n), which get the first n coefficients.
    """
    joint_count = len(template.joints)
    mean = torch.cat([template.offsets if offsets is None else offsets, template.point_offsets])
    mean[0] = 0
    mirrored, directions = template.joint_mirror + [joint_count + index for index in template.mirror], []
    for joint, parent in enumerate(template.parents[1:] if offsets is None else (), 1):
        directions.append(
            (joint, (_TRUNK_STD_FACTOR if mirrored[parent] == parent else 1) * template.limb_std * mean[joint])
        )
        if mirrored[parent] == parent and mirrored[joint] != joint:
            directions.append((joint, _WIDTH_STD * _X_AXIS))
    for point, std in enumerate(template.offset_std, joint_count):
        directions += [(point, std * axis) for axis in torch.eye(3)[int(mirrored[point] == point) :] if std]
    directions = [
        (row, direction) for row, direction in directions if row <= mirrored[row] and so3.length(direction) > 1e-4
    ]
    basis = torch.zeros(len(mean), 3, len(directions))
    for column, (row, direction) in enumerate(directions):
        basis[mirrored[row], :, column], basis[row, :, column] = direction * (1 - 2 * _X_AXIS), direction
    if offsets is None:
        basis = torch.cat([basis, _SIZE_STD * mean[..., None]], 2)
    if shapes is not None:
        basis = torch.cat([pad(shapes[1:], (0, 0, 0, 0, 1, len(template.points))), basis], 2)
    return BodyShape(mean, basis, torch.zeros(basis.shape[2]), joint_count)
