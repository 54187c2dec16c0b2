"""A rig bound to the canonical body: the automatic bone mapping, with the user's overrides applied."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.mapping.calibration import Calibration, calibrate
from rigflow.mapping.finger_matching import map_fingers
from rigflow.mapping.hand_binding import HandBinding, bind_hand
from rigflow.mapping.matching import find_mapping
from rigflow.mapping.rig_statistics import RigStatistics, measure_rig
from rigflow.motion import body, hand
from rigflow.motion.clip import Clip

BoneMap = dict[str, str]  # from joint name to bone name; "" means that the rig has no such bone


@dataclass(frozen=True, eq=False)
class Binding:
    rig: RigStatistics
    calibration: Calibration
    bones: tuple[int, ...]  # for each joint; -1 where the rig lacks it
    ambiguous_bones: dict[str, str]  # for a joint that the user has not set, another bone with a similar score
    finger_overrides: BoneMap = field(default_factory=dict)

    @cached_property
    def hands(self) -> tuple[HandBinding, ...]:
        """The hands that have fingers, the left first."""
        hands = (bind_hand(self.rig, self.calibration, side, self.finger_overrides) for side in range(2))
        return tuple(bound_hand for bound_hand in hands if bound_hand.present[1:].any())

    @cached_property
    def chain(self) -> list[int]:
        """The mapped bones and all their ancestors, parents first."""
        return sorted({bone for mapped in self.bones for bone in self.rig.ancestors(mapped)})

    @property
    def is_animated(self) -> Tensor:
        """The mask (joints,) of the joints that the rig has, and whose rotation is animated."""
        return torch.tensor([bone >= 0 and bool(self.rig.has_rotation[bone]) for bone in self.bones])

    @property
    def has_root_motion(self) -> bool:
        """Whether the hips or any of their ancestors have an animated translation."""
        return bool(self.rig.has_translation[self.rig.ancestors(self.bones[0])].any())

    @property
    def root_motion_bone(self) -> int:
        """The bone that receives root motion: the translated one nearest the hips, or else the root."""
        hips_ancestors = self.rig.ancestors(self.bones[0])
        return next((bone for bone in hips_ancestors if self.rig.has_translation[bone]), hips_ancestors[-1])

    @property
    def bone_map(self) -> BoneMap:
        """The body's joints and the fingers' overrides, which reproduce this binding on another clip of the rig."""
        labels = (*self.rig.skeleton.labels, "")
        return {body.NAMES[j]: labels[self.bones[j]] for j in body.DEPTH_FIRST_ORDER} | self.finger_overrides

    @property
    def full_bone_map(self) -> BoneMap:
        """`bone_map` with every joint of the hands that have fingers."""
        labels, overrides = (*self.rig.skeleton.labels, ""), self.finger_overrides
        fingers = overrides | {
            name: labels[bone] for bound in self.hands for name, bone in zip(bound.names, bound.bones, strict=True)
        }
        return {name: bone for name, bone in self.bone_map.items() if name not in overrides} | {
            name: fingers[name] for name in hand.FINGER_JOINT_NAMES if name in fingers
        }

    def require_unambiguous(self) -> None:
        for joint, other in self.ambiguous_bones.items():
            raise RigFlowError(
                f"{joint} could be the bone {self.bone_map[joint]!r} or {other!r}; specify which in the bone map"
            )


def bind(clip: Clip, bone_map: BoneMap | None = None) -> Binding:
    """Map and calibrate the rig of `clip`, which must have no gaps. `bone_map` overrides the automatic mapping."""
    rig, overrides = measure_rig(clip), {**clip.skeleton.bone_map, **(bone_map or {})}
    finger_overrides = {name: overrides.pop(name) for name in hand.FINGER_JOINT_NAMES if name in overrides}
    if unknown := [name for name in overrides if name not in body.NAMES]:
        raise RigFlowError(
            f"the bone map names a joint {unknown[0]!r}; the joints are {', '.join(body.NAMES)}, "
            f"and the fingers' from {hand.FINGER_JOINT_NAMES[0]} to {hand.FINGER_JOINT_NAMES[-1]}"
        )
    bones, ambiguous_bones = [-1] * body.COUNT, dict[str, int]()
    try:
        if len(overrides) < body.COUNT:
            bones, ambiguous_bones = find_mapping(rig, clip.path)
    except RigFlowError:
        if not overrides:
            raise
    for name, label in overrides.items():
        bones[body.NAMES.index(name)] = clip.skeleton.index(label) if label else -1
    _validate_bones(rig, bones)
    unresolved = {name: clip.skeleton.labels[bone] for name, bone in ambiguous_bones.items() if name not in overrides}
    binding = Binding(rig, calibrate(rig, tuple(bones)), tuple(bones), unresolved, finger_overrides)
    for side in range(2) if finger_overrides else ():
        map_fingers(rig, binding.calibration, side, finger_overrides)  # rejects an invalid override before a job starts
    return binding


def _validate_bones(rig: RigStatistics, bones: list[int]) -> None:
    labels, has_legs = rig.skeleton.labels, any(bones[joint] >= 0 for joint in body.LOWER_BODY)
    for joint, bone in enumerate(bones):
        name, parent = body.NAMES[joint], body.PARENTS[joint]
        if bone < 0:
            if joint in body.REQUIRED and (has_legs or joint not in body.LOWER_BODY):
                raise RigFlowError(f"the bone map has no bone for {name}; choose one")
            continue
        if (first_joint := bones.index(bone)) != joint:
            raise RigFlowError(
                f"the bone map gives {labels[bone]!r} to both {body.NAMES[first_joint]} and {name}; change one"
            )
        while parent >= 0 and bones[parent] < 0:
            parent = body.PARENTS[parent]
        if parent >= 0 and bones[parent] not in rig.ancestors(bone):
            raise RigFlowError(
                f"{name} ({labels[bone]!r}) is not a descendant of {body.NAMES[parent]} ({labels[bones[parent]]!r}); "
                "correct the bone map"
            )
    for limb in body.LEGS if has_legs else body.ARMS:
        if not rig.distance(bones[limb[0]], bones[limb[2]]) > 0:
            raise RigFlowError(f"the limb from {labels[bones[limb[0]]]!r} has zero length; correct the bone map")
