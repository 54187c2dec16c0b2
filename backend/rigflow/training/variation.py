"""Data augmentation: other bodies, styles and calibrations, so that no one skeleton is learnt as anatomy."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import kinematics, series, so3
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.mass import GRAVITY
from rigflow.training.random_tensors import draw_normal, to_float_tensor

_OPTIONAL = [*body.SPINE[:2], *body.get_joint_indices("Neck"), *body.CLAVICLES]
_UPPER = [joint for joint in range(1, body.COUNT) if joint not in body.LOWER_BODY]
_ENDS = body.get_joint_indices("Head", "LeftHand", "RightHand")
_GRAVITY = GRAVITY / 30**2  # metres per frame squared


def lock_joints(rotations: Tensor, locked: Tensor, values: Tensor) -> Tensor:
    """Set the `locked` joints (batch, joints) to `values`. The children of inner joints compensate for the change."""
    rotations, values = rotations.clone(), values.expand_as(rotations)
    for joint in locked.any(0).nonzero()[:, 0].tolist():
        rows = locked[:, joint]
        if joint in _OPTIONAL:
            child = body.PARENTS.index(joint)
            rotations[rows, :, child] = (
                values[rows, :, joint].mT @ rotations[rows, :, joint] @ rotations[rows, :, child]
            )
        rotations[rows, :, joint] = values[rows, :, joint]
    return rotations


def vary_style(motion: Motion, rng: np.random.Generator) -> Motion:
    """Add intended motion that differs from capture: keyed timing, in-place cycles, glides, leaps and holds."""
    channels = motion.channels()
    for window, draw in zip(channels, rng.random(len(channels)), strict=True):
        if is_keyed := draw < 0.1:
            window[:] = _simulate_pose_to_pose(window, rng, snappy=bool(draw < 0.07))
            if rng.random() < 0.4:  # limbs keyed on other frames than the trunk
                limbs = [joint for chain in body.CHAINS[1:] if rng.random() < 0.6 for joint in chain]
                window[:, limbs] = _warp_time(window[:, limbs], rng)
        if rng.random() < (0.6 if is_keyed else 0.05):
            horizontal_root = window[:, -1, 0:3:2]
            horizontal_root -= series.blur(horizontal_root[None], rng.choice([0.1, 12]))[0]
            if rng.random() < 0.4:  # a locked pelvis
                window[:, 0] = window[:, 0].mean(0)
        if rng.random() < 0.05:
            first, last = rng.normal(size=2) + rng.normal(0, 0.25, (2, 2))
            velocity = np.linspace(first, last, len(window))
            window[:, -1, 0:3:2] += to_float_tensor(velocity.cumsum(0) * np.exp(rng.uniform(-4.3, -2.3)))
        if rng.random() < 0.05:
            window[:, -1, 1] += _draw_leaps(len(window), rng)
        if rng.random() < 0.06:
            window[:] = window[_draw_hold(len(window), rng)]
    return motion.with_channels(channels)


def _warp_time(channels: Tensor, rng: np.random.Generator) -> Tensor:
    frames, period = np.arange(len(channels)), rng.uniform(7, 20)
    times = frames + rng.uniform(0.4, 1.1) * period / (2 * np.pi) * np.sin(
        2 * np.pi * frames / period + rng.uniform(0, 7)
    )
    return series.interpolate(channels, to_float_tensor(times.clip(0, frames[-1])))


def _draw_leaps(frame_count: int, rng: np.random.Generator) -> Tensor:
    """Return the heights of a few parabolic flights, which are valid regardless of the leg motion."""
    heights, start = np.zeros(frame_count), rng.uniform(-5, 30)
    while start < frame_count:
        duration, time = rng.uniform(9, 22), np.arange(frame_count) - start
        heights += (0.5 * _GRAVITY * rng.uniform(0.75, 1.4) * time * (duration - time)).clip(0)
        start += duration + np.exp(rng.uniform(np.log(6), np.log(150)))
    return series.blur(to_float_tensor(heights)[None, :, None], rng.uniform(0.7, 1.6))[0, :, 0]


def _draw_hold(frame_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return source frames that hold one pose at the start, at the end, or in between, and resume from it."""
    frames, length = np.arange(frame_count), int(np.exp(rng.uniform(np.log(4), np.log(0.8 * frame_count))))
    start = rng.choice([0, frame_count - 1 - length, rng.integers(frame_count - length)], p=[0.25, 0.45, 0.3])
    return frames - (frames - start).clip(0, length)


def _simulate_pose_to_pose(channels: Tensor, rng: np.random.Generator, snappy: bool) -> Tensor:
    """Return a few of the window's poses with easing between them. If `snappy`, they are exaggerated and far closer."""
    frame_count = len(channels)
    gaps = rng.choice([2, 2, 3, 3, 4, 5, 6, 8, 12], frame_count)
    skipped = np.where(gaps < 5, rng.integers(2, 30, frame_count), rng.integers(0, 10, frame_count)) if snappy else gaps
    times, source_times = gaps.cumsum() - gaps[0], skipped.cumsum() - skipped[0]
    indices = np.abs(
        (source_times + frame_count - 1) % (2 * frame_count - 2) - frame_count + 1
    )  # back and forth through the window
    poses = channels[torch.from_numpy(indices)]
    if snappy:
        poses[:, :-1] += rng.uniform(0, 0.6) * (poses[:, :-1] - channels[:, :-1].mean(0))
    key_times = to_float_tensor(np.interp(np.arange(frame_count) + rng.integers(3), times, np.arange(frame_count)))
    key, fraction = key_times.long(), key_times % 1
    ease = fraction ** rng.uniform(1, 2.2)
    ease = ease / (ease + (1 - fraction) ** rng.uniform(1, 2.2))
    return (
        series.interpolate(poses, key + ease)
        if rng.random() < 0.5
        else poses[key].lerp(poses[key + 1], ease[:, None, None])
    )


