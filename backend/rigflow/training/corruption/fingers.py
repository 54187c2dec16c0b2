"""Faults of gloves and video hand trackers, on a hand that `hand_motion.pack_fingers` has stored as a body."""

import numpy as np

from rigflow.motion.hand_motion import SLOTS
from rigflow.training.corruption import noise, outliers, stream
from rigflow.training.corruption.plan import Fault, Plan

_FINGERS = np.reshape(SLOTS, (-1, 3))


def add_flex_sensor_noise(plan: Plan) -> None:
    """A glove has one or two sensors on each finger, whose noise bends several joints about their hinges."""
    rng = plan.rng
    signals = plan.draw_log_uniform(0.005, 0.09) * plan.draw_smooth_noise(len(_FINGERS), rng.choice([0, 0, 0.6, 1]))
    mixing = np.array([[1, 1, 0.7], [0, 0, 0], [0, 0, 0]] if rng.random() < 0.4 else np.diag([1, 1, 0]))
    mixing[rng.integers(1, 3), 2] += 0.7
    plan.joint_error[:, _FINGERS, 2] += signals @ mixing
    plan.joint_error[:, _FINGERS[:, 0], 1] += rng.choice([0, 0.5]) * signals[::-1, :, 2]


def add_joint_pops(plan: Plan) -> None:
    """Single joints that jump for a few frames, anywhere on the hand."""
    size = plan.draw_log_uniform(0.3, 1.2)
    for span in plan.draw_events(4, 0.7, plan.rng.choice([2, 4, 6])):
        error = plan.draw_envelope(span) * plan.draw_direction() * size * plan.rng.uniform(0.5, 1.5)
        plan.add_outlier(span, int(plan.rng.choice(SLOTS)), error, children_follow=True)


def add_finger_pops(plan: Plan) -> None:
    """A tracker takes a hidden finger, or several, for curled or for straight."""
    rng = plan.rng
    for span in plan.draw_events(0.8, 0.8, 7):
        error = plan.draw_envelope(span) * rng.choice([-1, 1]) * plan.draw_log_uniform(0.25, 1.5)
        for joint in rng.permutation(_FINGERS)[: rng.choice([1, 1, 1, 2, 5])].flat:
            axis = np.array([0, 0, rng.uniform(0.5, 1)]) + rng.normal(0, 0.1, 3)
            plan.add_outlier(span, joint, error * axis, children_follow=True)


def add_hand_losses(plan: Plan) -> None:
    """A tracker loses the whole hand, and holds its last pose or writes the rest pose."""
    is_reset = plan.rng.random() < 0.3
    for span in plan.draw_events(0.3, 2, 10 if is_reset else 30):
        plan.outlier[span, SLOTS] = True
        if is_reset:
            plan.reset[span, SLOTS] = True
        else:
            plan.stream_sampling.set(span, SLOTS, span.start - 1, 0, np.zeros(1))


# Relative frequencies, in the order in which the faults are planned.
FINGER_FAULT_WEIGHTS: dict[Fault, float] = {
    noise.add_tracker_noise: 22,
    noise.add_sensor_noise: 22,
    add_flex_sensor_noise: 10,
    add_joint_pops: 18,
    add_finger_pops: 8,
    outliers.add_pops: 6,
    outliers.add_flips: 4,
    outliers.add_offsets: 3,
    outliers.add_smeared_outliers: 2,
    outliers.add_occlusion_bursts: 3,
    outliers.add_rest_pose_resets: 2,
    stream.add_lost_frames: 3,
    stream.add_freezes: 12,
    add_hand_losses: 5,
    stream.add_gaps: 8,
    stream.add_quantisation: 2,
}
