"""Points that an interface draws on a posed rig. Each is a weighted sum of points that the rig's bones carry."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rigflow.mapping.surface import HEAD
from rigflow.motion import body
from rigflow.motion.mass import compute_centre_of_mass
from rigflow.posing.hand_solver import HandSolver
from rigflow.posing.skin import PoseSkin
from rigflow.posing.targets import GAZE_AXIS
from rigflow.solve.terms.posing import BEND_DIRECTIONS

Marker = list[tuple[int, float, Tensor]]  # each bone, its weight, and an offset in its frame and in the clip's units

_GAZE_METRES, _POLE_METRES = 0.4, 0.22


def find_markers(skin: PoseSkin, hands: Sequence[HandSolver]) -> dict[str, Marker]:
    """Return the centre of mass, the soles, the gaze, the poles and the fingertips, as far as the rig has them."""
    binding, markers = skin.rig_pose.binding, dict[str, Marker]()
    calibration = binding.calibration

    def attach_point(joint: int, offset: Tensor, weight: float = 1) -> tuple[int, float, Tensor]:
        return calibration.bones[joint], weight, calibration.frames[joint] @ offset / calibration.metres

    if binding.bones[HEAD] >= 0:
        markers["Gaze"] = [attach_point(HEAD, _GAZE_METRES * GAZE_AXIS)]
    for (upper, lower, _), direction in zip(body.LIMBS, BEND_DIRECTIONS, strict=True):
        if binding.bones[lower] >= 0:
            offset = skin.rig_pose.pose.offsets[lower] + _POLE_METRES * direction
            markers[f"{body.NAMES[lower]}Pole"] = [attach_point(upper, offset)]
    if skin.character.has_legs:
        weights = compute_centre_of_mass(torch.eye(body.COUNT)).tolist()
        markers["Mass"] = [
            attach_point(joint, torch.zeros(3), weight) for joint, weight in enumerate(weights) if weight
        ]
        for index, (bone, offset) in enumerate(zip(*skin.bone_soles, strict=True)):
            markers[f"Sole{index}"] = [(bone, 1, offset)]
    for each in hands:
        for name in each.tips:
            bone, offset = each.get_tip_offset(name)
            markers[name] = [(bone, 1, offset)]
    return markers
