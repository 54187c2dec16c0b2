"""The estimated position error of each joint of a lifted take."""

import json
from typing import Any

import bpy
import numpy as np

from rigflow_protocol.armature import LEG_METRES

from .overridable import BoolProperty, FloatProperty, PointerProperty, StringProperty

_QUANTUM_METRES = 0.002  # each radius is quantised to one byte


class Uncertainty(bpy.types.PropertyGroup):
    show: BoolProperty(name="Show Uncertainty", description="Draw a sphere at each joint, as large as its likely error")
    action: PointerProperty(type=bpy.types.Action)
    bones: StringProperty()  # a JSON list of names
    radii: StringProperty()  # hexadecimal, one byte per frame and bone, on a body whose leg length is LEG_METRES
    first: FloatProperty()  # scene frames
    step: FloatProperty(default=1)
    scale: FloatProperty(default=1)  # the rig's leg length / LEG_METRES

    def store(self, action: bpy.types.Action | None, response: dict[str, Any], times: np.ndarray) -> None:
        self.radii = ""
        if "uncertainty" in response:
            bones = [response.get("bone_map", {}).get(joint, joint) for joint in response["joints"]]
            self.action, self.bones, self.scale = (
                action,
                json.dumps(bones),
                response.get("leg_length", LEG_METRES) / LEG_METRES,
            )
            self.radii = (
                (response["uncertainty"] / _QUANTUM_METRES).round().clip(0, 255).astype(np.uint8).tobytes().hex()
            )
            self.first, self.step = times[0], times[1] - times[0] if len(times) > 1 else 1

    def spheres(self, frame: float) -> list[tuple[tuple[float, ...], float]]:
        """Return each joint's world position and unscaled radius in metres, or [] outside the lifted take."""
        rig, index = self.id_data, round((frame - self.first) / (self.step or 1))
        if not self.radii or index < 0 or self.action != (rig.animation_data and rig.animation_data.action):
            return []
        names = json.loads(self.bones)
        radii = bytes.fromhex(self.radii[2 * index * len(names) : 2 * (index + 1) * len(names)])
        bones = [(rig.pose.bones.get(name), radius) for name, radius in zip(names, radii, strict=False)]
        return [(tuple(rig.matrix_world @ bone.head), _QUANTUM_METRES * radius) for bone, radius in bones if bone]
