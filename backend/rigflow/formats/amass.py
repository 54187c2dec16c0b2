"""SMPL, SMPL-H and SMPL-X motion in .npz files, under AMASS's names or the smplx package's.

Only the body, the fingers and the translation are ever changed. Kimodo's files are passed on to their own module.
"""

import logging
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.errors import RigFlowError
from rigflow.formats import kimodo, smpl_hands
from rigflow.formats.arrays import READ_ERRORS, Archive, check_archive, encode_npy
from rigflow.formats.body_model import BETAS, BodyModel, find_model
from rigflow.geometry import kinematics, so3
from rigflow.mapping.calibration import AXES
from rigflow.motion import body
from rigflow.motion.clip import Clip, Floats, Skeleton
from rigflow.motion.up_axis import estimate_up_axis

log = logging.getLogger(__name__)

NAMES = (
    *("pelvis", "left_hip", "right_hip", "spine1", "left_knee", "right_knee", "spine2", "left_ankle", "right_ankle"),
    *("spine3", "left_foot", "right_foot", "neck", "left_collar", "right_collar", "head", "left_shoulder"),
    *("right_shoulder", "left_elbow", "right_elbow", "left_wrist", "right_wrist"),
)
_BODY_COLUMNS = 3 * body.COUNT
_SPLIT_POSES = (("root_orient", "pose_body"), ("global_orient", "body_pose"))  # a file may have `poses` as well
_POSE_WIDTHS_WITH_HANDS = (156, 165)  # SMPL-H's and SMPL-X's, which both end in the hands
_PACKAGE_HANDS = ("left_hand_pose", "right_hand_pose")
_ANIMATED_NAMES = (
    *("poses", "trans", "transl", "pose_hand", kimodo.POSITIONS),
    *(*_SPLIT_POSES[0], *_SPLIT_POSES[1], *_PACKAGE_HANDS),
)
_RATE_KEYS = ("mocap_framerate", "mocap_frame_rate", "fps", "frame_rate", "framerate")
_DEFAULT_FPS = 30  # of the smplx package's and Kimodo's files, which need not state a rate
_Z_UP = so3.exp(torch.tensor([torch.pi / 2, 0, 0])).round()
_CHUNK_FRAMES = 64  # frames per batch of vertices
_UP_AXIS_FRAMES = 500
_IS_UP_AXIS = torch.tensor([False, True, True, False, True, False])  # SMPL's +Y, AMASS's +Z and a camera's -Y
_MEAN_PELVIS = torch.tensor([0, -0.28, 0.0])  # metres from `trans`, between SMPL's and SMPL-X's


@dataclass(frozen=True, eq=False)
class _Arrays(Archive):
    @property
    def translation_name(self) -> str:
        return "transl" if self.has_array("transl") and not self.has_array("trans") else "trans"

    def load_rotvecs(self, name: str) -> np.ndarray:
        """Return (frames, 3 * joints). The smplx package also takes rotation matrices."""
        values = self.load_array(name)
        values = so3.log(torch.from_numpy(values)).numpy() if _holds_matrices(values) else values
        return values.reshape(len(values), -1)

    def load_poses(self) -> np.ndarray:
        """Return (frames, 3 * joints), with the hands if the file has all their joints on every frame."""
        if self.has_array("poses"):
            return self.load_rotvecs("poses")
        is_package = self.has_array("global_orient")
        poses = np.concatenate([self.load_rotvecs(name) for name in _SPLIT_POSES[is_package]], 1)
        hands = [self.load_rotvecs(name) for name in self.hand_names]
        if poses.shape[1] == _BODY_COLUMNS and sum(part.size for part in hands) == len(poses) * smpl_hands.COLUMN_COUNT:
            return np.concatenate([poses, *hands], 1)
        return poses

    @property
    def hand_names(self) -> list[str]:
        return list(filter(self.has_array, _PACKAGE_HANDS if self.has_array("global_orient") else ("pose_hand",)))

    @property
    def hand_mean(self) -> np.ndarray | int:
        """What the file's finger rotation vectors are relative to."""
        return smpl_hands.PACKAGE_MEAN if self.has_array("global_orient") and not self.has_array("poses") else 0

    def load_rate(self) -> float:
        if name := next(filter(self.has_array, _RATE_KEYS), None):
            return float(self.load_array(name).item())
        if self.has_array("global_orient") or self.has_array(kimodo.POSITIONS):
            return _DEFAULT_FPS
        raise KeyError(_RATE_KEYS[0])

    def load_betas(self) -> Tensor:
        betas = (
            torch.from_numpy(np.atleast_2d(self.load_array("betas"))[0].astype(np.float32))
            if self.has_array("betas")
            else torch.zeros(0)
        )
        return pad(betas, (0, BETAS - len(betas)))


