"""Which bones of an armature each bone's pose depends on, so that the others need not be evaluated.

The name "" is the object's, which is the parent of the top bones.
"""

import re
from collections.abc import Iterable

import bpy

from .ik_controls import list_chain
from .scene_dependencies import list_constraint_targets, list_drivers

_BONE_PATH = re.compile(r'bones\["((?:[^"\\]|\\.)*)"\]')
_LOCAL_SPACES = {"LOCAL", "LOCAL_OWNER_ORIENT"}


class BoneGraph:
    def __init__(self, rig: bpy.types.Object, varying_paths: set[str], controls: Iterable[str]) -> None:
        """`varying_paths` are the data paths that change over time, and `controls` the bones that will be edited."""
        bones = rig.pose.bones
        self._constraint_paths = [path for path in varying_paths if "constraints[" in path]
        self.constraints = {bone.name: self._list_effective_constraints(bone) for bone in bones}
        # The bones that each bone needs to be evaluated, and those of them whose motion moves it.
        self._inputs = {bone.name: {_get_parent_name(bone)} for bone in bones} | {"": set[str]()}
        self._moving_inputs = {name: set(inputs) for name, inputs in self._inputs.items()}
        # The bones that can move otherwise than rigidly with their inputs.
        self._independent = {*controls, *map(get_bone_name, varying_paths)}
        for bone in bones:
            if not bone.bone.use_inherit_rotation or bone.bone.inherit_scale != "FULL":
                self._independent.add(bone.name)
            for constraint in self.constraints[bone.name]:
                if constraint.type in ("IK", "SPLINE_IK"):
                    for member in list_chain(bone, constraint):
                        self._independent.add(member.name)
                        self._inputs[member.name].add(bone.name)
        for bone in bones:
            for constraint in self.constraints[bone.name]:
                self._add_constraint(bone, constraint)
        for curve in (*list_drivers(rig), *list_drivers(rig.data)):
            targets = [each for variable in curve.driver.variables for each in variable.targets]
            names = {name for each in targets for name in (each.bone_target, get_bone_name(each.data_path))}
            # Any bone may read a property of the object.
            for owner in [name] if (name := get_bone_name(curve.data_path)) else self._inputs:
                self._inputs.get(owner, set()).update(names & self._inputs.keys())

    def find_anchors(self) -> dict[str, str]:
        """Return for each bone the one that it moves rigidly with, which may be itself."""
        anchors: dict[str, str] = {}

        def find_anchor(name: str) -> str:
            if name not in anchors:
                anchors[name] = name  # also ends a dependency cycle
                if name not in self._independent and len(names := {*map(find_anchor, self._moving_inputs[name])}) == 1:
                    anchors[name] = names.pop()
            return anchors[name]

        return {name: find_anchor(name) for name in self._inputs}

    def include_inputs(self, names: Iterable[str]) -> set[str]:
        """Return `names`, and the bones that they depend on directly or indirectly."""
        pending, included = set(names), set()
        while pending:
            included.add(name := pending.pop())
            pending |= self._inputs[name] - included
        return included

    def _varies(self, constraint: bpy.types.Constraint) -> bool:
        return any(path.startswith(constraint.path_from_id()) for path in self._constraint_paths)

    def _list_effective_constraints(self, bone: bpy.types.PoseBone) -> list[bpy.types.Constraint]:
        constraints: list[bpy.types.Constraint] = []
        for constraint in bone.constraints:
            if self._replaces_pose(constraint):
                constraints = [each for each in constraints if each.type in ("IK", "SPLINE_IK")]
            if (constraint.enabled and constraint.influence) or self._varies(constraint):
                constraints.append(constraint)
        return constraints

    def _replaces_pose(self, constraint: bpy.types.Constraint) -> bool:
        return (
            constraint.type == "COPY_TRANSFORMS"
            and (constraint.mix_mode, constraint.influence, constraint.enabled) == ("REPLACE", 1, True)
            and constraint.owner_space == constraint.target_space in ("WORLD", "POSE")
            and bool(constraint.is_valid and constraint.target and not self._varies(constraint))
        )

    def _add_constraint(self, bone: bpy.types.PoseBone, constraint: bpy.types.Constraint) -> None:
        rig, targets, moving_inputs = bone.id_data, list_constraint_targets(constraint), self._moving_inputs[bone.name]
        if constraint.type == "ARMATURE" and not self._varies(constraint):
            targets = [(each.target, each.subtarget) for each in constraint.targets if each.weight]
        spaces = {constraint.owner_space, constraint.target_space if targets else constraint.owner_space}
        is_local = spaces <= _LOCAL_SPACES
        if not (is_local or (spaces in ({"WORLD"}, {"POSE"}) and _is_equivariant(constraint))):
            self._independent.add(bone.name)
        if self._replaces_pose(constraint) and not bone.bone.use_connect:
            moving_inputs.clear()
        for target, name in targets:
            if target != rig or name not in rig.data.bones:
                self._independent.add(bone.name)
                continue
            source, names = rig.data.bones[name], {name}
            if source.bbone_segments > 1 and getattr(constraint, "use_bbone_shape", constraint.type == "ARMATURE"):
                handles = source.bbone_custom_handle_start, source.bbone_custom_handle_end, *source.children
                names.update(each.name for each in (*handles, source.parent) if each)
            self._inputs[bone.name] |= names
            if not is_local:
                moving_inputs |= names
            elif name in self._independent or self.constraints[name]:  # its local transform may change
                moving_inputs |= names | {_get_parent_name(source)}


def get_bone_name(data_path: str) -> str:
    """Return the name of the bone that `data_path` belongs to, or ""."""
    return bpy.utils.unescape_identifier(match[1]) if (match := _BONE_PATH.search(data_path)) else ""


def _get_parent_name(bone: bpy.types.PoseBone | bpy.types.Bone) -> str:
    return bone.parent.name if bone.parent else ""


def _is_equivariant(constraint: bpy.types.Constraint) -> bool:
    """Return whether a rigid transform of the constraint's owner and targets transforms its result likewise."""
    if constraint.type in ("COPY_LOCATION", "COPY_ROTATION", "COPY_SCALE"):
        axes = [getattr(constraint, f"use_{a}") and not getattr(constraint, f"invert_{a}", False) for a in "xyz"]
        is_equivariant = all(axes) and not constraint.use_offset
    else:
        is_equivariant = constraint.type in ("ARMATURE", "COPY_TRANSFORMS", "DAMPED_TRACK", "STRETCH_TO")
        is_equivariant &= constraint.type != "ARMATURE" or not constraint.use_bone_envelopes
    return is_equivariant and getattr(constraint, "mix_mode", "REPLACE") == "REPLACE"
