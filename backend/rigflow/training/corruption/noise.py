"""Errors that last throughout a take."""

import numpy as np
from scipy.fft import irfft, rfft, rfftfreq

from rigflow.motion import body
from rigflow.motion.canonical import PARTS
from rigflow.training.corruption.plan import ALL_PARTS, LIMB_AXES, LIMB_JOINTS, ROOT, Plan

_FIRST_CHILD = [body.SPINE[0], *(body.PARENTS.index(j) if j in body.PARENTS else j for j in range(1, body.COUNT))]
_OUTLIER_ANGLE = 0.3
_FFT_PADDING = 32


def add_tracker_noise(plan: Plan) -> None:
    """Fast and slow errors on every part: passed down the chain, as from markers, or each bone's own, as from video."""
    rng, size = plan.rng, plan.draw_log_normal(0.03, 0.65)
    target = plan.joint_error if rng.random() < 0.45 else plan.bone_error
    scales = np.exp(rng.normal(0, rng.choice([0.05, 0.2, 0.6]), (PARTS, 1)))
    fast, slow = [(1, 0), (plan.draw_log_normal(0.7, 0.5), 1), (0, 1)][rng.choice(3, p=[0.4, 0.52, 0.08])]
    for fraction, sigma in ((fast, 0), (slow, plan.draw_log_normal(1.7, 0.55))):
        if fraction:
            error = fraction * size * scales * plan.draw_smooth_noise(PARTS, sigma)
            target[:, :ROOT] += error[:, :ROOT]
            plan.joint_error[:, ROOT] += error[:, ROOT] * plan.draw_log_normal(0.22, 0.6)


def add_sensor_noise(plan: Plan) -> None:
    """Rotation noise of any level and spectrum, on any subset of the parts."""
    rng = plan.rng
    errors = plan.draw_log_uniform(0.0015, 0.07) * _draw_part_scales(plan) * _draw_coloured_noise(plan)
    if rng.random() < 0.25:
        errors *= np.exp(rng.normal(0, 0.6, (PARTS, 3)))
    (plan.joint_error if rng.random() < 0.65 else plan.bone_error)[:, :ROOT] += errors[:, :ROOT]
    plan.joint_error[:, ROOT] += errors[:, ROOT] * plan.draw_log_normal(0.3, 0.7)


def add_point_noise(plan: Plan) -> None:
    """Bones aimed at noisy 3D points, whose error is largest along one camera's line of sight."""
    rng = plan.rng
    errors = plan.draw_log_uniform(0.001, 0.022) * _draw_part_scales(plan) * _draw_coloured_noise(plan)
    view = _draw_view_direction(plan)
    errors = errors + (plan.draw_log_uniform(1, 3.5) - 1) * (errors @ view)[..., None] * view
    bones = plan.positions[:, _FIRST_CHILD] - plan.positions
    squared_lengths = np.maximum(np.square(bones).sum(-1, keepdims=True), 0.2**2)
    swing = np.cross(bones, errors[:, _FIRST_CHILD] - errors[:, :ROOT]) / squared_lengths
    twist = plan.draw_log_uniform(0.5, 8) * errors[::-1, :ROOT, :1] * LIMB_AXES
    plan.bone_error[:, :ROOT] += plan.rotate_to_bones(swing) + twist
    plan.joint_error[:, ROOT] += rng.uniform(0.3, 1) * errors[:, 0] + 0.7 * errors[:, ROOT]


def add_real_residuals(plan: Plan) -> None:
    """Errors that a real tracker made on another performance."""
    if plan.residuals is None:
        return add_point_noise(plan)
    frames = (plan.rng.integers(len(plan.residuals)) + np.arange(plan.frame_count)) % len(plan.residuals)
    errors = plan.draw_log_uniform(0.25, 1.3) * plan.residuals[frames]
    plan.bone_error[:, :ROOT] += errors[:, :ROOT]
    plan.joint_error[:, ROOT] += errors[:, ROOT]
    plan.outlier[:, :ROOT] |= np.linalg.norm(errors[:, :ROOT], axis=-1) > _OUTLIER_ANGLE
    return None


def add_camera_shake(plan: Plan) -> None:
    """A hand-held camera, or a monocular depth estimate: the body shakes rigidly."""
    shake, depth = (_draw_coloured_noise(plan)[:, index] for index in (0, 1))
    view = _draw_view_direction(plan)
    rotation = plan.draw_log_uniform(0.001, 0.02) * shake
    plan.joint_error[:, 0] += (rotation[:, :, None] * plan.world_rotations[:, 0]).sum(1)
    plan.joint_error[:, ROOT] += np.cross(rotation, plan.rng.uniform(0, 3) * view)
    plan.joint_error[:, ROOT] += plan.draw_log_uniform(0.001, 0.05) * depth[:, :1] * view


