"""A user's targets, in a clip's space and under the names of bones or joints, as pins and limits on the body."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.geometry import so3
from rigflow.mapping.rig_pose import Pose, RigPose
from rigflow.motion import body
from rigflow.motion.arguments import validate_vectors
from rigflow.solve.inverse_kinematics import PIN_FORCE, TARGET_FORCE, Pin, pin_joint
from rigflow.solve.pose_limits import Limit
from rigflow.solve.terms.posing import PoleTerm

TOLERANCE_METRES = 1e-3
GAZE_AXIS = torch.eye(3)[2]  # in the head's frame
_ORIENTATION_FORCE = PIN_FORCE / 2  # so that a foot that is rotated into the floor stops, and keeps its position


@dataclass
class BodyTargets:
    rig_pose: RigPose
    pins: list[Pin]  # those of the user that no target replaces
    target_pins: list[Pin] = field(default_factory=list)
    displacements: dict[int, Tensor] = field(
        default_factory=dict
    )  # the displacement of each joint that its target moves

    def add_position(self, name: str, target: ArrayLike, force: float) -> None:
        joint, position = self.rig_pose.find_joint(name), self._parse_position(name, target)
        self.pins = [replace(pin, position=None) if pin.joint == joint else pin for pin in self.pins]
        if (displacement := position - self.rig_pose.pose.world[1][joint]).norm() >= TOLERANCE_METRES:
            self.displacements[joint] = displacement
        # A joint that is asked to stay is a pin, and takes priority over the targets that move.
        self.target_pins.append(Pin(joint, position, force=force if joint in self.displacements else PIN_FORCE))

    def add_point(self, joint: int, point: Tensor, target: Tensor, pose: Pose) -> None:
        """Move what is at `point` in `pose`, and is carried by `joint`, to `target`. Both are in the clip's space."""
        point, target = map(self.rig_pose.position_to_body, (point, target))
        offset = (point - pose.world[1][joint]) @ pose.world[0][joint]
        self.displacements.setdefault(joint, target - point)
        self.target_pins.append(Pin(joint, target, force=TARGET_FORCE, offset=offset))

    def add_orientation(self, name: str, wxyz: ArrayLike) -> None:
        joint = self.rig_pose.find_joint(name)
        rotation = self.rig_pose.rotation_to_body(so3.from_wxyz(validate_vectors(repr(name), wxyz, 4)), joint)
        self._replace_rotation(Pin(joint, rotation=rotation, force=_ORIENTATION_FORCE))

    def add_gaze(self, target: ArrayLike) -> None:
        aim = GAZE_AXIS, self._parse_position("look_at", target)
        self._replace_rotation(Pin(self.rig_pose.find_joint("Head"), force=TARGET_FORCE, aim=aim))

    def make_pole_constraints(
        self, poles: Mapping[str, ArrayLike], pins: Sequence[Pin]
    ) -> tuple[list[Pin], list[Limit]]:
        """Return a limit for each pole, and a pin for the end of each such limb that `pins` leave free."""
        middle_joints, end_pins, limits = [limb[1] for limb in body.LIMBS], [], []
        for name, pole in poles.items():
            if (joint := self.rig_pose.find_joint(name)) not in middle_joints:
                valid_names = ", ".join(body.NAMES[each] for each in middle_joints)
                raise RigFlowError(f"{name!r} is given a pole, but is no elbow or knee; use one of {valid_names}")
            term = PoleTerm(middle_joints.index(joint), self._parse_position(name, pole))
            limits.append(Limit(term, TARGET_FORCE, -TARGET_FORCE))
            end = body.LIMBS[term.limb][2]
            if not any(pin.position is not None and end in (pin.joint, body.PARENTS[pin.joint]) for pin in pins):
                end_pins.append(pin_joint(self.rig_pose.pose, end, True, end in body.FEET))
        return end_pins, limits

    def _replace_rotation(self, target: Pin) -> None:
        self.pins = [replace(pin, rotation=None) if pin.joint == target.joint else pin for pin in self.pins]
        self.target_pins.append(target)

    def _parse_position(self, name: str, values: ArrayLike) -> Tensor:
        return self.rig_pose.position_to_body(validate_vectors(repr(name), values, 3))
