"""The request for Ground."""

from dataclasses import asdict, replace

import numpy as np
import torch

from rigflow.geometry import kinematics, so3
from rigflow.jobs.ground import GroundOptions, ground_take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.mesh import SkinnedMesh
from rigflow.server.fields import Fields, parse_fields
from rigflow.server.rigs import Rig
from rigflow_protocol.armature import LOCATION, ROTATION
from rigflow_protocol.messages import array_field

_FOOT_RADIUS = 0.45  # of a leg's length, around the ankle


def handle_ground(fields: Fields, context: Context) -> Fields:
    rig, request = Rig(fields, context), parse_fields(GroundOptions, fields)
    rig.find_handles()
    take, keyed = rig.take, rig.armature.keyed.copy()
    has_movable_root = (
        take.binding.has_root_motion and not rig.armature.connected[rig.bones[take.binding.root_motion_bone]]
    )
    root_motion_bone = take.binding.root_motion_bone if has_movable_root else rig.root_motion_bone
    mesh = _assign_to_feet(rig, array_field(fields, "vertices", None, 3)) if "vertices" in fields else None
    result, notes = ground_take(take, request, context, mesh, root_motion_bone)

    # A take that is animated in place has no keys yet on the channels that move it.
    if rig.is_control_rig:
        free_controls = [handle.control for handle in rig.handles if handle.carrier < 0]
        keyed[free_controls, LOCATION] = True
    else:
        keyed[root_motion_bone, LOCATION] = keyed[take.binding.bones[0], ROTATION] = True
    rig.armature = replace(rig.armature, keyed=keyed)
    return rig.encode_result(result) | {"keyed": keyed, "notes": [asdict(note) for note in notes]}


def _assign_to_feet(rig: Rig, vertices: np.ndarray) -> SkinnedMesh:
    """Return those `vertices`, at rest in the armature's space, that are near an ankle, weighted to the nearer one."""
    binding, skeleton = rig.take.binding, rig.take.original.skeleton
    feet = [binding.calibration.bones[joint] for joint in body.FEET[:2]]
    rotations, positions = kinematics.forward(
        so3.from_wxyz(torch.tensor(skeleton.rest_rotations)), torch.tensor(skeleton.rest_translations), skeleton.parents
    )
    # The take's rest pose is the armature's, but rotated, scaled and translated as its object is.
    rest = torch.from_numpy(rig.armature.rest[rig.bones]).float()
    hips = binding.bones[0]
    scale = (positions[feet[0]] - positions[hips]).norm() / (rest[feet[0], :3, 3] - rest[hips, :3, 3]).norm()
    points = scale * (torch.tensor(vertices).float() - rest[hips, :3, 3]) @ rotations[0].T + positions[hips]
    distances, sides = torch.cdist(points, positions[feet]).min(1)
    is_near = distances < _FOOT_RADIUS * body.LEG_METRES / binding.calibration.metres
    bones = np.array(feet)[sides[is_near].numpy(), None]
    return SkinnedMesh(points[is_near].numpy(), np.zeros((0, 3), int), bones, np.ones(bones.shape, np.float32))
