"""Detection of further characters in a skeleton, which a job leaves unchanged."""

import logging
from pathlib import Path
from weakref import WeakSet

from rigflow.mapping.limbs import LimbAssignment, rank_limb_assignments
from rigflow.mapping.rig_statistics import RigStatistics
from rigflow.motion.clip import Skeleton

log = logging.getLogger(__name__)

_MIN_BONES = 13  # the hips and four limbs
_MAX_LISTED = 4
_MIN_SEPARATION = 0.1  # leg lengths between the limbs of two characters; a control rig's copies are closer
_checked_skeletons: WeakSet[Skeleton] = WeakSet()  # a job maps one skeleton several times


def report_other_characters(rig: RigStatistics, mapped: LimbAssignment, path: Path | None) -> None:
    """Log a warning, once for each skeleton, that names the hips of the animated characters other than `mapped`."""
    if rig.skeleton in _checked_skeletons:
        return
    _checked_skeletons.add(rig.skeleton)
    others: list[str] = []
    remainder, assignment = rig, mapped
    for _ in range(_MAX_LISTED):
        bones = [bone for bone in range(len(remainder.children)) if assignment.hips not in remainder.ancestors(bone)]
        if len(bones) < _MIN_BONES or not (
            ranked := rank_limb_assignments(remainder := _select_bones(remainder, bones))
        ):
            break
        assignment = ranked[0]
        limb_bones = _list_limb_bones(assignment)
        pairs = remainder.positions[:, limb_bones, None] - rig.positions[:, None, _list_limb_bones(mapped)]
        is_separate = pairs.norm(dim=-1).amin(2).mean() > _MIN_SEPARATION * mapped.legs.length
        if is_separate and remainder.has_rotation[limb_bones].mean() > 0.3:
            others.append(repr(remainder.skeleton.names[assignment.hips]))
    if others:
        log.warning(
            "%s: it has more than one character: %r is processed and %s is not, unless a bone map names its bones.",
            path or "rigflow",
            rig.skeleton.labels[mapped.hips],
            " or ".join(others),
        )


def _list_limb_bones(assignment: LimbAssignment) -> list[int]:
    return [bone for pair in (assignment.arms, assignment.legs) for limb in pair.limbs for bone in limb]


def _select_bones(rig: RigStatistics, bones: list[int]) -> RigStatistics:
    """Return the part of `rig` with `bones`, which include their ancestors. Its names are the labels of `rig`."""
    index_by_bone, skeleton = {-1: -1} | {bone: index for index, bone in enumerate(bones)}, rig.skeleton
    return RigStatistics(
        Skeleton(
            tuple(skeleton.labels[bone] for bone in bones),
            tuple(index_by_bone[skeleton.parents[bone]] for bone in bones),
            skeleton.rest_rotations[bones],
            skeleton.rest_translations[bones],
        ),
        [[index_by_bone[child] for child in rig.children[bone] if child in index_by_bone] for bone in bones],
        rig.has_rotation[bones],
        rig.has_translation[bones],
        rig.local[:, bones],
        rig.world[:, bones],
        rig.positions[:, bones],
        rig.offsets[bones],
    )