def add_impact_ringing(plan: Plan) -> None:
    """Worn sensors and markers on soft tissue: each is a damped spring that its bone's acceleration excites."""
    rng, length = plan.rng, plan.frame_count + _FFT_PADDING
    accelerations = np.diff(plan.positions[:, _FIRST_CHILD], 2, axis=0)
    resonance = rng.uniform(0.12, 0.42) * np.exp(rng.normal(0, 0.1, (body.COUNT, 1)))
    ratio = rfftfreq(length)[:, None, None] / resonance
    gain = ratio / (1 - ratio**2 + 2j * plan.draw_log_uniform(0.04, 0.5) * ratio)
    response = irfft(rfft(accelerations, length, axis=0) * gain, length, axis=0)[: plan.frame_count]
    errors = plan.rotate_to_bones(np.cross(response, plan.draw_direction()))
    errors *= np.exp(rng.normal(0, 0.6, (body.COUNT, 1)))
    if rng.random() < 0.35:  # a loose belt: the pelvis alone, and the root that is computed from it
        errors[:, 1:] = 0
        sway = response[:, 0, 1:2] * plan.draw_direction() * [1, 0.3, 1]
        plan.joint_error[:, ROOT] += sway * plan.draw_log_uniform(0.01, 0.12) / (np.abs(sway).max() + 0.005)
    plan.bone_error[:, :ROOT] += errors * plan.draw_log_uniform(0.03, 1.0) / (np.abs(errors).max() + 0.005)


def add_root_drift(plan: Plan) -> None:
    """An inertial suit integrates its root's position, so planted feet slide."""
    level = plan.draw_log_normal(0.03, 0.55) * np.array([1, plan.draw_log_uniform(0.1, 0.8), 1])
    plan.joint_error[:, ROOT] += level * plan.draw_smooth_noise(1, plan.draw_log_normal(6.5, 0.5))[:, 0]


def _draw_view_direction(plan: Plan) -> np.ndarray:
    yaw = plan.rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(yaw), plan.rng.uniform(-0.4, 0.1), np.sin(yaw)])


def _draw_coloured_noise(plan: Plan) -> np.ndarray:
    """Return unit-variance noise (frames, PARTS, 3) with a random spectrum, and at times heavy tails or bursts."""
    rng, length = plan.rng, plan.frame_count + _FFT_PADDING
    noise = rng.standard_normal((length, PARTS, 3), np.float32)
    if rng.random() < 0.25:
        noise *= np.exp(rng.uniform(0.3, 1) * rng.standard_normal((length, PARTS, 1), np.float32) - 0.4)
    if rng.random() < 0.7:
        gain = _draw_spectrum(plan, rfftfreq(length)[:, None, None])
        gain = gain / np.sqrt(np.square(np.abs(gain)).mean(0))
        noise = irfft(rfft(noise, axis=0) * gain.astype(np.complex64), length, axis=0)
    noise = noise[: plan.frame_count]
    if rng.random() < 0.2:
        bursts = plan.draw_smooth_noise(PARTS if rng.random() < 0.6 else 1, plan.draw_log_uniform(3, 15))
        noise *= np.exp(rng.uniform(0.4, 1) * bursts[..., :1] - 0.3)
    return noise


def _draw_spectrum(plan: Plan, frequencies: np.ndarray) -> np.ndarray:
    """Return a filter's gain at `frequencies` (bins, 1, 1), in cycles per frame."""
    rng, kind = plan.rng, plan.rng.random()
    if kind < 0.27:  # a zero-phase low-pass
        return np.exp(-2 * (np.pi * frequencies * plan.draw_log_uniform(0.4, 2.2)) ** 2)
    if kind < 0.5:  # a causal one
        return 1 / (1 - rng.uniform(0.2, 0.9) * np.exp(-2j * np.pi * frequencies))
    if kind < 0.8:  # a resonance, down to a pure tone
        mean = rng.uniform(0.17, 0.42) + rng.uniform(-0.07, 0.07, (PARTS, 1)) * (rng.random() < 0.7)
        return np.exp(-0.5 * ((frequencies - mean) / plan.draw_log_uniform(0.002, 0.05)) ** 2) + 1e-4
    return plan.draw_log_uniform(0.05, 0.6) + np.exp(-2 * (np.pi * frequencies * plan.draw_log_uniform(0.8, 3)) ** 2)


def _draw_part_scales(plan: Plan) -> np.ndarray:
    """Return relative noise levels (frames or 1, PARTS, 1). Parts outside the drawn subset get exactly 0."""
    rng = plan.rng
    subsets = (ALL_PARTS, ALL_PARTS[:-1], ALL_PARTS[1:-1], LIMB_JOINTS, body.LOWER_BODY, plan.draw_parts(), [0, ROOT])
    subset = subsets[rng.choice(len(subsets), p=[0.42, 0.22, 0.06, 0.12, 0.03, 0.12, 0.03])]
    scales = np.zeros((1, PARTS, 1))
    scales[0, subset, 0] = np.exp(rng.normal(0, rng.choice([0.03, 0.3, 0.7]), len(subset)))
    if rng.random() < 0.2:  # motion blur: fast parts are tracked worse
        speed = np.linalg.norm(np.gradient(plan.positions[:, [*_FIRST_CHILD, 0]], axis=0), axis=-1, keepdims=True)
        scales = scales * np.minimum(rng.uniform(0.1, 0.7) + speed / 0.04, 3)
    return scales
