"""The constraints that give a pose weight: the floor, planted feet, balance, and collisions with itself."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rigflow.motion import body
from rigflow.posing.skin import MARGIN_METRES, PoseSkin
from rigflow.posing.stance import Stance, find_stance, measure_imbalance
from rigflow.solve.inverse_kinematics import PIN_FORCE, TARGET_FORCE, Pin
from rigflow.solve.pose_limits import Limit
from rigflow.solve.terms.posing import BalanceTerm, HeightTerm

# By whether the limit takes priority over the targets.
_FLOOR_FORCES = {True: 4 * PIN_FORCE, False: 100.0}
_BALANCE_FORCES = {True: 3 * TARGET_FORCE, False: 100.0}
_COLLISION_FORCES = {True: TARGET_FORCE, False: 15.0}
_LINEAR_STEP = 0.12  # radians, within which collisions and balance are linear to a few millimetres
_HEEL_FORCE = 30.0  # that lifts a heel
_FLAT_FOOT_METRES = 0.04  # a heel that is no higher above its ball does not sink
_RECOVERY_RATE = 0.3  # metres of initial imbalance that are removed for each metre of a drag
_MAX_DRAGGED_JOINTS = 2  # more targets, with one on the hips or a leg, describe a whole pose, which need not be static
_HINGE_AXIS, _FAR_METRES = torch.eye(3)[0], 1000.0
_ANKLES, _HANDS, _LEG_CHAINS = body.FEET[:2], [arm[2] for arm in body.ARMS], body.CHAINS[3:]

# Radians by which ankles and toes may pitch beyond the prior, most of whose data has rigid toes.
FOOT_STDS = (0.12 * body.make_joint_mask(_ANKLES) + 0.5 * body.make_joint_mask(body.TOES))[1:, None] * _HINGE_AXIS

Displacements = dict[int, Tensor]  # for each joint with a target that moves it, the displacement


@dataclass(frozen=True, eq=False)
class PoseWeight:
    skin: PoseSkin
    floor_height: float | None  # in canonical metres
    use_floor: bool
    use_balance: bool
    use_collisions: bool
    _imbalances: dict[tuple, float] = field(default_factory=dict)  # of the initial pose, for each support

    @cached_property
    def stance(self) -> Stance:
        return find_stance(self.skin, self.floor_height)

    def apply_stance(
        self, pins: Sequence[Pin], displacements: Displacements, pivot_pins: Collection[Pin]
    ) -> tuple[list[Pin], list[Limit]]:
        """Return `pins` with those that plant the feet, and the limits of the floor and of balance.

        `pivot_pins` are those of `pins` that a planted foot replaces with a hinge about its ball.
        """
        pins, limits = list(pins), []
        stationary = {pin.joint for pin in pins if pin.position is not None} - displacements.keys()
        if self.use_floor and self.stance.floor_height > -np.inf:
            limits.append(self._make_floor_limit(pins, self._has_priority(displacements)))
        if (
            not self.use_balance
            or 0 in stationary
            or not self._has_priority(displacements)
            or self.stance.posture != "standing"
        ):
            return pins, limits
        limits.append(self._make_balance_limit(displacements, [hand for hand in _HANDS if hand in stationary]))
        for side in self.stance.is_planted.nonzero()[0].tolist():
            chain = _LEG_CHAINS[side]
            replaced = [pin for pin in pivot_pins if pin.joint == chain[2]]
            if displacements.keys().isdisjoint(chain[2:] if replaced else chain):
                pins = [pin for pin in pins if pin not in replaced]
                # A foot without a pin follows the hips, except downwards.
                displacement = torch.zeros(3) if replaced else displacements.get(0, torch.zeros(3)).clone()
                displacement[1].clamp_(min=0)
                foot_pins, foot_limits = self._plant_foot(
                    side, [pin for pin in pins if pin.joint in chain[2:]], displacement
                )
                pins, limits = pins + foot_pins, limits + foot_limits
        return pins, limits

    def make_collision_limits(self, displacements: Displacements) -> list[Limit]:
        force = _COLLISION_FORCES[self._has_priority(displacements)]
        return [Limit(self.skin.collision_term, force, std=2e-3, max_step=_LINEAR_STEP)] if self.use_collisions else []

    def _has_priority(self, displacements: Displacements) -> bool:
        is_whole_pose = len(displacements) > _MAX_DRAGGED_JOINTS and not displacements.keys().isdisjoint(
            [0, *body.LOWER_BODY]
        )
        return self.skin.is_kept and not is_whole_pose

    @cached_property
    def _floor_term(self) -> HeightTerm:
        return self.skin.make_floor_term(self.stance.floor_height, self.stance.bone_height)

    def _make_floor_limit(self, pins: Sequence[Pin], has_priority: bool) -> Limit:
        term = self._floor_term
        if not has_priority:  # the floor is an estimate, so it is lowered until it admits each pin
            depths = dict(zip(_ANKLES, self.skin.sole_offsets[:2, 1].tolist(), strict=True))
            heights = [float(pin.position[1]) + depths.get(pin.joint, 0) for pin in pins if pin.position is not None]
            term = replace(
                term, heights=term.heights + min([self.stance.floor_height, *heights]) - self.stance.floor_height
            )
        return Limit(term, _FLOOR_FORCES[has_priority], std=5e-4)

    def _make_balance_limit(self, displacements: Displacements, hands: list[int]) -> Limit:
        can_support = self.stance.is_planted | [not displacements.keys().isdisjoint(chain) for chain in _LEG_CHAINS]
        term = BalanceTerm(self.skin.soles, float(self.skin.sole_positions[:, 1].min()), can_support, hands)
        if (key := (*can_support, *hands)) not in self._imbalances:
            self._imbalances[key] = measure_imbalance(self.skin, term)
        distance = max((float(displacement.norm()) for displacement in displacements.values()), default=0)
        allowance = max(self._imbalances[key] + MARGIN_METRES - _RECOVERY_RATE * distance, 0)
        return Limit(
            replace(term, allowance=allowance), _BALANCE_FORCES[0 not in displacements], std=2e-3, max_step=_LINEAR_STEP
        )

    def _plant_foot(self, side: int, pins: list[Pin], displacement: Tensor) -> tuple[list[Pin], list[Limit]]:
        """Return what keeps a foot on the floor, moved by `displacement`, as far as its own `pins` leave it free."""
        rig_pose, (ankle, toe) = self.skin.rig_pose, _LEG_CHAINS[side][2:]
        rotations, positions = rig_pose.pose.world
        has_position, has_rotation = (
            any(p.position is not None for p in pins),
            any(p.rotation is not None for p in pins),
        )
        if has_position:
            return [] if has_rotation else [Pin(ankle, rotation=rotations[ankle], force=TARGET_FORCE)], []
        if has_rotation:
            return [Pin(ankle, positions[ankle] + displacement, force=TARGET_FORCE)], []
        ball, has_toe = positions[toe] + displacement, rig_pose.binding.bones[toe] >= 0
        hinge = Pin(ankle, aim=(_HINGE_AXIS, positions[ankle] + _FAR_METRES * rotations[ankle] @ _HINGE_AXIS))
        heel_height, ball_height = self.skin.sole_positions[side:4:2, 1]
        heel = HeightTerm(
            torch.tensor([ankle]), self.skin.sole_offsets[None, side], heel_height[None] + displacement[1], np.inf
        )
        max_force = PIN_FORCE if heel_height - ball_height < _FLAT_FOOT_METRES else _HEEL_FORCE
        return [Pin(toe, ball, rotations[toe] if has_toe else None), hinge], [
            Limit(heel, max_force, -_HEEL_FORCE, 5e-4)
        ]
