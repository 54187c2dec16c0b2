"""The points of a rig's soles: from its mesh if it has one, and else from its rest pose."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import kinematics, so3
from rigflow.mapping.binding import Binding
from rigflow.mapping.calibration import AXES
from rigflow.motion import body
from rigflow.motion.mesh import SkinnedMesh

SOLE_JOINTS = body.FEET + body.TOES  # the parent joint of each point: two heels, two balls, two toe tips
_DEFAULT_THICKNESS = 0.02  # metres from the foot's lowest joint down to its sole
_THICKNESS_RANGES = {True: (-0.005, 0.05), False: (-0.04, 0.1)}  # by whether the rig has toes, or only default ones
_MIN_REST_COSINE = 0.96  # a foot that is tilted further in the rest pose does not stand on a floor
_SOLE_BAND = 0.025  # metres; vertices this near the lowest one belong to the sole


@dataclass(frozen=True, eq=False)
class Soles:
    """A point for each of SOLE_JOINTS. Without a mesh, a heel is below its ankle, and a tip equals its ball."""

    offsets: Tensor  # (6, 3), in the joint's canonical frame and in canonical metres
    is_measured: bool  # from a mesh or from a rest pose that stands at height 0; otherwise the thickness is a default

    def compute_positions(self, rotations: Tensor, positions: Tensor) -> Tensor:
        """Return the points (..., 6, 3), given the canonical world pose, as from `Motion.world`."""
        return positions[..., SOLE_JOINTS, :] + so3.rotate(rotations[..., SOLE_JOINTS, :, :], self.offsets)

    def convert_to_bones(self, binding: Binding) -> tuple[list[int], Tensor]:
        """Return each point's bone, and its offset (6, 3) in that bone's frame and in the clip's units."""
        calibration = binding.calibration
        offsets = self.offsets + calibration.offsets[SOLE_JOINTS] * ~calibration.present[SOLE_JOINTS, None]
        bones = [calibration.bones[joint] for joint in SOLE_JOINTS]
        return bones, so3.rotate(calibration.frames[SOLE_JOINTS], offsets) / calibration.metres


def find_soles(binding: Binding, mesh: SkinnedMesh | None = None) -> Soles:
    """Return the soles of a rig that has legs."""
    skeleton, calibration = binding.rig.skeleton, binding.calibration
    rest_rotations, rest_positions = kinematics.forward(
        so3.from_wxyz(torch.tensor(skeleton.rest_rotations)), torch.tensor(skeleton.rest_translations), skeleton.parents
    )
    origin = rest_positions[0] * (not skeleton.names[0])  # the unnamed root is Blender's object, which may be anywhere
    feet, is_measured = [], True
    for ankle, toe in zip(body.FEET[:2], body.TOES, strict=True):
        # Everything below is in the foot's canonical frame, with the ankle at the origin.
        bone, toe_offset = calibration.bones[ankle], calibration.offsets[toe]
        frame = rest_rotations[bone] @ calibration.frames[ankle]
        cosine, axis_index = (AXES @ frame[:, 1]).max(0)
        up = AXES[axis_index] @ frame if cosine > _MIN_REST_COSINE else AXES[1]
        vertices = (_select_foot_vertices(binding, mesh, bone) - rest_positions[bone]) @ frame * calibration.metres
        if len(vertices):
            heights = vertices @ up
            sole_height, sole = heights.min(), vertices[heights < heights.min() + _SOLE_BAND]
            points = torch.stack([sole[sole[:, 2].argmin()], toe_offset, sole[sole[:, 2].argmax()]])
            points[0, 2] = points[0, 2].clamp(max=0)  # a raised heel is not in the band
        else:
            sole_height = (origin - rest_positions[bone]) @ AXES[axis_index] * calibration.metres
            lowest_joint = (toe_offset @ up).clamp(max=0)
            min_thickness, max_thickness = _THICKNESS_RANGES[bool(calibration.present[toe])]
            if cosine <= _MIN_REST_COSINE or not min_thickness < lowest_joint - sole_height < max_thickness:
                sole_height, is_measured = lowest_joint - _DEFAULT_THICKNESS, False
            points = torch.stack([torch.zeros(3), toe_offset, toe_offset])
        points += (sole_height - points @ up)[:, None] * up
        points[1:] -= toe_offset
        feet.append(points)
    return Soles(torch.stack(feet, 1).flatten(0, 1), is_measured)


def _select_foot_vertices(binding: Binding, mesh: SkinnedMesh | None, foot_bone: int) -> Tensor:
    """Return the vertices (n, 3) that have most of their weight on `foot_bone` and its descendants."""
    if mesh is None:
        return torch.zeros(0, 3)
    is_foot = np.array([foot_bone in binding.rig.ancestors(bone) for bone in range(len(binding.rig.children))])
    return torch.from_numpy(mesh.vertices[(mesh.weights * is_foot[mesh.bones]).sum(1) > 0.5]).float()
