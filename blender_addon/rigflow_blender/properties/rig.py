"""`Object.rigflow`: an armature's bone map, contacts and pins."""

from typing import Any

import bpy

from . import result
from .anchors import KeyAnchor
from .contacts import ContactRow, TakeContacts
from .limbs import FINGER_JOINT_NAMES, JOINT_NAMES
from .overridable import BoolProperty, CollectionProperty, FloatProperty, PointerProperty, StringProperty
from .result_access import ResultAccess
from .uncertainty import Uncertainty


def _on_bone_edited(joint: Any, context: bpy.types.Context) -> None:
    joint.by_user, joint.doubt = True, ""


class Joint(bpy.types.PropertyGroup):
    """One row of the bone map. `name` is the joint's name."""

    bone: StringProperty(
        name="Bone", description="The bone that is this joint; empty if the rig has none", update=_on_bone_edited
    )
    by_user: BoolProperty()  # the other rows are detected again for each take
    doubt: StringProperty()  # if the match is ambiguous, the other candidate bone


class JointPin(bpy.types.PropertyGroup):
    """Locks the joint called `name` to the transform that it has when posing starts."""

    position: BoolProperty()
    rotation: BoolProperty()


class RigSettings(ResultAccess, bpy.types.PropertyGroup):
    joints: CollectionProperty(type=Joint)
    driven_bones: StringProperty()  # a JSON object: by control, the deforming bones that it moves
    measured_action: PointerProperty(type=bpy.types.Action)
    quality: StringProperty()  # a JSON object: the figures of `measured_action`, which is no result
    contacts: CollectionProperty(type=TakeContacts)
    pins: CollectionProperty(type=JointPin)
    show_handles: BoolProperty()
    uncertainty: PointerProperty(type=Uncertainty)
    found_rate: FloatProperty()
    override_rate: BoolProperty(
        name="Set Capture Rate", description="Use this rate instead of the one estimated from the motion"
    )
    rate: FloatProperty(
        name="fps",
        description="How many of the take's frames were captured each second, whatever the scene's rate",
        default=30,
        min=1,
        max=1000,
        precision=0,
    )

    def corrections(self) -> dict[str, str]:
        """Return the rows of the bone map that the user has set."""
        return {joint.name: joint.bone for joint in self.joints if joint.by_user}

    def get_pose_bone(self, joint: str) -> Any:
        """Return the pose bone that `joint` is mapped to, or None."""
        row = self.joints.get(joint)
        return row and self.id_data.pose.bones.get(row.bone)

    def get_joint_position(self, joint: str) -> Any:
        """Return the world position of `joint`, which must be mapped."""
        return self.id_data.matrix_world @ self.get_pose_bone(joint).head

    def set_joint(self, name: str, bone: str, by_user: bool, ambiguous_bone: str = "") -> None:
        joint = self.joints.get(name) or self.joints.add()
        joint.name, joint.bone = name, bone
        joint.by_user, joint.doubt = by_user, ambiguous_bone

    def add_missing_joints(self, with_fingers: bool = False) -> None:
        """Give each joint a row, in the order of JOINT_NAMES. New rows are empty, and are not sent until edited."""
        for index, name in enumerate(JOINT_NAMES + FINGER_JOINT_NAMES * with_fingers):
            if name not in self.joints:
                self.set_joint(name, "", by_user=False)
            if not self.id_data.override_library:  # it cannot move its library's rows
                self.joints.move(self.joints.find(name), index)

    def clear_joints(self) -> None:
        self.joints.clear()
        for joint in self.joints:  # a library override cannot remove its library's rows
            self.set_joint(joint.name, "", by_user=False)

    def set_pin(self, joint: str, position: bool, rotation: bool) -> None:
        pin = self.pins.get(joint) or self.pins.add()
        pin.name, pin.position, pin.rotation = joint, position, rotation

    def store_bone_map(self, response: dict[str, Any]) -> None:
        corrections = self.corrections()
        self.clear_joints()
        for name, bone in response["bone_map"].items():
            self.set_joint(name, bone, name in corrections, response["doubts"].get(name, ""))

    def store_bone_map_and_rate(self, response: dict[str, Any]) -> None:
        self.store_bone_map(response)
        if not self.override_rate:
            self.found_rate = self.rate = response["fps"]


CLASSES = (KeyAnchor, *result.CLASSES, ContactRow, TakeContacts, Joint, JointPin, Uncertainty, RigSettings)
