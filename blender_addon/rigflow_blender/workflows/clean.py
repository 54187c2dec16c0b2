"""Clean Motion, Lock Feet and Fill, which differ only in their request's kind and options."""

import json
from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np

from ..properties.contacts import pack_contact_edits, pop_contact_warning, store_contacts
from ..properties.limbs import get_driven_bones
from ..properties.quality import format_quality
from ..scene import curves, key_writing, timing
from ..scene.snapshot import RigSnapshot, read_take
from ..steps import Steps, scale_progress
from .control_rig import request_with_probes
from .write_back import write_result


@dataclass(frozen=True)
class TakeOptions:
    strength: float = 1.0
    frames: tuple[float, float] | None = None  # scene frames, inclusive
    bones: list[str] | None = None
    smooth_others: bool = False
    keep_steps: bool = False  # even if the keys' interpolation is not CONSTANT
    is_fps_known: bool = False  # the scene's frame rate is the take's
    job: str = "clean"  # or "lock" or "fill"
    between_keys: bool = False
    variation: int = 0
    avoid_collisions: bool = False
    fingers: bool = True

    def to_fields(self, snapshot: RigSnapshot) -> dict[str, Any]:
        return snapshot.to_fields(self.is_fps_known) | {
            "strength": self.strength,
            "frames": self.frames and snapshot.timing.to_index_range(*self.frames),
            "bones": self.bones,
            "fingers": self.fingers,
            "smooth_others": self.smooth_others,
            "avoid_collisions": self.avoid_collisions,
            "contacts": pack_contact_edits(snapshot.rig, snapshot.timing.times),
            "variation": self.variation,
            "frame_range": snapshot.timing.times[[0, -1]].astype(np.float32),
        }


def clean_take(scene: bpy.types.Scene, rig: bpy.types.Object, options: TakeOptions) -> Steps[str]:
    """Run `options.job` on the rig's take, into a new action. Return a warning or ""."""
    snapshot = yield from scale_progress(read_take(scene, rig), 0, 0.15)
    fields, times = options.to_fields(snapshot), snapshot.timing.times
    contact_warning = pop_contact_warning(rig)
    if options.between_keys:
        pose_times = yield from scale_progress(_read_key_pose_times(snapshot, options.bones), 0.15, 0.15)
        fields |= {"keys": curves.find_nearest_indices(times, pose_times), "estimate_fps": False}
    is_stepped = options.job == "clean" and not snapshot.is_layered and curves.is_stepped(snapshot.animation_targets)
    fields["keep_steps"] = is_stepped or options.keep_steps
    write_start = 0.85 if snapshot.matrices is None else 0.35
    response = yield from scale_progress(request_with_probes(scene, snapshot, options.job, fields), 0.15, write_start)
    writer = key_writing.write_stepped_samples if is_stepped else key_writing.write_samples
    warning = yield from scale_progress(write_result(scene, snapshot, options.job, response, writer), write_start, 1)
    if "contacts" in response:
        store_contacts(rig, response["contacts"], times)
    result, names = rig.rigflow.get_result(), ["", *(bone.name for bone in snapshot.animation_targets[1:])]
    rig.rigflow.driven_bones = json.dumps(
        get_driven_bones(rig)
        | {names[h["control"]]: [names[bone] for bone in (h["bone"], *h["bends"])] for h in response.get("handles", ())}
    )
    if options.job == "clean":
        result.store_faults(response["faults"], times.tolist(), response["notes"])
        result.settings.store(options)
        result.quality = result.quality or format_quality(response.get("quality"))
        result.quality_after = format_quality(response.get("quality_after"))
    return warning or contact_warning


def _read_key_pose_times(snapshot: RigSnapshot, bones: list[str] | None) -> Steps[np.ndarray]:
    curves_with_keys = []
    for (bone, _), curve in curves.find_transform_curves(snapshot.animation_targets).items():
        if bones is None or snapshot.animation_targets[bone].name in bones:
            curves_with_keys.append((curve, curves.read_points(curve)))
            yield 0, "Reading keys"
    return timing.find_key_pose_times(curves_with_keys)
