"""The procedural walk with simple, known corruptions. Run as a module, it writes the add-on tests' files."""

import math
import sys
from dataclasses import replace
from pathlib import Path

import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.motion import body
from rigflow.motion.standard_skeleton import make_standard_clip, make_standard_motion
from tests.support.views import write_points


def add_jitter(motion, degrees=2.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    rotation_noise = torch.randn(motion.rotations.shape[:-1], generator=generator) * degrees * torch.pi / 180
    root_noise = torch.randn(motion.root.shape, generator=generator) * degrees * 0.004
    return replace(motion, rotations=motion.rotations @ so3.exp(rotation_noise), root=motion.root + root_noise)


def add_pop(motion, joint="LeftArm", frames=slice(40, 43), rotation=(0.0, 0.9, 0.5)):
    rotations = motion.rotations.clone()
    rotations[frames, body.NAMES.index(joint)] @= so3.exp(torch.tensor(rotation))
    return replace(motion, rotations=rotations)


# For the left side: a joint, the axis of its rotation from the T-pose, and a range of impossible angles in degrees.
CONTORTIONS = [
    ("LeftForeArm", (0, 1, 0), 45, 120),  # bent backwards
    ("LeftForeArm", (0, 0, 1), 65, 120),  # bent sideways
    ("LeftLeg", (-1, 0, 0), 40, 110),
    ("LeftLeg", (0, 0, 1), 45, 90),
    ("LeftArm", (1, 0, 0), 160, 200),  # twisted
    ("LeftUpLeg", (0, 1, 0), 120, 240),
    ("LeftFoot", (0, 1, 0), 100, 260),
    ("LeftHand", (0, 1, 0), 110, 160),
    ("Head", (0, 1, 0), 130, 230),
    ("Spine2", (0, 1, 0), 100, 260),
]


def contort_pose(pose, rng):
    """Return `pose` (joints, 3, 3) with one joint at an impossible angle, and that joint's name."""
    name, axis, min_degrees, max_degrees = CONTORTIONS[rng.integers(len(CONTORTIONS))]
    joint, rotation = body.NAMES.index(name), torch.tensor(axis) * math.radians(rng.uniform(min_degrees, max_degrees))
    if rng.random() < 0.5:
        joint, rotation = body.MIRROR[joint], rotation * torch.tensor([1, -1, -1])
    pose, bone_axis = pose.clone(), body.LIMB_AXES[joint]
    is_ball_joint = name in ("LeftArm", "LeftUpLeg")  # it keeps its direction
    pose[joint] = (
        so3.swing(bone_axis, pose[joint] @ bone_axis) @ so3.exp(rotation) if is_ball_joint else so3.exp(rotation)
    )
    return pose, body.NAMES[joint]


def make_stair_walk(seconds, rise):
    """Return the walk with each footfall `rise` metres above the last."""
    level = make_walk(seconds)
    cycle = torch.arange(len(level.root)) / 30 / 1.15
    root = level.root + (2 * rise * cycle - 0.7 * abs(rise))[:, None] * torch.tensor([0, 1, 0])
    rotations, positions = level.rotations.clone(), level.world()[1]
    for phase_offset, leg in zip((0, 0.5), body.LEGS, strict=True):
        swing_phase = (((cycle - phase_offset) % 1 - 0.6) / 0.4).clamp(min=0)
        ankle = positions[:, leg[2]].clone()
        ankle[:, 1] += (
            2
            * rise
            * ((cycle - phase_offset).floor() + phase_offset + 0.3 + swing_phase.square() * (3 - 2 * swing_phase))
        )
        _solve_two_bone_ik(replace(level, rotations=rotations, root=root), leg, ankle, bend=-1)
    return replace(level, rotations=rotations, root=root)


def make_crawl(seconds):
    """Return a motion that rocks on hands and knees."""
    rock = 0.2 * (torch.arange(round(30 * seconds)) / 9).sin()
    x_axis, z_axis = torch.tensor([1.0, 0, 0]), torch.tensor([0, 0, 1.0])
    rotations = torch.eye(3).repeat(len(rock), body.COUNT, 1, 1)
    rotations[:, 0] = so3.exp(1.55 * x_axis)
    for thigh, shin, foot in body.LEGS:
        rotations[:, thigh], rotations[:, shin] = (so3.exp(a[:, None] * x_axis) for a in (rock - 1.55, 1.6 - rock))
        rotations[:, foot] = so3.exp(0.9 * x_axis)
    for sign, (upper, _, hand) in zip((1, -1), body.ARMS, strict=True):
        rotations[:, upper] = so3.exp(-1.5 * x_axis) @ so3.exp(-1.5 * sign * z_axis)
        rotations[:, hand] = so3.exp(1.1 * sign * z_axis)
    motion = make_standard_motion(rotations, torch.zeros(len(rock), 3))
    motion = replace(motion, root=torch.tensor([0.09, 0.05, 0]) - motion.world()[1][:, body.LEGS[0][1]])
    for sign, arm in zip((1, -1), body.ARMS, strict=True):
        _solve_two_bone_ik(motion, arm, torch.tensor([0.2 * sign, 0.04, 0.55]).expand(len(rock), 3), bend=1)
    return motion


def _solve_two_bone_ik(motion, limb, target, bend):
    """Move the end of `limb` to `target`, in place and with its rotation kept. `bend` is 1 for arms, -1 for legs."""
    world, positions = motion.world()
    bone_axis, (a, b) = so3.unit(body.OFFSETS[limb[1]]), body.OFFSETS[limb[1:]].norm(dim=1)
    to_target = target - positions[:, limb[0]]
    angle = ((to_target.square().sum(1) - a**2 - b**2) / (2 * a * b)).clamp(-1, 1).acos()
    flex = so3.exp(angle[:, None] * torch.linalg.cross(bone_axis, torch.tensor([0.0, 0, bend])))
    upper = (
        so3.swing(so3.rotate(world[:, limb[0]], a * bone_axis + b * flex @ bone_axis), to_target) @ world[:, limb[0]]
    )
    chain = torch.stack([world[:, body.PARENTS[limb[0]]], upper, upper @ flex, world[:, limb[2]]], 1)
    motion.rotations[:, limb] = chain[:, :-1].mT @ chain[:, 1:]


def make_noisy_walk(seconds=4, fps=30, seed=0):
    return add_pop(add_jitter(make_walk(seconds, fps), seed=seed), frames=slice(round(1.3 * fps), round(1.4 * fps)))


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    for fps in (30, 120):
        rigflow.save(make_standard_clip(make_walk(3, fps), fps), directory / f"true{fps}.bvh")
        rigflow.save(make_standard_clip(make_noisy_walk(3, fps), fps), directory / f"noisy{fps}.bvh")
    write_points(make_walk(3), directory)