@dataclass(frozen=True, eq=False)
class _Source(_Arrays):
    rotations: Floats  # as decoded from `members`
    translations: Floats
    model: BodyModel | None


def _holds_matrices(values: np.ndarray) -> bool:
    return values.ndim > 2 and values.shape[-2:] == (3, 3)


def read(path: Path, body_model: str | Path | None = None) -> Clip:
    """Read SMPL motion. With `body_model` the joints are the performer's own, and otherwise the canonical body's."""
    try:
        with ZipFile(path) as archive:
            check_archive(archive, [f"{name}.npy" for name in _ANIMATED_NAMES])
            members = {member.filename: archive.open(member).read(member.file_size) for member in archive.infolist()}
        source = _Arrays(members)
        if source.has_array(kimodo.POSITIONS):
            return kimodo.decode_clip(source, source.load_rate())
        if source.has_array("global_orient") and not any(map(source.has_array, _RATE_KEYS)):
            log.warning(
                "%s: it states no rate, so %d fps is assumed; an array named fps gives another.", path, _DEFAULT_FPS
            )
        gender = (
            source.load_array("gender").astype(str).item().lower()
            if body_model and source.has_array("gender")
            else "neutral"
        )
        return _decode_clip(source, find_model(body_model, gender) if body_model else None)
    except RigFlowError:
        raise
    except (*READ_ERRORS, LookupError, TypeError) as error:
        cause = f"it lacks {str(error).replace('.npy', '')}" if isinstance(error, KeyError) else error
        raise RigFlowError(
            f"it is not SMPL motion ({cause}); give a file with poses, trans and mocap_framerate"
        ) from error


def _decode_clip(source: _Arrays, model: BodyModel | None) -> Clip:
    poses, trans = (
        part.astype(np.float32) for part in (source.load_poses(), source.load_array(source.translation_name))
    )
    fps = source.load_rate()
    if not (len(poses) and poses.shape[1] >= _BODY_COLUMNS and trans.shape == (len(poses), 3)):
        raise ValueError(f"poses has shape {poses.shape} and trans has shape {trans.shape}")
    offsets = body.OFFSETS * ~body.make_joint_mask([0])[:, None]
    if model:
        mean_offsets, shapes = model.offsets()
        offsets = mean_offsets + shapes @ source.load_betas()
    rotvecs, hands = poses[:, :_BODY_COLUMNS], poses[:, -smpl_hands.COLUMN_COUNT :]
    if poses.shape[1] in _POSE_WIDTHS_WITH_HANDS and (hands != hands[:1]).any():
        rotvecs = np.concatenate([rotvecs, hands + source.hand_mean], 1)
        offsets = torch.cat([offsets, smpl_hands.OFFSETS])
    matrices, count = so3.exp(torch.from_numpy(rotvecs).view(len(poses), -1, 3)), len(offsets)
    rotations, translations = (
        so3.align_signs(so3.to_wxyz(matrices)).numpy(),
        np.tile(offsets.numpy(), (len(poses), 1, 1)),
    )
    translations[:, 0] += trans
    up = _estimate_up(matrices, torch.from_numpy(translations), has_model=model is not None)
    rest = np.tile(np.array([1, 0, 0, 0], np.float32), (count, 1))
    skeleton = Skeleton(
        (NAMES + smpl_hands.NAMES)[:count], (body.PARENTS + smpl_hands.PARENTS)[:count], rest, offsets.numpy(), up
    )
    return Clip(
        skeleton,
        rotations,
        translations,
        fps,
        source=_Source(source.members, rotations.copy(), translations.copy(), model),
    )


