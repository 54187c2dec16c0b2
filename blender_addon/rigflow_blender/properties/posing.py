"""`Scene.rigflow_posing`: the switches of posing. `Object.rigflow_heels` and `Object.rigflow_stance`: a rig's state."""

import json
from typing import Any

import bpy
from bpy.props import BoolProperty, BoolVectorProperty, PointerProperty
from mathutils import Vector

from .overridable import StringProperty

FEET = ("LeftFoot", "RightFoot")
_STANCE_FIELDS = ("posture", "floor_height", "markers", "leg_length")


class WeightSettings:
    floor: BoolProperty(name="Floor", description="Keep the body above the floor", default=True)
    balance: BoolProperty(
        name="Balance",
        description="If the pose stands, plant its feet and keep its centre of mass over them",
        default=True,
    )
    avoid_collisions: BoolProperty(
        name="Collisions", description="Keep the limbs out of the body and of each other", default=True
    )


class PosingSettings(WeightSettings, bpy.types.PropertyGroup):
    show_balance: BoolProperty(
        name="Show Centre of Mass", description="With the handles, draw it over its support", default=True
    )

    @classmethod
    def register(cls) -> None:
        bpy.types.Scene.rigflow_posing = PointerProperty(type=cls)
        bpy.types.Object.rigflow_heels = BoolVectorProperty(
            name="Heel May Lift",
            description="On a far reach this pinned foot pivots on its ball, if the pose is balanced",
            size=len(FEET),
            override={"LIBRARY_OVERRIDABLE"},
        )
        bpy.types.Object.rigflow_stance = StringProperty()  # a JSON object of _STANCE_FIELDS, from the last drag

    @classmethod
    def unregister(cls) -> None:
        del bpy.types.Scene.rigflow_posing, bpy.types.Object.rigflow_heels, bpy.types.Object.rigflow_stance


def store_stance(rig: bpy.types.Object, response: dict[str, Any]) -> None:
    rig.rigflow_stance = json.dumps({name: response.get(name) for name in _STANCE_FIELDS})


def get_stance(rig: bpy.types.Object) -> dict[str, Any]:
    return json.loads(rig.rigflow_stance or "{}")


def compute_marker_positions(rig: bpy.types.Object) -> dict[str, Vector]:
    """Return the world position of each marker whose bones still exist."""
    markers, bones = get_stance(rig).get("markers") or {}, rig.pose.bones
    return {
        name: sum((weight * _transform_offset(rig, bones[bone], offset) for bone, weight, offset in terms), Vector())
        for name, terms in markers.items()
        if all(bone in bones for bone, *_ in terms)
    }


def _transform_offset(rig: bpy.types.Object, bone: bpy.types.PoseBone, offset: list[float]) -> Vector:
    """`offset` is along the bone's axes, in world units."""
    return (rig.matrix_world @ bone.matrix).normalized() @ Vector(offset)
