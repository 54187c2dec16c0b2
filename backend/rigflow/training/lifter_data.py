"""The lifter's training data: poses on varied bodies, with landmarks placed as different detectors define them."""

import numpy as np
import torch
from torch import Tensor

from rigflow.formats.layouts import LAYOUTS
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.skeleton_template import HUMAN, SkeletonTemplate
from rigflow.training.library import Library
from rigflow.training.random_tensors import draw_normal, to_float_tensor
from rigflow.training.variation import vary_pose

_UPPER = [joint for chain in body.CHAINS[:3] for joint in chain]
_TRUNK = HUMAN.index("Pelvis", "Spine", "Thorax", "Neck", "Head")
_DESCRIPTOR_JOINTS = [joint for limb in body.LIMBS for joint in limb[:2]] + body.SPINE
_CANDIDATES_PER_POSE, _REFERENCE_COUNT, _NEIGHBOUR_COUNT = 3, 512, 4


def draw_human_points(library: Library, count: int, frame_count: int, rng: np.random.Generator) -> Tensor:
    """Return the landmarks of random windows, shape (count, frame_count, points, 3)."""
    poses = vary_pose(_draw_rare_windows(library, count, frame_count, rng), rng)
    # Depth is inferred from foreshortening, so proportions must vary as much as people's do, and no more. Most clips
    # share one skeleton with short thighs, which must not be learnt as anatomy.
    source_weight = to_float_tensor(rng.uniform(-0.7, 1.7, (count, 1, 1)).clip(0, 1))
    poses.offsets[:, 1:] = body.OFFSETS[1:].lerp(poses.offsets[:, 1:], source_weight)
    variation, length_change = (
        (1.7 - source_weight) * draw_normal(rng, count, 1, 1).abs(),
        0.022 * draw_normal(rng, count, body.COUNT, 1),
    )
    length_change[:, _UPPER] += 0.022 * draw_normal(rng, count, 1, 1)
    poses.offsets.mul_(1 + variation * (length_change + length_change[:, body.MIRROR]))
    for (left, right), std in ((body.get_joint_indices("LeftUpLeg", "RightUpLeg"), 0.012), (body.CLAVICLES, 0.01)):
        displacement = std * variation[:, 0] * draw_normal(rng, count, 3)
        poses.offsets[:, left] += displacement
        poses.offsets[:, right] += displacement * body.FLIP
    world = poses.world()
    points = HUMAN.compute_points(world, perturb_landmarks(HUMAN, count, rng, stable_points=_TRUNK)[:, None])

    # Data sets agree on the limbs. Their thorax, neck and head landmarks vary together along the spine.
    joints = world[1][:, :, body.get_joint_indices("Hips", "Spine", "Spine2", "Neck", "Head")]
    hips = points[:, :, HUMAN.index("LeftHip", "RightHip")].mean(2)
    joint_weight = (draw_normal(rng, count, 1, 1) * 0.4 + draw_normal(rng, count, len(_TRUNK), 1) * 0.15).clamp(-0.4, 1)
    joint_weight[:, 0] = (draw_normal(rng, count, 1) + 0.3).clamp(0, 1)
    points[:, :, 0] = hips
    points[:, :, _TRUNK] = points[:, :, _TRUNK].lerp(joints, joint_weight[:, None])
    return points


def _draw_rare_windows(library: Library, count: int, frame_count: int, rng: np.random.Generator) -> Motion:
    """Return windows sampled by rarity, since most capture is standing and walking. Some get limbs from others."""
    candidate_count = max(_CANDIDATES_PER_POSE * count, _NEIGHBOUR_COUNT)
    if frame_count == 1:
        poses = library.draw_poses(candidate_count, rng)
    else:
        poses = library.draw_windows(candidate_count, frame_count, rng)
    rotations = poses.rotations[:, frame_count // 2]
    descriptors = torch.cat([2 * rotations[:, 0, 1], rotations[:, _DESCRIPTOR_JOINTS].flatten(1)], 1)
    rarity = (
        torch.cdist(descriptors, descriptors[:_REFERENCE_COUNT])
        .topk(_NEIGHBOUR_COUNT, largest=False)
        .values[:, -1]
        .square()
        .numpy()
        + 1e-6
    )
    chosen = rng.choice(len(descriptors), count, replace=False, p=rarity / rarity.sum())
    poses = Motion(*(part[chosen] for part in vars(poses).values()))
    for limb in body.LIMBS:
        probability = (0.12 if limb in body.ARMS else 0.04) * (1 if frame_count == 1 else 0.4)
        mixed = torch.from_numpy(np.flatnonzero(rng.random(count) < probability))[:, None]
        poses.rotations[mixed, :, limb] = poses.rotations[(mixed + 1) % count, :, limb]
    return poses


def perturb_landmarks(
    template: SkeletonTemplate, count: int, rng: np.random.Generator, stable_points: list[int] | None = None
) -> Tensor:
    """Return the points' offsets, shape (count, points, 3), perturbed symmetrically by `template.offset_std`."""
    displacement = template.offset_std[:, None] * draw_normal(rng, count, len(template.points), 3)
    displacement[:, stable_points or []] *= 0.25
    return template.point_offsets + (displacement + displacement[:, template.mirror] * body.FLIP) / 2**0.5


def get_detector_layouts(template: SkeletonTemplate) -> Tensor:
    """Return (layouts, points) bool: the points of each known layout, of the paper's again, and of the core alone."""
    layouts = [layout.points for layout in LAYOUTS if layout.template is template]
    layouts += [layouts[0], list(template.core)]
    return torch.tensor([[name in layout for name in template.names] for layout in layouts])
