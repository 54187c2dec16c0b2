"""NVIDIA Kimodo's .npz files: world positions and rotations of SOMA's or SMPL-X's joints, Y up, in metres."""

from dataclasses import dataclass

import numpy as np
import torch

from rigflow.errors import RigFlowError
from rigflow.formats.arrays import Archive, encode_npy
from rigflow.geometry import kinematics, series, so3
from rigflow.motion import body
from rigflow.motion.clip import Clip, Floats, Skeleton

POSITIONS, _ROTATIONS = "posed_joints", "global_rot_mats"
_FINGERS = ("Thumb", "Index", "Middle", "Ring", "Pinky")
_ROOT_SECONDS = 0.2


@dataclass(frozen=True, eq=False)
class Source(Archive):
    rotations: Floats  # as decoded from `members`
    translations: Floats


def _list_soma_chains(is_full: bool) -> list[list[str]]:
    """Return chains of joints in the file's order. Each starts with its parent."""
    face = ["HeadEnd"] * is_full + ["Jaw", "LeftEye", "RightEye"]
    chains = [["Hips", "Spine1", "Spine2", "Chest", "Neck1", "Neck2", "Head"], *(["Head", name] for name in face)]
    for side in body.SIDES:
        chains.append(["Chest", *(side + name for name in ("Shoulder", "Arm", "ForeArm", "Hand"))])
        for finger in _FINGERS if is_full else ("Thumb", "Middle"):
            segments = [*("123" if finger == "Thumb" else "1234") * is_full, "End"]
            chains.append([f"{side}Hand", *(f"{side}Hand{finger}{segment}" for segment in segments)])
    leg = ["Leg", "Shin", "Foot", "ToeBase"] + ["ToeEnd"] * is_full
    return chains + [["Hips", *(side + name for name in leg)] for side in body.SIDES]


def get_joints(joint_count: int) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Return the names and the parents of the skeleton with `joint_count` joints."""
    if joint_count == body.COUNT:
        return body.NAMES, body.PARENTS
    if joint_count not in (30, 77):
        raise RigFlowError(f"it has {joint_count} joints; give Kimodo's motion on SOMA (30 or 77) or SMPL-X (22)")
    parent_by_name = {"Hips": ""} | {
        name: chain[index] for chain in _list_soma_chains(joint_count == 77) for index, name in enumerate(chain[1:])
    }
    names = tuple(parent_by_name)
    return names, tuple(names.index(parent) if parent else -1 for parent in parent_by_name.values())


def decode_clip(archive: Archive, fps: float) -> Clip:
    positions, world = (torch.from_numpy(archive.load_array(n).astype(np.float32)) for n in (POSITIONS, _ROTATIONS))
    if positions.ndim == 4 and len(positions) == 1:
        positions, world = positions[0], world[0]
    if not (positions.ndim == 3 and len(positions) and world.shape == (*positions.shape, 3)):
        raise RigFlowError(
            f"{POSITIONS} has shape {tuple(positions.shape)} and {_ROTATIONS} {tuple(world.shape)}; "
            "give one take, as (frames, joints, 3) and (frames, joints, 3, 3)"
        )
    names, parents = get_joints(positions.shape[1])
    parent_indices = [max(parent, 0) for parent in parents]
    offsets = so3.rotate(world[:, parent_indices].mT, positions - positions[:, parent_indices])
    rest_offsets = offsets.nanmedian(0).values.nan_to_num()
    offsets = torch.where((offsets - rest_offsets).norm(dim=-1, keepdim=True) > 1e-4, offsets, rest_offsets)
    offsets[:, 0] = positions[:, 0]
    rotations, translations = so3.align_signs(so3.to_wxyz(kinematics.to_local(world, parents))).numpy(), offsets.numpy()
    rest_rotations = np.tile(np.array([1, 0, 0, 0], np.float32), (len(names), 1))
    skeleton = Skeleton(names, parents, rest_rotations, rest_offsets.numpy(), (0.0, 1.0, 0.0), unit_metres=1)
    source = Source(archive.members, rotations.copy(), translations.copy())
    return Clip(skeleton, rotations, translations, fps, source=source)


def encode_members(clip: Clip, source: Source) -> dict[str, bytes]:
    """Return the archive's members, with new values only on the frames where `clip` has changed."""
    is_changed = ((clip.rotations != source.rotations).any(2) | (clip.translations != source.translations).any(2)).any(
        1
    )
    world, positions = clip.world()
    local = so3.from_wxyz(torch.tensor(clip.rotations))
    updates = {POSITIONS: positions, _ROTATIONS: world, "local_rot_mats": local, "root_positions": positions[:, 0]}
    if source.has_array("smooth_root_pos"):  # it keeps its offset from the root, without the correction's jitter
        correction = torch.from_numpy(np.nan_to_num(clip.translations[:, 0] - source.translations[:, 0]))
        smooth_root = torch.from_numpy(source.load_array("smooth_root_pos")).float().reshape(-1, 3)
        updates["smooth_root_pos"] = smooth_root + series.gaussian_filter(correction, _ROOT_SECONDS * clip.fps)
    members = dict(source.members)
    for name, values in updates.items():
        if source.has_array(name) and is_changed.any():
            array = np.ascontiguousarray(source.load_array(name))
            array.reshape(values.shape)[is_changed] = values.numpy()[is_changed]
            members[f"{name}.npy"] = encode_npy(array)
    return members
