"""Detection of a skeleton's two arms and two legs, from hierarchy and proportions, with names as hints."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import groupby, islice

import numpy as np
import torch

from rigflow.geometry import so3
from rigflow.mapping.bone_names import parse_bone_name
from rigflow.mapping.rig_statistics import RigStatistics

Limb = tuple[int, int, int]  # upper, lower and end bone

_ROLES = {"arm": ("upper arm", "forearm", "hand"), "leg": ("thigh", "shin", "foot")}
_MAX_SEGMENT_BONES = 4
_MAX_CANDIDATES = 48
_MAX_PAIRS_PER_ANCESTOR = 4
_ASYMMETRY_STD = 0.1  # of the log ratio of a left bone's length to the right one's


@dataclass(frozen=True)
class LimbPair:
    """Two limbs that mirror each other, unordered."""

    limbs: tuple[Limb, Limb]
    common_ancestor: int
    length: float
    score: float


@dataclass(frozen=True)
class LimbAssignment:
    legs: LimbPair
    arms: LimbPair
    hips: int
    score: float


def rank_limb_assignments(rig: RigStatistics) -> list[LimbAssignment]:
    """Return the candidate assignments of four limbs to the skeleton, by descending score."""
    chains = _score_chains(rig)
    assignments, arm_pairs, distance = [], _find_pairs(rig, chains, "arm"), cache(rig.distance)
    for legs in _find_pairs(rig, chains, "leg"):
        leg_bones = {bone for limb in legs.limbs for bone in rig.between(legs.common_ancestor, limb[2])}
        for arms in arm_pairs:
            hips = rig.common_ancestor(legs.common_ancestor, arms.common_ancestor)
            if hips not in (-1, arms.common_ancestor) and not leg_bones & {*rig.ancestors(arms.common_ancestor)}:
                # Hips are at or just above the legs' common ancestor, and the arms' is a trunk's length from it.
                hips_distance = distance(hips, legs.common_ancestor) / legs.length
                proportion = _penalise_ratio(arms.length / legs.length, 0.65, 0.4)
                assignments.append(
                    LimbAssignment(legs, arms, hips, legs.score + arms.score - proportion - 4 * hips_distance)
                )
    return sorted(assignments, key=lambda assignment: -assignment.score)


def _score_chains(rig: RigStatistics) -> dict[Limb, tuple[float, float, float]]:
    """Return the shape score and the two segment lengths of each chain that could be a limb."""
    parents, lengths = rig.skeleton.parents, rig.offsets.norm(dim=-1).tolist()
    max_lengths = [0.0] * len(parents)
    for bone in reversed(range(len(parents))):
        if parents[bone] >= 0:
            max_lengths[parents[bone]] = max(max_lengths[parents[bone]], max_lengths[bone] + lengths[bone])

    spans = [(top, bone) for bone in range(len(parents)) for top in rig.ancestors(bone)[1 : _MAX_SEGMENT_BONES + 1]]
    tops, bottoms = torch.tensor(spans, dtype=torch.long).reshape(-1, 2).T
    vectors = so3.rotate(rig.world[:, tops].mT, rig.positions[:, bottoms] - rig.positions[:, tops])
    median = vectors.median(0).values
    sizes, deviations = vectors.norm(dim=-1).median(0).values, (vectors - median).norm(dim=-1).mean(0)
    segments: dict[int, list[tuple[int, float, float]]] = {}
    for (top, bone), length, deviation in zip(spans, sizes.tolist(), deviations.tolist(), strict=True):
        if length > 1e-9:
            inner = rig.between(top, bone)
            curvature = (sum(lengths[b] for b in inner) + lengths[bone]) / length - 1
            # A segment is rigid and straight. Of bones that share a head, the one that rotates is the joint.
            coincident = bool(inner) and lengths[inner[0]] < 0.02 * length
            # Twist bones lie in the first half or so. A bone near the far end is a wrist or an ankle.
            distal = bool(inner) and lengths[bone] < 0.4 * length
            cost = 12 * deviation / length + 10 * max(curvature, 0) + 0.2 * len(inner) + 0.2 * coincident + 3 * distal
            segments.setdefault(bone, []).append((top, length, cost))

    chains, is_static = {}, (~rig.has_rotation & rig.has_rotation.any()).tolist()
    for end, lowers in segments.items():
        for lower, lower_len, lower_cost in lowers:
            for upper, upper_len, upper_cost in segments.get(lower, []):
                if 0.4 < lower_len / upper_len < 2.2:
                    overhang = max(max_lengths[end] / (upper_len + lower_len) - 0.3, 0)
                    static_count = is_static[upper] + is_static[lower]
                    cost = (
                        upper_cost
                        + lower_cost
                        + _penalise_ratio(lower_len / upper_len, 0.95, 0.3)
                        + 4 * overhang
                        + 0.7 * static_count
                    )
                    chains[upper, lower, end] = (4 * math.log(upper_len + lower_len) - cost, upper_len, lower_len)
    return chains


def _find_pairs(rig: RigStatistics, chains: dict[Limb, tuple[float, float, float]], kind: str) -> list[LimbPair]:
    hints = [parse_bone_name(name) for name in rig.skeleton.names]

    def score_limb(limb: Limb) -> float:
        name_score = 0.0
        for bone, role in zip(limb, _ROLES[kind], strict=True):
            roles = hints[bone].roles
            name_score += (2 if role in roles else -2 if roles else 0) - 2.5 * hints[bone].helper
        # A "shoulder" with an upper arm as a descendant is a clavicle.
        inner = [hints[bone] for bone in rig.between(limb[0], limb[1])]
        is_clavicle = "clavicle" in hints[limb[0]].roles and any("upper arm" in h.roles and not h.helper for h in inner)
        return chains[limb][0] + name_score - 4 * is_clavicle

    scores = {limb: score_limb(limb) for limb in chains}
    best = sorted(scores, key=lambda limb: -scores[limb])[:_MAX_CANDIDATES]
    sizes, positions = np.log([chains[limb][1:] for limb in best]).reshape(-1, 2), rig.positions[0].tolist()
    asymmetry = 0.5 * np.square((sizes[:, None] - sizes) / _ASYMMETRY_STD).sum(2)
    lengths = [sum(chains[limb][1:]) for limb in best]
    depths = [[len(rig.ancestors(bone)) for bone in limb] for limb in best]
    pairs, find_common_ancestor = [], cache(rig.common_ancestor)
    for i, k in np.argwhere(np.triu(asymmetry < 18, 1)).tolist():
        a, b = best[i], best[k]
        if (ancestor := find_common_ancestor(a[0], b[0])) not in (-1, a[0], b[0]):
            length = 0.5 * (lengths[i] + lengths[k])
            # Left and right shoulders and hips are separated, whereas clavicles may start from one point.
            narrowness = max(0.15 - math.dist(positions[a[0]], positions[b[0]]) / length, 0)
            # A tracker may measure the two sides differently, but it gives both the same hierarchy.
            cost = min(asymmetry.item(i, k), 8) + 20 * narrowness + 4 * (depths[i] != depths[k])
            pairs.append(LimbPair((a, b), ancestor, length, scores[a] + scores[b] - cost))
    # Limit the pairs per common ancestor, or the many leg candidates would displace the arms.
    pairs.sort(key=lambda pair: (pair.common_ancestor, -pair.score))
    return [
        pair
        for _, group in groupby(pairs, key=lambda pair: pair.common_ancestor)
        for pair in islice(group, _MAX_PAIRS_PER_ANCESTOR)
    ]


def _penalise_ratio(ratio: float, expected: float, log_std: float) -> float:
    return 0.5 * (math.log(ratio / expected) / log_std) ** 2
