"""Automatic mapping of a hand's bones: fingers are identified by name, or else by their shape and order."""

import re
from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.geometry import kinematics, so3
from rigflow.mapping.bone_names import parse_bone_name
from rigflow.mapping.calibration import Calibration
from rigflow.mapping.rig_statistics import RigStatistics
from rigflow.motion import body, hand

_NOT_PHALANX = re.compile(r"\b(end|nub|tip|leaf|null|slot|socket|prop|weapon|ik|pole|target|twist|roll|share)\b|先")
_METACARPAL = re.compile(r"carpal|\bmeta\b|palm|in ?hand")
_GENERIC_FINGER = re.compile(r"finger|mitt|digit|claw|指")
_MIN_LENGTH = 0.015  # of a phalanx, in forearms
_MAX_METACARPAL_RATIO = 0.5  # of its head's distance from the wrist to the knuckle's
_MAX_THUMB_RATIO = 0.75  # of its longest segment from the wrist outwards to the other fingers'


def compute_reference_pose(rig: RigStatistics, calibration: Calibration) -> tuple[Tensor, Tensor]:
    """Return the world rotations and positions of the rest pose, or of the mean pose if that has no human shape."""
    if calibration.has_valid_rest:
        return rig.rest_world
    return kinematics.forward(so3.project(rig.local.mean(0)), rig.offsets, rig.skeleton.parents)


def map_fingers(rig: RigStatistics, calibration: Calibration, side: int, overrides: Mapping[str, str]) -> list[int]:
    """Return the bone of each joint of the canonical hand, or -1, with the bone map's `overrides` applied."""
    _, forearm, wrist = (calibration.bones[joint] for joint in body.ARMS[side])
    rotations, positions = compute_reference_pose(rig, calibration)
    heads = (positions - positions[wrist]) @ rotations[wrist] @ calibration.frames[body.ARMS[side][2]]
    heads = heads / so3.length(heads[forearm])
    paths = _list_paths(rig, wrist, heads)
    fingers = _find_named_fingers(rig, paths)
    if not fingers.keys() - {0}:
        fingers = _find_unnamed_fingers(rig, paths, heads, fingers.get(0))
    fingers = _remove_shared_bones(rig, fingers)
    bones = [wrist] + [-1] * (hand.COUNT - 1)
    for digit, path in fingers.items():
        phalanges = _remove_metacarpals(rig, path, heads, is_thumb=digit == 0)
        # A thumb with fewer than three bones lacks the first if it starts far along the palm.
        palm_length = max(float(heads[other[0]].norm()) for other in fingers.values())
        first = int(digit == 0 and len(phalanges) < 3 and 0.6 * palm_length < heads[path[0]].norm() < palm_length)
        for joint, bone in zip(hand.CHAINS[digit][first:], phalanges, strict=False):
            bones[joint] = bone
    names = hand.SIDE_NAMES[side]
    chosen = {name: rig.skeleton.index(label) if label else -1 for name, label in overrides.items()}
    bones = [chosen.get(name, -1 if bone in chosen.values() else bone) for name, bone in zip(names, bones, strict=True)]
    _validate_bones(rig, [wrist, *bones[1:]], names)
    return bones


def _list_paths(rig: RigStatistics, wrist: int, heads: Tensor) -> list[list[int]]:
    """Return the possible phalanges from the wrist to each leaf, the longest path first."""
    paths, positions = [], heads.numpy()
    for leaf in (bone for bone, children in enumerate(rig.children) if not children):
        path, previous = [], wrist
        for bone in [*rig.between(wrist, leaf), leaf] if wrist in rig.ancestors(leaf)[1:] else ():
            is_distinct = ((positions[bone] - positions[previous]) ** 2).sum() > _MIN_LENGTH**2
            if _NOT_PHALANX.search(parse_bone_name(rig.skeleton.names[bone]).text):
                continue
            if is_distinct:
                path.append(previous := bone)
            elif path and rig.has_rotation[bone] > rig.has_rotation[previous]:  # of coincident bones, the animated one
                path[-1] = previous = bone
        paths += [path] if path else []
    return sorted(paths, key=lambda path: (-len(path), -float(heads[path].diff(dim=0).norm(dim=1).sum())))


