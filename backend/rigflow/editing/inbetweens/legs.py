"""The legs and the hips' height that reach given feet. The solution is closed-form, so it bends a straight knee."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.denoising.analysis.floor import compute_envelope
from rigflow.editing.inbetweens.feet import Feet, compute_swing_weights
from rigflow.editing.inbetweens.ground import FOOT_JOINTS
from rigflow.editing.inbetweens.timeline import Timeline
from rigflow.editing.seams import compute_ease
from rigflow.geometry import kinematics, series, so3
from rigflow.geometry.heading import HORIZONTAL, UP, make_yaw_rotation, measure_yaw
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body

_THIGHS, _SHINS, _ANKLES = map(list, zip(*body.LEGS, strict=True))
_MAX_EXTENSION, _MIN_EXTENSION = 0.995, 0.2  # fractions of a leg's length
_MAX_DROP_METRES, _DROP_SECONDS, _MARGIN_METRES = 0.12, 0.08, 0.004
_MAX_ROLL, _MIN_ROLL_GAIN, _ROLL_SECONDS = 0.6, 0.06, 0.04
_KNEE_YAW_FRACTION, _HYPEREXTENSION_RADIANS = 0.6, 0.3


def raise_heels(pose: Pose, feet: Feet, can_roll: Tensor, timeline: Timeline) -> Feet:
    """Return `feet` rolled onto their toes where they trail beyond the legs' reach, and `can_roll` (frames, 2)."""
    ankles, toes = feet.positions.unbind(2)
    legs, axes = ankles - pose.world[1][:, _THIGHS], so3.unit(torch.linalg.cross(UP.expand_as(toes), toes - ankles))
    gains = -(torch.linalg.cross(axes, ankles - toes) * so3.unit(legs)).sum(2)  # metres of reach per radian
    excess = (so3.length(legs) - _measure_max_lengths(pose, timeline)).relu()
    angles = (excess / gains.clamp(min=_MIN_ROLL_GAIN)).clamp(max=_MAX_ROLL) * compute_ease(gains / _MIN_ROLL_GAIN)
    is_trailing = ((toes - ankles) * legs * HORIZONTAL).sum(2) < 0
    angles = series.gaussian_filter(angles * is_trailing, _ROLL_SECONDS * timeline.fps)
    rolls = so3.exp((angles * can_roll * timeline.compute_taper(3 * _ROLL_SECONDS)[:, None])[..., None] * axes)
    rotations = torch.stack([rolls @ feet.rotations[:, :, 0], feet.rotations[:, :, 1]], 2)
    return Feet(rotations, torch.stack([toes + so3.rotate(rolls, ankles - toes), toes], 2))


def _measure_max_lengths(pose: Pose, timeline: Timeline) -> Tensor:
    """Return (frames, 2): a leg stays slightly bent, unless it is straighter on the keys."""
    lengths = so3.length(pose.offsets[:, _SHINS]) + so3.length(pose.offsets[:, _ANKLES])
    spans = so3.length(pose.world[1][:, _ANKLES] - pose.world[1][:, _THIGHS])
    return timeline.interpolate(spans).maximum(_MAX_EXTENSION * lengths)


def solve_legs(pose: Pose, feet: Feet, in_stance: Tensor, timeline: Timeline, can_translate: bool) -> Pose:
    """Return `pose` with its feet at `feet`. The hips sink for a foot in stance, and a swinging foot may fall short."""
    (world, positions), max_lengths = pose.world, _measure_max_lengths(pose, timeline)
    targets = feet.positions[:, :, 0] - positions[:, _THIGHS]
    if can_translate:
        relaxed = max_lengths - _MARGIN_METRES * timeline.compute_taper(3 * _DROP_SECONDS)[:, None]
        heights = (relaxed.square() - (targets * HORIZONTAL).square().sum(2)).relu().sqrt()
        weights = (1 - compute_swing_weights(in_stance, timeline)) ** 2 * ~timeline.known[:, None]
        required = ((-targets[..., 1] - heights) * weights).amax(1, keepdim=True).clamp(0, _MAX_DROP_METRES)
        smooth = compute_envelope(required, _DROP_SECONDS * timeline.fps)
        drops = pad(required.lerp(smooth, timeline.compute_taper(3 * _DROP_SECONDS)[:, None]), (1, 1))
        pose, targets = pose.translate(-drops), targets + drops[:, None]
    distances = so3.length(targets).clamp(_MIN_EXTENSION * max_lengths, max_lengths)

    # The knee rotates about its hinge until the leg has that length, and then the whole leg swings onto the target.
    hinges = so3.rotate(world[:, _THIGHS], body.HINGES[2:])
    thighs, shins = positions[:, _SHINS] - positions[:, _THIGHS], positions[:, _ANKLES] - positions[:, _SHINS]
    axial = (thighs * hinges).sum(2) * (shins * hinges).sum(2)
    cosine, sine = (thighs * shins).sum(2) - axial, (torch.linalg.cross(thighs, shins) * hinges).sum(2)
    products = (distances.square() - thighs.square().sum(2) - shins.square().sum(2)) / 2 - axial
    flexion, new_flexion = torch.atan2(sine, cosine), (products / torch.hypot(sine, cosine)).clamp(-1, 1).acos()
    # A knee that is posed bent backwards passes through straight as the leg shortens.
    new_flexion += 2 * flexion.clamp(max=0) * (1 - (new_flexion + flexion) / _HYPEREXTENSION_RADIANS).clamp(0, 1)
    bends = so3.exp((new_flexion - flexion)[..., None] * hinges)
    yaw_rotations = make_yaw_rotation(_KNEE_YAW_FRACTION * measure_yaw(feet.rotations[:, :, 0] @ world[:, _ANKLES].mT))
    swings = so3.swing(so3.rotate(yaw_rotations, thighs + so3.rotate(bends, shins)), targets) @ yaw_rotations

    world = world.clone()
    world[:, _THIGHS], world[:, _SHINS] = swings @ world[:, _THIGHS], swings @ bends @ world[:, _SHINS]
    world[:, FOOT_JOINTS] = feet.rotations
    return replace(pose, rotations=kinematics.to_local(world, body.PARENTS))
