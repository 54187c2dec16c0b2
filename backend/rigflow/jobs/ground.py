"""Ground."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from rigflow.errors import RigFlowError
from rigflow.formats.clips import load_mesh
from rigflow.geometry.heading import UP
from rigflow.grounding.alignment import estimate_alignment
from rigflow.grounding.findings import Choices, Note, describe_alignment
from rigflow.grounding.penetration import resolve_penetration
from rigflow.grounding.take_pose import crop_loop, extend_loop, remove_rigid_toes
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.rig_motion import RigMotion
from rigflow.mapping.soles import find_soles
from rigflow.mapping.take import Take, prepare_take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.motion.gaps import find_gaps
from rigflow.motion.mesh import SkinnedMesh
from rigflow.progress import Progress, ignore_progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GroundOptions(Choices):
    """The arguments of `align_to_ground`."""

    start_height: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not math.isfinite(self.start_height or 0):
            raise RigFlowError(f"start_height is {self.start_height}; give a height in the clip's units")


def align_to_ground(
    clip: Clip,
    *,
    tilt: str = "auto",
    drift: str = "auto",
    path: str = "auto",
    start_height: float | None = None,
    bone_map: BoneMap | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """A new clip on a level floor at height 0, with a root path that agrees with its feet. What it assumed is logged.

    Args:
        tilt: "keep" treats a slope as a ramp, and "fix" as a tilted capture. "auto" decides by the body's balance.
        drift: "keep" leaves the changes of height, as on a boat, and "fix" removes them even on uneven ground.
        path: "keep" leaves the horizontal path, as on a treadmill, and "fix" rebuilds it even if it is nearly right.
        start_height: The height of what the take starts on, in its own units. By default its lowest level is at 0.
        bone_map: Corrections to the automatic mapping, from joint names to bone names.
    """
    options = GroundOptions(tilt, drift, path, start_height)
    result, notes = ground_take(prepare_take(clip, bone_map), options, Context(progress=progress))
    for note in notes:
        other = f". For {note.alternative}, set {note.option} to {note.choice}" if note.option else ""
        log.info("%s: %s%s.", clip.path or "rigflow", note.text, other)
    return result


@torch.no_grad()
def ground_take(
    take: Take,
    options: GroundOptions,
    context: Context,
    mesh: SkinnedMesh | None = None,
    root_motion_bone: int | None = None,
) -> tuple[Clip, list[Note]]:
    """Return the grounded clip, and what was assumed. `mesh` and `root_motion_bone` replace the take's own."""
    binding, fps = take.binding, take.clip.fps
    binding.require_unambiguous()
    if not binding.calibration.present[body.FEET[0]]:
        raise RigFlowError("the rig has no legs, and so no floor to find; map its legs in the bone map")
    context.progress(0, "Finding the floor")
    rig_motion = RigMotion(take.clip, binding)
    original, soles = remove_rigid_toes(rig_motion.pose, find_soles(binding, mesh or load_mesh(take.original)), binding)
    pose, loop_margin = extend_loop(original, fps)
    alignment = estimate_alignment(pose, soles, fps, options)
    is_animated = binding.is_animated
    pose = resolve_penetration(
        alignment.apply(pose), soles, is_animated, fps, context.scale_progress(0.6, 0.95).progress
    )
    pose = crop_loop(pose, original, loop_margin) if loop_margin else pose
    floor_height = 0.0
    if options.start_height is not None:
        floor_height = options.start_height * binding.calibration.metres - alignment.start_height
    grounded = rig_motion.to_clip(replace(pose, root=pose.root + floor_height * UP), root_motion_bone)

    result = take.gap_filled_clip.with_frames(take.calibration_frame_count, grounded)
    for values, original_values, is_missing in zip(
        (result.rotations, result.translations),
        (take.original.rotations, take.original.translations),
        find_gaps(take.original),
        strict=True,
    ):
        np.copyto(values, original_values, where=is_missing[..., None])
    context.progress(1, "Done")
    findings = replace(alignment.findings, height=alignment.findings.height - floor_height)
    return result, describe_alignment(findings, options)
