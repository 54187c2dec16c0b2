"""Joint frames that mean the same on any two rigs: at the identity a foot is flat and a palm faces down.

A correction returns to the rig that it came from, so cleaning tolerates a bias in the frames. Retargeting does not.
"""

from dataclasses import replace

import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.geometry.heading import UP
from rigflow.mapping.binding import Binding
from rigflow.mapping.calibration import AXES, calibrate
from rigflow.mapping.surface import HEAD
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.retargeting.fingers import MIN_PALM_KNUCKLES, list_knuckles

_MIN_BEND = 0.15  # a knee that is modelled slightly bowed does not show its hinge
_MAX_AXIS_DEVIATION, _MAX_PALM_DEVIATION = 0.6, 0.5  # radians
_MAX_FOOT_BIAS = {True: 0.35, False: 0.9}  # radians, with a valid rest pose and without
_STANDING_METRES, _MIN_STANDING_SAMPLES = 0.015, 3


def refine_frames(binding: Binding, reference: Clip, use_motion: bool) -> Binding:
    """`reference` is the calibration's reference pose. With `use_motion`, feet are flat as they stand in the take."""
    calibration = calibrate(binding.rig, binding.bones, _MIN_BEND)
    bones, frames = list(calibration.bones), calibration.frames.clone()
    rotations, heads = (tensor[0] for tensor in reference.world())
    trunk = rotations[bones[0]] @ frames[0]
    if not calibration.has_valid_rest and _has_axis_aligned_bones(binding):
        for joint in (HEAD, *(arm[2] for arm in body.ARMS)):  # the mean pose has them bent as the take does
            aligned = so3.project(frames[joint] * (frames[joint].abs() == frames[joint].abs().amax(0)))
            if binding.bones[joint] >= 0 and so3.angle(aligned, frames[joint]) < _MAX_AXIS_DEVIATION:
                frames[joint] = aligned

    knuckle_bones = {each.side: list_knuckles(each) for each in binding.hands}
    for side, (_, forearm, hand) in enumerate(body.ARMS):
        rotation, axis = rotations[bones[hand]], body.LIMB_AXES[hand]
        if calibration.has_valid_rest:
            frames[hand] = rotation.T @ so3.swing(trunk @ axis, heads[bones[hand]] - heads[bones[forearm]]) @ trunk
        local = (heads - heads[bones[hand]]) @ rotation @ frames[hand]
        if len(knuckles := local[knuckle_bones.get(side, [])]) >= MIN_PALM_KNUCKLES:
            palm = so3.from_rows(torch.stack([axis[0] * knuckles.mean(0), knuckles[0] - knuckles[-1]])).T
            palm = palm[:, [0, 2, 1]] * torch.tensor([1, -1, 1])
            if not calibration.has_valid_rest or so3.angle(palm, torch.eye(3)) > _MAX_PALM_DEVIATION:
                frames[hand] = frames[hand] @ palm

    for foot, toe in zip(body.FEET[:2], body.TOES, strict=True) if calibration.present[body.FEET[0]] else ():
        _level_foot(binding, frames, [foot, toe], (rotations, heads), use_motion)

    deltas = (frames.mT @ calibration.frames)[body.PARENT_OR_SELF]
    offsets = torch.where(calibration.present[:, None], so3.rotate(deltas, calibration.offsets), calibration.offsets)
    return replace(binding, calibration=replace(calibration, frames=frames, offsets=offsets))


def _has_axis_aligned_bones(binding: Binding) -> bool:
    """Return whether the bones have anatomical axes, as when an exporter omits the joint orientations."""
    offsets = binding.rig.offsets[[binding.bones[joint] for arm in body.ARMS for joint in arm[1:]]]
    return bool((so3.unit(offsets).abs().amax(1) > 0.99).all())


def _level_foot(
    binding: Binding, frames: Tensor, joints: list[int], reference: tuple[Tensor, Tensor], use_motion: bool
) -> None:
    """Set the `frames` of a foot and its toe, `joints`, so that Y is the sole's normal and Z points to the toe."""
    rig, calibration, (rotations, heads) = binding.rig, binding.calibration, reference
    bones, foot = [calibration.bones[joint] for joint in joints], joints[0]
    flat = rotations[bones[0]] @ frames[foot]
    if calibration.has_valid_rest:
        # A foot may be level under a splayed leg, or splayed with it.
        up = AXES[(AXES @ rotations[calibration.bones[0]] @ frames[0, :, 1]).argmax()]
        is_level = (flat[:, 1] @ up > 0.96) or abs(flat[:, 0] @ up) < 0.1
        flat = so3.swing(flat[:, 1], up) @ flat if is_level else flat
    if bones[0] != bones[1] and (toe := (heads[bones[1]] - heads[bones[0]]) @ flat)[2] > 0.3 * toe.norm():
        flat = flat @ so3.swing(AXES[2], toe * torch.tensor([1, 0, 1]))
    frames[joints] = rotations[bones].mT @ flat

    if use_motion or not calibration.has_valid_rest:
        heights = rig.positions[:, bones[0]] @ calibration.upright[1] * calibration.metres
        normals = (rig.world[:, bones] @ frames[joints]).mT @ calibration.upright[1]
        is_level = normals[:, 0, 1].clamp(max=1).acos() < _MAX_FOOT_BIAS[calibration.has_valid_rest]
        is_standing = is_level & (heights < heights.quantile(0.1) + _STANDING_METRES)
        if is_standing.sum() >= min(_MIN_STANDING_SAMPLES, len(heights)):
            frames[joints] = frames[joints] @ so3.swing(UP, normals[is_standing].median(0).values)
