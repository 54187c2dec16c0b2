"""Points on a character's skin: sampled from its mesh, or generated from its proportions."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rigflow.geometry import so3
from rigflow.mapping.binding import Binding
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body
from rigflow.motion.mesh import SkinnedMesh

HEAD = body.NAMES.index("Head")
TRUNK = [0, *body.SPINE, *body.CLAVICLES]
_SAMPLE_COUNT, _MIN_PART_POINTS = 8000, 20
_ACCESSORY = re.compile(r"hair|cape|cloak|skirt|tail|(?<![a-z])wing|weapon|sword|shield|prop|slot|髪", re.IGNORECASE)
_GRID = torch.cartesian_prod(*[torch.arange(-2.0, 3)] * 3)
_TRUNK_METRES, _ARM_METRES, _HAND_METRES = 0.48, 0.54, 0.18  # on a body of ordinary size
_LIMB_RADII = {"arm": (0.045, 0.038, 0.028), "leg": (0.08, 0.052, 0.036)}  # at each of its three joints


@dataclass(frozen=True, eq=False)
class Surface:
    points: Tensor  # (points, 3) in the reference pose, Y up in canonical metres
    joints: Tensor  # (points,), the body part of each
    bones: Tensor  # (points,), the bone with the most weight


def sample_surface(binding: Binding, pose: Pose, heads: Tensor, mesh: SkinnedMesh | None) -> Surface:
    """`pose` is the reference pose, and `heads` (bones, 3) its bones' positions. Parts without a mesh get defaults."""
    default = _make_default_surface(binding, pose, heads)
    if mesh is None or not len(mesh.triangles):
        return default
    sampled = _sample_mesh(binding, mesh)
    counts = sampled.joints.bincount(minlength=body.COUNT)
    counts[TRUNK] = counts[TRUNK].sum()
    is_missing = (counts < _MIN_PART_POINTS)[default.joints]
    pairs = zip(vars(sampled).values(), vars(default).values(), strict=True)
    return Surface(*(torch.cat([values, defaults[is_missing]]) for values, defaults in pairs))


def _sample_mesh(binding: Binding, mesh: SkinnedMesh) -> Surface:
    """Sample by area, as a long triangle has no vertex in the middle of a limb."""
    rig, calibration, generator = binding.rig, binding.calibration, np.random.default_rng(0)
    corners = mesh.vertices[mesh.triangles].astype(float)
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    areas = np.nan_to_num(areas, posinf=0).cumsum()
    chosen = areas.searchsorted((np.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT * areas[-1])
    coordinates, vertices = generator.dirichlet(np.ones(3), _SAMPLE_COUNT)[..., None], mesh.triangles[chosen]
    influences = mesh.bones[vertices].reshape(_SAMPLE_COUNT, -1)
    weights = (mesh.weights[vertices] * coordinates).reshape(_SAMPLE_COUNT, -1)
    totals = ((influences[:, :, None] == influences[:, None]) * weights[:, None]).sum(2)
    bones = torch.from_numpy(influences[np.arange(_SAMPLE_COUNT), totals.argmax(1)]).long()

    parts = dict.fromkeys(rig.ancestors(binding.bones[0]), 0) | {bone: j for j, bone in enumerate(binding.bones)}
    parts[-1] = -1
    for bone, (name, parent) in enumerate(zip(rig.skeleton.names, rig.skeleton.parents, strict=True)):
        is_accessory = bone not in binding.chain and _ACCESSORY.search(name.rsplit(":", 1)[-1])
        parts.setdefault(bone, -1 if is_accessory else parts[parent])
    joints = torch.tensor([parts[bone] for bone in range(len(rig.children))])[bones]
    points = torch.from_numpy((corners[chosen] * coordinates).sum(1)).float() @ calibration.upright.T
    return Surface(calibration.metres * points[joints >= 0], joints[joints >= 0], bones[joints >= 0])


def _make_default_surface(binding: Binding, pose: Pose, heads: Tensor) -> Surface:
    """Return a slim person with the rig's proportions."""
    rotations, positions = pose.world
    hips, shoulders = (positions[[limb[0] for limb in pair]] for pair in (body.LEGS, body.ARMS))
    size = float((shoulders - hips).mean(0).norm() / _TRUNK_METRES)
    sphere = so3.unit(_GRID[_GRID.abs().amax(1) == 2])
    parts: list[tuple[Tensor, int]] = []

    def add_ellipsoid(joint: int, centre: Tensor, radii: tuple[float, float, float]) -> None:
        parts.append((centre + (sphere * torch.tensor(radii)) @ rotations[joint].T, joint))

    hip_width, shoulder_width = (float((pair[0] - pair[1]).norm() / 2) for pair in (hips, shoulders))
    for index, width in enumerate(np.linspace(hip_width + 0.07 * size, 0.85 * shoulder_width, 6).tolist()):
        centre = hips.mean(0).lerp(shoulders.mean(0), 0.18 * index) + 0.015 * size * rotations[0, :, 2]
        below = [j for j in TRUNK[:4] if j == 0 or (centre - positions[j]) @ rotations[0, :, 1] > 0]
        add_ellipsoid(below[-1], centre, (width, 0.1 * size, 0.105 * size))
    head_base = shoulders.mean(0) + 0.15 * size * rotations[0, :, 1] if binding.bones[HEAD] < 0 else positions[HEAD]
    add_ellipsoid(HEAD, head_base + rotations[HEAD] @ torch.tensor([0, 0.07, 0.02]), (0.08, 0.115, 0.1))
    for limb in body.LIMBS:
        radii = _LIMB_RADII["arm" if limb in body.ARMS else "leg"]
        for segment in range(2):
            for fraction in (0.0, 1 / 3, 2 / 3, 1.0):
                radius = radii[segment] + fraction * (radii[segment + 1] - radii[segment])
                centre = positions[limb[segment]].lerp(positions[limb[segment + 1]], fraction)
                add_ellipsoid(limb[segment], centre, (radius, radius, radius))
    for foot, toe in zip(body.FEET[:2], body.TOES, strict=True):
        add_ellipsoid(foot, positions[foot].lerp(positions[toe], 0.5), (0.04, 0.04, 0.12))
    for *_, hand in body.ARMS:
        length = _HAND_METRES * float(so3.length(positions[body.ARMS[0]].diff(dim=0)).sum()) / _ARM_METRES
        centre = positions[hand] + length / 2 * rotations[hand] @ body.LIMB_AXES[hand]
        add_ellipsoid(hand, centre, (length / 2, 0.11 * length, 0.26 * length))

    points, joints = torch.cat([part[0] for part in parts]), torch.tensor([part[1] for part in parts])
    joints = joints.repeat_interleave(len(sphere))
    bones = torch.tensor(binding.calibration.bones)[joints]
    for *_, hand in body.ARMS:  # a hand's points follow the nearest finger bone
        fingers = torch.tensor([b for b in range(len(heads)) if binding.bones[hand] in binding.rig.ancestors(b)])
        bones[joints == hand] = fingers[torch.cdist(points[joints == hand], heads[fingers]).argmin(1)]
    return Surface(points, joints, bones)
