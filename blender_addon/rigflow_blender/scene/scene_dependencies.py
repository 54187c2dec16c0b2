"""What outside an armature its pose depends on."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import bpy

_SCENE_CONSTRAINTS = ("CAMERA_SOLVER", "FOLLOW_TRACK", "OBJECT_SOLVER")  # they read the scene's clip and camera


def list_dependencies(rig: bpy.types.Object) -> set[bpy.types.ID]:
    """Return the data-blocks that `rig` depends on. It is among them only if one of the others depends on it."""
    pending, dependencies = {*_list_references(rig), *_list_references(rig.data)} - {rig, rig.data}, set()
    while pending:
        dependencies.add(block := pending.pop())
        pending |= set(_list_references(block)) - dependencies
    return dependencies


def depends_on_scene(block: bpy.types.ID) -> bool:
    """Return whether `block` may evaluate differently in another scene."""
    return bool(
        isinstance(block, bpy.types.Scene)
        or getattr(block, "rigid_body", None)
        or any(constraint.type in _SCENE_CONSTRAINTS for constraint in _list_constraints(block))
        or any(_may_read_context(curve.driver) for curve in list_drivers(block))
    )


def list_drivers(block: bpy.types.ID) -> list[bpy.types.FCurve]:
    animation = getattr(block, "animation_data", None)
    return list(animation.drivers) if animation else []


def list_constraint_targets(constraint: bpy.types.Constraint) -> list[tuple[bpy.types.Object, str]]:
    """Return the object and the bone name, or "", of each of the constraint's targets."""
    targets = [(each.target, each.subtarget) for each in getattr(constraint, "targets", ())] + [
        (getattr(constraint, target, None), getattr(constraint, bone, ""))
        for target, bone in (
            ("target", "subtarget"),
            ("pole_target", "pole_subtarget"),
            ("space_object", "space_subtarget"),
        )
    ]
    return [(target, bone) for target, bone in targets if target]


def _may_read_context(driver: bpy.types.Driver) -> bool:
    names = re.findall(r"\w+", driver.expression) if driver.type == "SCRIPTED" else []
    return any(variable.type == "CONTEXT_PROP" for variable in driver.variables) or any(
        name in ("bpy", "depsgraph") or inspect.isfunction(bpy.app.driver_namespace.get(name)) for name in names
    )


def _list_constraints(block: bpy.types.ID) -> list[bpy.types.Constraint]:
    owners: list[Any] = [block, *(block.pose.bones if getattr(block, "pose", None) else ())]
    return [constraint for owner in owners for constraint in getattr(owner, "constraints", ())]


def _list_references(block: bpy.types.ID) -> Iterator[bpy.types.ID]:
    references = [getattr(block, name, None) for name in ("parent", "data", "shape_keys")]
    references += [getattr(modifier, "object", None) for modifier in getattr(block, "modifiers", ())]
    references += [target for each in _list_constraints(block) for target, _ in list_constraint_targets(each)]
    references += [t.id for curve in list_drivers(block) for each in curve.driver.variables for t in each.targets]
    return filter(None, references)
