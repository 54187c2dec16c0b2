"""Clips of four-legged animals as poses of the quadruped template, augmented with varied proportions and postures."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rigflow.errors import RigFlowError, prefix_errors
from rigflow.formats.clips import load_clips
from rigflow.geometry import kinematics, so3
from rigflow.models.gaussian import FPS
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.motion.gaps import interpolate_gaps
from rigflow.motion.quadruped import QUADRUPED
from rigflow.progress import Progress
from rigflow.training.lifter_data import perturb_landmarks
from rigflow.training.random_tensors import draw_normal
from rigflow_protocol.bone_map import read_bone_map

MAP_NAME = "bones.json"

_JOINTS, _PARENTS, _REST = QUADRUPED.joints, list(QUADRUPED.parents), QUADRUPED.offsets


def _get_joint_indices(*names: str) -> list[int]:
    return [_JOINTS.index(name) for name in names]


_TRUNK, _NECK, _TAIL = (
    _get_joint_indices("Spine", "Chest"),
    _get_joint_indices("Neck", "Head", "Nose"),
    _get_joint_indices("Tail", "Tail1", "TailEnd"),
)
_LEGS = [
    _get_joint_indices(*(side + part for part in leg))
    for leg in (("Arm", "ForeArm", "Hand", "FrontPaw"), ("UpLeg", "Leg", "Foot", "BackPaw"))
    for side in ("Left", "Right")
]
_SIZE_BONES = _TRUNK + _LEGS[0][1:] + _LEGS[2][1:]  # the bones whose total length defines an animal's size


@dataclass(frozen=True, eq=False)
class QuadrupedDataset:
    rotations: Tensor  # (frames, joints, 3, 3), of all clips end to end, at about FPS
    offsets: Tensor  # (frames, joints, 3)
    clips: Tensor  # (frames,), the index of each frame's clip
    weights: np.ndarray  # (frames,), sampling weights

    @property
    def minutes(self) -> float:
        return len(self.rotations) / FPS / 60

    def draw_windows(self, count: int, frame_count: int, rng: np.random.Generator) -> Tensor:
        """Return rotations, shape (count, frame_count, joints, 3, 3), with a random posture offset for each window."""
        valid_starts = np.flatnonzero(self.clips[frame_count - 1 :] == self.clips[: 1 - frame_count])
        if not len(valid_starts):
            raise RigFlowError(f"no clip has {frame_count} frames; add longer clips")
        starts = rng.choice(valid_starts, count, p=self.weights[valid_starts] / self.weights[valid_starts].sum())
        return _perturb_posture(self.rotations[torch.from_numpy(starts)[:, None] + torch.arange(frame_count)], rng)

    def draw_points(self, count: int, rng: np.random.Generator) -> Tensor:
        """Return the landmarks of random augmented poses, shape (count, points, 3)."""
        indices = rng.choice(len(self.weights), (3, count), p=self.weights / self.weights.sum())
        pose_frames, donor_frames, shape_frames = torch.from_numpy(indices)
        rotations = self.rotations[pose_frames]
        for chain, probability in ((_NECK, 0.4), (_TAIL, 0.5), *((leg, 0.06) for leg in _LEGS)):
            rows = torch.from_numpy(np.flatnonzero(rng.random(count) < probability))[:, None]
            rotations[rows, chain] = self.rotations[donor_frames[rows], chain]

        # Most keep their body shape. Others blend towards another animal's, and all have each part rescaled.
        offsets = self.offsets[pose_frames].lerp(self.offsets[shape_frames], draw_normal(rng, count, 1, 1).clamp(0, 1))
        log_scales, variation = 0.05 * draw_normal(rng, count, len(_JOINTS), 3), draw_normal(rng, count, 1, 1).abs()
        log_scales += 0.07 * draw_normal(rng, count, len(_JOINTS), 1)
        for chain, std in ((_TRUNK, 0.07), (_NECK[:2], 0.12), (_NECK[2:], 0.15), (_TAIL[1:], 0.2)):
            log_scales[:, chain] += std * draw_normal(rng, count, 1, 1)
        log_scales[..., 0] += 0.12 * draw_normal(rng, count, 1)
        offsets = offsets * (variation * (log_scales + log_scales[:, QUADRUPED.joint_mirror]) / 1.2).exp()
        offsets = offsets * (_measure_size(_REST) / _measure_size(offsets))[:, None, None]
        world = kinematics.forward(_perturb_posture(rotations[:, None], rng)[:, 0], offsets, _PARENTS)
        points = QUADRUPED.compute_points(
            world, perturb_landmarks(QUADRUPED, count, rng) * compute_head_scales(offsets)
        )
        flipped = torch.from_numpy(rng.random((count, 1, 1)) < 0.5)
        return torch.where(flipped, points[:, QUADRUPED.mirror] * body.FLIP, points)


def read_quadruped_dataset(
    paths: list[Path], progress: Progress, select: Callable[[list[Clip]], list[Clip]] = list
) -> QuadrupedDataset:
    """Read clips whose bones are named by the MAP_NAME in their directory. Each directory is one animal."""
    clips_by_directory: dict[Path, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    for done, path in enumerate(paths):
        progress(done / len(paths), "Reading clips")
        clips = select(load_clips(path))
        with prefix_errors(path):
            bones = _read_bones(path.parent)
            clips_by_directory[path.parent] += [_get_joint_transforms(clip, bones) for clip in clips]
    animals = [_fit_to_template(*map(torch.cat, zip(*clips, strict=True))) for clips in clips_by_directory.values()]
    lengths = torch.tensor(
        [len(clip_rotations) for clips in clips_by_directory.values() for clip_rotations, _ in clips]
    )
    rotations, offsets = map(torch.cat, zip(*animals, strict=True))
    weights = np.concatenate(
        [np.full(len(animal_rotations), len(animal_rotations) ** -0.5) for animal_rotations, _ in animals]
    )
    return QuadrupedDataset(rotations, offsets, torch.repeat_interleave(lengths), weights)


def _read_bones(directory: Path) -> dict[str, str]:
    if not (directory / MAP_NAME).is_file():
        raise RigFlowError(f"its directory has no {MAP_NAME}; write one that names the bones of {', '.join(_JOINTS)}")
    bones = read_bone_map(directory / MAP_NAME)
    if unmapped := [joint for joint in _JOINTS if not bones.get(joint)]:
        raise RigFlowError(f"{MAP_NAME} has no bone for {unmapped[0]}; name one")
    return bones


def _get_joint_transforms(clip: Clip, bones: dict[str, str]) -> tuple[Tensor, Tensor]:
    """Return the world rotations and positions of the bones that map to the template's joints."""
    bone_indices = [clip.skeleton.index(bones[joint]) for joint in _JOINTS]
    bone_rotations, positions = interpolate_gaps(clip)[:: max(round(clip.fps / FPS), 1)].world()
    return bone_rotations[:, bone_indices], positions[:, bone_indices]


