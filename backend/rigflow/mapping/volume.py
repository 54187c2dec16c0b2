"""A character's volume: capsules as obstacles, and spheres on the limbs that must stay outside them."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.geometry.capsules import Capsules, fit_capsules
from rigflow.mapping.binding import Binding
from rigflow.mapping.rig_motion import RigMotion
from rigflow.mapping.surface import HEAD, TRUNK, Surface, sample_surface
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.motion.mesh import SkinnedMesh

TRUNK_CAPSULES = 4  # from the pelvis up; then the head's, and those of CAPSULE_PARTS' limbs
_THIGHS = [leg[0] for leg in body.LEGS]
_LIMB_PARTS = [*_THIGHS, *(joint for limb in body.LIMBS for joint in limb)]  # a thigh tapers, so it has two
CAPSULE_PARTS = [0] * TRUNK_CAPSULES + [HEAD, *_LIMB_PARTS]
_SPHERE_FRACTIONS = ((0.65, 0.95), (0.2, 0.55, 0.9))  # along the upper and the lower bone of a limb
_GRID_SIZES = (4, 2, 3), (2, 2, 3)  # of the skin points over a hand's bounding box, and a foot's
_SPHERE_BAND = 0.2  # of the bone's length, on each side of a sphere
_TRUNK_OVERLAP = 0.1  # of the trunk's height, so that a deep point is nearest to the skin and not to the next capsule
_CONTACT_METRES = {True: 0.0, False: 0.015}  # of allowed penetration, with a mesh and without
_HAND_METRES = 0.02  # more, in a hand's capsule: its fingers curl and interlock
_SOFT_FRACTION = 0.3  # of the radius of an upper arm or a thigh, which may sink in too


@dataclass(frozen=True, eq=False)
class Volume:
    """Every character has the same capsules and spheres, in the same order."""

    capsules: Capsules  # each in its joint's frame
    capsule_joints: list[int]
    sphere_joints: list[int]
    sphere_bones: list[int]  # in a hand, a finger's
    sphere_offsets: Tensor  # (spheres, 3) in the bone's frame, in the clip's units
    sphere_radii: Tensor  # (spheres,)
    min_distances: Tensor  # (capsules, spheres), allowed between their surfaces; -inf for a pair that cannot collide

    @cached_property
    def sphere_slices(self) -> dict[int, slice]:
        """The spheres of each joint, which are consecutive."""
        joints = self.sphere_joints
        return {joint: slice(joints.index(joint), joints.index(joint) + joints.count(joint)) for joint in joints}

    def compute_sphere_offsets(self, motion: RigMotion) -> Tensor:
        """Return (frames, spheres, 3) in each sphere's joint's frame. They vary as the fingers move."""
        calibration, (rotations, positions) = motion.binding.calibration, motion.bone_world
        centres = positions[:, self.sphere_bones] + torch.einsum(
            "fsij,sj->fsi", rotations[:, self.sphere_bones], self.sphere_offsets
        )
        centres, (rotations, positions) = calibration.metres * centres @ calibration.upright.T, motion.pose.world
        parts = [
            (centres[:, spheres] - positions[:, joint, None]) @ rotations[:, joint]
            for joint, spheres in self.sphere_slices.items()
        ]
        return torch.cat(parts, 1)

    def compute_centres(self, rotations: Tensor, positions: Tensor, offsets: Tensor, joints: list[int]) -> Tensor:
        """Return the world positions (frames, spheres, 3) of the spheres of `joints`, given all their `offsets`."""
        parts = [positions[:, j, None] + offsets[:, self.sphere_slices[j]] @ rotations[:, j].mT for j in joints]
        return torch.cat(parts, 1)

    def compute_distances(self, rotations: Tensor, positions: Tensor, centres: Tensor) -> Tensor:
        """Return the signed distances (frames, capsules, points) of `centres`, given the joints' world pose."""
        joints = self.capsule_joints
        return self.capsules.compute_distances(rotations[:, joints], positions[:, joints], centres)


