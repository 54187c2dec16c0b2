"""An initial pose for a set of points, in closed form: each bone is aimed at its descendant points."""

import torch
from torch import Tensor

from rigflow.geometry import kinematics, so3
from rigflow.motion.skeleton_template import SkeletonTemplate

_DEPTH_DECAY = 0.2  # a point's weight, per joint between it and the bone: enough to determine a limb's roll
_PRIOR_WEIGHT = 0.01  # of the mean pose, where the points leave the roll undetermined


def aim_bones(
    template: SkeletonTemplate, mean_pose: Tensor, offsets: Tensor, points: Tensor, known: Tensor
) -> tuple[Tensor, Tensor]:
    """Rotations (frames, joints, 3, 3) and roots for points (frames, points, 3), of which some are `known` (points,).

    A joint with no point on it keeps its rotation in `mean_pose`, (joints, 3, 3).
    """
    world = kinematics.forward(mean_pose, offsets, template.parents)
    rest, is_descendant = template.compute_points(world), template.descendants[template.parent_joints] * known[:, None]
    on_joint = known & (template.point_offsets.norm(dim=1) == 0)
    anchors = {
        template.parent_joints[point]: point
        for point in on_joint.nonzero()[:, 0].tolist()
        if template.parent_joints[point]
    }
    depth = is_descendant[:, list(anchors)].sum(1)
    trunk = [point for point in anchors.values() if depth[point] == 1]

    def fit_rotation(start: Tensor, end: Tensor, weight: Tensor, prior: Tensor) -> Tensor:
        return so3.project(end.mT @ (weight[:, None] * start) + _PRIOR_WEIGHT * prior)

    rest_centroid, centroid = rest[trunk].mean(0), points[:, trunk].mean(1)
    world_rotations = [so3.project((points[:, trunk] - centroid[:, None]).mT @ (rest[trunk] - rest_centroid))]
    for joint, parent in enumerate(template.parents[1:], 1):
        anchor = anchors.get(joint)
        if (
            anchor is None
            or not (descendants := is_descendant[:, joint].bool() & ((rest - rest[anchor]).norm(dim=1) > 0.01)).any()
        ):
            world_rotations.append(world_rotations[parent])
            continue
        start, end = (
            so3.unit(rest[descendants] - rest[anchor]),
            so3.unit(points[:, descendants] - points[:, anchor, None]),
        )
        if len(nearest := (depth[descendants] == depth[descendants].min()).nonzero()) > 1:
            world_rotations.append(
                fit_rotation(
                    start, end, _DEPTH_DECAY ** (depth[descendants] - depth[descendants].min()), world_rotations[parent]
                )
            )
            continue
        # A single bone is aimed exactly, and its descendants only set its roll.
        first = int(nearest)
        swung = so3.swing(so3.rotate(world_rotations[parent], start[first]), end[:, first]) @ world_rotations[parent]
        across = torch.linalg.cross(start[first][None], start), torch.linalg.cross(end[:, first, None], end)
        rolled = fit_rotation(*across, _DEPTH_DECAY ** (depth[descendants] - depth[descendants].min() - 1), 5 * swung)
        world_rotations.append(so3.swing(so3.rotate(rolled, start[first]), end[:, first]) @ rolled)
    rotations = kinematics.to_local(torch.stack(world_rotations, 1) @ world[0], template.parents)
    return rotations, centroid - so3.rotate(world_rotations[0], rest_centroid)
