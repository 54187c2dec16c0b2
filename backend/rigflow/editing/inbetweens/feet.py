"""The paths of the feet: still in each stance, and clear of the ground in each swing."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.denoising.analysis.floor import compute_envelope
from rigflow.editing.inbetweens.ground import FOOT_JOINTS, Ground
from rigflow.editing.inbetweens.timeline import Timeline
from rigflow.editing.seams import compute_ease
from rigflow.geometry import series, so3
from rigflow.geometry.heading import HORIZONTAL, UP, make_yaw_rotation, measure_yaw
from rigflow.mapping.rig_pose import Pose

_ROLL_METRES, _MIN_WIDTH, _WIDTH_SECONDS = 0.008, 0.15, 0.3
_DECAY_SECONDS, _STANCE_WEIGHT, _GROUND_WEIGHT, _MAX_TOE_RAISE = 0.15, 1e7, 1e5, 0.5
_CLEARANCE_METRES, _CLEARANCE_SPEED, _LIFT_SECONDS, _SWING_SECONDS = 0.045, 0.4, 0.05, 0.14


@dataclass(frozen=True, eq=False)
class Feet:
    """Both feet in the world. The axis after the two sides holds the ankle and the toe."""

    rotations: Tensor  # (frames, 2, 2, 3, 3)
    positions: Tensor  # (frames, 2, 2, 3)

    @classmethod
    def from_pose(cls, pose: Pose, offsets: Tensor) -> "Feet":
        """`offsets` (frames, 2, 3) translate each foot."""
        return cls(pose.world[0][:, FOOT_JOINTS], pose.world[1][:, FOOT_JOINTS] + offsets[:, :, None])

    def measure_clearances(self, ground: Ground) -> Tensor:
        return self.positions[..., 1] - ground.rest_heights[torch.tensor(FOOT_JOINTS)] - ground.heights[:, None, None]

    def measure_slips(self, ground: Ground) -> Tensor:
        """Return (frames, 2, 4): the translation of each foot's lower point, and its yaw, since the previous frame."""
        weights = (-self.measure_clearances(ground) / _ROLL_METRES).softmax(2)[..., None]
        steps = (0.5 * (weights[1:] + weights[:-1]) * self.positions.diff(dim=0)).sum(2)
        yaws = measure_yaw(self.rotations[1:, :, 0] @ self.rotations[:-1, :, 0].mT)
        return pad(torch.cat([steps, yaws[..., None]], 2), (0, 0, 0, 0, 1, 0))


def plan_foot_paths(
    feet: Feet, pose: Pose, in_stance: Tensor, is_locked: Tensor, timeline: Timeline, ground: Ground
) -> Feet:
    """Return `feet` as they step. The masks are (frames, 2), and a locked foot does not change."""
    planted = _plant_feet(feet, in_stance, is_locked, timeline, ground)
    if (offsets := _compute_sidestep_offsets(planted, pose, timeline) * ~is_locked[..., None]).any():
        widened = replace(feet, positions=feet.positions + offsets[:, :, None])
        planted = _plant_feet(widened, in_stance, is_locked, timeline, ground)
    return lift_feet(planted, in_stance, timeline, ground)


def _compute_sidestep_offsets(planted: Feet, pose: Pose, timeline: Timeline) -> Tensor:
    """Return (frames, 2, 3): translations that keep the feet from crossing where the body moves sideways."""
    headings = make_yaw_rotation(measure_yaw(pose.rotations[:, 0]))
    left, _, forward = so3.rotate(headings.mT, planted.positions[:, 0, 0] - planted.positions[:, 1, 0]).unbind(1)
    direction = so3.unit((pose.root[timeline.keys[1]] - pose.root[timeline.keys[0]]) * HORIZONTAL)
    sideways = compute_ease(2 * (direction * headings[..., 0]).sum(1).abs() - 1)
    deficits = (timeline.compute_key_minimum(left).clamp(max=_MIN_WIDTH) - left).relu() * sideways
    deficits *= compute_ease(2 - forward.abs() / _MIN_WIDTH)
    widths = compute_envelope(deficits[:, None], _WIDTH_SECONDS * timeline.fps)[:, 0]
    offsets = (0.5 * widths * timeline.compute_taper(_WIDTH_SECONDS))[:, None] * headings[..., 0]
    return torch.stack([offsets, -offsets], 1)


