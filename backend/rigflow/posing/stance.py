"""How a pose rests on the floor: where that is, which feet stand on it, and whether the body balances on them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.motion import body
from rigflow.posing.skin import PoseSkin
from rigflow.solve.terms.posing import BalanceTerm

Posture = Literal["standing", "airborne", "seated", "supported", "moving", "discarded", "legless"]

_CONTACT_METRES = 0.05  # a point this near to the floor rests on it
_FLIGHT_METRES = 0.07  # a body whose lowest point is higher has left the floor, unless it stands on something else
_MIN_PLATFORM_FRACTION = 0.15  # of a take's frames
_FLOOR_QUANTILE = 0.25
_MAX_IMBALANCE_METRES = 0.1  # further from its support, a body is in a stride, or leans on something
_LEANING_METRES = 0.04  # of imbalance, from which a hand on the floor bears weight
_KNEELING_METRES = 0.15
_SEATED_THIGH_COSINE, _SEATED_TRUNK_COSINE = 0.5, 0.9  # against the vertical
_MIN_ROOT_METRES = 0.05  # above the floor


@dataclass(frozen=True, eq=False)
class Stance:
    posture: Posture
    floor_height: float  # in canonical metres, for the soles; -inf if there is no floor
    bone_height: float  # for the rest of the body. Without a mesh, it stays above the lowest bone
    is_planted: np.ndarray  # (2,) bool, for each foot


def find_stance(skin: PoseSkin, floor_height: float | None) -> Stance:
    """`floor_height` is in canonical metres. Without it, the floor is where the take stands, or else at 0."""
    pose, unplanted = skin.rig_pose.pose, np.zeros(2, bool)
    if not skin.character.has_legs:
        return Stance("legless", -np.inf, -np.inf, unplanted)
    levels = _measure_levels(skin) if skin.has_take and floor_height is None else torch.tensor([floor_height or 0.0])
    level = float(levels.quantile(_FLOOR_QUANTILE))
    if not skin.is_kept:
        level = level if pose.root[1] > level + _MIN_ROOT_METRES else -np.inf
        return Stance("discarded", level, level, unplanted)

    spheres, soles = skin.spheres, skin.sole_positions[:, 1]
    lowest_head = float(spheres.heights[: spheres.head_count].min())
    lowest = min(float(soles.min()), lowest_head)
    is_flat = float(soles[:4].max()) < lowest + _CONTACT_METRES
    is_level_held = (
        len(levels) == 1 or ((levels - lowest).abs() < _CONTACT_METRES).float().mean() > _MIN_PLATFORM_FRACTION
    )
    if lowest > level + _FLIGHT_METRES and not (is_flat and is_level_held):
        return Stance("airborne", level, level, unplanted)

    is_planted = (soles.view(3, 2).amin(0) < lowest + _CONTACT_METRES).numpy()
    posture = _classify_posture(skin, lowest, is_planted) if is_planted.any() else "supported"
    if floor_height is not None:
        return Stance(posture, min(lowest, floor_height), min(lowest_head, floor_height), is_planted)
    return Stance(posture, lowest, lowest if skin.mesh is not None else lowest_head, is_planted)


def measure_imbalance(skin: PoseSkin, term: BalanceTerm) -> float:
    """Return the distance by which the pose's centre of mass is outside the support of `term`, or 0."""
    rotations, positions = skin.rig_pose.pose.world
    return max(-float(term.measure_margins(rotations[None], positions[None])[0][0]), 0)


def _classify_posture(skin: PoseSkin, floor_height: float, is_planted: np.ndarray) -> Posture:
    positions = skin.rig_pose.pose.world[1]
    imbalance = measure_imbalance(skin, BalanceTerm(skin.soles, floor_height, is_planted, []))
    hips, knees, shoulders = (
        positions[[limb[index] for limb in limbs]] for limbs, index in ((body.LEGS, 0), (body.LEGS, 1), (body.ARMS, 0))
    )
    resting = set(
        skin.spheres.joints[skin.spheres.heights - skin.spheres.radii < floor_height + _CONTACT_METRES].tolist()
    )
    resting -= {*body.LOWER_BODY, *(body.ARMS[0] + body.ARMS[1]) * (imbalance < _LEANING_METRES)}
    if resting or knees[:, 1].min() < floor_height + _KNEELING_METRES:
        return "supported"
    # A squat has level thighs too, but leans forward to keep its mass over its feet.
    if (so3.unit(hips - knees)[:, 1] < _SEATED_THIGH_COSINE).all() and (
        imbalance > _MAX_IMBALANCE_METRES or so3.unit((shoulders - hips).sum(0))[1] > _SEATED_TRUNK_COSINE
    ):
        return "seated"
    return "moving" if imbalance > _MAX_IMBALANCE_METRES else "standing"


def _measure_levels(skin: PoseSkin) -> Tensor:
    """Return the height of the lowest sole or joint on each of the take's sampled frames."""
    rig, (bones, offsets) = skin.rig_pose.binding.rig, skin.bone_soles
    soles = rig.positions[:, bones] + so3.rotate(rig.world[:, bones], offsets)
    points = torch.cat([soles, rig.positions[:, skin.rig_pose.bones]], 1)
    return skin.rig_pose.position_to_body(points)[..., 1].amin(1)
