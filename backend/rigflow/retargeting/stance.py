"""Adapting the stance to the target's feet, which may be far higher or wider than the source's."""

from dataclasses import replace

import torch
from torch import Tensor

from rigflow.geometry import kinematics, series, so3
from rigflow.mapping.volume import CAPSULE_PARTS
from rigflow.motion import body
from rigflow.retargeting.feet import ANKLES, FootPaths, hold_contacts
from rigflow.retargeting.posed_body import PosedBody

_MAX_ANKLE_METRES = 0.11  # above the sole, on a foot of ordinary shape
_GROUNDED_METRES, _TILT_SECONDS = 0.06, 0.15
_CAPSULES = [CAPSULE_PARTS.index(ankle) for ankle in ANKLES]
_CORE_GRID = torch.cartesian_prod(*(torch.linspace(-1, 1, count) for count in (2, 2, 5)))
_SEPARATION_STEPS, _SEPARATION_METRES = 6, 0.002


def reduce_foot_tilt(source: PosedBody, target: PosedBody, planted: Tensor, fps: float) -> PosedBody:
    """Scale the tilt of grounded feet by the ratio of the ankle heights, if the target's ankles are far higher.

    A tilt displaces the ankle horizontally in proportion to its height above the sole, as in a heel or a large boot.
    """
    source_height, height = (-float(each.character.soles.offsets[:2, 1].mean()) for each in (source, target))
    if height <= (max_height := max(source_height, _MAX_ANKLE_METRES)):
        return target
    clearance = source.character.soles.compute_positions(*source.pose.world)[..., 1].unflatten(1, (3, 2)).amin(1)
    is_grounded = planted[:, :2] | planted[:, 2:4] | (clearance < _GROUNDED_METRES)
    weights = (2 * series.gaussian_filter(is_grounded.float(), _TILT_SECONDS * fps)).clamp(max=1).repeat(1, 2)
    world = target.pose.world[0].clone()
    tilts = torch.linalg.cross(world[:, body.FEET, :, 1], torch.tensor([[[0.0, 1, 0]]]))
    world[:, body.FEET] = so3.exp((1 - max_height / height) * weights[..., None] * tilts) @ world[:, body.FEET]
    return replace(target, pose=replace(target.pose, rotations=kinematics.to_local(world, body.PARENTS)))


def separate_feet(feet: FootPaths, target: PosedBody, fps: float) -> FootPaths:
    """Return `feet` without overlap where both are grounded. Each contact is displaced as a whole, so none slides."""
    is_grounded, capsules = feet.weights == 1, target.volume.capsules[_CAPSULES]
    frames = is_grounded.all(1)
    rotations, positions = feet.rotations[frames], feet.positions[frames]
    centres = positions + so3.rotate(rotations, capsules.centres)
    direction = so3.unit((centres[:, :1] - centres[:, 1:]) * torch.tensor([1, 0, 1]))
    points = centres[:, :1] + (_CORE_GRID * capsules.cores[0]) @ rotations[:, 0].mT
    separations = torch.zeros(len(points), 1, 3)
    for _ in range(_SEPARATION_STEPS):  # the left foot moves along `direction` by its remaining depth
        distances = capsules[[1]].compute_distances(rotations[:, 1:], positions[:, 1:], points + separations)
        separations += (capsules.radii[0] - distances.amin(2, True)).relu() * direction
    if not separations.any():
        return feet
    targets = torch.zeros_like(feet.positions)
    targets[frames] = separations * torch.tensor([[0.5], [-0.5]])
    # A contact has one displacement, which its deepest frames determine.
    weights = 1 + (so3.length(targets) / _SEPARATION_METRES).square()
    shifts = hold_contacts(torch.zeros(2, len(frames), 3), is_grounded.T, fps, targets.transpose(0, 1), weights.T)
    return replace(feet, positions=feet.positions + shifts.transpose(0, 1))