def _plant_feet(feet: Feet, in_stance: Tensor, is_locked: Tensor, timeline: Timeline, ground: Ground) -> Feet:
    """Return `feet` without slip in their stances, and on the ground in those that include no key."""
    is_free = ~(is_locked | pad(is_locked[:-1], (0, 0, 1, 0)))[..., None]
    stiffness, weights = _STANCE_WEIGHT * in_stance.float(), _GROUND_WEIGHT * in_stance.float()
    yaw_slips = (feet.measure_slips(ground) * is_free)[..., 3]
    yaws = timeline.solve_correction(_DECAY_SECONDS, 0 * weights, 0 * weights, -yaw_slips, stiffness)
    # A foot does not stay on its heel.
    soles = feet.positions.diff(dim=2)[:, :, 0]
    toe_raises = feet.measure_clearances(ground).diff(dim=2)[..., 0].relu() / so3.length(soles).clamp(min=0.1)
    pitches = timeline.solve_correction(_DECAY_SECONDS, toe_raises.clamp(max=_MAX_TOE_RAISE), weights)
    axes = so3.unit(torch.linalg.cross(UP.expand_as(soles), soles))
    corrections = make_yaw_rotation(yaws * ~is_locked) @ so3.exp((pitches * ~is_locked)[..., None] * axes)
    ankles = feet.positions[:, :, :1]
    feet = Feet(corrections[:, :, None] @ feet.rotations, ankles + (feet.positions - ankles) @ corrections.mT)

    slips = (feet.measure_slips(ground) * is_free)[..., :3]
    targets = pad(-feet.measure_clearances(ground).amin(2, keepdim=True), (1, 1))
    weights = pad(weights[..., None], (1, 1))
    translations = timeline.solve_correction(
        _DECAY_SECONDS, targets.flatten(1), weights.flatten(1), -slips.flatten(1), stiffness.repeat_interleave(3, 1)
    )
    return replace(feet, positions=feet.positions + (translations.view(-1, 2, 3) * ~is_locked[..., None])[:, :, None])


def compute_swing_weights(in_stance: Tensor, timeline: Timeline) -> Tensor:
    """Return (frames, 2): 0 on the frames of a foot's stances, and rising smoothly to 1 in its swings."""
    is_planted = in_stance | pad(in_stance[1:], (0, 0, 0, 1))
    is_planted[[0, -1]] = True
    return torch.stack(
        [Timeline.from_known(mask, timeline.fps).compute_taper(_SWING_SECONDS) for mask in is_planted.T], 1
    )


def lift_feet(feet: Feet, in_stance: Tensor, timeline: Timeline, ground: Ground) -> Feet:
    """Return `feet` raised where they swing too low for their speed, or are under the ground."""
    velocities = torch.gradient(feet.positions * HORIZONTAL, dim=0)[0] * timeline.fps
    clearances = feet.measure_clearances(ground).amin(2)
    required = _CLEARANCE_METRES * (so3.length(velocities).mean(2) / _CLEARANCE_SPEED).tanh()
    swing_weights = compute_swing_weights(in_stance, timeline) * timeline.compute_taper(_SWING_SECONDS)[:, None]
    deficits = (required * timeline.compute_taper(_SWING_SECONDS)[:, None] - clearances).relu() * (swing_weights > 0)
    lift = series.gaussian_filter(deficits, _LIFT_SECONDS * timeline.fps) * swing_weights
    lowest = timeline.compute_key_minimum(ground.heights[:, None] + clearances.clamp(max=0))
    lift += (lowest - ground.heights[:, None] - clearances - lift).relu()
    return replace(feet, positions=feet.positions + pad(lift[..., None, None], (1, 1)))
