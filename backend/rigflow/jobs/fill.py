"""Fill: regenerate some frames of some bones from their context."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rigflow.denoising.inpainting import inpaint_motion
from rigflow.denoising.segments import MAX_FILL_SECONDS, measure_gap_lengths
from rigflow.denoising.selection import add_context, validate_frame_range
from rigflow.editing.inbetweens.fingers import fill_fingers
from rigflow.editing.inbetweens.pins import Pins
from rigflow.editing.inbetweens.pipeline import generate_inbetweens
from rigflow.editing.inbetweens.timeline import Timeline
from rigflow.errors import RigFlowError
from rigflow.geometry import series
from rigflow.jobs.fix import Pinned
from rigflow.mapping.binding import Binding, BoneMap
from rigflow.mapping.conversion import from_body, to_body
from rigflow.mapping.rig_pose import RigPose
from rigflow.mapping.take import MIN_FRAMES, Take, prepare_take
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.hand_prior import HandPrior
from rigflow.models.inbetweener import Inbetweener
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.motion.gaps import find_gaps
from rigflow.progress import Progress, ignore_progress


@dataclass(frozen=True)
class FillOptions:
    """The arguments of `fill`."""

    frames: tuple[int, int] | None = None
    bones: Sequence[str] | None = None
    keys: Sequence[int] | None = None
    variation: int = 0
    pinned: Sequence[Pinned] = ()


@fall_back_to_cpu
def fill(
    clip: Clip,
    *,
    frames: tuple[int, int] | None = None,
    bones: Sequence[str] | None = None,
    keys: Sequence[int] | None = None,
    variation: int = 0,
    pinned: Sequence[str] = (),
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """A new clip in which those frames of those bones are regenerated. All other values are unchanged.

    Args:
        frames: From A up to, but not including, B. With no frames, bones or keys, the clip's gaps (NaN) are filled.
        bones: By default, all.
        keys: Frames that stay exactly, and between which the rest is generated.
        variation: 0 is the most likely motion, and any other number is the seed of a random one.
        pinned: Bones that stay still between two known frames on which they agree. Feet do so without a pin.
        bone_map: As for `clean`, and so are `weights`, `device` and `progress`.
    """
    options = FillOptions(frames, bones, keys, variation, [Pinned(bone) for bone in pinned])
    return fill_clip(
        clip, bone_map, options, Context(device, progress, {MotionPrior: weights, Inbetweener: None, HandPrior: None})
    )


@torch.no_grad()
def fill_clip(clip: Clip, bone_map: BoneMap | None, options: FillOptions, context: Context) -> Clip:
    """Bones off the body and the hands are interpolated linearly or, between `keys`, left unchanged."""
    take = prepare_take(mask_selection(clip, options.frames, options.bones, options.keys), bone_map)
    no_rotation, no_translation = find_gaps(take.original)
    take.binding.require_unambiguous()
    gaps = np.flatnonzero((no_rotation | no_translation).any(1))
    if not len(gaps) or len(take.clip) < MIN_FRAMES:
        raise RigFlowError("there is nothing to fill; give frames that are not keys, in a take of 4 frames or more")
    frames = add_context(take, range(gaps[0], gaps[-1] + 1))
    # A bone that is masked on every frame has no animation, and must get some.
    binding, section = _mark_as_animated(take.binding, no_rotation.all(0)), take.clip[frames]
    pins = _resolve_pins(take, options.pinned)
    section = _fill_body(section, binding, take.missing[frames], pins, options.variation, context)
    section = fill_fingers(section, binding, no_rotation[take.calibration_frame_count :][frames], context)
    result = take.gap_filled_clip.with_frames(take.calibration_frame_count + frames.start, section)
    mapped_bones = [*binding.chain, *(bone for hand in binding.hands for bone in hand.finger_bones)]
    may_change = np.isin(np.arange(len(clip.skeleton.names)), mapped_bones) | (options.keys is None)
    context.progress(1, "Done")
    return replace(
        clip,
        rotations=np.where((no_rotation & may_change)[..., None], result.rotations, clip.rotations),
        translations=np.where((no_translation & may_change)[..., None], result.translations, clip.translations),
    )


def _fill_body(clip: Clip, binding: Binding, missing: Tensor, pins: Pins, variation: int, context: Context) -> Clip:
    """Return `clip` with its `missing` parts (frames, PARTS) generated: first the in-betweens, and then the rest."""
    is_inbetween = _find_inbetweens(missing, binding, clip.fps)
    remaining = missing & ~is_inbetween[:, None]
    split = 0.05 + 0.9 * float(is_inbetween.sum() / missing.any(1).sum().clamp(min=1))
    if is_inbetween.any():
        first, last = (~missing[:, -1]).nonzero()[[0, -1], 0].tolist()
        timeline = Timeline.from_known(~is_inbetween[first : last + 1], clip.fps)
        # Two keys may differ in the hips' position alone, and the limbs must move all the same.
        is_limb = np.isin(np.arange(len(clip.skeleton.names)), [binding.bones[joint] for joint in body.REQUIRED])
        limbs, step_context = _mark_as_animated(binding, is_limb), context.scale_progress(0.05, split)
        inner = generate_inbetweens(clip[first : last + 1], limbs, timeline, pins, variation, step_context)
        clip = clip.with_frames(first, inner)
    if remaining.any():
        step_context = context.scale_progress(split, 0.95)
        motion = inpaint_motion(to_body(clip, binding), remaining, clip.fps, variation, step_context)
        clip = from_body(clip, binding, motion)
    return clip


def _mark_as_animated(binding: Binding, bone_mask: np.ndarray) -> Binding:
    return replace(binding, rig=replace(binding.rig, has_rotation=binding.rig.has_rotation | bone_mask))


def _resolve_pins(take: Take, pinned: Sequence[Pinned]) -> Pins:
    rig_pose = RigPose(take.clip[:1], take.binding)
    return Pins(
        body.make_joint_mask([rig_pose.find_joint(pin.bone) for pin in pinned if pin.position]),
        body.make_joint_mask([rig_pose.find_joint(pin.bone) for pin in pinned if pin.rotation]),
    )


def _find_inbetweens(missing: Tensor, binding: Binding, fps: float) -> Tensor:
    """Return (frames,) bool: where the whole body is missing, between two frames that have the hips."""
    is_whole = missing[:, :-1][:, binding.calibration.present].all(1) & missing[:, -1]
    previous, following = series.find_known_neighbours(~missing[:, -1])
    is_enclosed = (previous >= 0) & (following < len(missing))
    return is_whole & is_enclosed & (following - previous - 1 <= MAX_FILL_SECONDS * fps)


def mask_selection(
    clip: Clip, frames: tuple[int, int] | None, bones: Sequence[str] | None, keys: Sequence[int] | None
) -> Clip:
    """Return the clip with gaps where it is to be filled."""
    if frames is None and bones is None and keys is None:
        if not any(missing.any() for missing in find_gaps(clip)):
            raise RigFlowError("it has no gaps; say which frames or bones to regenerate")
        return clip
    frame_mask = np.isin(np.arange(len(clip)), validate_frame_range(frames, len(clip)))
    if keys is not None:
        frame_mask &= _mask_between_keys(keys, len(clip), clip.fps)
    if frame_mask.all() and bones is None:
        raise RigFlowError("that leaves nothing to go on; keep some frames or some bones")
    indices = np.array([clip.skeleton.index(name) for name in (clip.skeleton.labels if bones is None else bones)], int)
    masked = clip.copy()
    masked.rotations[np.ix_(frame_mask, indices)] = np.nan
    if not frame_mask.all():
        masked.translations[np.ix_(frame_mask, indices)] = np.nan
    return masked


def _mask_between_keys(keys: Sequence[int], frame_count: int, fps: float) -> np.ndarray:
    """Return (frames,) bool. Intervals that are too long for the prior are not masked."""
    if len(set(keys)) < 2 or not 0 <= min(keys) <= max(keys) < frame_count:
        raise RigFlowError(f"there is nothing to fill between; give two keys or more, within 0:{frame_count}")
    frames = np.arange(frame_count)
    lengths = measure_gap_lengths(torch.from_numpy(~np.isin(frames, keys))[:, None])[:, 0].numpy()
    return (lengths > 0) & (lengths <= MAX_FILL_SECONDS * fps) & (frames > min(keys)) & (frames < max(keys))
