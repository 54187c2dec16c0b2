"""Cleaning of a take's fingers, on the rig's own bones."""

from itertools import compress

import torch
from torch import Tensor

from rigflow.denoising.analysis.diagnosis import diagnose_take
from rigflow.denoising.analysis.repeats import EQUALITY_TOLERANCE, interpolate_frames
from rigflow.denoising.fault_detection import Fault
from rigflow.denoising.hand_cleaning import clean_hand
from rigflow.denoising.hand_repair import MAX_POP_SECONDS, remove_bend_offsets, replace_impossible_bends
from rigflow.geometry import series, so3
from rigflow.mapping.hand_binding import HandBinding
from rigflow.mapping.hand_conversion import find_animated_joints, find_missing_joints, from_hand, to_hand
from rigflow.mapping.take import Take
from rigflow.mapping.unmapped_bones import smooth_bone
from rigflow.models.context import Context
from rigflow.models.hand_prior import HandPrior
from rigflow.motion import hand
from rigflow.motion.clip import Clip
from rigflow.motion.gaps import find_gaps, interpolate_gaps
from rigflow.motion.hand_limits import measure_excess
from rigflow.motion.hand_motion import pack_fingers, unpack_fingers

_MAX_IMPOSSIBLE_FRACTION = 0.7
_VISIBLE_DEGREES, _NOISE_MARGIN = 20, 3


def list_animated_hands(take: Take) -> list[HandBinding]:
    return [binding for binding in take.binding.hands if take.binding.rig.has_rotation[binding.finger_bones].any()]


def clean_fingers(
    take: Take, frames: slice, section: Clip, binding: HandBinding, strength: float, context: Context
) -> Clip:
    """Return `section`, which holds `frames` of the take, with one hand's animated fingers cleaned."""
    prior, rig, fps = context.load_model(HandPrior, torch.device("cpu")), take.binding.rig, section.fps
    observed, present, diagnosis = to_hand(section, binding), binding.present, diagnose_take(take)[frames]
    missing = find_missing_joints(binding, find_gaps(take.original[take.calibration_frame_count :][frames])[0])
    is_animated = find_animated_joints(binding, rig)
    is_checked = binding.calibrated & is_animated & ~_find_conventions(observed)

    # Where the whole stream lost frames, the fingers repeat too, unless another device recorded them.
    is_repeat = torch.cat([torch.tensor([False]), observed.diff(dim=0).flatten(1).abs().amax(1) < EQUALITY_TOLERANCE])
    missing |= (diagnosis.stalled & is_repeat)[:, None]
    poses = _interpolate_poses(observed, present, diagnosis.lost & is_repeat)
    poses = remove_bend_offsets(prior, poses, is_checked, fps)
    is_loop = diagnosis.is_loop and bool(so3.angle(observed[0], observed[-1]).max() < 0.01)
    denoised = clean_hand(prior, poses, missing, present, fps, strength, diagnosis.cuts, is_loop, context.progress)
    poses = replace_impossible_bends(prior, poses, denoised, is_checked, present, fps)

    # A metacarpal has about the same error as the knuckle that it carries.
    errors = so3.angle(observed, poses)
    metacarpals = {
        bone: smooth_bone(section.local(bone), errors[:, joint], fps)
        for joint, segment in enumerate(binding.segments)
        for bone in segment[:-1]
        if rig.has_rotation[bone] and errors[:, joint].max() > 1e-4
    }
    return from_hand(section.with_bones(metacarpals), binding, poses, is_animated)


def _find_conventions(poses: Tensor) -> Tensor:
    """Return (joints,): those that exceed their limits on most frames, if that reflects how the rig was built.

    A thumb's axes vary between rigs. One other finger alone is at fault, as its neighbours confirm the calibration.
    """
    is_persistent = (measure_excess(poses) > 0).float().mean(0) > _MAX_IMPOSSIBLE_FRACTION
    if is_persistent[hand.CHAINS[1:], ...].any(1).sum() == 1:
        is_persistent[hand.CHAINS[1][0] :] = False
    return is_persistent


def _interpolate_poses(poses: Tensor, present: Tensor, unknown: Tensor) -> Tensor:
    if not unknown.any():
        return poses
    return torch.cat(
        [poses[:, :1], unpack_fingers(interpolate_frames(pack_fingers(poses[:, 1:], present[1:]), unknown))], 1
    )


def find_finger_faults(take: Take, result: Clip) -> list[Fault]:
    """Return the visible corrections that `result` makes to the fingers: "gap", "pop" or "contortion"."""
    faults, first_frame, fps = [], take.calibration_frame_count, take.clip.fps
    for binding in list_animated_hands(take):
        before, after = to_hand(take.clip, binding), to_hand(interpolate_gaps(result)[first_frame:], binding)
        degrees = so3.angle(before, after).rad2deg()
        missing = find_missing_joints(binding, find_gaps(take.original[first_frame:])[0])
        is_fault = missing | (degrees > _VISIBLE_DEGREES + _NOISE_MARGIN * degrees.median(0).values)
        for chain in (list(compress(chain, binding.present[chain])) for chain in hand.CHAINS):
            for span in series.find_spans(is_fault[:, chain].any(1), max_gap=round(0.1 * fps)):
                size, index = degrees[span, chain].amax(0).max(0)
                is_brief = span.stop - span.start < 2 * MAX_POP_SECONDS * fps
                kind = "gap" if missing[span, chain].any() else "pop" if is_brief else "contortion"
                label = result.skeleton.labels[binding.bones[chain[index]]]
                start, stop = first_frame + span.start, first_frame + span.stop
                faults.append(Fault(label, kind, start, stop, round(float(size), 1), "degrees"))
    return faults
