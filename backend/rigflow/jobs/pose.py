"""Posing one frame: pins, drags, and completing a pose."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rigflow.denoising.selection import validate_frame_range
from rigflow.errors import RigFlowError
from rigflow.formats.clips import load_mesh
from rigflow.mapping.binding import BoneMap, bind
from rigflow.mapping.rig_pose import Pose, RigPose
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.hand_prior import HandPrior
from rigflow.models.pose_prior import PosePrior
from rigflow.motion import body
from rigflow.motion.arguments import validate_vectors
from rigflow.motion.clip import Clip
from rigflow.motion.gaps import interpolate_gaps
from rigflow.motion.mesh import SkinnedMesh
from rigflow.posing.body_solver import BodySolver
from rigflow.posing.hand_solver import HandSolver
from rigflow.posing.skin import PoseSkin
from rigflow.posing.targets import TOLERANCE_METRES, BodyTargets
from rigflow.posing.weight import FOOT_STDS, PoseWeight
from rigflow.solve.inverse_kinematics import TARGET_FORCE, Pin, pin_joint
from rigflow.solve.pose_solver import PoseSolver, draw_noise

THOROUGH, LIVE = (12, 6), (1, 4)  # rounds, and iterations in each


@dataclass(frozen=True)
class PoseOptions:
    """The arguments of `pose`."""

    keep: float = 1.0
    hold: Sequence[str] = ()
    variation: int = 0
    floor: bool = True
    floor_height: float | None = None
    balance: bool = True
    avoid_collisions: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.keep <= 1:
            raise RigFlowError(f"keep is {self.keep}; give a number from 0 to 1")
        if not math.isfinite(self.floor_height or 0):
            raise RigFlowError(f"floor_height is {self.floor_height}; give a finite height, in the clip's units")


@fall_back_to_cpu
def pose(
    clip: Clip,
    *,
    frame: int = 0,
    targets: Mapping[str, ArrayLike] | None = None,
    orientations: Mapping[str, ArrayLike] | None = None,
    poles: Mapping[str, ArrayLike] | None = None,
    look_at: ArrayLike | None = None,
    keep: float = 1.0,
    hold: Sequence[str] = (),
    variation: int = 0,
    floor: bool = True,
    floor_height: float | None = None,
    balance: bool = True,
    avoid_collisions: bool = True,
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
) -> Clip:
    """The clip with one frame in a natural pose that meets the targets. An unreachable target is approached.

    Args:
        targets: World positions, in the clip's units and axes, under the names of bones, of joints, or of
            fingertips, such as LeftHandIndexTip.
        orientations: World rotations of bones, as WXYZ quaternions.
        poles: World positions towards which elbows and knees point. The hand or the foot stays.
        look_at: The world position that the head faces.
        keep: 1 changes the frame's pose as little as is natural. 0 discards it, except for its root.
        hold: Bones that keep their rotation. If these and the targets are all of fingers, only their hands are posed.
        variation: What is discarded becomes the most likely pose at 0, and a random one for any other seed.
        floor: Keep the body above the floor.
        floor_height: Along the clip's up axis. By default, the floor is where the pose or the take stands.
        balance: If the pose stands, plant its feet and keep its centre of mass over them.
        avoid_collisions: Keep the limbs out of the body and of each other.
        bone_map: As for `clean`, and so are `weights` and `device`.
    """
    span, gap_filled = validate_frame_range((frame, frame + 1), len(clip)), interpolate_gaps(clip)
    session = PoseSession(
        RigPose(gap_filled[span.start : span.stop], bind(gap_filled, bone_map)),
        PoseOptions(keep, hold, variation, floor, floor_height, balance, avoid_collisions),
        Context(device, weight_paths={PosePrior: weights, HandPrior: None}),
        load_mesh(clip) if floor or balance or avoid_collisions else None,
    )
    return clip.with_frames(frame, session.solve(targets or {}, orientations or {}, poles=poles or {}, look_at=look_at))


class PoseSession:
    """One frame while it is being posed."""

    @torch.no_grad()
    def __init__(
        self, rig_pose: RigPose, options: PoseOptions, context: Context, mesh: SkinnedMesh | None = None
    ) -> None:
        rig_pose.binding.require_unambiguous()
        self.rig_pose, self._keep = rig_pose, options.keep
        self.hands = [
            HandSolver(rig_pose, each, options.hold, options.keep, options.variation, context)
            for each in rig_pose.binding.hands
        ]
        held = [
            rig_pose.find_joint(name)
            for name in options.hold
            if all(name not in each.held_names for each in self.hands)
        ]
        prior, free = (
            context.load_model(PosePrior),
            torch.cat([rig_pose.binding.calibration.present, torch.tensor([True])]),
        )
        free[held], self._holds_body = False, bool(held)
        metres = rig_pose.binding.calibration.metres
        self.weight = PoseWeight(
            PoseSkin(rig_pose, mesh, options.keep > 0),
            None if options.floor_height is None else metres * options.floor_height,
            options.floor,
            options.balance,
            options.avoid_collisions,
        )
        foot_stds = options.keep * FOOT_STDS if options.balance else None
        solver = PoseSolver(prior, rig_pose.pose, free, options.keep, draw_noise(prior, options.variation), foot_stds)
        self._body = BodySolver(solver, self.weight)

    def pin_current_pose(self, name: str, position: bool, rotation: bool) -> Pin:
        return pin_joint(self.rig_pose.pose, self.rig_pose.find_joint(name), position, rotation)

    @torch.no_grad()
    def solve(
        self,
        targets: Mapping[str, ArrayLike],
        orientations: Mapping[str, ArrayLike],
        pins: Sequence[Pin] = (),
        schedule: tuple[int, int] = THOROUGH,
        *,
        poles: Mapping[str, ArrayLike] = {},
        look_at: ArrayLike | None = None,
        pivots: Collection[int] = (),
    ) -> Clip:
        """A target replaces a pin on the same joint. A standing foot whose ankle is in `pivots` may lift its heel."""
        goals = BodyTargets(self.rig_pose, list(pins))
        tips = {
            name: validate_vectors(repr(name), targets[name], 3)
            for each in self.hands
            for name in each.tips
            if name in targets
        }
        for name in (name for name in targets if name not in tips):
            # A discarded pose is further from its targets, and takes four times the force.
            goals.add_position(name, targets[name], TARGET_FORCE * 4 ** (1 - self._keep))
        for name, wxyz in orientations.items():
            goals.add_orientation(name, wxyz)
        if look_at is not None:
            goals.add_gaze(look_at)
        hands = [each for each in self.hands if each.is_held.any() or not tips.keys().isdisjoint(each.tips)]
        is_body_posed = not hands or bool(goals.target_pins or poles) or self._holds_body
        pose = self._body.solve(goals, poles, pivots, schedule) if is_body_posed else self.rig_pose.pose
        frame = self.rig_pose.to_clip(pose)
        for each in hands:
            frame = each.solve(frame, {name: tips[name] for name in each.tips if name in tips}, schedule)
        # The arm makes up what a finger cannot reach.
        if (is_body_posed or self._keep == 1) and self._add_unreached_tips(goals, frame, pose, tips):
            return self.rig_pose.to_clip(self._body.solve(goals, poles, pivots, schedule), frame)
        return frame

    def _add_unreached_tips(self, goals: BodyTargets, frame: Clip, pose: Pose, tips: dict[str, Tensor]) -> bool:
        """If a fingertip of `frame`, whose body is in `pose`, is off its target, add all of them to `goals`."""
        if not tips:
            return False
        (rotations, heads), residuals = frame.world(), []
        for hand, name in [(each, name) for each in self.hands for name in each.tips if name in tips]:
            bone, offset = hand.get_tip_offset(name)
            point = heads[0, bone] + rotations[0, bone] @ offset
            goals.add_point(body.ARMS[hand.binding.side][2], point, tips[name], pose)
            residuals.append(float((tips[name] - point).norm()))
        return max(residuals) * self.rig_pose.binding.calibration.metres > TOLERANCE_METRES / 2