def _find_named_fingers(rig: RigStatistics, paths: list[list[int]]) -> dict[int, list[int]]:
    fingers: dict[int, list[int]] = {}
    for path in paths:
        digits = [parse_bone_name(rig.skeleton.names[bone]).digit for bone in path]
        digit = next((digit for digit in reversed(digits) if digit >= 0), -1)
        named = [bone for bone, other in zip(path, digits, strict=True) if other == digit]
        # In a name such as "Finger2Middle", the word is the phalanx's and not the digit's.
        if digit >= 0 and (len(named) > 1 or digits[-1] == digit):
            fingers[digit] = max(fingers.get(digit, []), named, key=len)
    return fingers


def _find_unnamed_fingers(
    rig: RigStatistics, paths: list[list[int]], heads: Tensor, thumb: list[int] | None
) -> dict[int, list[int]]:
    """Identify the thumb, unless it is given, by its lack of a long palm segment. The others follow across the hand."""
    chains: list[list[int]] = []
    for path in (path for path in paths if not {*path} & {*(thumb or ())}):
        branch = [bone for bone in path if not any(bone in chain for chain in chains)]
        is_named = _is_generic_finger(rig, path[-1])
        if (len(branch) > 1 or (is_named and branch == path)) and heads[branch[0]].norm() < 1:
            chains.append(path)
    chains = list(_remove_shared_bones(rig, dict(enumerate(chains))).values())[: len(hand.FINGERS)]
    if len(chains) == 1 and not (thumb or _is_generic_finger(rig, chains[0][0])):
        return {}  # a single chain is more often a prop than a mitten
    if not thumb and len(chains) > 1:
        spans = torch.stack([heads[c].diff(dim=0, prepend=torch.zeros(1, 3)).norm(dim=1).max() for c in chains])
        if len(chains) == len(hand.FINGERS) or spans.min() < _MAX_THUMB_RATIO * spans.sort().values[1:].median():
            thumb = chains.pop(int(spans.argmin()))
    knuckles = {chain[0]: heads[_remove_metacarpals(rig, chain, heads, is_thumb=False)[0]] for chain in chains}
    centre = sum(knuckles.values()) / max(len(chains), 1) + torch.zeros(3)
    across = torch.eye(3)[2]
    if thumb:
        across = torch.linalg.cross(torch.linalg.cross(centre, heads[thumb[:2]].mean(0)), centre)
    chains.sort(key=lambda chain: -float(knuckles[chain[0]] @ across))
    return ({0: thumb} if thumb else {}) | dict(enumerate(chains[: len(hand.FINGERS) - 1], 1))


def _is_generic_finger(rig: RigStatistics, bone: int) -> bool:
    return bool(_GENERIC_FINGER.search(parse_bone_name(rig.skeleton.names[bone]).text))


def _remove_shared_bones(rig: RigStatistics, fingers: dict[int, list[int]]) -> dict[int, list[int]]:
    """A bone that carries several fingers is part of the palm."""
    counts = Counter(bone for path in fingers.values() for bone in rig.ancestors(path[-1]))
    return {key: own for key, path in fingers.items() if (own := [bone for bone in path if counts[bone] == 1])}


def _remove_metacarpals(rig: RigStatistics, path: list[int], heads: Tensor, is_thumb: bool) -> list[int]:
    """The thumb's metacarpal is its first joint. Only a fourth animated bone makes that a carpal."""
    if is_thumb:
        is_carpal = len(path) > 3 and heads[path[:2]].diff(dim=0).norm() < 0.7 * heads[path[1:3]].diff(dim=0).norm()
        return path[1:] if is_carpal and rig.has_rotation[path[3]] and rig.children[path[3]] else path
    while len(path) > 1 and _METACARPAL.search(parse_bone_name(rig.skeleton.names[path[0]]).text):
        path = path[1:]
    is_metacarpal = len(path) > 3 and heads[path[0]].norm() < _MAX_METACARPAL_RATIO * heads[path[1]].norm()
    return path[1:] if is_metacarpal else path


def _validate_bones(rig: RigStatistics, bones: list[int], names: tuple[str, ...]) -> None:
    labels = rig.skeleton.labels
    for chain in hand.CHAINS:
        parent = 0
        for joint in (joint for joint in chain if bones[joint] >= 0):
            others = [other for other in range(1, hand.COUNT) if other not in chain]
            if bones[parent] not in rig.ancestors(bones[joint])[1:] or any(
                bones[other] in rig.ancestors(bones[joint]) for other in others
            ):
                raise RigFlowError(
                    f"{names[joint]} ({labels[bones[joint]]!r}) must be a descendant of {names[parent]} "
                    f"({labels[bones[parent]]!r}), and in no other finger; correct the bone map"
                )
            parent = joint
