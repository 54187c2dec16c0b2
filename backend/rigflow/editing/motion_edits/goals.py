"""Where the joints should be on each frame: planted limbs where they were, and edited joints at their targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rigflow.editing.motion_edits.edits import JointEdit
from rigflow.geometry import series, so3
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body

ANKLES = body.FEET[:2]
_KNEES = [leg[1] for leg in body.LEGS]
_END_BY_JOINT = {limb[2]: limb[2] for limb in body.LIMBS} | dict(zip(body.TOES, ANKLES, strict=True))
_MAX_STANCE_SPEED, _MAX_STANCE_HEIGHT = 0.3, 0.02  # m/s and metres; a foot below either is kept, planted or not
_FLOOR_SECONDS, _EASE_SECONDS = 0.75, 0.05
_SWING_WEIGHT = 1e-5
_FOOT_CLEARANCE, _BODY_CLEARANCE = 0.08, 0.03  # metres above the floor, below which a joint is not lowered
_MIN_STEP_SECONDS = 0.15


@dataclass(frozen=True, eq=False)
class Goals:
    """Each tensor is (frames, joints, ...). The last axis of a mask or a weight is (position, rotation)."""

    rotations: Tensor  # in the world
    positions: Tensor
    is_planted: Tensor
    weights: Tensor  # 1 on the ground, and small for a foot in the air
    is_target: Tensor
    offsets: Tensor  # from `positions` to the targets
    min_heights: Tensor

    def __getitem__(self, frames: slice | Tensor) -> "Goals":
        return Goals(*(values[frames] for values in vars(self).values()))

    def measure_overreach(self) -> Tensor:
        """Return (frames, joints): the metres by which a hand's or a foot's target is beyond its limb's length."""
        limbs, ends = self.positions[:, body.LIMBS], [limb[2] for limb in body.LIMBS]
        distances = so3.length(limbs[:, :, 2] + self.offsets[:, ends] - limbs[:, :, 0])
        overreach = torch.zeros(self.positions.shape[:2])
        overreach[:, ends] = (distances - so3.length(limbs.diff(dim=2)).sum(2)).relu()
        return overreach * self.is_target[..., 0]


def make_goals(pose: Pose, planted: Tensor, present: Tensor, fps: float) -> Goals:
    """Return the goals of the unedited `pose`, given its contacts `planted` (frames, SUPPORTS) and `present` joints."""
    rotations, positions = pose.world
    is_planted = torch.zeros(*positions.shape[:2], 2, dtype=torch.bool)
    for joint, mask in zip(body.SUPPORTS, planted.T, strict=True):
        is_planted[:, _END_BY_JOINT.get(joint, joint)] |= mask[:, None]
    is_planted[:, _KNEES, 1] = is_planted[:, ~present] = False

    feet, radius = positions[:, body.FEET], round(_FLOOR_SECONDS * fps)
    speeds = fps * so3.length(series.compute_differences(feet[None])[0])
    heights = feet[..., 1] + series.running_max(-feet[..., 1], radius)
    is_grounded = is_planted[..., 0].clone()
    is_grounded[:, ANKLES] |= ((speeds < _MAX_STANCE_SPEED) | (heights < _MAX_STANCE_HEIGHT)).view(-1, 2, 2).any(1)
    stance = series.gaussian_filter(is_grounded.float(), _EASE_SECONDS * fps).maximum(is_grounded)
    weights = _SWING_WEIGHT ** (1 - stance) * ((stance > 0) | body.make_joint_mask(ANKLES)) * present
    weights = torch.stack([weights, weights * ~body.make_joint_mask(_KNEES)], 2)

    floor = -series.running_max(-positions[..., 1].amin(1, keepdim=True), radius)
    clearances = torch.where(body.make_joint_mask(ANKLES), _FOOT_CLEARANCE, _BODY_CLEARANCE)
    min_heights = positions[..., 1].minimum(floor + clearances)
    return Goals(
        rotations,
        positions,
        is_planted,
        weights,
        torch.zeros_like(is_planted),
        torch.zeros_like(positions),
        min_heights,
    )


def add_targets(goals: Goals, edits: Sequence[JointEdit], fps: float) -> Goals:
    """Return `goals` with the world targets of `edits`. Of two for one joint and frame, the later applies."""
    goals = Goals(*(values.clone() for values in vars(goals).values()))
    for edit in edits:
        if edit.positions is not None:
            goals.offsets[edit.indices, edit.joint] = edit.positions - goals.positions[edit.indices, edit.joint]
            goals.is_target[edit.indices, edit.joint, 0] = True
        if edit.rotations is not None:
            goals.rotations[edit.indices, edit.joint] = edit.rotations
            goals.is_target[edit.indices, edit.joint, 1] = True
    is_requested = goals.is_target.clone()
    for edit in edits:
        _release_contacts(goals, edit, is_requested[:, edit.joint], round(_MIN_STEP_SECONDS * fps))
    return goals


def _release_contacts(goals: Goals, edit: JointEdit, is_requested: Tensor, margin: int) -> None:
    """Resolve, in place, the conflicts of `edit` with the contacts of its joint and with the floor.

    A contact with one target moves as a whole, if it is `margin` frames inside the range. Otherwise it is released.
    """
    joint, end = edit.joint, _END_BY_JOINT.get(edit.joint, edit.joint)
    frames = slice(edit.frames.start, edit.frames.stop)
    is_planted, is_requested, offsets = (
        goals.is_planted[frames, end],
        is_requested[frames],
        goals.offsets[frames, joint],
    )
    if joint in _END_BY_JOINT:
        limb = [other for other, other_end in _END_BY_JOINT.items() if other_end == end]
        goals.min_heights[frames, limb] += offsets[:, 1].min().clamp(max=0)
    for span in series.find_spans(is_planted[:, 0]):
        indices = is_requested[span, 0].nonzero()[:, 0]
        if len(indices) == 1 and margin <= span.start and span.stop <= len(offsets) - margin:
            offsets[span] = offsets[span][indices]
            goals.is_target[frames, joint, 0][span], is_planted[span, 0] = True, False
        elif len(indices):
            is_planted[span] = False
        if is_requested[span, 1].any():
            is_planted[span, 1] = False
    is_edited = is_requested.any(0) | is_requested[:, 0].any()
    goals.weights[frames, end] = torch.where(is_edited, is_planted.float(), goals.weights[frames, end])
