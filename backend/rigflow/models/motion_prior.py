"""The motion prior: a flow over windows of motion, conditioned on the corrupted window and a mask of missing parts.

The costly encoder runs once and predicts the flow's source: a mean, and a standard deviation for each part. The
velocity field is small, so that D-Flow can afford to differentiate through it many times.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rigflow.flows.flow import Flow, compute_independent_velocity
from rigflow.geometry import series, so3
from rigflow.geometry.constants import select_indices
from rigflow.geometry.manifolds import FLAT, ROOTED_ROTATIONS
from rigflow.models import features
from rigflow.models.devices import autocast_layers
from rigflow.models.features import BODY_FEATURES, FAULT_FEATURES, PART_FEATURES
from rigflow.models.layers import BodyBlock, PartBlock, PoolBlock, TimeBlock, make_zero_linear, pad_to_shape
from rigflow.motion import body
from rigflow.motion.canonical import MIRRORED_PARTS, PARTS, Motion

_SUPPORTS = len(body.SUPPORTS)
_MIRRORED_SUPPORTS = [body.SUPPORTS.index(body.MIRROR[joint]) for joint in body.SUPPORTS]
_PART_HEADS = (4, 3)  # the smoother's, and the offset removal's
_HEADS = (6 * body.COUNT, 3, PARTS, 3 * PARTS, _SUPPORTS, _SUPPORTS, 6, 7 * PARTS, 1)
_PART_DILATIONS, _BODY_DILATIONS = ((1, 2), (4, 8), (16, 1)), (1, 2, 4, 8, 16, 1, 3, 9, 27, 2, 6, 1)
_MIN_STD = 2e-4


@dataclass(frozen=True)
class MotionSizes:
    """The network's widths, and its depths in blocks."""

    part_width: int = 32
    part_depth: int = 3
    gather_width: int = 64
    pool_depth: int = 2
    body_width: int = 256
    body_depth: int = 8
    flow_width: int = 64

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        def count_blocks(prefix: str, suffix: str) -> int:
            return sum(name.startswith(prefix) and name.endswith(suffix) for name in tensors)

        return cls(
            part_width=len(tensors["part_input.bias"]),
            part_depth=count_blocks("part_blocks.", "gather.bias"),
            gather_width=len(tensors["part_blocks.1.gather.bias"]),
            pool_depth=count_blocks("pool_blocks.", "gather.bias"),
            body_width=len(tensors["body_input.bias"]),
            body_depth=count_blocks("body_blocks.", "look.bias"),
            flow_width=len(tensors["flow_input.bias"]),
        )


@dataclass(frozen=True, eq=False)
class Hints:
    """Side information for a take, or for a batch of windows."""

    missing: Tensor  # (..., frames, PARTS) bool
    free: Tensor  # (..., frames, SUPPORTS) bool: the user marked the point as not planted
    noise: Tensor | None = field(default=None, kw_only=True)  # (..., frames, PARTS), as `measure_noise` gives it

    def map(self, function: Callable[..., Tensor], *others: Self) -> Self:
        """Apply `function` to each tensor, with the same tensor of the `others` as further arguments."""
        names = [name for name, value in vars(self).items() if value is not None]
        return replace(self, **{name: function(*(getattr(hints, name) for hints in (self, *others))) for name in names})


@dataclass(frozen=True, eq=False)
class Estimate:
    """The motion prior's output for a batch of corrupted windows."""

    smoothed: Motion  # each part smoothed independently
    mean: Motion  # the point estimate
    world: tuple[Tensor, Tensor]  # its world rotations and positions
    std: Tensor  # (batch, frames, PARTS, 3), its standard deviation in the tangent space
    outlier_logit: Tensor  # (batch, frames, PARTS), the logit that a part is an outlier
    contact: Tensor  # (batch, frames, SUPPORTS), the logit that a point is planted since the previous frame
    context: Tensor  # the velocity field's conditioning