def _estimate_up(rotations: Tensor, translations: Tensor, has_model: bool) -> tuple[float, float, float]:
    frames = slice(None, None, len(rotations) // _UP_AXIS_FRAMES + 1)
    positions = kinematics.forward(rotations[frames, : body.COUNT], translations[frames, : body.COUNT], body.PARENTS)[1]
    limbs = positions[:, [arm + leg for arm, leg in zip(body.ARMS, body.LEGS, strict=True)]]
    # Without a model, the pelvis is at `trans`. Programs that write Y up may or may not have allowed for its offset.
    candidates = [limbs] if has_model else [limbs, limbs + _MEAN_PELVIS]
    estimates = [estimate_up_axis(candidate, _IS_UP_AXIS) for candidate in candidates]
    x, y, z = AXES[min(estimates, key=lambda estimate: estimate.alternative is not None).best].tolist()
    return x, y, z


def make_clip(model: BodyModel, betas: Tensor, rotations: Tensor, pelvis: Tensor, fps: float) -> Clip:
    """Return a new SMPL clip, converted from Y up to AMASS's Z up."""
    mean_offsets, shapes = model.offsets()
    rotations = torch.cat([_Z_UP @ rotations[:, :1], rotations[:, 1:]], 1)
    content = {
        "poses": pad(so3.log(rotations).flatten(1), (0, 3 * len(model.parents) - _BODY_COLUMNS)).double().numpy(),
        "trans": (pelvis @ _Z_UP.T - mean_offsets[0] - shapes[0] @ betas).double().numpy(),
        "betas": betas.double().numpy(),
        "gender": model.gender,
        "surface_model_type": model.kind,
        **dict.fromkeys(_RATE_KEYS[:2], fps),
    }
    return _decode_clip(_Arrays({f"{name}.npy": encode_npy(value) for name, value in content.items()}), model)


def write(clip: Clip, path: Path) -> None:
    if isinstance(clip.source, kimodo.Source) and clip.source.rotations.shape == clip.rotations.shape:
        members = kimodo.encode_members(clip, clip.source)
    else:
        members = _encode_members(clip, _get_source(clip))
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@torch.no_grad()
def vertices(clip: Clip) -> np.ndarray:
    """Return the mesh (frames, vertices, 3) of an SMPL clip that was loaded, lifted or fitted with a body model."""
    source = _get_source(clip)
    if not source.model:
        raise RigFlowError("vertices need the model's files; load the clip with body_model")
    poses, trans = (torch.from_numpy(part).float() for part in _encode_motion(clip, source))
    model_poses = (
        poses
        if source.has_array("poses") and poses.shape[1] == 3 * len(source.model.parents)
        else poses[:, :_BODY_COLUMNS]
    )  # hands differ between models
    return (
        torch.cat([source.model.vertices(part, source.load_betas()) for part in model_poses.split(_CHUNK_FRAMES)])
        + trans[:, None]
    ).numpy()


def _get_source(clip: Clip) -> _Source:
    if not (isinstance(clip.source, _Source) and clip.source.rotations.shape == clip.rotations.shape):
        raise RigFlowError("only a whole SMPL take can be written as .npz; name the output .bvh")
    return clip.source


def _encode_members(clip: Clip, source: _Source) -> dict[str, bytes]:
    poses, trans = _encode_motion(clip, source)
    members = source.members | {f"{source.translation_name}.npy": encode_npy(trans)}
    first_columns = {"poses": 0} | {name: 3 * index for names in _SPLIT_POSES for index, name in enumerate(names)}
    if len(clip.skeleton.names) > body.COUNT:
        first_columns |= {
            name: (index - 2) * smpl_hands.COLUMN_COUNT // 2 for index, name in enumerate(source.hand_names)
        }
    for name in filter(source.has_array, first_columns):
        old, old_rotvecs = source.load_array(name), source.load_rotvecs(name)
        new = poses[:, first_columns[name] :][:, : old_rotvecs.shape[1]]
        if _holds_matrices(old):
            is_changed = (new != old_rotvecs).reshape(-1, 3).any(1)[:, None, None]
            new = np.where(is_changed, so3.exp(torch.tensor(new).reshape(-1, 3)).numpy(), old.reshape(-1, 3, 3))
        members[f"{name}.npy"] = encode_npy(new.reshape(old.shape).astype(old.dtype))
    return members


def _encode_motion(clip: Clip, source: _Source) -> tuple[np.ndarray, np.ndarray]:
    """Return the file's `poses` and `trans`, with new values only where `clip` has changed."""
    poses, trans = source.load_poses(), source.load_array(source.translation_name)
    rotated = (clip.rotations != source.rotations).any(2).repeat(3, 1)
    new = so3.log(so3.from_wxyz(torch.tensor(clip.rotations))).flatten(1).numpy()
    columns = np.r_[:_BODY_COLUMNS, _BODY_COLUMNS - new.shape[1] : 0]
    if new.shape[1] > _BODY_COLUMNS:
        new[:, _BODY_COLUMNS:] -= source.hand_mean
    poses[:, columns] = np.where(rotated, new, poses[:, columns])
    translated = clip.translations[:, 0] != source.translations[:, 0]
    return poses, np.where(translated, clip.translations[:, 0] - clip.skeleton.rest_translations[0], trans).astype(
        trans.dtype
    )
