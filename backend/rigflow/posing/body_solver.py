"""Posing the body: its targets and its weight, solved on the pose prior."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike

from rigflow.mapping.rig_pose import Pose
from rigflow.posing.targets import TOLERANCE_METRES, BodyTargets
from rigflow.posing.weight import PoseWeight
from rigflow.solve.inverse_kinematics import satisfies_pins
from rigflow.solve.pose_solver import PoseSolver

_APPROACH_ROUNDS = 3  # without collisions, as a limb may cross the body on its way to a far target


@dataclass(frozen=True, eq=False)
class BodySolver:
    solver: PoseSolver
    weight: PoseWeight

    def solve(
        self, goals: BodyTargets, poles: Mapping[str, ArrayLike], pivots: Collection[int], schedule: tuple[int, int]
    ) -> Pose:
        # Without a pin to fix a limb's end, pushing it out of the floor or the body ends in a less probable pose.
        if not (self.weight.skin.is_kept or goals.pins or goals.target_pins or poles):
            return self.solver.solve([], *schedule, is_root_fixed=True)
        pivot_pins = [pin for pin in goals.pins if pin.joint in pivots]
        pins, limits = self.weight.apply_stance(goals.pins + goals.target_pins, goals.displacements, pivot_pins)
        end_pins, pole_limits = goals.make_pole_constraints(poles, pins)
        pins, limits = pins + end_pins, limits + pole_limits
        collision_limits = self.weight.make_collision_limits(goals.displacements)

        def solve_pose(is_root_fixed: bool) -> Pose:
            rounds, iterations = schedule
            if collision_limits and rounds > _APPROACH_ROUNDS:
                self.solver.solve(pins, _APPROACH_ROUNDS, iterations, is_root_fixed, limits=limits)
                rounds -= _APPROACH_ROUNDS
            return self.solver.solve(pins, rounds, iterations, is_root_fixed, limits=limits + collision_limits)

        # The root is all that remains of a discarded pose, so it moves only if the pins require it.
        if not self.weight.skin.is_kept and satisfies_pins(rooted := solve_pose(True), pins, TOLERANCE_METRES / 2):
            return rooted
        return solve_pose(False)
