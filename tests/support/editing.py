"""Procedural takes and measurements for the tests of loops, joins and root motion."""

from dataclasses import replace

import torch

from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.motion import body


def make_idle(seconds, fps=30):
    """Return a stand on both feet, with a trunk that sways at two unrelated frequencies."""
    times, motion = torch.arange(round(seconds * fps)) / fps, make_walk(seconds, fps)
    rotations = motion.rotations[[9]].repeat(len(times), 1, 1, 1)
    rotations[:, [0, *body.LOWER_BODY]] = torch.eye(3)
    for leg in body.LEGS:
        rotations[:, leg] = so3.exp(torch.tensor([[-0.15, 0, 0], [0.3, 0, 0], [-0.15, 0, 0]]))
    sway = torch.stack([(1.9 * times).sin(), (0.8 * times).sin(), (1.3 * times).cos()], 1)
    rotations[:, body.SPINE] = so3.exp(0.04 * sway)[:, None]
    return replace(motion, rotations=rotations, root=torch.tensor([0, 0.95, 0]).repeat(len(times), 1))


def move_motion(motion, yaw, translation):
    rotation, rotations = so3.exp(torch.tensor([0, yaw, 0.0])), motion.rotations.clone()
    rotations[:, 0] = rotation @ rotations[:, 0]
    return replace(motion, rotations=rotations, root=motion.root @ rotation.T + torch.tensor(translation))


def measure_foot_speeds(clip):
    """Return the speed (frames - 1,) of the slowest heel or toe of a standard clip, in cm/s."""
    feet = [clip.skeleton.index(body.NAMES[joint]) for joint in body.FEET]
    return clip.world()[1][:, feet].diff(dim=0).norm(dim=-1).amin(1) * clip.fps
