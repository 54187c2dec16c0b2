"""The frame ranges of a take that hold its performances: between calibration poses, and between cuts."""

import torch
from torch import Tensor

from rigflow.denoising.analysis.cuts import find_cuts, find_root_leaps
from rigflow.denoising.analysis.repeats import find_repeats, interpolate_frames
from rigflow.editing.features import compute_velocities
from rigflow.geometry import series, so3
from rigflow.mapping.take import MIN_FRAMES, Take, prepare_take
from rigflow.motion import body
from rigflow.motion.canonical import Motion

_MAX_LEAD_SECONDS, _MIN_HOLD_SECONDS, _MAX_RELEASE_SECONDS = 2.0, 0.25, 1.5
_MAX_HOLD_SPEED, _RELEASED_SPEED = 0.25, 0.25  # m/s of the hands and feet; m/s of the hands' descent
_MIN_STRAIGHTNESS = 0.85  # the cosine between a limb's two bones
_MIN_ABDUCTION, _MAX_ELEVATION, _MAX_ASYMMETRY = 0.6, 0.35, 0.35  # components of the arms' unit directions


def find_take_cuts(take: Take) -> list[int]:
    """Return the first frame of each performance but the first, counted in `take.original`."""
    if len(take.clip) < MIN_FRAMES:
        return []
    repeats = find_repeats(take.motion, take.missing, take.clip.fps)
    motion = interpolate_frames(take.motion, repeats.lost | repeats.stalled, linear=True)
    cuts = find_cuts(motion, find_root_leaps(motion.root, take.clip.fps).steps, take.clip.fps) & ~repeats.stepped
    return (cuts.nonzero()[:, 0] + take.calibration_frame_count).tolist()


def find_performance(take: Take) -> slice:
    """Return the frames of `take.original` without the T-poses or A-poses at its ends, nor the moves from them."""
    backwards = prepare_take(take.gap_filled_clip[::-1].copy(), take.binding.bone_map)
    start, trailing_count = (
        end.calibration_frame_count + _count_held_frames(end.motion, end.clip.fps) for end in (take, backwards)
    )
    stop = len(take.original) - trailing_count
    return slice(start, stop) if stop - start >= MIN_FRAMES else slice(0, len(take.original))


def _count_held_frames(motion: Motion, fps: float) -> int:
    """Count the leading frames up to where the actor has lowered the arms from a calibration pose."""
    positions = motion.positions
    is_posed = _detect_calibration_poses(motion, positions)
    velocities = compute_velocities(positions[:, [limb[2] for limb in body.LIMBS]], fps)
    is_still = so3.length(velocities).amax(1) < _MAX_HOLD_SPEED
    for span in series.find_spans(is_posed, max_gap=round(0.1 * fps)):
        has_waited = span.start <= _MAX_LEAD_SECONDS * fps and (velocities[: span.start, 2:].norm(dim=-1) < 1).all()
        if has_waited and is_still[span].sum() >= _MIN_HOLD_SECONDS * fps and span.stop < len(positions):
            hand_heights = (positions - motion.root[:, None])[span.stop :, [arm[2] for arm in body.ARMS], 1].mean(1)
            descent = -compute_velocities(hand_heights, fps)[: max(round(_MAX_RELEASE_SECONDS * fps), 1)]
            return span.stop + int((descent > _RELEASED_SPEED).cumprod(0).sum())
    return 0


def _detect_calibration_poses(motion: Motion, positions: Tensor) -> Tensor:
    """Return (frames,) bool: the body stands on straight legs, with straight arms spread symmetrically sideways."""
    bones = so3.unit(positions[:, body.LIMBS].diff(dim=2))
    is_straight = (bones[:, :, 0] * bones[:, :, 1]).sum(-1).amin(1) > _MIN_STRAIGHTNESS
    directions = so3.unit(bones.sum(2))
    left, right = (directions[:, :2] @ motion.world()[0][:, body.SPINE[-1]]).unbind(1)
    is_spread = (torch.minimum(left[:, 0], -right[:, 0]) > _MIN_ABDUCTION) & (directions[:, 0, 1] < _MAX_ELEVATION)
    is_symmetric = so3.length(left - right * body.FLIP) < _MAX_ASYMMETRY
    return is_straight & is_spread & is_symmetric & (directions[:, 2:, 1].amax(1) < -0.9)
