"""Posing the fingers of one hand, with the body's solver on the hand prior."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from rigflow.mapping.hand_binding import HandBinding
from rigflow.mapping.hand_conversion import from_hand, to_hand
from rigflow.mapping.rig_pose import Pose, RigPose
from rigflow.models.context import Context
from rigflow.models.hand_prior import HandPrior
from rigflow.motion import body, hand
from rigflow.motion.clip import Clip
from rigflow.motion.hand_limits import LIMITS, clamp_poses, measure_excess
from rigflow.solve.inverse_kinematics import Pin
from rigflow.solve.pose_solver import PoseSolver, draw_noise

_TIP_FORCE = 600.0


class HandSolver:
    def __init__(
        self,
        rig_pose: RigPose,
        binding: HandBinding,
        hold: Sequence[str],
        keep: float,
        variation: int,
        context: Context,
    ) -> None:
        """`hold` names the joints or bones that keep their rotation, and may name some of other parts."""
        self.binding, self._rig_pose, self._keep, self._variation, self._context = (
            binding,
            rig_pose,
            keep,
            variation,
            context,
        )
        labels = rig_pose.frame.skeleton.labels
        self.is_held = torch.tensor(
            [
                bone >= 0 and (name in hold or labels[bone] in hold)
                for name, bone in zip(binding.names, binding.bones, strict=True)
            ]
        )
        self.is_held[0] = False
        self.held_names = {
            name
            for joint in self.is_held.nonzero()[:, 0]
            for name in (binding.names[joint], labels[binding.bones[joint]])
        }
        # For each fingertip's name, its finger's last present joint and the offset from that.
        self.tips: dict[str, tuple[int, Tensor]] = {}
        for finger, chain, offset in zip(hand.FINGERS, hand.CHAINS, binding.tip_offsets, strict=True):
            if present := [joint for joint in chain if binding.bones[joint] >= 0]:
                offset = offset + binding.offsets[present[-1] + 1 : chain[-1] + 1].sum(0)
                self.tips[f"{body.SIDES[binding.side]}Hand{finger}Tip"] = present[-1], offset

    def get_tip_offset(self, name: str) -> tuple[int, Tensor]:
        """Return the bone that carries a fingertip, and the offset in its frame and in the clip's units."""
        joint, offset = self.tips[name]
        return self.binding.bones[joint], self._get_axes(joint) @ offset / self._rig_pose.binding.calibration.metres

    def solve(self, frame: Clip, targets: dict[str, Tensor], schedule: tuple[int, int]) -> Clip:
        """Return `frame` with its fingers solved for the fingertips' world `targets`. The wrist stays."""
        if self.is_held[self.binding.present][1:].all() or (self._keep == 1 and not targets):
            return frame
        rotation, position = (tensor[0, self.binding.bones[0]] for tensor in frame.world())
        to_hand_axes = self._rig_pose.binding.calibration.metres * rotation @ self._get_axes(0)
        pins = [
            Pin(self.tips[name][0], (target - position) @ to_hand_axes, force=_TIP_FORCE, offset=self.tips[name][1])
            for name, target in targets.items()
        ]
        rotations = self._solver.solve(pins, *schedule, is_root_fixed=True).rotations
        is_clamped = (measure_excess(rotations, LIMITS) > 0) & (measure_excess(self._pose.rotations, LIMITS) <= 0)
        rotations = torch.where(is_clamped[:, None, None], clamp_poses(rotations, LIMITS), rotations)
        return from_hand(frame, self.binding, rotations[None], ~self.is_held)

    @cached_property
    def _pose(self) -> Pose:
        return Pose(to_hand(self._rig_pose.frame, self.binding)[0], torch.zeros(3), self.binding.offsets, hand.HAND)

    @cached_property
    def _solver(self) -> PoseSolver:
        prior, present = self._context.load_model(HandPrior), self.binding.present
        # An absent joint is unknown to the prior, but must not rotate the present ones below it.
        is_free = torch.where(present, ~self.is_held, present.float() @ hand.HAND.descendants == 0)
        is_free[0] = False
        noise = draw_noise(prior, self._variation)
        return PoseSolver(prior, self._pose, torch.cat([is_free, is_free[:1]]), self._keep, noise)

    def _get_axes(self, joint: int) -> Tensor:
        """Return the canonical hand's axes at `joint` in its bone's frame. On the right side they are left-handed."""
        return self.binding.frames[joint] * (body.FLIP if self.binding.side else 1)
