"""Repair of impossible finger bends, in motion and in single poses (frames, joints, 3, 3).

A pose may just be rare, so the critic alone never decides. A joint must exceed its anatomical limits, or else jump out
of its normal range and back.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.denoising.pose_repair import find_isolated_jumps, splice_joints
from rigflow.geometry import series, so3
from rigflow.models.hand_prior import HandPrior
from rigflow.motion.hand_limits import NORMAL_RANGE, clamp_poses, measure_excess
from rigflow.solve.plausibility import complete_poses

MAX_POP_SECONDS = 0.25  # the temporal network repairs shorter faults
_MARGIN_RADIANS = 0.1  # beyond a range, for noise
_MAX_JUMP_MISMATCH = 0.5  # of the jump out of an offset, relative to the jump into it
_RAMP_SECONDS, _SEARCH_SECONDS, _ISOLATION_SECONDS = 0.5, 3, 0.1
_MIN_OFFSET_SECONDS = 0.18
_MIN_RAMP_SPEED = 0.5  # radians per second
_FRACTIONS = torch.linspace(0, 1, 17)


def complete_hand_poses(prior: HandPrior, poses: Tensor, free: Tensor, present: Tensor) -> Tensor:
    """Return `poses` with the `free` joints (frames, joints) generated from the others, within their normal range."""
    completed = clamp_poses(complete_poses(prior, poses, free | ~present), NORMAL_RANGE)
    return torch.where(free[..., None, None], completed, poses)


def fix_hand_poses(prior: HandPrior, poses: Tensor, free: Tensor, present: Tensor) -> Tensor:
    """Rotate the `free` joints (poses, joints) towards their completion, until they are in their normal range."""
    completed = complete_hand_poses(prior, poses, free, present)
    fixed = completed
    for fraction in _FRACTIONS.flip(0):
        candidate = so3.slerp(poses, completed, fraction)
        fixed = torch.where((free & (measure_excess(candidate, NORMAL_RANGE) < 0))[..., None, None], candidate, fixed)
    return fixed


def remove_bend_offsets(prior: HandPrior, poses: Tensor, is_checked: Tensor, fps: float) -> Tensor:
    """Remove the lasting offsets that take the joints in `is_checked` (joints,) to implausible angles."""
    excess, result = measure_excess(poses, NORMAL_RANGE), poses.clone()
    is_outlier = (pad(prior.compute_outlier_logits(poses[:, 1:]), (1, 0)) > 0) | (measure_excess(poses) > 0)
    is_suspect = (excess > _MARGIN_RADIANS) & is_outlier & is_checked
    for joint, span in _find_joint_spans(is_suspect, fps):
        is_lasting = is_suspect[span, joint].sum() > _MIN_OFFSET_SECONDS * fps
        if is_lasting and (offset := _find_offset(result[:, joint], span, fps)):
            candidate = splice_span(result, result, offset, joint)
            if measure_excess(candidate, NORMAL_RANGE)[:, joint].median() < 0.5 * excess[span, joint].median():
                result[offset, joint] = candidate[:, joint]
    return result


def replace_impossible_bends(
    prior: HandPrior, observed: Tensor, denoised: Tensor, is_checked: Tensor, present: Tensor, fps: float
) -> Tensor:
    """Return `denoised` with the joints in `is_checked` within their limits: clamped if near them, else completed.

    A lasting bend in `observed` counts too, as denoising may have reduced it to just within the limits.
    """
    excess, observed_excess = measure_excess(denoised), measure_excess(observed)
    is_lasting = series.running_median(observed_excess, round(MAX_POP_SECONDS * fps)) > _MARGIN_RADIANS
    if not (((excess > 0) | is_lasting) & is_checked).any():
        return denoised
    is_abnormal = measure_excess(denoised, NORMAL_RANGE) > 0
    is_impossible = ((excess > _MARGIN_RADIANS) | (is_lasting & is_abnormal)) & is_checked
    spans = [
        (joint, _add_ramps(denoised[:, joint], span, fps)) for joint, span in _find_joint_spans(is_impossible, fps)
    ]
    completed, result, free = denoised.clone(), denoised.clone(), torch.zeros_like(is_impossible)
    for joint, span in spans:
        free[span, joint] = True
    if (frames := free.any(1)).any():
        completed[frames] = complete_hand_poses(prior, denoised[frames], free[frames], present)
    for joint, span in _find_joint_spans(free, fps):
        result[span] = splice_span(result, completed, span, joint)
    return torch.where(((measure_excess(result) > 0) & is_checked)[..., None, None], clamp_poses(result), result)


def _find_joint_spans(mask: Tensor, fps: float) -> Iterator[tuple[int, slice]]:
    """Yield each joint's spans in `mask` (frames, joints), merged across brief gaps."""
    for joint in mask.any(0).nonzero()[:, 0].tolist():
        for span in series.find_spans(mask[:, joint], max_gap=round(_ISOLATION_SECONDS * fps)):
            yield joint, span


def _find_offset(rotations: Tensor, span: slice, fps: float) -> slice | None:
    """Return the range around `span` between two isolated jumps of one joint, if the second reverses the first."""
    radius = round(_SEARCH_SECONDS * fps)
    first = max(span.start - radius, 0)
    nearby = rotations[first : span.stop + radius]
    steps, start, stop = so3.log(nearby[:-1].mT @ nearby[1:]), span.start - first, span.stop - first
    sizes = so3.length(steps)
    if not start or stop == len(nearby):
        return None
    # Of similar jumps the nearest is taken, since the others may belong to other faults.
    entry_step, exit_step = (
        int(side[(sizes[side] > 0.6 * sizes[side].max()).int().argmax()])
        for side in (torch.arange(start).flip(0), torch.arange(stop - 1, len(steps)))
    )
    isolation = max(round(_ISOLATION_SECONDS * fps), 2)
    is_isolated = all(find_isolated_jumps(nearby[:, None], step + 1, isolation) for step in (entry_step, exit_step))
    is_reversed = so3.length(steps[entry_step] + steps[exit_step]) < _MAX_JUMP_MISMATCH * sizes[entry_step]
    return slice(first + entry_step + 1, first + exit_step + 1) if is_isolated and is_reversed else None


def _add_ramps(rotations: Tensor, span: slice, fps: float) -> slice:
    """Extend `span` over the frames on which a joint moves steadily into it and out of it."""
    centre, radius = so3.project(rotations[span].mean(0)), round(_RAMP_SECONDS * fps)

    def count_frames(outwards: Tensor) -> int:
        is_receding = so3.angle(outwards, centre).diff() > _MIN_RAMP_SPEED / fps
        return int(is_receding.int().cumprod(0).sum())

    before, after = rotations[max(span.start - radius, 0) : span.start].flip(0), rotations[span.stop :][:radius]
    return slice(span.start - count_frames(before), span.stop + count_frames(after))


def splice_span(poses: Tensor, patch: Tensor, span: slice, joint: int) -> Tensor:
    """Return the frames `span` of `poses`, with `joint` taken from `patch` and offset to meet the adjacent frames."""
    padded = slice(max(span.start - 1, 0), span.stop + 1)
    inner = slice(span.start - padded.start, span.stop - padded.start)
    return splice_joints(poses[padded], patch[padded], inner, [joint])[inner]
