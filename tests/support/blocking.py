"""Hand-blocked key poses of the canonical body, and measurements of the feet of their in-betweens."""

import numpy as np
import torch

from rigflow.geometry import so3
from rigflow.motion import body
from rigflow.motion.standard_skeleton import make_standard_motion

X_AXIS, Y_AXIS, Z_AXIS = torch.eye(3)
ANKLE_HEIGHT = 0.08


def make_key_pose(x=0.0, z=0.0, height=0.955, yaw=0.0, feet=(0.0, 0.0), lift=0.0):
    """Return the rotations and root of a pose with flat feet, which are `feet` metres in front of the hips."""
    rotations = torch.eye(3).repeat(body.COUNT, 1, 1)
    rotations[0] = so3.exp(yaw * Y_AXIS)
    for (upper, lower, _), sign in zip(body.ARMS, (1, -1), strict=True):
        rotations[upper], rotations[lower] = so3.exp(-1.35 * sign * Z_AXIS), so3.exp(-0.25 * sign * Y_AXIS)
    for (thigh, shin, foot), forward in zip(body.LEGS, feet, strict=True):
        down = height + float(body.OFFSETS[thigh, 1]) - ANKLE_HEIGHT
        swing, bend = np.arctan2(forward, down), np.arccos(min(np.hypot(forward, down) / body.LEG_METRES, 1))
        for joint, angle in ((thigh, -swing - bend), (shin, 2 * bend), (foot, swing - bend)):
            rotations[joint] = so3.exp(float(angle) * X_AXIS)
    return rotations, torch.tensor([x, height + lift, z])


def block_motion(poses, fps=30):
    """Return a motion that holds each of `poses`, a dict by time in seconds, until the next, and their frames."""
    keys = [round(seconds * fps) for seconds in poses]
    indices = np.searchsorted(keys, np.arange(keys[-1] + 1), "right") - 1
    rotations, roots = (torch.stack(values)[indices] for values in zip(*poses.values(), strict=True))
    return make_standard_motion(rotations, roots), keys


BLOCKINGS = {
    "step": {0: make_key_pose(), 0.8: make_key_pose(z=0.275, height=0.905, feet=(0.275, -0.275))},
    "move": {0: make_key_pose(), 3: make_key_pose(z=3)},
    "sidestep": {0: make_key_pose(), 2: make_key_pose(x=1)},
    "turn": {0: make_key_pose(), 1.5: make_key_pose(yaw=2.8)},
    "jump": {0: make_key_pose(), 0.8: make_key_pose(z=0.4, height=0.85, lift=0.5), 1.6: make_key_pose(z=0.8)},
    "squat": {0: make_key_pose(), 1: make_key_pose(z=-0.15, height=0.6, feet=(0.15, 0.15)), 2.5: make_key_pose()},
}


def measure_floor_travel(feet, floor_heights, clearance=0.01):
    """Return the horizontal travel of `feet` (frames, FEET, 3) within `clearance` of the floor, and in all."""
    steps = feet.diff(dim=0)[..., ::2].norm(dim=2).view(-1, 2, 2).amin(1)
    heights = (feet[..., 1] - floor_heights).view(-1, 2, 2).amin(1)
    return float(steps[heights[1:].maximum(heights[:-1]) < clearance].sum()), float(steps.sum())
