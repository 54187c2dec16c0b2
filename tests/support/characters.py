"""Characters of other builds, and takes with touches, for retargeting."""

from dataclasses import replace
from itertools import product

import numpy as np
import torch
from scipy.spatial import ConvexHull

from rigflow.geometry import so3
from rigflow.motion import body
from rigflow.motion.mesh import SkinnedMesh
from rigflow.motion.standard_skeleton import make_standard_motion
from tests.support.rigs import make_rig_clip

# Factors on the offsets of the joints whose names end so.
STOCKY = {"UpLeg": 1.5, "Arm": 1.1, "Shoulder": 1.4, "Spine1": 1.3, "ToeBase": 1.6}


def make_standing(frame_count=1, factors=None):
    """Return a T-pose whose toes are 2 cm above the floor."""
    motion = make_standard_motion(torch.eye(3).repeat(frame_count, body.COUNT, 1, 1), torch.zeros(frame_count, 3))
    for suffix, factor in (factors or {}).items():
        motion.offsets[[name.endswith(suffix) for name in body.NAMES]] *= factor
    motion.root[:, 1] = 0.02 - motion.positions[0, body.TOES[0], 1]
    return motion


def make_character(family="mixamo", rest="T", factors=STOCKY, **options):
    return make_rig_clip(make_standing(1, factors), family, rest, **options)


def make_clap(frame_count=45):
    """Return a standing take in which the palms close until they are 3 cm apart, on the middle frame."""
    motion = make_standing(frame_count)
    opening = 0.5 * torch.linspace(-1, 1.2, frame_count).square()
    for sign, (upper, lower, hand) in zip((1, -1), body.ARMS, strict=True):
        # The upper arm hangs, and the forearm points forwards and inwards.
        yaw = so3.exp(sign * (opening - 0.7)[:, None] * torch.tensor([0, 1.0, 0]))
        motion.rotations[:, upper] = yaw @ so3.exp(torch.tensor([0, 0, -sign * torch.pi / 2]))
        motion.rotations[:, lower] = so3.exp(torch.tensor([0, -sign * torch.pi / 2, 0]))
        motion.rotations[:, hand] = so3.exp(torch.tensor([0, 0, sign * 0.7]))
    return motion


def make_box_mesh(clip, boxes):
    """`boxes` maps a bone to the two corners of a box that it carries, relative to its head in the rest pose."""
    skeleton, corners = clip.skeleton, np.array(list(product((0, 1), repeat=3)))
    heads = replace(clip, rotations=skeleton.rest_rotations[None], translations=skeleton.rest_translations[None])
    heads, bones = heads.world()[1][0].numpy(), [skeleton.index(name) for name in boxes]
    vertices = [
        heads[bone] + np.where(corners, high, low) for bone, (low, high) in zip(bones, boxes.values(), strict=True)
    ]
    triangles = np.concatenate([ConvexHull(corners).simplices + 8 * index for index in range(len(bones))])
    influences = np.repeat(bones, 8)[:, None]
    return SkinnedMesh(
        np.concatenate(vertices).astype(np.float32), triangles, influences, np.ones(influences.shape, np.float32)
    )
