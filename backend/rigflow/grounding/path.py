"""The horizontal root path that agrees with the planted feet."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rigflow.geometry import series
from rigflow.geometry.heading import HORIZONTAL
from rigflow.grounding.stance import Stance, average_over_points
from rigflow.grounding.supports import Supports

_SLIDE_SECONDS, _TRAVEL_SECONDS = 0.3, 0.3
_MAX_PINNED_RATIO = 0.2  # of the root's speed to the planted feet's
_MIN_PINNED_SLIDE, _MIN_SLIDE, _MIN_SLIDE_RATIO = 0.01, 0.03, 0.1  # m/s; the last is a fraction of the body's speed
_MIN_SLIDE_METRES, _MIN_SLIDING_FRACTION, _MIN_SUPPORT = 0.1, 0.6, 0.2


@dataclass(frozen=True, eq=False)
class Path:
    correction: Tensor  # (frames, 3), to add to the root; 0 on the first frame
    is_pinned: bool
    is_sliding: bool  # the root moves, but not as the feet do


def estimate_path(supports: Supports, stance: Stance) -> Path:
    """A pinned root gets the feet's whole velocity. Any other keeps its detail, and loses only the slow slide."""
    fps = supports.fps
    root_speeds, speeds = (
        series.gaussian_filter(velocity * HORIZONTAL, _TRAVEL_SECONDS * fps).norm(dim=1)
        for velocity in (supports.differentiate(supports.root), stance.velocity)
    )
    point_velocities = supports.differentiate(supports.points) * HORIZONTAL
    slide = average_over_points(point_velocities, stance.weights.square(), _SLIDE_SECONDS * fps)
    slide_speeds, noise_speed = slide.norm(dim=1), 5 * supports.noise
    is_pinned = bool(slide_speeds.mean() > max(root_speeds.mean() / _MAX_PINNED_RATIO, _MIN_PINNED_SLIDE + noise_speed))
    # In a pirouette, a cartwheel or a swing nothing is clearly planted, so the root is better evidence than the feet.
    support = series.gaussian_filter(stance.weights.amax(1) * ~stance.is_hanging, _SLIDE_SECONDS * fps)
    slide *= (support / _MIN_SUPPORT).clamp(max=1).square()[:, None]
    speeds = speeds.maximum(root_speeds)
    is_fast = (slide_speeds > _MIN_SLIDE + noise_speed + _MIN_SLIDE_RATIO * speeds) & (support > _MIN_SUPPORT)
    travel_fraction = (is_fast * (speeds + 0.1)).sum() / (speeds + 0.1).sum()
    is_sliding = bool(
        not is_pinned and travel_fraction > _MIN_SLIDING_FRACTION and slide_speeds.sum() / fps > _MIN_SLIDE_METRES
    )
    velocity = stance.velocity - supports.differentiate(supports.centre) * HORIZONTAL if is_pinned else -slide
    correction = torch.cat([torch.zeros(1, 3), torch.cumulative_trapezoid(velocity.double(), dim=0).float() / fps])
    return Path(correction, is_pinned, is_sliding)
