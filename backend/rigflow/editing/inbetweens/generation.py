"""The in-betweener's estimate of a take's gaps, or a sample of its flow, in windows of bounded length."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rigflow.denoising.inpainting import inpaint_motion
from rigflow.editing.inbetweens.sampling import follow_points, sample_flow, vary_motion
from rigflow.editing.inbetweens.timeline import Timeline, group_ranges
from rigflow.geometry import series
from rigflow.models import gap_encoding, weights
from rigflow.models.context import Context
from rigflow.models.gap_encoding import FOOT_POINTS, POINTS, GapEncoding
from rigflow.models.inbetweener import Inbetweener
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion import body
from rigflow.motion.canonical import PARTS, Motion

_CORE_SAMPLES, _CONTEXT_SAMPLES, _MAX_CONTEXT_SAMPLES = 80, 14, 42
_MIN_WALK_METRES, _MIN_WALK_SECONDS = 1.0, 1.4
_MAX_CUSTOM_PRIOR_SECONDS, _PRIOR_CONTEXT_SECONDS = 1, 2


@dataclass(frozen=True, eq=False)
class Prediction:
    states: Tensor  # (samples, VECTORS, 3)
    contact_logits: Tensor  # (samples, FEET), that a joint is planted since the previous sample

    def to_motion(self, known: Motion, timeline: Timeline, variation: int) -> tuple[Motion, Tensor]:
        """Return the motion on every frame, and the offsets (frames, 2, 3) from its ankles to the predicted ones.

        The network predicts the ankles directly too, which is more accurate than the sum of the legs' bones.
        """
        from scipy.interpolate import CubicSpline

        spline = CubicSpline(timeline.samples.numpy(), self.states.numpy(), bc_type="natural")
        states = torch.from_numpy(spline(range(len(known.root)))).float()
        motion = gap_encoding.decode_motion(states, known)
        motion = vary_motion(motion, timeline, variation) if variation else motion
        offsets = (states[:, FOOT_POINTS] - motion.positions[:, body.FEET])[:, :2]
        return motion, offsets * ~timeline.known[:, None, None]


class GapGenerator:
    def __init__(self, known: Motion, timeline: Timeline, context: Context) -> None:
        self.model, self.context, self.timeline = context.load_model(Inbetweener), context, timeline
        self.known, self.samples, self.is_known = known, known[timeline.samples], timeline.known[timeline.samples]
        self.windows = [(core, window, self._encode(window)) for core, window in _list_windows(self.is_known)]

    def generate(self, variation: int) -> Prediction:
        """Return the estimate if `variation` is 0, and else the flow's sample with that seed."""
        states = gap_encoding.encode_states(*self.samples.world())
        prediction = Prediction(states, torch.zeros(len(states), len(body.FEET)))
        # The estimate of a long walk between two poses mixes gaits that start on either foot. A sample has one gait.
        previous, following = (keys[self.timeline.samples] for keys in self.timeline.keys)
        is_sampled = self.timeline.is_isolated[previous] & self.timeline.is_isolated[following]
        is_sampled &= (self.known.root[following] - self.known.root[previous]).norm(dim=1) > _MIN_WALK_METRES
        is_sampled = is_sampled & (following - previous > _MIN_WALK_SECONDS * self.timeline.fps) | bool(variation)
        noise = torch.randn(len(states), len(POINTS), 3, generator=torch.Generator().manual_seed(variation))
        for index, (core, window, gaps) in enumerate(self.windows):
            self.context.progress(index / len(self.windows), "Generating in-betweens")
            residuals, logits = self.model(
                gaps, torch.zeros_like(gaps.baseline[:, :, : len(POINTS)]), gaps.times.new_zeros(1)
            )
            if is_sampled[core].any():
                sample = sample_flow(self.model, gaps, residuals, noise[None, window].to(logits), bool(variation))
                mask = is_sampled[None, window, None].to(logits.device)
                residuals, logits = sample[0].where(mask[..., None], residuals), sample[1].where(mask, logits)
            self._store(prediction, core, window, gaps.to_states(residuals), logits)
        return self._blend_motion_prior(prediction, variation)

    def fit_body(self, prediction: Prediction, points: Tensor, is_changed: Tensor) -> Prediction:
        """Return `prediction` with a body that fits `points` (samples, POINTS, 3).

        Only samples that are true in `is_changed` are regenerated.
        """
        result = Prediction(prediction.states.clone(), prediction.contact_logits.clone())
        for core, window, gaps in self.windows:
            if is_changed[core].any():
                target, predicted = (
                    values[None, window, : len(POINTS)].to(gaps.times) for values in (points, prediction.states)
                )
                residuals, logits = follow_points(self.model, gaps, target, predicted)
                self._store(result, core, window, gaps.to_states(residuals), logits)
        return replace(prediction, states=torch.where(is_changed[:, None, None], result.states, prediction.states))

    def _blend_motion_prior(self, prediction: Prediction, variation: int) -> Prediction:
        """Return the mean of `prediction` and the motion prior's, whose errors partly cancel, in gaps of dense motion.

        A motion prior that the user trained has their style, so it alone generates the gaps that are short enough.
        """
        context, timeline = self.context.scale_progress(1, 1), self.timeline
        blend_weights = 0.5 * (~timeline.known & ~timeline.expand_to_gaps(timeline.is_isolated) & (variation == 0))
        is_custom = context.load_model(MotionPrior) is not weights.load(MotionPrior, context.device)
        if is_custom and self.model is weights.load(Inbetweener, context.device):
            lengths = timeline.keys[1] - timeline.keys[0] - 1
            blend_weights[(lengths > 0) & (lengths <= _MAX_CUSTOM_PRIOR_SECONDS * timeline.fps)] = 1
        margin, states = round(_PRIOR_CONTEXT_SECONDS * timeline.fps), prediction.states.clone()
        for span in series.find_spans(blend_weights > 0, max_gap=2 * margin):
            frames = slice(max(span.start - margin, 0), span.stop + margin)
            missing = ~timeline.known[frames, None].repeat(1, PARTS)
            motion = inpaint_motion(self.known[frames], missing, timeline.fps, variation, context, steady_feet=False)
            is_inside = (timeline.samples >= span.start) & (timeline.samples < span.stop)
            samples = timeline.samples[is_inside]
            other = gap_encoding.encode_states(*motion[samples - frames.start].world())
            states[is_inside] = states[is_inside].lerp(other, blend_weights[samples, None, None])
        return replace(prediction, states=states)

    def _encode(self, window: slice) -> GapEncoding:
        frames, device = self.timeline.samples[window], self.context.device
        times = ((frames - frames[0]) / self.timeline.fps)[None].to(device)
        motion = Motion.stack([self.samples[window]]).to(device)
        return gap_encoding.encode_gaps(motion, times, self.is_known[None, window].to(device))

    @staticmethod
    def _store(prediction: Prediction, core: slice, window: slice, states: Tensor, logits: Tensor) -> None:
        inner = slice(core.start - window.start, core.stop - window.start)
        prediction.states[core], prediction.contact_logits[core] = states[0, inner].cpu(), logits[0, inner].cpu()


def _list_windows(known: Tensor) -> list[tuple[slice, slice]]:
    """Return pairs of sample ranges: some whole gaps, and those with context that starts and ends on a known sample."""
    cores = group_ranges([slice(gap.start, gap.stop + 1) for gap in series.find_spans(~known)], _CORE_SAMPLES)
    previous, following = series.find_known_neighbours(known)
    windows = []
    for core in cores:
        start, stop = max(core.start - _CONTEXT_SAMPLES, 0), min(core.stop + _CONTEXT_SAMPLES, len(known) - 1)
        first = previous[start] if core.start - previous[start] <= _MAX_CONTEXT_SAMPLES else following[start]
        last = following[stop] if following[stop] - core.stop <= _MAX_CONTEXT_SAMPLES else previous[stop]
        windows.append((core, slice(int(first), int(last) + 1)))
    return windows
