"""Retarget."""

from dataclasses import replace

from rigflow.formats.clips import load_mesh
from rigflow.jobs.loop import LoopOptions, find_cycle_frames, loop_take
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion.clip import Clip
from rigflow.progress import Progress, ignore_progress
from rigflow.retargeting.character import Character
from rigflow.retargeting.files import count_container_bones, prepare_target
from rigflow.retargeting.pipeline import retarget_take

_CONTEXT_SECONDS = 0.8  # twice the time constant of the arms' correction


@fall_back_to_cpu
def retarget_motion(
    clip: Clip,
    onto: Clip | Character,
    *,
    bone_map: BoneMap | None = None,
    onto_bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """A new clip in which the rig `onto` performs `clip`, with its contacts kept and its limbs outside its body.

    The result has the bones, rest pose and units of `onto`, and the frames and name of `clip`.

    Args:
        onto: Any clip of the character. For many takes, pass the result of `prepare_target`, which measures it once.
        bone_map: Corrects the automatic mapping of `clip`.
        onto_bone_map: Corrects that of `onto`.
    """
    target = onto if isinstance(onto, Character) else prepare_target(onto, onto_bone_map)
    context = Context(device, progress, {MotionPrior: weights})
    return retarget_take(prepare_take(clip, bone_map), target, context, load_mesh(clip), count_container_bones(clip))


@fall_back_to_cpu
def retarget_loop(
    clip: Clip,
    onto: Character,
    *,
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """Return `onto` performing the best cycle of `clip`, closed. Only that cycle and its context are retargeted."""
    take, context = prepare_take(clip, bone_map), Context(device, progress, {MotionPrior: weights})
    options = LoopOptions()
    if cycle := find_cycle_frames(take):
        margin = round(_CONTEXT_SECONDS * clip.fps)
        start = max(cycle.start - margin, take.calibration_frame_count)
        section = take.gap_filled_clip[start : cycle.stop + margin]
        take = replace(take, original=section, gap_filled_clip=section, calibration_frame_count=0)
        options = LoopOptions((cycle.start - start, cycle.stop - start), search=False)
    result = retarget_take(take, onto, context.scale_progress(0, 0.5), load_mesh(clip), count_container_bones(clip))
    return loop_take(prepare_take(result, onto.binding.bone_map), options, context.scale_progress(0.5, 1))[0]
