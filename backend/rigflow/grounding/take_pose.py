"""A take as Ground analyses it: without toes that mean nothing, and with a closed loop continued at both ends."""

import math
from dataclasses import replace

import torch

from rigflow.denoising.analysis.cuts import is_closed_loop
from rigflow.geometry import so3
from rigflow.geometry.heading import HORIZONTAL
from rigflow.mapping.binding import Binding
from rigflow.mapping.rig_pose import Pose
from rigflow.mapping.soles import Soles
from rigflow.motion import body
from rigflow.motion.canonical import Motion

_LOOP_MARGIN_SECONDS, _MAX_HEADING_CHANGE = 2.0, 2e-3


def remove_rigid_toes(pose: Pose, soles: Soles, binding: Binding) -> tuple[Pose, Soles]:
    """Reduce a foot to its heel if it has no toe and is not animated. Its default toe would follow the shin."""
    offsets, sole_offsets = pose.offsets.clone(), soles.offsets.clone()
    for side, (ankle, toe) in enumerate(zip(body.FEET[:2], body.TOES, strict=True)):
        if binding.bones[toe] < 0 and not binding.rig.has_rotation[binding.bones[ankle]]:
            offsets[:, toe], sole_offsets[side::2] = 0, soles.offsets[side]
    return replace(pose, offsets=offsets), replace(soles, offsets=sole_offsets)


def extend_loop(pose: Pose, fps: float) -> tuple[Pose, int]:
    """Return `pose` continued at both ends if it is a closed loop with one heading, and the frames added to each."""
    motion = Motion(pose.rotations, pose.root, pose.offsets[0], torch.ones(body.COUNT, dtype=torch.bool))
    if not is_closed_loop(motion) or so3.angle(pose.rotations[0, 0], pose.rotations[-1, 0]) > _MAX_HEADING_CHANGE:
        return pose, 0
    period, margin = len(pose.root) - 1, math.ceil(_LOOP_MARGIN_SECONDS * fps)
    frames = torch.arange(-margin, period + 1 + margin)
    extended = pose[frames % period]
    return replace(extended, root=extended.root + (frames // period)[:, None] * (pose.root[-1] - pose.root[0])), margin


def crop_loop(extended: Pose, original: Pose, margin: int) -> Pose:
    """Return the frames of `extended` that `original` has, from the same horizontal position and closed as it is."""
    pose = extended[margin:-margin]
    rotations, root = pose.rotations.clone(), pose.root + (original.root[0] - pose.root[0]) * HORIZONTAL
    rotations[-1] = rotations[0]
    if abs(original.root[-1, 1] - original.root[0, 1]) < 1e-3:
        root[:, 1] -= torch.linspace(0, float(root[-1, 1] - root[0, 1]), len(root))
    return replace(pose, rotations=rotations, root=root)
