"""Compare the evaluated rig with a result, and diagnose the bones that differ from it."""

from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np

from ..steps import Steps, split_frames
from . import curves
from .ik_controls import list_chain
from .key_sources import list_strip_curves
from .snapshot import RigSnapshot

RESIDUAL_TOLERANCE = 0.01  # radians, or leg lengths


@dataclass(frozen=True, eq=False)
class Residuals:
    """RMS rotation and translation errors of the watched bones on the checked frames."""

    squares: np.ndarray  # (frames, watched bones)

    @property
    def by_bone(self) -> np.ndarray:
        return np.sqrt(self.squares.mean(0))

    @property
    def by_frame(self) -> np.ndarray:
        return np.sqrt(self.squares.mean(1))


def measure_residuals(matrices: np.ndarray, response: dict[str, Any]) -> Steps[Residuals]:
    """Compare `matrices` (frames, bones, 4, 4) with those that `response` expects."""
    squares = np.empty(response["expected"].shape[:2], np.float32)
    for frames in split_frames(len(matrices)):
        actual, expected = matrices[frames, response["watched"]], response["expected"][frames]
        # The X axis is excluded: it is the one that a mirrored object negates.
        axes = actual[..., :3, 1:3]
        axes = axes / np.sqrt(np.einsum("...ij,...ij->...j", axes, axes)).clip(min=1e-12)[..., None, :]
        rotation, translation = axes - expected[..., :3, 1:3], actual[..., :3, 3] - expected[..., :3, 3]
        squares[frames] = np.nan_to_num(
            np.einsum("...ij,...ij", rotation, rotation)
            + np.einsum("...i,...i", translation, translation) / response["leg_length"] ** 2
        )
        yield 0, "Checking the result"
    return Residuals(squares)


def has_improved(initial: Residuals, final: Residuals) -> bool:
    """Return whether the rig is nearer to the result overall, or on the frames that no keyed constraint overrides."""
    if final.by_bone.mean() <= 0.9 * initial.by_bone.mean():
        return True
    return bool((final.by_frame < 0.5 * initial.by_frame - 0.1 * RESIDUAL_TOLERANCE).mean() > 0.1)


def find_failing_bones(response: dict[str, Any], initial: Residuals, final: Residuals) -> list[int]:
    """Return the watched bones whose residual fell by less than half, the worst first."""
    excess = final.by_bone - 0.5 * initial.by_bone - RESIDUAL_TOLERANCE
    return response["watched"][np.argsort(-excess)[: (excess > 0).sum()]].tolist()


def describe_failure(snapshot: RigSnapshot, failing_bones: list[int]) -> str:
    """Name the failing bone nearest the root, since its descendants may only inherit its error."""
    targets = snapshot.animation_targets
    bone = min(failing_bones, key=lambda i: len(targets[i].parent_recursive) if i else -1)
    return f"the bone {targets[bone].name!r} does not show the result, because {_find_cause(snapshot, bone)}"


def _find_cause(snapshot: RigSnapshot, index: int) -> str:
    targets, bone = snapshot.animation_targets, snapshot.animation_targets[index]
    transforms, drivers = (curves.find_transform_curves(targets, drivers) for drivers in (False, True))
    if any(curves.is_locked(curve) for (owner, _), curve in transforms.items() if owner == index):
        return "its curves are locked; unlock them in the Graph Editor, then clean again"
    if cause := describe_uneven_scale(snapshot.rig, [*bone.parent_recursive[::-1], bone] if index else []):
        return cause
    for owner in (bone, *(bone.children_recursive if index else ())):
        for constraint in owner.constraints:
            if _can_have_influence(snapshot, constraint) and (owner == bone or bone in list_chain(owner, constraint)):
                name = f"its constraint {constraint.name!r}"
                name = name if owner == bone else f"the constraint {constraint.name!r} on {owner.name!r}"
                return f"{name} overrides the keys; bake or disable that, then clean again"
    if any(owner == index for owner, _ in drivers):
        return "some of its channels have drivers; bake its motion to keys, then clean again"
    if not snapshot.armature.keyed[index].any():
        return "it has no animated keys of its own; bake its motion to keys, then clean again"
    if any(curves.is_cyclic(curve) for (owner, _), curve in transforms.items() if owner == index):
        return "its Cycles modifiers repeat one period over frames that need different corrections; bake them to keys"
    return "some of its channels are muted or have no keys; bake its motion to keys, then clean again"


def describe_uneven_scale(rig: bpy.types.Object, bones: list[bpy.types.PoseBone]) -> str:
    """Name `rig` or the first of `bones` if its scale is non-uniform, or negative for a bone. Else return ""."""
    scales = [("object", rig.name, np.abs(rig.matrix_world.to_scale()))]
    scales += [("bone", bone.name, np.array(bone.scale)) for bone in bones]
    for kind, name, scale in scales:
        if np.ptp(scale) > 1e-2 * np.abs(scale).max() or scale.min() <= 0:
            values = ", ".join(f"{value:.3g}" for value in scale)
            return f"the {kind} {name!r} has the scale ({values}); make that uniform and positive, then clean again"
    return ""


def _can_have_influence(snapshot: RigSnapshot, constraint: bpy.types.Constraint) -> bool:
    animation, data_path = snapshot.rig.animation_data, constraint.path_from_id("influence")
    all_curves = [*curves.get_active_curves(animation), *list_strip_curves(snapshot.rig, playing_only=True)]
    return constraint.enabled and (constraint.influence > 0 or any(c.data_path == data_path for c in all_curves))