def vary_pose(motion: Motion, rng: np.random.Generator) -> Motion:
    """Mirror half the windows, animate joints that a studio locked, and perturb each bone's calibration."""
    count = len(motion.root)

    def draw_gain(max_value: float, probability: float) -> Tensor:
        return to_float_tensor(rng.uniform(0, max_value, (count, 1, 1)) * (rng.random((count, 1, 1)) < probability))

    flipped = torch.from_numpy(rng.random(count) < 0.5)
    rotations, root, offsets, present = (
        part.clone() for part in (motion.rotations, motion.root, motion.offsets, motion.present)
    )
    mirrored = Motion(rotations[flipped], root[flipped], offsets[flipped], present[flipped]).mirror()
    rotations[flipped], root[flipped], offsets[flipped], present[flipped] = vars(mirrored).values()

    # Each of those joints follows a neighbour, which gives it natural timing.
    bends = so3.vee(rotations)
    added_rotations = torch.zeros_like(bends)
    for clavicle, (upper, lower, hand), (_, shin, foot) in zip(body.CLAVICLES, body.ARMS, body.LEGS, strict=True):
        added_rotations[:, :, clavicle] = draw_gain(0.35, 0.5) * (
            bends[:, :, upper] - 0.6 * bends[:, :, upper].mean(1, keepdim=True)
        )
        added_rotations[:, :, lower] = draw_gain(0.12, 0.5) * bends[:, :, upper] @ draw_normal(rng, count, 3, 3)
        added_rotations[:, :, lower, :1] += draw_gain(1, 0.5) * bends[:, :, hand, :1]
        added_rotations[:, :, lower, :1] += draw_gain(0.5, 0.5) * bends[:, :, lower] @ draw_normal(rng, count, 3, 1)
        added_rotations[:, :, hand] = (
            draw_gain(0.3, 0.6) * (bends[:, :, lower] + 0.5 * bends[:, :, upper]) @ draw_normal(rng, count, 3, 3)
        )
        added_rotations[:, :, shin, 1:2] = (
            draw_gain(0.15, 0.5) * (bends[:, :, shin] + bends[:, :, foot]) @ draw_normal(rng, count, 3, 1)
        )
    for joint in (*body.SPINE[:2], *body.get_joint_indices("Neck")):
        added_rotations[:, :, joint] = draw_gain(0.8, 0.4) * (
            bends[:, :, body.PARENTS.index(joint)] - bends[:, :, joint]
        )

    # Calibration finds the long axis of a limb exactly, and everything else roughly.
    std = torch.full((body.COUNT, 3), 0.07)
    std[_ENDS] = 0.14
    for limb in body.LIMBS:
        std[limb[:2]] = 0.1 * body.LIMB_AXES[limb[0]].abs()
    calibration_errors = so3.exp(draw_gain(1.5, 0.8) * std * draw_normal(rng, count, body.COUNT, 3))
    rotations = kinematics.rotate_bones(rotations, so3.exp(added_rotations) @ calibration_errors[:, None], body.PARENTS)
    offsets = so3.rotate(kinematics.get_parent_rotations(calibration_errors, body.PARENTS).mT, offsets)
    return Motion(rotations, root, offsets, present)


def vary_skeleton(motion: Motion, rng: np.random.Generator) -> Motion:
    """Vary the proportions above the hips, where that causes no foot sliding, and remove or lock some joints."""
    count = len(motion.root)
    offsets, present = motion.offsets.clone(), motion.present.clone()
    scale = rng.normal(0, 0.1, (count, 1, 1)) + rng.normal(0, 0.08, (count, len(_UPPER), 1))
    offsets[:, _UPPER] *= to_float_tensor(np.exp(scale))
    for clavicle, arm in zip(body.CLAVICLES, body.ARMS, strict=True):
        displacement = offsets[:, arm[0]] * to_float_tensor(rng.uniform(-0.3, 0.6, (count, 1)))
        offsets[:, clavicle] += displacement
        offsets[:, arm[0]] -= displacement

    def draw_bernoulli(probability: float) -> Tensor:
        return torch.from_numpy(rng.random((count, 1)) < probability)

    for group, probability in (
        (body.TOES, 0.1),
        (body.LOWER_BODY, 0.02),
        (body.CLAVICLES, 0.05),
        (body.SPINE[:2], 0.04),
        (body.get_joint_indices("Neck"), 0.05),
    ):
        present[:, group] &= ~draw_bernoulli(probability)
    for joint in _OPTIONAL:
        is_absent = ~present[:, joint]
        offsets[is_absent, body.PARENTS.index(joint)] += offsets[is_absent, joint]
        offsets[is_absent, joint] = 0
    offsets[:, body.LOWER_BODY] = torch.where(
        present[:, body.LOWER_BODY, None], offsets[:, body.LOWER_BODY], body.OFFSETS[body.LOWER_BODY]
    )
    locked = ~present
    locked[:, _ENDS] |= draw_bernoulli(0.05)
    locked[:, body.CLAVICLES] |= draw_bernoulli(0.15)
    return replace(
        motion, rotations=lock_joints(motion.rotations, locked, torch.eye(3)), offsets=offsets, present=present
    )