def _fit_to_template(bone_rotations: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Return local rotations that aim each joint at its child with its bone's roll, and offsets that fit exactly."""
    leg_roots, paws = (positions[:, [leg[end] for leg in _LEGS]] for end in (0, -1))
    up = (leg_roots - paws).sum((0, 1))
    upright = so3.swing(up.sign() * (up.abs() == up.abs().max()), torch.eye(3)[1])
    left = so3.unit(leg_roots[:, ::2] - leg_roots[:, 1::2]).sum(1, keepdim=True)
    sideways = so3.rotate(
        upright @ bone_rotations, so3.rotate(bone_rotations.mT, left).mean(0)
    )  # the bone's axis that is usually left
    positions = positions @ upright.T
    world: list[Tensor] = []
    for joint, parent in enumerate(_PARENTS):
        if joint not in _PARENTS:
            world.append(world[parent])
            continue
        child = _PARENTS.index(joint)
        observed_frame = so3.from_rows(torch.stack([positions[:, child] - positions[:, joint], sideways[:, joint]], 1))
        world.append(observed_frame.mT @ so3.from_rows(torch.stack([_REST[child], torch.eye(3)[0]])))
    rotations = torch.stack(world, 1)
    offsets = so3.rotate(rotations[:, _PARENTS].mT, positions - positions[:, _PARENTS])
    offsets[:, 0] = 0
    return kinematics.to_local(rotations, _PARENTS), offsets * _measure_size(_REST) / _measure_size(offsets).median()


def _perturb_posture(rotations: Tensor, rng: np.random.Generator) -> Tensor:
    """Return windows with a random offset on each joint, of varying scale and largest in the neck and tail."""
    count = len(rotations)
    std = torch.tensor([0.1, 0.05, 0.05]).repeat(len(_JOINTS), 1)
    std[_NECK], std[_TAIL] = 0.2, 0.25
    perturbations = std * draw_normal(rng, count, 1, 1, 1).abs() * draw_normal(rng, count, 1, len(_JOINTS), 3)
    return rotations @ so3.exp(perturbations)


def _measure_size(offsets: Tensor) -> Tensor:
    return offsets[..., _SIZE_BONES, :].norm(dim=-1).sum(-1)


def compute_head_scales(offsets: Tensor) -> Tensor:
    return (offsets[:, _NECK[-1]].norm(dim=-1) / _REST[_NECK[-1]].norm())[:, None, None]
