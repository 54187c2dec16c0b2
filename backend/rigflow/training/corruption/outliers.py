"""Transient errors: pops, flips, offsets, swaps and jumps."""

import numpy as np

from rigflow.motion import body
from rigflow.training.corruption.plan import LIMB_AXES, LIMB_JOINTS, ROOT, Plan


def add_pops(plan: Plan) -> None:
    for span in plan.draw_events(1.5, 0.8, 9):
        joint = max(int(plan.rng.integers(-1, body.COUNT)), 0)  # the hips twice as often
        error = plan.draw_envelope(span) * plan.draw_direction() * plan.draw_log_uniform(0.15, 2.4)
        plan.add_outlier(span, joint, error, children_follow=plan.rng.random() < 0.75)


def add_flips(plan: Plan) -> None:
    """One bone of a limb, or both, rolled about its length."""
    for span in plan.draw_events(0.4, 1, 24):
        limb = body.LIMBS[plan.rng.integers(4)]
        angle = plan.rng.choice([-1, 1]) * min(plan.rng.uniform(1.4, 3.6), np.pi)
        error = plan.draw_envelope(span) * LIMB_AXES[limb[0]] * angle
        for joint in (limb[:1], limb[1:2], limb[:2])[plan.rng.integers(3)]:
            plan.add_outlier(span, joint, error, children_follow=False)


def add_offsets(plan: Plan) -> None:
    """A swapped marker or a knocked sensor: a bone is off by a moderate angle, or drifts off and is reset."""
    rng, ramps = plan.rng, plan.rng.random() < 0.2
    for span in plan.draw_events(0.7, 6, 60):
        joint = int(rng.choice(LIMB_JOINTS) if rng.random() < 0.8 else rng.integers(body.COUNT))
        envelope = plan.draw_envelope(span)
        if ramps:
            envelope = np.linspace(0.01, 1, len(envelope))[:: rng.choice([1, 1, -1]), None]
        error = envelope * plan.draw_direction() * plan.draw_log_uniform(0.05, 0.6)
        plan.add_outlier(span, joint, error, children_follow=rng.random() < 0.7)


def add_smeared_outliers(plan: Plan) -> None:
    """Outliers that a tracker's own filter has smeared over several frames."""
    rng, is_causal = plan.rng, plan.rng.random() < 0.6
    for event in plan.draw_events(1.5, 1, 2):
        distance = (np.arange(plan.frame_count)[:, None] - event.start) / plan.draw_log_uniform(0.6, 3)
        envelope = np.exp(-np.abs(distance)) * (distance >= 0) if is_causal else np.exp(-np.square(distance))
        error = envelope * plan.draw_direction() * plan.draw_log_uniform(0.15, 1.0)
        plan.add_outlier(slice(None), int(rng.integers(body.COUNT)), error, children_follow=rng.random() < 0.5)


def add_solver_jumps(plan: Plan) -> None:
    """A solver's jump to another solution: adjacent bones rotate in opposite senses, and the chain's end stays."""
    rng = plan.rng
    for span in plan.draw_events(0.6, 0.8, 40):
        chain = body.CHAINS[rng.choice(5, p=[0.4, 0.15, 0.15, 0.15, 0.15])]
        first = rng.integers(len(chain) - 1)
        direction, envelope = plan.draw_direction() * plan.draw_log_uniform(0.08, 0.6), plan.draw_envelope(span)
        if rng.random() < 0.4:  # mostly twist, which moves no joint
            bone_vector = plan.positions[span.start, chain[first + 1]] - plan.positions[span.start, chain[first]]
            direction = 0.25 * direction + bone_vector / (np.linalg.norm(bone_vector) + 1e-6) * rng.normal(0, 0.35)
        for order, joint in enumerate(chain[first : first + rng.integers(2, 4)]):
            world_error = (-1) ** order * direction * rng.uniform(0.4, 1.2) + 0.2 * rng.permutation(direction)
            error = envelope * (world_error @ plan.world_rotations[span, joint])
            plan.add_outlier(span, joint, error, children_follow=False)


def add_pole_pops(plan: Plan) -> None:
    """An elbow or a knee swings about the line from the limb's top to its end, which stays."""
    for span in plan.draw_events(0.6, 0.8, 20):
        limb = body.LIMBS[plan.rng.integers(4)]
        axis = plan.positions[span, limb[2]] - plan.positions[span, limb[0]]
        angle = plan.draw_envelope(span) * plan.rng.choice([-1, 1]) * plan.draw_log_uniform(0.2, 2)
        world_error = angle * axis / (np.linalg.norm(axis, axis=-1, keepdims=True) + 1e-6)
        for joint in limb[:2]:
            error = (world_error[..., None] * plan.world_rotations[span, joint]).sum(-2)
            plan.add_outlier(span, joint, error, children_follow=False)


def add_occlusion_bursts(plan: Plan) -> None:
    """A tracker outputs large random errors for occluded joints."""
    for span in plan.draw_events(0.4, 4, 35):
        joints = [part for part in plan.draw_parts() if part != ROOT]
        noise = plan.draw_smooth_noise(len(joints), plan.draw_log_uniform(0.15, 2))[span]
        size, children_follow = plan.draw_log_uniform(0.06, 0.45), plan.rng.random() < 0.5
        for joint, error in zip(joints, noise.swapaxes(0, 1), strict=True):
            plan.add_outlier(span, joint, size * error, children_follow)


def add_side_swaps(plan: Plan) -> None:
    """A tracker confuses left and right limbs."""
    for span in plan.draw_events(0.3, 1, 12):
        left, right = (body.ARMS, body.LEGS)[plan.rng.integers(2)]
        plan.swapped[span, left + right] = plan.outlier[span, left + right] = True


def add_rest_pose_resets(plan: Plan) -> None:
    """A tracker writes zeros for what it has lost."""
    for span in plan.draw_events(0.4, 0.8, 12):
        joints = [part for part in plan.draw_parts() if part != ROOT]
        plan.reset[span, joints] = plan.outlier[span, joints] = True


def add_root_jumps(plan: Plan) -> None:
    for span in plan.draw_events(0.5, 0.8, 25):
        error = plan.draw_envelope(span) * plan.draw_direction() * plan.draw_log_uniform(0.03, 0.6)
        plan.add_outlier(span, ROOT, error, children_follow=True)
