"""A character in motion, with its volume."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from rigflow.mapping.rig_motion import RigMotion
from rigflow.mapping.rig_pose import Pose
from rigflow.mapping.volume import CAPSULE_PARTS, Volume
from rigflow.motion import body
from rigflow.retargeting.character import Character
from rigflow.solve.terms.world import Points

HANDS = [arm[2] for arm in body.ARMS]


@dataclass(frozen=True, eq=False)
class PosedBody:
    character: Character
    pose: Pose
    sphere_offsets: Tensor  # (frames, spheres, 3)

    def __getitem__(self, frames: slice | Tensor) -> "PosedBody":
        return PosedBody(self.character, self.pose[frames], self.sphere_offsets[frames])

    @property
    def volume(self) -> Volume:
        return self.character.volume

    @cached_property
    def palms(self) -> Points:
        return Points(HANDS, self.volume.capsules.centres[[CAPSULE_PARTS.index(hand) for hand in HANDS]])

    @cached_property
    def palm_positions(self) -> Tensor:
        return self.palms.compute_positions(*self.pose.world)

    def compute_skin(self, hand: int) -> Tensor:
        """Return the world positions (frames, points, 3) of a hand's skin points."""
        return self.volume.compute_centres(*self.pose.world, self.sphere_offsets, [hand])


def make_posed_body(character: Character, motion: RigMotion) -> PosedBody:
    return PosedBody(character, motion.pose, character.volume.compute_sphere_offsets(motion))
