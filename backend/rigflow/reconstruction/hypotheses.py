"""FMPose3D's inference: several hypotheses for each frame, half of them mirrored, aggregated by RPEA."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from rigflow.flows.flow import Euler
from rigflow.geometry import so3
from rigflow.models.lifter import HumanLifter, Lifter
from rigflow.models.point_estimate import PointEstimate
from rigflow.motion.body import FLIP
from rigflow.parallel import get_batch_size, map_parallel
from rigflow.progress import Progress, ignore_progress, scale_progress
from rigflow.reconstruction.take_encoding import encode_take

_BATCH = 256  # hypotheses
_TOP_K, _TEMPERATURE = 8, 0.011  # RPEA's; the paper's 0.005 image half-widths, in metres


@dataclass(frozen=True)
class Sampling:
    hypotheses: int = 2
    steps: int = 3
    flip: bool = True
    merge: Literal["rpea", "mean"] = "rpea"
    centred: bool = True  # the first hypothesis of each side starts at the source's mean, and is not sampled
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Lifted:
    points: Tensor  # (frames, points, 3), metres from the body's centroid
    std: Tensor  # (frames, points, 3), as predicted by the lifter
    hypothesis_std: Tensor  # (frames, points): the paper's uncertainty
    up: Tensor  # (frames, 3)


@torch.no_grad()
def lift_frames(
    lifter: Lifter,
    positions: Tensor,
    confidence: Tensor,
    sampling: Sampling,
    progress: Progress = ignore_progress,
    is_take: bool = False,
) -> Lifted:
    """Lift `positions` (frames, points, 2), given as (x / -z, y / -z) of a camera that looks at the body.

    If `is_take`, the frames are consecutive, at about 30 fps, and a temporal lifter conditions each on its neighbours.
    """
    device, mirrored_points = lifter.token_identity.device, lifter.template.mirror
    side_count = min(1 + sampling.flip, sampling.hypotheses)
    inputs = (
        torch.stack([positions, positions[:, mirrored_points] * FLIP[:2]])[:side_count],
        torch.stack([confidence, confidence[:, mirrored_points]])[:side_count],
    )
    encoded = None
    if is_take and isinstance(lifter, HumanLifter):
        encoded = encode_take(lifter, *inputs, scale_progress(progress, 0, 0.7))
        progress = scale_progress(progress, 0.7, 1)

    def lift_indices(indices: Tensor, progress: Progress) -> tuple[Tensor, ...]:
        progress(0, "Lifting")
        parts = [part[:, indices].flatten(0, 1).to(device) for part in (vars(encoded).values() if encoded else inputs)]
        estimate = PointEstimate(*parts) if encoded else lifter.estimate(*parts)
        generator = torch.Generator().manual_seed(sampling.seed + int(indices[0]))
        observed = positions[indices], confidence[indices]
        return _draw_and_merge(lifter, estimate, *observed, sampling, generator, bool(encoded))

    batches = torch.arange(len(positions)).split(max(get_batch_size(device, _BATCH) // sampling.hypotheses, 1))
    return Lifted(*map(torch.cat, zip(*map_parallel(lift_indices, batches, progress, device), strict=True)))


def estimate_camera_offset(points: Tensor, positions: Tensor, weight: Tensor) -> Tensor:
    """Return the translation, shape (frames, 3), that puts `points` (frames, points, 3) nearest their rays."""
    weight = (weight / (weight.sum(1, keepdim=True) + 1e-9))[..., None]

    def compute_mean(values: Tensor) -> Tensor:
        return (weight * values).sum(1, keepdim=True)

    # On its ray, xy + positions * z + translation_xy = positions * distance.
    projected = points[..., :2] + positions * points[..., 2:]
    centred_points, centred_rays = projected - compute_mean(projected), positions - compute_mean(positions)
    distance = (
        compute_mean(centred_points * centred_points).sum(2)
        / compute_mean(centred_points * centred_rays).sum(2).clamp(min=1e-9)
    ).clamp(0.5, 1e3)
    return torch.cat([compute_mean(positions)[:, 0] * distance - compute_mean(projected)[:, 0], -distance], 1)


def _draw_and_merge(
    lifter: Lifter,
    estimate: PointEstimate,
    positions: Tensor,
    confidence: Tensor,
    sampling: Sampling,
    generator: torch.Generator,
    is_temporal: bool,
) -> tuple[Tensor, ...]:
    device, mirrored_points, frame_count = lifter.token_identity.device, lifter.template.mirror, len(positions)
    side_count = len(estimate.mean) // frame_count

    def unmirror(values: Tensor, signs: Tensor = FLIP) -> Tensor:
        values = values.cpu().unflatten(0, (-1, frame_count)).clone()
        if side_count == 2:
            values[1::2] = signs * (values[1::2, :, mirrored_points] if values.ndim == 4 else values[1::2])
        return values

    flow = lifter.flow(
        estimate, torch.arange(sampling.hypotheses * frame_count, device=device) % (side_count * frame_count)
    )
    noise = torch.randn(flow.std.shape, generator=generator)
    noise[: side_count * frame_count] *= not sampling.centred
    samples = flow.make_source(noise)
    if noise.any() or not is_temporal:  # one step gives the mean, which the temporal network has given already
        samples = Euler(sampling.steps if noise.any() else 1).integrate(flow, samples)[-1]
    samples = unmirror(lifter.centre_points(samples))

    points = samples.mean(0)
    if sampling.merge == "rpea":
        # The paper uses the ground-truth root and camera. Here they are estimated from the mean.
        offset = estimate_camera_offset(points, positions, confidence)[:, None]
        translated = samples + offset
        errors = (translated[..., :2] + positions * translated[..., 2:]).norm(dim=-1)
        top_errors, top_indices = errors.topk(min(_TOP_K, len(samples)), 0, largest=False)
        merged = (
            (-top_errors / _TEMPERATURE).softmax(0)[..., None] * samples.take_along_dim(top_indices[..., None], 0)
        ).sum(0)
        points = torch.where(confidence[..., None] > 0, merged, points)
    std = unmirror(estimate.std, FLIP.abs()).mean(0)
    return points, std, samples.var(0, correction=0).sum(-1).sqrt(), so3.unit(unmirror(estimate.up).mean(0))
