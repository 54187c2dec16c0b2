"""A prediction of the in-betweener on a rig, with its flights and its steps."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.editing.inbetweens.feet import Feet, lift_feet, plan_foot_paths
from rigflow.editing.inbetweens.generation import Prediction
from rigflow.editing.inbetweens.ground import FOOT_JOINTS, Ground
from rigflow.editing.inbetweens.jumps import follow_flights, plan_flights, restore_flights
from rigflow.editing.inbetweens.legs import raise_heels, solve_legs
from rigflow.editing.inbetweens.pins import Pins
from rigflow.editing.inbetweens.stances import find_stances, lock_stationary_feet
from rigflow.editing.inbetweens.timeline import Timeline
from rigflow.geometry import so3
from rigflow.geometry.heading import HORIZONTAL
from rigflow.mapping.binding import Binding
from rigflow.mapping.conversion import from_body, to_body
from rigflow.mapping.rig_motion import RigMotion
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.clip import Clip

_MAX_IN_PLACE_METRES, _MIN_IN_PLACE_STRIDE = 0.15, 0.3
_MAX_STEP_METRES = 0.45
_MIN_JUMP_METRES, _MAX_STANDING_JUMP_METRES, _STANDING_JUMP_LOGIT = 0.15, 0.45, 6.0


@dataclass(frozen=True, eq=False)
class Plan:
    motion: RigMotion  # as generated
    pose: Pose  # with flights and steps
    in_stance: Tensor  # (frames, 2) bool


@dataclass(frozen=True, eq=False)
class Planner:
    clip: Clip
    binding: Binding
    timeline: Timeline
    ground: Ground
    pins: Pins
    variation: int

    @cached_property
    def known(self) -> Motion:
        return to_body(self.clip, self.binding)

    @cached_property
    def is_blocked_jump(self) -> Tensor:
        """(frames,) bool: the gaps next to an airborne key pose. Animators' jumps are unlike captured ones."""
        is_high = self.ground.measure_clearances(self.known.positions).amin(1) > _MIN_JUMP_METRES
        return self.timeline.expand_to_gaps(self.ground.is_airborne & self.timeline.is_isolated & is_high)

    def make_plan(self, prediction: Prediction, in_stance: Tensor | None = None) -> Plan:
        """Return the prediction on the rig, with flights and steps. Without `in_stance`, the steps are scheduled."""
        clip, binding, timeline, ground = self.clip, self.binding, self.timeline, self.ground
        generated, ankle_offsets = prediction.to_motion(self.known, timeline, self.variation)
        is_kept = timeline.known | (self.is_blocked_jump & (in_stance is None))
        motion = RigMotion(_select_frames(is_kept, clip, from_body(clip, binding, generated)), binding)
        pose, in_flight = motion.pose, torch.zeros_like(is_kept)
        if not binding.calibration.present[body.FEET[0]]:
            return Plan(motion, pose, torch.zeros(len(clip), 2, dtype=torch.bool))
        if binding.has_root_motion:
            in_flight, centres = plan_flights(pose.world[1], timeline, ground)
            pose = follow_flights(pose, in_flight, centres, timeline)

        logits = prediction.contact_logits.unflatten(1, (2, 2)).amax(1)
        logits = logits[torch.searchsorted(timeline.samples, torch.arange(len(clip)))]
        # A high kick follows the leg's rotations: the direct path of its ankle would pass through the hip.
        is_high = ground.measure_clearances(pose.world[1])[:, body.FEET[:2]] > _MAX_STEP_METRES
        is_kick = torch.stack([timeline.expand_to_gaps(mask) for mask in is_high.T], 1)
        feet = Feet.from_pose(pose, ankle_offsets * ~(is_kick | is_kept[:, None])[..., None])
        ground_keys = torch.where(ground.is_airborne[timeline.keys[0]], *timeline.keys[::-1])
        distances = so3.length((feet.positions[ground_keys, :, 0] - pose.root[:, None]) * HORIZONTAL)
        jump_logits = _STANDING_JUMP_LOGIT * (distances < _MAX_STANDING_JUMP_METRES)
        logits = torch.where(self.is_blocked_jump[:, None], jump_logits, logits)
        is_pinned = self.pins.positions[torch.tensor(FOOT_JOINTS)].any(1)
        feet, is_locked = lock_stationary_feet(feet, logits, in_flight, is_pinned, timeline)
        if _is_cycle_in_place(pose[timeline.known]):
            in_stance = is_locked | pad(is_locked[:-1], (0, 0, 1, 0))
            feet = lift_feet(feet, torch.ones_like(is_locked), timeline, ground)
        else:
            if in_stance is None:
                in_stance = find_stances(feet, pose, logits, is_locked, in_flight, timeline, ground)
            feet = raise_heels(
                pose, plan_foot_paths(feet, pose, in_stance, is_locked, timeline, ground), ~is_locked, timeline
            )
        pose = solve_legs(pose, feet, in_stance, timeline, binding.has_root_motion)
        if (in_flight & ~timeline.known).any():
            pose = restore_flights(pose, in_flight, centres, timeline)
            pose = solve_legs(pose, feet, in_stance, timeline, can_translate=False)
        return Plan(motion, pose, in_stance)


def _select_frames(mask: Tensor, if_true: Clip, if_false: Clip) -> Clip:
    rows = mask.numpy()[:, None, None]
    rotations = np.where(rows, if_true.rotations, if_false.rotations)
    return replace(
        if_true, rotations=rotations, translations=np.where(rows, if_true.translations, if_false.translations)
    )


def _is_cycle_in_place(known: Pose) -> bool:
    """Return whether both feet stride while the hips stay, as on a treadmill. Those feet are meant to slide."""
    strides = ((known.world[1][:, body.FEET[:2]] - known.root[:, None]) @ known.rotations[:, 0])[..., 2]
    translation = so3.length((known.root.amax(0) - known.root.amin(0)) * HORIZONTAL)
    return bool(translation < _MAX_IN_PLACE_METRES and (strides.amax(0) - strides.amin(0)).min() > _MIN_IN_PLACE_STRIDE)
