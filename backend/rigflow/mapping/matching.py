"""Automatic bone mapping: from the joints of the canonical body to a rig's bones."""

from pathlib import Path

import torch
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.geometry import so3
from rigflow.mapping.bone_names import parse_bone_name
from rigflow.mapping.limbs import Limb, LimbAssignment, rank_limb_assignments
from rigflow.mapping.other_characters import report_other_characters
from rigflow.mapping.rig_statistics import RigStatistics
from rigflow.motion import body

_AMBIGUITY_MARGIN = 0.75  # in the units of LimbAssignment.score


def find_mapping(rig: RigStatistics, path: Path | None = None) -> tuple[list[int], dict[str, int]]:
    """Return each joint's bone, or -1 if the rig lacks it, and by joint name any other bone with a similar score.

    `path` is the clip's file, for the warning about a second character.
    """
    ranked = rank_limb_assignments(rig)
    if not ranked or _is_quadruped(rig, ranked[0]):
        raise RigFlowError(
            "this is not a humanoid skeleton; RigFlow needs two arms and two legs, or a bone map that names them"
        )
    best = ranked[0]
    report_other_characters(rig, best, path)
    limbs = _assign_sides(rig, best)
    bones = [-1] * body.COUNT
    for joints, limb in zip(body.LIMBS, limbs, strict=True):
        for joint, bone in zip(joints, limb, strict=True):
            bones[joint] = bone

    chest = best.arms.common_ancestor
    if "neck" in parse_bone_name(rig.skeleton.names[chest]).roles and rig.skeleton.parents[chest] != best.hips:
        chest = rig.skeleton.parents[chest]  # 3ds Max parents the clavicles to the neck
    if len(spine := rig.between(best.hips, chest)) > 2:
        spine = _prefer_animated(rig, spine)
    bones[0], bones[body.SPINE[2]] = best.hips, chest
    for joint, bone in zip(body.SPINE[:2], spine[:: (len(spine) + 1) // 2 or 1], strict=False):
        bones[joint] = bone
    neck, head = body.get_joint_indices("Neck", "Head")
    bones[neck], bones[head] = _find_neck_and_head(rig, best, chest)
    for side in range(2):
        bones[body.CLAVICLES[side]] = next(
            iter(_prefer_animated(rig, rig.between(best.arms.common_ancestor, limbs[side][0]))), -1
        )
        bones[body.TOES[side]] = _find_toe(rig, limbs[2 + side][2], best.legs.length)

    ambiguous_bones: dict[str, int] = {}
    for alternative in ranked[1:]:
        if alternative.score > best.score - _AMBIGUITY_MARGIN:
            for joints, limb in zip(body.LIMBS, _assign_sides(rig, alternative), strict=True):
                ambiguous_bones |= {
                    body.NAMES[j]: bone for j, bone in zip(joints, limb, strict=True) if bone != bones[j]
                }
    return bones, ambiguous_bones


def _compute_trunk_vector(rig: RigStatistics, assignment: LimbAssignment) -> Tensor:
    """Return the vector from the midpoint of the hips to that of the shoulders, (samples, 3)."""
    legs, arms = assignment.legs.limbs, assignment.arms.limbs
    return 0.5 * (rig.span(legs[0][0], arms[0][0]) + rig.span(legs[1][0], arms[1][0]))


def _is_quadruped(rig: RigStatistics, assignment: LimbAssignment) -> bool:
    """Return whether the rig is on all fours, short-legged and not upright at rest. A humanoid is never all three."""
    rest, tops = rig.rest_world[1], [[limb[0] for limb in pair.limbs] for pair in (assignment.arms, assignment.legs)]
    rest_trunk = so3.unit((rest[tops[0]] - rest[tops[1]]).sum(0))
    if all(so3.unit(rest[leg[0]] - rest[leg[2]]) @ rest_trunk > 0.85 for leg in assignment.legs.limbs):
        return False
    trunk = _compute_trunk_vector(rig, assignment)
    cosines = [(so3.unit(rig.span(limb[0], limb[2])) * so3.unit(trunk)).sum(-1).abs() for limb in assignment.legs.limbs]
    return bool(trunk.norm(dim=-1).median() > 0.9 * assignment.legs.length and torch.cat(cosines).median() < 0.75)


def _assign_sides(rig: RigStatistics, assignment: LimbAssignment) -> list[Limb]:
    """Return left arm, right arm, left leg, right leg. The directions of knees and toes override the names."""
    legs, arms = list(assignment.legs.limbs), list(assignment.arms.limbs)
    left = so3.unit(rig.span(legs[1][0], legs[0][0]))
    side_score = 0.03 * _score_name_sides(rig, legs)
    for thigh, shin, foot in legs:
        down = so3.unit(rig.span(shin, foot))
        bend = torch.linalg.cross(so3.unit(rig.span(thigh, shin)), down)
        if (toe := _find_toe(rig, foot, assignment.legs.length)) >= 0:
            bend = bend + 0.3 * torch.linalg.cross(so3.unit(rig.span(foot, toe)), down)
        side_score += float((bend * left).sum(-1).mean())
    if side_score < 0:
        legs, left = legs[::-1], -left
    if (rig.span(arms[1][0], arms[0][0]) * left).sum() < 0:
        arms = arms[::-1]
    return arms + legs


def _score_name_sides(rig: RigStatistics, limbs: list[Limb]) -> int:
    first, second = (sum(parse_bone_name(rig.skeleton.names[bone]).side for bone in limb) for limb in limbs)
    return first - second


def _prefer_animated(rig: RigStatistics, bones: list[int]) -> list[int]:
    return [bone for bone in bones if rig.has_rotation[bone]] or bones


def _find_neck_and_head(rig: RigStatistics, assignment: LimbAssignment, chest: int) -> tuple[int, int]:
    arm_bones = {bone for arm in assignment.arms.limbs for bone in rig.between(assignment.arms.common_ancestor, arm[1])}
    candidates, pending = [], [chest]
    while pending:
        children = [child for child in rig.children[pending.pop()] if child not in arm_bones]
        candidates += children
        pending += children
    hints = {bone: parse_bone_name(rig.skeleton.names[bone]) for bone in candidates}
    if named_heads := [bone for bone in candidates if "head" in hints[bone].roles and not hints[bone].helper]:
        head = min(named_heads, key=lambda bone: len(rig.ancestors(bone)))
    else:
        up = so3.unit(_compute_trunk_vector(rig, assignment))
        heights = {bone: float((rig.span(chest, bone) * up).sum(-1).median()) for bone in candidates}
        if not heights or max(heights.values()) <= 0:
            return -1, -1
        top = max(heights, key=lambda bone: heights[bone])
        chain = [bone for bone in [*rig.between(chest, top), top] if bone != assignment.arms.common_ancestor] or [top]
        # The head is the last animated bone before the chain branches into the face.
        branch = next((i for i, bone in enumerate(chain) if len(rig.children[bone]) > 1), len(chain))
        head = _prefer_animated(rig, chain[: branch + 1])[-1]
    return next(iter(_prefer_animated(rig, rig.between(chest, head))), -1), head


def _find_toe(rig: RigStatistics, foot: int, leg_length: float) -> int:
    def rank_toe(bone: int) -> tuple[bool, bool, bool, bool, float]:
        hint = parse_bone_name(rig.skeleton.names[bone])
        is_child = rig.skeleton.parents[bone] == foot
        return not hint.helper, "toe" in hint.roles, is_child, bool(rig.has_rotation[bone]), rig.distance(foot, bone)

    candidates = rig.children[foot] + [bone for child in rig.children[foot] for bone in rig.children[child]]
    return max((bone for bone in candidates if rig.distance(foot, bone) > 0.04 * leg_length), key=rank_toe, default=-1)
