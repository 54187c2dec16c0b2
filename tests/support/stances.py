"""Single poses that stand, squat, sit, crawl or jump. `python -m tests.support.stances FILE` saves one with fingers."""

import sys
from dataclasses import replace

import torch

import rigflow
from rigflow.geometry import kinematics, so3
from rigflow.motion import body
from rigflow.motion.clip import Clip, Skeleton
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.characters import make_standing
from tests.support.hands import add_hands

# The pitch of the hips, thighs, knees and feet in radians, and the height of the lowest joint.
_STANCES = {
    "standing": ((0, -0.06, 0.15, -0.09), 0.02),
    "squatting": ((0.7, -2.1, 1.95, -0.55), 0.02),
    "seated": ((0, -1.5, 1.5, 0), 0.02),
    "crawling": ((1.45, -1.45, 1.6, 0.8), 0.04),
    "jumping": ((0, -0.5, 1.0, 0.3), 0.4),
}


def make_stance(name):
    (hips, *leg_angles), height = _STANCES[name]
    motion, (x_axis, y_axis, z_axis) = make_standing(), torch.eye(3)
    motion.rotations[:, 0] = so3.exp(hips * x_axis)
    for sign, (upper, lower, _), leg in zip((1, -1), body.ARMS, body.LEGS, strict=True):
        motion.rotations[:, upper] = so3.exp(-hips * x_axis) @ so3.exp(-1.3 * sign * z_axis)
        motion.rotations[:, lower] = so3.exp(-0.7 * sign * y_axis)
        motion.rotations[:, leg] = so3.exp(torch.tensor(leg_angles)[:, None] * x_axis)
    motion = replace(motion)  # without its cached positions
    return replace(motion, root=motion.root + (height - motion.positions[..., 1].min()) * y_axis)


def sort_bones(clip):
    """Return `clip` with its bones in depth-first order, as BVH needs."""
    skeleton, order = clip.skeleton, kinematics.sort_depth_first(clip.skeleton.parents)
    names, parents = zip(
        *((skeleton.names[bone], [*order, -1].index(skeleton.parents[bone])) for bone in order), strict=True
    )
    skeleton = Skeleton(names, (-1, *parents[1:]), skeleton.rest_rotations[order], skeleton.rest_translations[order])
    return Clip(skeleton, clip.rotations[:, order], clip.translations[:, order], clip.fps)


if __name__ == "__main__":
    rigflow.save(sort_bones(add_hands(make_standard_clip(make_stance("standing"), 30))), sys.argv[1])