class MotionPrior(nn.Module):
    def __init__(self, sizes: MotionSizes = MotionSizes()) -> None:
        super().__init__()
        part_width, body_width, flow_width = sizes.part_width, sizes.body_width, sizes.flow_width
        self.part_input = nn.Linear(PART_FEATURES + FAULT_FEATURES, part_width)
        self.part_identity = nn.Parameter(torch.zeros(PARTS * part_width))
        blocks: list[nn.Module] = []
        for dilations in islice(cycle(_PART_DILATIONS), sizes.part_depth):
            blocks += [PartBlock(part_width, dilation) for dilation in dilations]
            blocks.insert(-1, BodyBlock(PARTS, part_width, sizes.gather_width))
        self.part_blocks = nn.ModuleList(blocks)
        self.part_output = make_zero_linear(part_width, sum(_PART_HEADS))

        self.body_input = nn.Linear(BODY_FEATURES + _PART_HEADS[0] * PARTS, body_width)
        self.part_summary = make_zero_linear(PARTS * part_width, body_width)
        blocks = [TimeBlock(body_width, dilation) for dilation in islice(cycle(_BODY_DILATIONS), sizes.body_depth)]
        self.body_blocks = nn.Sequential(*blocks, nn.LayerNorm(body_width))
        self.body_output = make_zero_linear(body_width, sum(_HEADS))

        self.flow_context = nn.Linear(body_width + 3 * PARTS, flow_width)
        self.flow_input = nn.Linear(3 * PARTS + 2, flow_width)
        self.flow_blocks = nn.Sequential(*(TimeBlock(flow_width, dilation) for dilation in (1, 2, 4)))
        self.flow_output = make_zero_linear(flow_width, 3 * PARTS)

        self.pool_blocks = nn.ModuleList(PoolBlock(part_width) for _ in range(sizes.pool_depth))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Build the network at the sizes of a state dict, and load it.

        Weights from 0.1.0 and 0.2.0 lack the last inputs and outputs. Those are zero-padded, which disables them.
        """
        model, padded = cls(MotionSizes.from_tensors(tensors)), dict(tensors)
        for name, expected in model.state_dict().items():
            if name.startswith(("part_input.", "part_output.", "body_output.")):
                padded[name] = pad_to_shape(tensors[name], expected.shape)
        model.load_state_dict(padded)
        return model

    def estimate(self, observed: Motion, missing: Tensor, free: Tensor | None = None) -> Estimate:
        """Encode `observed`, whose missing parts repeat their nearest known value. The masks are those of `Hints`."""
        with torch.no_grad():
            observed_world, velocities = observed.world(), features.compute_velocities(observed)
            inputs = features.compute_part_features(observed, observed_world[0], missing)
            inputs = torch.cat([inputs, features.compute_fault_features(velocities, observed_world)], -1)
        with autocast_layers(inputs.device):
            parts = self._encode_parts(inputs)
            smoother_controls, offset_controls = self.part_output(parts).float().split(_PART_HEADS, -1)
        outlier_logit = 4 * smoother_controls[..., 0] - 3
        aligned = _remove_offsets(observed, velocities, offset_controls)
        smoothed = _smooth_parts(aligned, missing, outlier_logit, smoother_controls[..., 1:])

        with torch.no_grad():
            frame, smoothed_world = features.compute_smoothed_hips_frame(smoothed), smoothed.world()
            inputs = features.compute_body_features(smoothed, smoothed_world, observed_world, frame)
            inputs = torch.cat([inputs, smoother_controls.flatten(2)], 2)
        with autocast_layers(inputs.device):
            hidden = self.body_blocks(self.body_input(inputs) + self.part_summary(parts.flatten(2)))
            heads = self.body_output(hidden)
        rotation, translation, gate, std, contact, contact_weight, stiffness, gains, time_shift = heads.float().split(
            _HEADS, 2
        )

        # One output rotates a joint in its own frame, for hinge errors; the other in the body's, for camera errors.
        in_joint_frame, in_body_frame = rotation.unflatten(2, (2, body.COUNT, 3)).unbind(2)
        rotation = in_joint_frame + so3.rotate(smoothed_world[0].mT, in_body_frame @ frame.mT)
        rotation = 0.1 * rotation * (1 + 3 * outlier_logit.detach().sigmoid()[:, :, :-1, None])
        correction = torch.cat([rotation, 0.03 * so3.rotate(frame, translation)[:, :, None]], 2)
        correction = correction * (3 * gate + smoother_controls[..., 3]).sigmoid()[..., None]
        correction = _filter_axes(correction, aligned, smoothed, gains.unflatten(2, (PARTS, 7)), time_shift)
        refined = smoothed.apply_tangent(correction)

        contact = 3 * contact
        if free is not None and free.any():
            # The earlier layers remove some drift themselves. Restore it where the user marked a slide as intended.
            free_fraction = (contact.sigmoid() * free).sum(2, keepdim=True) / (
                contact.sigmoid().sum(2, keepdim=True) + 0.1
            )
            refined = replace(
                refined, root=refined.root + series.blur(free_fraction * (observed.root - refined.root), 2)
            )
            contact = torch.where(free, -50, contact)
        world, positions = refined.world()
        drift = _undo_drift(
            select_indices(positions, body.SUPPORTS, 2), contact.sigmoid() * bounded_exp(2 * contact_weight), stiffness
        )
        std = bounded_exp(2 * std - 4) + _MIN_STD
        with autocast_layers(inputs.device):
            context = self.flow_context(torch.cat([hidden, 0.5 * std.log() + 2], 2).detach())
        mean = replace(refined, root=refined.root + drift)
        return Estimate(
            smoothed,
            mean,
            (world, positions + drift[:, :, None]),
            std.unflatten(2, (PARTS, 3)),
            outlier_logit,
            contact,
            context,
        )

    def estimate_symmetrically(self, observed: Motion, missing: Tensor, free: Tensor) -> Estimate:
        """Return the mean of the estimates for a window and its mirror image, whose errors partly cancel."""
        count, tensors = len(missing), zip(vars(observed).values(), vars(observed.mirror()).values(), strict=True)
        both = self.estimate(
            Motion(*map(torch.cat, tensors)),
            torch.cat([missing, select_indices(missing, MIRRORED_PARTS, 2)]),
            torch.cat([free, select_indices(free, _MIRRORED_SUPPORTS, 2)]),
        )

        def average(values: Tensor, mirrored_indices: list[int]) -> Tensor:
            return values[:count].lerp(select_indices(values[count:], mirrored_indices, 2), 0.5)

        direct, mirrored = both.mean.split_windows(count)
        mean = direct.apply_tangent(0.5 * direct.compute_tangent(mirrored.mirror()))
        return Estimate(
            both.smoothed.split_windows(count)[0],
            mean,
            mean.world(),
            average(both.std, MIRRORED_PARTS),
            average(both.outlier_logit, MIRRORED_PARTS),
            average(both.contact, _MIRRORED_SUPPORTS),
            both.context[:count],
        )

    def _encode_parts(self, part_features: Tensor) -> Tensor:
        parts = self.part_input(part_features)
        parts = parts + self.part_identity.view(PARTS, -1).to(parts)
        for index, block in enumerate(self.part_blocks):
            parts = block(parts)
            if index % 3 == 2 and index // 3 < len(self.pool_blocks):
                parts = self.pool_blocks[index // 3](parts)
        return parts

    def flow(self, estimate: Estimate, windows: slice = slice(None)) -> Flow:
        tangent = self.tangent_flow(estimate, windows)
        mean_rotations, mean_root = estimate.mean.rotations[windows].detach(), estimate.mean.root[windows].detach()

        def velocity(x: Tensor, t: Tensor) -> Tensor:
            rotations, root = ROOTED_ROTATIONS.split(x)
            return tangent.velocity(
                torch.cat([so3.vee(mean_rotations.mT @ rotations), (root - mean_root)[:, :, None]], 2), t
            )

        return Flow(ROOTED_ROTATIONS, ROOTED_ROTATIONS.join(mean_rotations, mean_root), tangent.std, velocity)

    def tangent_flow(self, estimate: Estimate, windows: slice = slice(None)) -> Flow:
        """Return the flow in the tangent space at the mean, which is Euclidean. It runs in float32, or feet jitter."""
        std, context = estimate.std[windows].detach(), estimate.context[windows].float()

        def velocity(x: Tensor, t: Tensor) -> Tensor:
            analytic, deviation, time = compute_independent_velocity((x / std).flatten(2), t[:, None, None])
            hidden = self.flow_input(torch.cat([deviation, time.expand(*deviation.shape[:2], -1)], 2)) + context
            return std * (analytic + self.flow_output(self.flow_blocks(hidden))).view(std.shape)

        return Flow(FLAT, torch.zeros_like(std), std, velocity)


def _remove_offsets(observed: Motion, velocities: Tensor, controls: Tensor) -> Motion:
    """Undo the velocity jumps that the network selects, by integrating them. Motion between two jumps is kept."""
    gate, width, anchor = controls.unbind(-1)
    near, far = (0.5 * (series.shift(velocities, -k) + series.shift(velocities, k)) for k in (1, 2))
    steps = gate.tanh()[..., None] * (near.lerp(far, width.sigmoid()[..., None]) - velocities)
    weight, steps = bounded_exp(3 * anchor.mT - 4), steps.transpose(1, 2)
    offsets = series.smooth(torch.zeros_like(steps), weight, torch.ones_like(weight), torch.zeros_like(weight), steps)
    return observed.apply_tangent(offsets.transpose(1, 2))


def _filter_axes(correction: Tensor, aligned: Motion, smoothed: Motion, gains: Tensor, time_shift: Tensor) -> Tensor:
    """Add a linear filter for each axis to `correction`, and a shift in time that all parts share.

    These terms are proportional to the signal, so they are as exact on faint noise as on heavy noise.
    """
    velocities = features.compute_velocities(smoothed)
    accelerations = series.shift(velocities, 1) - velocities
    removed = features.project_to_tangent(
        smoothed, aligned.rotations - smoothed.rotations, aligned.root - smoothed.root
    )
    restore, flatten, blur = gains.split([3, 3, 1], -1)
    correction = correction.lerp(series.blur(correction, 1.5), blur.tanh())
    return correction + restore.tanh() * removed + 0.5 * flatten * accelerations + time_shift[..., None] * velocities


def _smooth_parts(observed: Motion, missing: Tensor, outlier_logit: Tensor, smoother_controls: Tensor) -> Motion:
    """Smooth each part with coefficients that the network predicts: no filter, a low-pass, or interpolation."""
    data_logit, slope, bend = smoother_controls.permute(3, 0, 2, 1)
    weight = bounded_exp(2 * data_logit - 2 * softplus(outlier_logit + 1).mT - 4 * bend) * torch.where(
        missing.mT, 1e-4, 1
    )
    channels = series.smooth(observed.channels().transpose(1, 2), weight, bounded_exp(2 * slope - 3), bounded_exp(bend))
    return observed.with_channels(channels.transpose(1, 2))


def _undo_drift(points: Tensor, contact_weight: Tensor, stiffness: Tensor) -> Tensor:
    """Return the smooth root translation, shape (batch, frames, 3), that minimises the weighted sliding of `points`."""
    total_weight = contact_weight.sum(2) + 1e-6
    slide = (contact_weight[..., None] * series.compute_differences(points)).sum(2) / total_weight[..., None]
    per_axis = select_indices((3 * stiffness).unflatten(2, (3, 2)), (0, 1, 0), -1)  # horizontal, vertical, horizontal
    anchor, slope, bend = per_axis.permute(2, 0, 3, 1)
    velocity_weight = total_weight[:, None] + bounded_exp(slope - 1)
    step = (-slide.mT * total_weight[:, None] / velocity_weight)[..., None]
    return series.smooth(torch.zeros_like(step), bounded_exp(anchor - 1), velocity_weight, bounded_exp(bend + 1), step)[
        ..., 0
    ].mT


def bounded_exp(logarithm: Tensor) -> Tensor:
    """Return exp(`logarithm`), softly bounded so that the smoother's equations stay well conditioned."""
    return (11 * (logarithm / 11).tanh()).exp()
