"""The rigid motion, for each frame, that puts a body on a level floor at height 0 and on the path of its feet."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rigflow.denoising.analysis.cuts import find_root_leaps
from rigflow.denoising.resampling import compute_stride
from rigflow.geometry import series, so3
from rigflow.geometry.heading import UP
from rigflow.grounding.ballistics import is_height_pinned, rebuild_centre_height
from rigflow.grounding.findings import Choices, Findings
from rigflow.grounding.floor import Floor, estimate_floor
from rigflow.grounding.floor_height import find_floor_height
from rigflow.grounding.path import Path, estimate_path
from rigflow.grounding.stance import estimate_stance
from rigflow.grounding.supports import MIN_FRAMES, Supports, sample_supports
from rigflow.mapping.rig_pose import Pose
from rigflow.mapping.soles import Soles

_MEASURED_TOLERANCE, _DEFAULT_TOLERANCE = 0.002, 0.02  # metres off the floor that are left, by the kind of soles
_MAX_SLOPE_METRES, _MAX_LEVELLED_SLOPE_METRES = 0.09, 0.04  # that are left in a take, and in one that was tilted
_MIN_VERTICAL_LEAP, _LEAP_SECONDS, _LANDING_SECONDS, _MAX_LEAP_MISMATCH = 0.3, 1.0, 0.15, 0.4


@dataclass(frozen=True, eq=False)
class Alignment:
    rotations: Tensor  # (frames, 3, 3), about the root
    translations: Tensor  # (frames, 3)
    start_height: float  # of the step on which the take starts, above the floor
    findings: Findings

    def apply(self, pose: Pose) -> Pose:
        rotations = pose.rotations.clone()
        rotations[:, 0] = self.rotations @ rotations[:, 0]
        return replace(pose, rotations=rotations, root=pose.root + self.translations)


def estimate_alignment(pose: Pose, soles: Soles, fps: float, choices: Choices) -> Alignment:
    """Return the alignment of the take `pose`. With fewer than MIN_FRAMES frames, only its height changes."""
    frame_count = len(pose.root)
    if frame_count < MIN_FRAMES:
        height = float(sample_supports(pose, soles, fps).heights.min())
        return Alignment(torch.eye(3), -height * UP.expand(frame_count, 3), 0, Findings(height))
    stride, root_steps = compute_stride(fps, frame_count), _find_discontinuities(pose, fps).cumsum(0)
    original = sample_supports(replace(pose, root=pose.root - root_steps)[::stride], soles, fps / stride)
    has_pinned_height = is_height_pinned(original)
    supports, path, floor = _analyse(original, has_pinned_height, choices)

    gradients = floor.estimated_gradients if choices.tilt == "fix" else floor.gradients
    findings = Findings(
        tilt_degrees=_measure_degrees(gradients),
        doubtful_tilt_degrees=_measure_degrees(floor.estimated_gradients),
        is_ramp=floor.is_ramp,
        is_height_pinned=has_pinned_height,
    )
    keeps_slope = bool(gradients.any()) and (choices.tilt == "keep" or (choices.tilt == "auto" and floor.is_ramp))
    rotations = torch.eye(3).expand(len(gradients), 3, 3)
    if gradients.any() and not keeps_slope:
        rotations = so3.swing(torch.stack([-gradients[:, 0], torch.ones(len(gradients)), -gradients[:, 1]], 1), UP)
        steps = so3.rotate(rotations[1:], original.root.diff(dim=0)).double().cumsum(0).float()
        levelled = original.move(rotations, original.root[0] + torch.cat([torch.zeros(1, 3), steps]))
        supports, path, floor = _analyse(levelled, has_pinned_height, choices, is_levelled=True)

    drift = floor.drift if keeps_slope else floor.heights - floor.heights[0]
    # A short, straight take cannot tell a slight tilt from a drift. Its heights are known all the same.
    max_slope = _MAX_LEVELLED_SLOPE_METRES if gradients.any() else _MAX_SLOPE_METRES
    has_residual_slope = drift.max() - drift.min() > max_slope and floor.levels.max() == 0
    is_drifting = floor.is_drifting or bool(has_residual_slope and not floor.is_uneven)
    if removes_drift := choices.drift == "fix" or (choices.drift == "auto" and is_drifting):
        supports = supports.translate(-drift[:, None] * UP)
    is_level = not keeps_slope and (removes_drift or not (is_drifting or floor.is_uneven))
    height, start_height = find_floor_height(supports, floor.levels, is_level)

    translations = supports.root - original.root
    findings = replace(
        findings,
        height=height - float(translations[:, 1].median()),
        drift=float(drift.max() - drift.min()) * (is_drifting or floor.is_uneven or removes_drift),
        is_uneven=floor.is_uneven,
        is_pinned=path.is_pinned,
        is_sliding=path.is_sliding,
        path_error=float(path.correction.diff(dim=0).norm(dim=1).sum()),
    )
    if not translations.any() and abs(height) < (_MEASURED_TOLERANCE if soles.is_measured else _DEFAULT_TOLERANCE):
        height = 0
    times = torch.arange(frame_count, dtype=torch.float64) / stride
    rotvecs, translations = series.interpolate(torch.stack([so3.log(rotations), translations], 1), times).unbind(1)
    return Alignment(so3.exp(rotvecs), translations - (height + root_steps[:, 1:2]) * UP, start_height, findings)


def _find_discontinuities(pose: Pose, fps: float) -> Tensor:
    """Return the root's leaps (frames, 3). A vertical one must move the floor as far, which a hard landing does not."""
    leaps, radius = find_root_leaps(pose.root, fps).steps, math.ceil(_LEAP_SECONDS * fps)
    leaps[:, 1] *= leaps[:, 1].abs() > _MIN_VERTICAL_LEAP  # at a cut, a smaller one is the change of pose
    for span in series.find_spans(leaps[:, 1] != 0, max_gap=round(_LANDING_SECONDS * fps)):
        before, after = slice(max(span.start - radius, 0), span.start), slice(span.stop - 1, span.stop + radius)
        rise = pose.world[1][after, :, 1].min() - pose.world[1][before, :, 1].min()
        leaps[span, 1] *= (rise / leaps[span, 1].sum() - 1).abs() < _MAX_LEAP_MISMATCH
    return leaps


def _analyse(
    supports: Supports, has_pinned_height: bool, choices: Choices, is_levelled: bool = False
) -> tuple[Supports, Path, Floor]:
    """Return `supports` on the path that their feet give if that is needed, the path, and the floor under them."""
    if has_pinned_height and choices.drift != "keep":
        rise = rebuild_centre_height(supports) - supports.centre[:, 1]
        supports = supports.translate((rise - rise.median())[:, None] * UP)
    stance = estimate_stance(supports)
    path = estimate_path(supports, stance)
    if choices.path == "fix" or (choices.path == "auto" and (path.is_pinned or path.is_sliding)):
        supports = supports.translate(path.correction)
    return supports, path, estimate_floor(supports, stance, choices.drift == "fix", is_levelled)


def _measure_degrees(gradients: Tensor) -> float:
    return float(gradients.norm(dim=1).mean().atan().rad2deg())
