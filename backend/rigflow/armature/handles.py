"""What each control of a control rig drives, from probes in which Blender evaluated the rig with it perturbed."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rigflow.armature.keyed_rig import split_matrices
from rigflow.geometry import so3
from rigflow_protocol.armature import Armature

Limb = tuple[int, ...]  # the upper bone, the lower bone, and the hand or foot

_MAX_FOLLOW_RESIDUAL = 0.1  # a bone follows a control if it matches the perturbation to within this fraction
_MIN_RESPONSE, _MIN_SWIVEL = 2e-3, 5e-4  # radians


@dataclass(frozen=True)
class Handle:
    control: int
    bone: int  # the deforming bone that it drives
    carrier: int  # the control that it moves with, as with a parent, or -1
    bends: tuple[int, ...]  # the deforming ancestors of `bone` that it also moves, as IK does
    limb: Sequence[int] = ()  # the IK limb that it swivels about the axis between that limb's ends
    is_pole: bool = False  # it swivels `limb` by its location, not by its rotation


def find_handles(
    armature: Armature,
    controls: list[int],
    probes: Tensor,
    body: list[int],
    others: list[int],
    limbs: list[Limb],
    one_per_bone: bool,
) -> list[Handle]:
    """Return a handle for each of the `controls` that drives a bone.

    `probes` is (frames, controls, 3, bones, 4, 4): the rig unperturbed, with the control rotated, and translated.
    `body` and `others` are the deforming bones that may be driven, parents first; `body` takes precedence.
    With `one_per_bone`, a bone gets only the control that it follows and that carries most bones, not a pivot.
    """
    rotations, positions = split_matrices(probes)
    rotvecs = so3.log(rotations[:, :, 1:] @ rotations[:, :, :1].mT)
    translations = positions[:, :, 2] - positions[:, :, 0]
    indices = torch.arange(len(controls))
    own_rotvec, own_translation = (
        rotvecs[:, indices, 0, controls][:, :, None],
        translations[:, indices, controls][:, :, None],
    )
    # An IK switch may be off on some frames, so a response on one frame is enough.
    follows_rotation = (
        (rotvecs[:, :, 0] - own_rotvec).norm(dim=-1) < _MAX_FOLLOW_RESIDUAL * own_rotvec.norm(dim=-1)
    ).any(0)
    follows_translation = (
        (translations - own_translation).norm(dim=-1) < _MAX_FOLLOW_RESIDUAL * own_translation.norm(dim=-1)
    ).any(0)
    responds = rotvecs.norm(dim=-1).amax((0, 2)) > _MIN_RESPONSE

    swivels = dict(item for limb in limbs for item in _find_swivel(limb, rotvecs, positions).items())

    # A phalanx that stretches to the next control follows its own control's swing and translation, but not its twist.
    follows_swing = follows_rotation | (follows_translation & responds)
    driven: dict[int, tuple[int, tuple[int, ...]]] = {}
    for i in range(len(controls)):
        candidates = [
            b
            for bones, follows in ((body, follows_rotation), (others, follows_swing))
            for mask in (follows, follows_translation, responds)
            for b in bones
            if mask[i, b]
        ]
        if candidates and i not in swivels:
            driven[i] = candidates[0], tuple(b for b in body if responds[i, b] and not follows_rotation[i, b])
    # A root control drives the hips too, but their faults are keyed on the hips' own control.
    for i, (bone, _) in list(driven.items()):
        competitors = [
            k for k, (other, _) in driven.items() if k != i and other == bone and follows_rotation[i, controls[k]]
        ]
        if competitors and armature.parents[controls[i]] <= 0 and follows_rotation[i, 1:].float().mean() > 0.9:
            del driven[i]

    if one_per_bone:
        scores = {
            i: (bool(follows_rotation[i, bone]), int(follows_rotation[i].sum()), int(responds[i, body].sum()))
            for i, (bone, _) in driven.items()
        }
        ranked = sorted(driven, key=scores.__getitem__)
        driven = {i: driven[i] for i in {driven[i][0]: i for i in ranked}.values()}

    def find_carrier(i: int) -> int:
        parent_controls = [k for k in driven if k != i and follows_rotation[k, controls[i]]]
        nearest = min(parent_controls, key=lambda k: int(follows_rotation[k].sum()), default=None)
        return -1 if nearest is None else controls[nearest]

    carriers_first = sorted(driven, key=lambda i: -int(follows_rotation[i].sum()))
    return [Handle(controls[i], driven[i][0], find_carrier(i), driven[i][1]) for i in carriers_first] + [
        Handle(controls[i], limb[0], find_carrier(i), limb[:2], limb, is_pole) for i, (limb, is_pole) in swivels.items()
    ]


def _find_swivel(limb: Limb, rotvecs: Tensor, positions: Tensor) -> dict[int, tuple[Limb, bool]]:
    """Return {index: (`limb`, whether it is a pole)} for the control, if any, that rotates `limb` about its IK axis.

    `rotvecs` is (frames, controls, 2, bones, 3), and `positions` (frames, controls, 3, bones, 3).
    """
    upper, lower, end = limb
    length = positions[0, :, 0, list(limb)].diff(dim=1).norm(dim=-1).sum(1)[:, None]
    displacements = (positions[:, :, 1:] - positions[:, :, :1]).norm(dim=-1) / length[..., None]
    angles = rotvecs[..., upper, :].norm(dim=-1)
    is_rigid = (rotvecs[..., upper, :] - rotvecs[..., lower, :]).norm(dim=-1) < 0.5 * angles
    is_anchored = torch.maximum(displacements[..., upper].amax(0), displacements[..., end]) < 0.1 * angles
    is_ik_target = (displacements[..., upper] < 0.1 * displacements[..., end]) & (angles > _MIN_SWIVEL)
    is_ik = is_ik_target[..., 1].any(1)[:, None, None]
    scores = (angles * (is_ik & is_rigid & is_anchored & (angles > _MIN_SWIVEL))).amax(0)
    if not scores.any():
        return {}
    index, perturbation = divmod(int(scores.argmax()), 2)
    return {index: (limb, perturbation == 1)}
