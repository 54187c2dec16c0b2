"""A procedural walk along a circular arc. It is generated from formulas, and contains no captured data."""

import math

import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from rigflow.geometry import kinematics, series, so3
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.standard_skeleton import make_standard_motion

_CYCLE_SECONDS, _STRIDE_METRES, _STANCE_FRACTION = 1.15, 1.1, 0.6
_RADIUS_METRES = 9.0


def make_walk(seconds: float, fps: float = 30) -> Motion:
    cycle = torch.arange(round(seconds * fps)) / fps / _CYCLE_SECONDS
    swing, bounce = (math.tau * cycle).cos(), (2 * math.tau * (cycle - 0.3)).cos()
    sway = (math.tau * (cycle - 0.3)).cos()
    heading, root = _evaluate_path(cycle, 0.02 * sway, 0.925 + 0.016 * bounce)

    rotations = torch.eye(3).repeat(len(cycle), body.COUNT, 1, 1)

    def rotate_joint(name: str, x: Tensor | float, y: Tensor | float, z: Tensor | float) -> None:
        rotations[:, body.NAMES.index(name)] @= so3.exp(torch.stack([part + 0 * cycle for part in (x, y, z)], 1))

    rotations[:, 0] = heading
    rotate_joint("Hips", 0.04, -0.09 * swing, 0.05 * sway)
    for name in ("Spine", "Spine1", "Spine2"):
        rotate_joint(name, 0.01 + 0.008 * bounce, 0.05 * swing, -0.02 * sway)
    rotate_joint("Neck", 0.08 - 0.015 * bounce, -0.03 * swing + 0.1 * (0.9 * cycle).sin(), 0.01 * sway)
    rotate_joint("Head", -0.08, 0.12 * (0.9 * cycle).sin(), 0.01 * sway)
    for side, sign, leg in zip(body.SIDES, (1, -1), body.LEGS, strict=True):
        rotate_joint(f"{side}Shoulder", 0, 0.04 * swing, -0.06 * sign)
        rotate_joint(f"{side}Arm", 0.05 + 0.33 * sign * swing, 0, 0)
        rotate_joint(f"{side}Arm", 0, 0, -1.32 * sign)
        rotate_joint(f"{side}ForeArm", 0, -0.45 * sign + 0.2 * (math.tau * (cycle - 0.06)).cos(), 0)
        rotate_joint(f"{side}Hand", 0, 0.08 * (math.tau * (cycle - 0.12)).cos(), -0.1 * sign)
        hip = root + so3.rotate(rotations[:, 0], body.OFFSETS[leg[0]])
        chain = torch.stack([rotations[:, 0], *_compute_leg_rotations(cycle, sign, hip, heading)], 1)
        rotations[:, [*leg, body.TOES[sign < 0]]] = kinematics.to_local(chain, range(-1, 4))[:, 1:]
    return make_standard_motion(rotations, root)


def _evaluate_path(cycle: Tensor, lateral_offset: Tensor | float, height: Tensor | float) -> tuple[Tensor, Tensor]:
    """Return the heading and the position on the path after `cycle` gait cycles."""
    heading = so3.exp((cycle * _STRIDE_METRES / _RADIUS_METRES)[:, None] * torch.tensor([0.0, 1, 0]))
    radial = torch.stack([lateral_offset - _RADIUS_METRES + 0 * cycle, height + 0 * cycle, 0 * cycle], 1)
    return heading, so3.rotate(heading, radial) + torch.tensor([_RADIUS_METRES, 0, 0])


def _compute_leg_rotations(cycle: Tensor, sign: int, hip: Tensor, heading: Tensor) -> list[Tensor]:
    """Return the world rotations of the thigh, shin, foot and toe, for a foot that rolls off its toe and lands flat."""
    phase_offset = 0.25 * (1 - sign)
    step, phase = (cycle - phase_offset).floor(), (cycle - phase_offset) % 1
    swing_phase = ((phase - _STANCE_FRACTION) / (1 - _STANCE_FRACTION)).clamp(min=0)
    foot_cycle = step + phase_offset + 0.36 + series.smoothstep(swing_phase)
    foot_heading, toe = _evaluate_path(foot_cycle, 0.08 * sign, 0.02 + 0.05 * (math.pi * swing_phase).sin().square())
    pitch = torch.where(phase < 0.67, (phase - 0.33) / 0.34, (0.98 - phase) / 0.31).clamp(0, 1)
    pitch = torch.from_numpy(gaussian_filter1d(0.95 * (0.5 * math.pi * pitch[:, None]).sin().square(), 0.5, axis=0))
    x_axis = torch.tensor([1.0, 0, 0])
    foot = foot_heading @ so3.exp(pitch * x_axis)
    hip_to_ankle = toe - so3.rotate(foot, body.OFFSETS[body.TOES[0]]) - hip

    bend = (so3.length(hip_to_ankle) / body.LEG_METRES).clamp(max=0.998).acos()[:, None]  # half the knee's angle
    y, z, x = so3.from_rows(torch.stack([-hip_to_ankle, heading[:, :, 2]], 1)).unbind(1)
    straight = torch.stack([x, y, z], -1)
    toe_rotation = foot_heading @ so3.exp(pitch * (3 * swing_phase[:, None]).clamp(max=1) * x_axis)
    return [straight @ so3.exp(-bend * x_axis), straight @ so3.exp(bend * x_axis), foot, toe_rotation]