def fit_volume(binding: Binding, reference: Clip, mesh: SkinnedMesh | None) -> Volume:
    """Fit the volume to `mesh`, or else to the rig's proportions. `reference` is one frame, in the pose of `mesh`."""
    calibration, pose = binding.calibration, RigMotion(reference, binding).pose[0]
    (bone_rotations, heads), (rotations, positions) = (tensor[0] for tensor in reference.world()), pose.world
    surface = sample_surface(binding, pose, calibration.metres * heads @ calibration.upright.T, mesh)
    parts = _split_surface(surface, rotations, positions)
    joints = [joint for joint, _ in parts]
    capsules = fit_capsules([(points - positions[joint]) @ rotations[joint] for joint, points in parts])

    spheres = [sphere for limb in body.LIMBS for sphere in _fit_limb_spheres(surface, limb, rotations, positions)]
    sphere_joints, bones, centre_list, radius_list = map(list, zip(*spheres, strict=True))
    bones = [calibration.bones[joint] if bone < 0 else bone for joint, bone in zip(sphere_joints, bones, strict=True)]
    centres, radii = torch.stack(centre_list), torch.tensor(radius_list)
    offsets = so3.rotate(bone_rotations[bones].mT, centres @ calibration.upright / calibration.metres - heads[bones])
    volume = Volume(capsules, joints, sphere_joints, bones, offsets, radii, torch.zeros(()))

    # What overlaps in the reference pose, such as a wide upper arm and the chest, may overlap as much in any pose.
    overlaps = (volume.compute_distances(rotations[None], positions[None], centres[None])[0] - radii).clamp(max=0)
    is_upper = torch.tensor([any(joint == limb[0] for limb in body.LIMBS) for joint in sphere_joints])
    allowed = overlaps - _CONTACT_METRES[mesh is not None] - _SOFT_FRACTION * radii * is_upper
    allowed -= (
        _HAND_METRES * torch.isin(torch.tensor(CAPSULE_PARTS), torch.tensor([arm[2] for arm in body.ARMS]))[:, None]
    )
    can_collide = [[_can_collide(index, joint) for joint in sphere_joints] for index in range(len(joints))]
    return replace(volume, min_distances=allowed.where(torch.tensor(can_collide), -torch.inf))


@cache
def _can_collide(capsule: int, joint: int) -> bool:
    limb, part = next(limb for limb in body.LIMBS if joint in limb), CAPSULE_PARTS[capsule]
    if limb in body.ARMS:
        return part not in limb
    return part not in limb and part in body.LOWER_BODY  # an arm yields to a leg, and a belly to a thigh


def _split_surface(surface: Surface, rotations: Tensor, positions: Tensor) -> list[tuple[int, Tensor]]:
    """Return the joint and the points of each of CAPSULE_PARTS."""
    is_trunk = torch.isin(surface.joints, torch.tensor(TRUNK))
    points, joints = surface.points[is_trunk], surface.joints[is_trunk].clamp(max=body.SPINE[2])
    heights = points @ rotations[0, :, 1]
    heights = (heights - heights.min()) / (heights.max() - heights.min())
    parts = []
    for index in range(TRUNK_CAPSULES):
        distances = (heights - (index + 0.5) / TRUNK_CAPSULES).abs()
        is_near = distances <= distances.min() + 0.5 / TRUNK_CAPSULES + _TRUNK_OVERLAP
        parts.append((int(joints[is_near].mode().values), points[is_near]))
    for index, joint in enumerate(CAPSULE_PARTS[TRUNK_CAPSULES:], -1):
        toes = [toe for toe in body.TOES if body.PARENTS[toe] == joint]
        points = surface.points[torch.isin(surface.joints, torch.tensor([joint, *toes]))]
        if joint in _THIGHS:
            heights = points @ rotations[joint, :, 1] * (1 if index < len(_THIGHS) else -1)
            points = points[heights >= heights.quantile(0.4)]
        parts.append((joint, points))
    return parts


def _fit_limb_spheres(
    surface: Surface, limb: list[int], rotations: Tensor, positions: Tensor
) -> list[tuple[int, int, Tensor, float]]:
    """Return each sphere's joint, bone (-1 for the joint's), centre and radius. A hand or a foot has skin points."""
    spheres = []
    for joint, child, fractions in zip(limb, limb[1:], _SPHERE_FRACTIONS, strict=False):
        bone = positions[child] - positions[joint]
        points = surface.points[surface.joints == joint] - positions[joint]
        along = points @ bone / bone.square().sum()
        across = (points - along[:, None] * bone) @ rotations[joint]
        for fraction in fractions:
            distances = (along - fraction).abs()
            low, high = across[distances <= distances.min() + _SPHERE_BAND].quantile(torch.tensor([0.02, 0.98]), 0)
            centre = positions[joint] + fraction * bone + rotations[joint] @ (low + high) / 2
            spheres.append((joint, -1, centre, float((high - low).sum() / 4)))
    end = limb[2]
    is_end = torch.isin(surface.joints, torch.tensor([end, *(toe for toe in body.TOES if body.PARENTS[toe] == end)]))
    points, bones = surface.points[is_end], surface.bones[is_end]
    local = points @ rotations[end]
    grid = torch.cartesian_prod(*(torch.linspace(0, 1, count) for count in _GRID_SIZES[limb in body.LEGS]))
    nearest = torch.cdist(local.amin(0).lerp(local.amax(0), grid), local).argmin(1).tolist()
    return spheres + [(end, int(bones[index]), points[index], 0.0) for index in nearest]
