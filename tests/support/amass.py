"""Motion in AMASS's files, and a body model for it."""

import numpy as np
import torch

from rigflow.geometry import so3
from rigflow.motion import body

Z_UP = so3.exp(torch.tensor([torch.pi / 2, 0, 0]))
WIDTHS = {"smpl": 72, "smplh": 156, "smplx": 165}
BETAS = np.r_[1.5, -1, np.zeros(14)]


def write_amass(path, motion, kind="smplx", rotation=Z_UP):
    rotation_vectors = (
        so3.log(torch.cat([rotation @ motion.rotations[:, :1], motion.rotations[:, 1:]], 1)).flatten(1).double().numpy()
    )
    poses = np.c_[rotation_vectors, np.random.default_rng(0).normal(0, 0.1, (len(rotation_vectors), WIDTHS[kind] - 66))]
    content = {
        "poses": poses,
        "trans": (motion.root @ rotation.T).double().numpy(),
        "betas": BETAS,
        "gender": b"female",
    }
    if kind == "smplx":
        parts = {"root_orient": poses[:, :3], "pose_body": poses[:, 3:66], "pose_hand": poses[:, 75:]}
        content |= parts | {"mocap_frame_rate": 30.0, "markers_meta": np.array([{"not": "unpickled"}], object)}
    else:
        content |= {"mocap_framerate": 30.0, "dmpls": np.ones((len(rotation_vectors), 8))}
    np.savez(path, **content)
    return path


def write_body_models(directory):
    """Write small SMPL-X models with six vertices around each joint. The two betas scale the body and the arms."""
    rng = np.random.default_rng(0)
    parents = [*body.PARENTS, 15, 15, 15, *[20] * 15, *[21] * 15]
    offsets = np.r_[[[0, -0.3, 0]], body.OFFSETS[1:], rng.normal(0, 0.02, (33, 3))]
    ancestors = np.eye(55)
    for joint, parent in enumerate(parents[1:], 1):
        ancestors[joint] += ancestors[parent]
    shapes = np.zeros((55, 3, 400))
    shapes[..., 0], shapes[[18, 19, 20, 21], :, 1] = 0.04 * offsets, 0.06 * offsets[18:22]
    skin, vertex_offsets = np.eye(55).repeat(6, 0), np.tile(0.03 * np.r_[np.eye(3), -np.eye(3)], (55, 1))
    for gender, size in (("NEUTRAL", 1), ("FEMALE", 0.95), ("MALE", 1.05)):
        np.savez(
            directory / f"SMPLX_{gender}.npz",
            v_template=size * skin @ ancestors @ offsets + vertex_offsets,
            shapedirs=np.einsum("vj,jik->vik", skin @ ancestors, shapes),
            posedirs=rng.normal(0, 1e-4, (330, 3, 486)),
            J_regressor=skin.T / 6,
            kintree_table=np.array([parents, range(55)]).astype(np.uint32),
            weights=skin,
            f=np.array([[0, 1, 2]]),
            **{
                f"hands_{part}{side}": np.zeros(shape)
                for part, shape in (("components", (45, 45)), ("mean", 45))
                for side in "lr"
            },
            lmk_faces_idx=np.zeros(51, int),
            lmk_bary_coords=np.ones((51, 3)) / 3,
        )
    return directory
