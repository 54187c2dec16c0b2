"""Defects that are measured without the prior: dead limbs, skipped frames, spikes, foot slide, floor penetration."""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from rigflow.denoising.analysis.noise import compute_velocities
from rigflow.denoising.analysis.repeats import EQUALITY_TOLERANCE, find_repeats
from rigflow.geometry import series, so3
from rigflow.motion import body
from rigflow.motion.canonical import Motion

_MIN_DEAD_SECONDS, _MIN_BODY_RADIANS = 0.25, 0.1  # another limb rotates this far while a limb is dead
_MIN_HIPS_METRES = 0.02  # legs are rightly still under hips that move less
# The possible durations of three consecutive steps, in frames.
_DURATIONS = torch.tensor([steps for steps in product((1.0, 2.0, 3.0, 4.0), repeat=3) if min(steps) == 1])
_MAX_SKIP_RESIDUAL, _MAX_LONE_SKIP_RESIDUAL = 0.55, 0.15  # as fractions of the residual with no skip
_MIN_SKIP_SPEED, _MIN_SKIP_FRACTION = 0.03, 0.025  # m/s; with fewer skips, each must be unambiguous
_SPIKE_RADIANS, _SPIKE_NOISE_RATIO = 0.2, 4
_METRES_PER_RADIAN = 0.3  # puts the root's steps on the scale of the joints'
_SAMPLE_RATE = 30
_MAX_SUPPORT_VERTICAL_SPEED, _MAX_SUPPORT_HEIGHT = 0.1, 0.15  # m/s; metres above the lowest joint
_FLOOR_SECONDS, _PENETRATION_QUANTILE = 1.0, 0.95
_MAX_SINKING_METRES = 0.25  # a take that is further below height 0 has its origin elsewhere


@dataclass(frozen=True, eq=False)
class FrameDefects:
    """Each tensor has a row for each frame."""

    dead: Tensor  # (frames, LIMBS) bool
    repeated: Tensor  # bool; a hold on purpose is excluded
    skipped: Tensor  # the number of frames that were deleted before this one
    interpolated: Tensor  # bool
    spikes: Tensor  # bool


def find_frame_defects(motion: Motion, positions: Tensor, missing: Tensor, fps: float) -> FrameDefects:
    """`positions` are those of `motion`, which has at least four frames."""
    repeats, velocities = find_repeats(motion, missing, fps), compute_velocities(motion)
    repeated = repeats.lost | repeats.stalled
    # The step that ends a run of repeats catches up, and is neither a skip nor a spike.
    is_regular = ~(repeated | repeats.held).roll(1)
    skipped = _count_skipped_frames(positions, fps) * is_regular
    spikes = _find_spikes(velocities) & is_regular & (skipped == 0)
    return FrameDefects(_find_dead_limbs(motion, missing, fps), repeated, skipped, repeats.interpolated, spikes)


def _find_dead_limbs(motion: Motion, missing: Tensor, fps: float) -> Tensor:
    """Return (frames, LIMBS) bool: where no joint of a limb rotates, while another limb moves."""
    rotations = motion.rotations[:, body.LIMBS].flatten(-2)  # (frames, limbs, 3, 9)
    is_still = rotations.diff(dim=0).abs().amax((2, 3)) < EQUALITY_TOLERANCE
    is_still = torch.cat([is_still[:1], is_still]) & motion.present[[limb[0] for limb in body.LIMBS]]
    is_dead = torch.zeros_like(is_still)
    for limb, mask in enumerate((is_still & ~missing[:, body.LIMBS].all(-1)).T):
        for span in series.find_spans(mask):
            if span.stop - span.start >= _MIN_DEAD_SECONDS * fps:
                radians = (rotations[span] - rotations[span.start]).norm(dim=-1).max() / 2**0.5
                is_standing = (motion.root[span] - motion.root[span.start]).norm(dim=1).max() < _MIN_HIPS_METRES
                is_dead[span, limb] = radians > _MIN_BODY_RADIANS and not (is_standing and limb >= len(body.ARMS))
    return is_dead & ~is_still.all(1, keepdim=True)


def _count_skipped_frames(positions: Tensor, fps: float) -> Tensor:
    """Return (frames,): the number deleted before each frame, such that the joints' velocities are smoothest."""
    steps = positions.diff(dim=0).flatten(1).double().unfold(0, 3, 1)  # (frames - 3, channels, 3)
    gram, stencils = steps.mT @ steps, (torch.tensor([1, -2, 1]) / _DURATIONS * _DURATIONS[:, 1:2]).double()
    residuals = torch.einsum("di,fij,dj->fd", stencils, gram, stencils).clamp(min=0).sqrt()
    # The steps before and after must agree too, or else a slow and a fast one would average to any step.
    stencils = stencils * torch.tensor([1, 0, -1])
    residuals += 0.25 * torch.einsum("di,fij,dj->fd", stencils, gram, stencils).clamp(min=0).sqrt()
    best, index = residuals.min(1)
    ratios = best / residuals[:, _DURATIONS[:, 1] == 1].amin(1).clamp(min=1e-9)
    counts = (_DURATIONS[index, 1] - 1) * ((gram[:, 1, 1] / body.COUNT).sqrt() * fps > _MIN_SKIP_SPEED)
    counts *= ratios < _MAX_SKIP_RESIDUAL
    if counts.count_nonzero() < max(_MIN_SKIP_FRACTION * len(counts), 3):
        counts *= ratios < _MAX_LONE_SKIP_RESIDUAL
    return pad(counts, (2, 1))


def _find_spikes(velocities: Tensor) -> Tensor:
    """Return (frames,) bool: where a part's step differs from both adjacent steps by far more than its noise."""
    changes = so3.length(velocities.diff(dim=0))
    changes[:, -1] /= _METRES_PER_RADIAN
    threshold = _SPIKE_RADIANS + _SPIKE_NOISE_RATIO * changes.median(0).values
    return pad((changes[1:].minimum(changes[:-1]) > threshold).any(1), (2, 1))


def measure_footing(positions: Tensor, reference: Tensor, fps: float) -> tuple[float, float]:
    """Return the supporting foot's mean horizontal speed in m/s, and the depth below the floor in metres.

    `reference`, the joint positions of the cleaned motion, gives the supporting foot and the floor's height.
    """
    stride = max(min(round(fps / _SAMPLE_RATE), len(positions) // 2), 1)
    positions, reference, rate = positions[::stride], reference[::stride], fps / stride
    velocities, reference_velocities = (rate * points[:, body.FEET].diff(dim=0) for points in (positions, reference))
    lowest = reference[1:, :, 1].amin(1)
    # The floor is the lowest height nearby, which follows stairs, and is not under the file's own floor.
    radius = round(_FLOOR_SECONDS * rate)
    floor = -max_pool1d(-lowest[None], 2 * radius + 1, 1, radius)[0]
    floor = floor.clamp(min=0) if floor.min() > -_MAX_SINKING_METRES else floor
    depth = float((floor - positions[1:, :, 1].amin(1)).clamp(min=0).quantile(_PENETRATION_QUANTILE))
    is_support = (reference_velocities[..., 1].abs() < _MAX_SUPPORT_VERTICAL_SPEED) & (
        reference[1:, body.FEET, 1] < lowest[:, None] + _MAX_SUPPORT_HEIGHT
    )
    frames = is_support.any(1).nonzero()[:, 0]
    if not len(frames):
        return 0.0, depth
    feet = so3.length(reference_velocities).where(is_support, torch.inf).argmin(1)[frames]
    return float(velocities[frames, feet, ::2].norm(dim=1).mean()), depth
