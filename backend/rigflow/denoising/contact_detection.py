"""Contact detection for heels, toes, hands and knees, also on a take whose feet slide."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rigflow.denoising.resampling import MODEL_FPS, compute_stride
from rigflow.denoising.windows import Cleaned, Segment, clean_windows
from rigflow.geometry import series, so3
from rigflow.mapping.take import Take
from rigflow.models.context import Context
from rigflow.models.motion_prior import Hints, MotionPrior
from rigflow.motion import body
from rigflow.motion.canonical import PARTS, Motion
from rigflow.motion.contacts import contacts_to_masks
from rigflow.progress import Progress
from rigflow.solve.contact_locking import release_rigid_toes
from rigflow_protocol.contacts import Contact

_HIGH_THRESHOLD, _LOW_THRESHOLD = 0.7, 0.3  # hysteresis on the contact probability
_MAX_CREEP_METRES = 0.06  # a point that creeps further starts a new contact
_RELEASE_FRAMES = 6  # frames at the model's rate
_MAX_MERGE_SECONDS, _MAX_MERGE_METRES, _MERGE_HISTORY_SECONDS = 0.4, 0.045, 3.0
_MIN_CONTACT_SECONDS = 0.09
_MAX_SLIDE_RATIO = 0.45  # of the body's speed; feet that slide faster are skating, or on a treadmill


def find_contacts(
    take: Take,
    motion: Motion,
    context: Context,
    edits: Sequence[Contact] = (),
    probabilities: Tensor | None = None,
) -> Tensor:
    """Return (frames, SUPPORTS) bool for `motion`, a version of the take's, with the user's `edits` applied.

    `probabilities` are the prior's for each frame and point, if they are known already.
    """
    planted, free = (
        mask[take.calibration_frame_count :] for mask in contacts_to_masks(edits, len(take.gap_filled_clip))
    )
    exists = motion.present[body.SUPPORTS] | motion.present[body.FEET[0]]  # a foot has toes even where the rig has none
    detected = detect_contacts(motion, take.gap_filled_clip.fps, context, probabilities)
    return release_rigid_toes((detected | planted) & ~free & exists, take.binding)


@torch.no_grad()
def detect_contacts(motion: Motion, fps: float, context: Context, probabilities: Tensor | None = None) -> Tensor:
    stride = compute_stride(fps, len(motion.root))
    coarse = _remove_stride_mismatch(motion[::stride])
    denoised, probabilities = (
        _predict_contacts(coarse, context) if probabilities is None else (coarse, probabilities[::stride])
    )
    points, rate = denoised.positions[:, body.SUPPORTS], fps / stride
    planted = torch.zeros(len(motion.root), len(body.SUPPORTS), dtype=torch.bool)
    for point, is_above in enumerate((probabilities > _LOW_THRESHOLD).T):
        # The prior classifies the displacement into a frame, so the frame before is planted too.
        spans = [
            part
            for span in series.find_spans(is_above | torch.cat([is_above[1:], is_above[-1:]]))
            if probabilities[span, point].max() > _HIGH_THRESHOLD
            for part in _split_creeping(points[:, point], span.start, span.stop)
        ]
        for start, stop in _merge_flickering(points[:, point], spans, rate):
            planted[start * stride : (stop - 1) * stride + 1 + stride * (stop == len(is_above)), point] = True
    return planted


def _predict_contacts(motion: Motion, context: Context) -> Cleaned:
    """Return the contact probabilities, and the motion without the noise that would be mistaken for creep."""
    prior = context.load_model(MotionPrior)

    def predict_windows(windows: Motion, hints: Hints, progress: Progress) -> Cleaned:
        progress(0, "Finding contacts")
        estimate = prior.estimate(windows, hints.missing)
        return Cleaned(estimate.smoothed, estimate.contact.sigmoid())

    hints = Hints(*(torch.zeros(len(motion.root), count, dtype=torch.bool) for count in (PARTS, len(body.SUPPORTS))))
    return clean_windows(predict_windows, [Segment(motion, hints)], context.device, context.progress)[0]


def _remove_stride_mismatch(motion: Motion) -> Motion:
    """A retargeted body travels further than its legs step, or less far. Subtract the difference from the root."""

    def smooth(values: Tensor) -> Tensor:
        return series.gaussian_filter(values, 0.3 * MODEL_FPS)

    steps = series.compute_differences(motion.positions[None, :, body.FEET])[0]
    speeds = (so3.length(steps) + 3 * steps[..., 1].abs()) / 0.004
    stance_weights = (-speeds).softmax(1)[..., None] * (-speeds.amin(1) / 3).exp()[:, None, None]
    slide = smooth((stance_weights * steps).sum(1)) / (smooth(stance_weights.sum(1)) + 1e-9) * torch.tensor([1.0, 0, 1])
    slide_ratio = so3.length(slide) / so3.length(smooth(series.compute_differences(motion.root[None])[0]))
    return replace(motion, root=motion.root - smooth(slide * (slide_ratio < _MAX_SLIDE_RATIO)[:, None]).cumsum(0))


def _split_creeping(path: Tensor, start: int, stop: int) -> list[tuple[int, int]]:
    """Split a contact wherever the point has crept too far to be locked to one position."""
    positions, planted, first = path[start:stop].tolist(), [], 0
    for index, position in enumerate(positions):
        if index > first and math.dist(position, positions[first]) > _MAX_CREEP_METRES:
            planted.append((first, index))
            first = index + _RELEASE_FRAMES
    return [(start + a, start + b) for a, b in [*planted, (first, len(positions))] if b - a >= 2]


def _merge_flickering(path: Tensor, spans: list[tuple[int, int]], fps: float) -> list[tuple[int, int]]:
    """Join consecutive contacts between which the point stays near their mean position, and drop the briefest."""
    merged = spans[:1]
    for start, stop in spans[1:]:
        previous_start, previous_stop = merged[-1]
        recent = path[max(previous_start, previous_stop - round(_MERGE_HISTORY_SECONDS * fps)) : stop]
        if (
            start - previous_stop <= _MAX_MERGE_SECONDS * fps
            and (recent - recent.mean(0)).norm(dim=1).max() < _MAX_MERGE_METRES
            and (path[previous_start] - recent.mean(0)).norm() < _MAX_CREEP_METRES
        ):
            merged[-1] = previous_start, stop
        else:
            merged.append((start, stop))
    return [(start, stop) for start, stop in merged if stop - start >= _MIN_CONTACT_SECONDS * fps]
