"""Reduce Keys in Blender: keyframe reduction to Bezier curves, within a distance tolerance on the body.

Each curve first gets the keys that it would need if all the others were exact. Then the whole body is evaluated, and
wherever the accumulated error exceeds the tolerance, the curve with the largest contribution gets one more key.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d
from scipy.signal import find_peaks
from torch import Tensor

from rigflow.armature.keyed_rig import to_clip
from rigflow.errors import RigFlowError
from rigflow.geometry import hermite
from rigflow.jobs.reduce import compute_bone_tolerances, validate_tolerance
from rigflow.motion import body
from rigflow.motion.key_placement import find_error_peaks, find_free_frames, measure_displacements
from rigflow.progress import Progress, ignore_progress
from rigflow_protocol.armature import Armature

_CURVE_FRACTION = 0.75  # of the tolerance, for one curve by itself
_MIN_PROMINENCE = 12  # in tolerances: an extremum with this prominence gets a key
_ROUNDS, _ERROR_ORDER, _SINGLE_KEY_PASSES = 4, 3.0, 8
_PERTURBATION = 1e-2


@dataclass(frozen=True, eq=False)
class Request:
    """Arrays are over the armature's bones and frames."""

    armature: Armature  # `keyed` selects the curves to reduce
    lengths: np.ndarray  # (bones,)
    key_counts: np.ndarray  # (bones, CHANNELS), each curve's current number of keys
    metres: float  # per world unit, on a body of standard size
    joints: list[int]  # for each of the body's joints its bone, or -1
    planted: np.ndarray  # (frames, SUPPORTS) bool
    tolerance: np.ndarray  # (frames,) in metres
    whole_poses: bool = False


@dataclass(frozen=True, eq=False)
class Keys:
    curves: np.ndarray  # (curves, 3): the bone, the channel, and the curve's number of rows in `keys`
    keys: np.ndarray  # (keys, 3): the frame, the value, and the slope per frame


def reduce_curves(request: Request, progress: Progress = ignore_progress) -> Keys:
    armature = request.armature
    validate_tolerance(request.tolerance.max())
    if not np.isfinite(armature.channels).all():
        raise RigFlowError("some keys are NaN or infinite; press Clean Motion first, which fills such gaps")
    curve_indices = np.argwhere(armature.keyed & (np.ptp(armature.channels, axis=2) > 0))
    if not len(curve_indices):
        return Keys(np.zeros((0, 3), np.int32), np.zeros((0, 3)))
    metric, curves = _ErrorMetric(request), armature.channels[*curve_indices.T]
    sensitivity = metric.measure_sensitivity(curve_indices)

    weights = (sensitivity / metric.tolerances.mean(0)).max(1)[:, None] * (request.tolerance.mean() / request.tolerance)
    anchors = _find_anchors(request, curve_indices, curves * weights.mean(1, keepdims=True))
    keyed = anchors | (np.arange(curves.shape[1]) % 8 == 0)
    for round_index in range(_ROUNDS):
        progress(0.4 * round_index / _ROUNDS, "Placing keys")
        errors = np.abs(hermite.fit_splines(curves, keyed).curves - curves) * weights / _CURVE_FRACTION
        rows = slice(1 if request.whole_poses else None)
        errors = errors.max(0, keepdims=True) if request.whole_poses else errors
        keyed[:] = hermite.distribute_keys(errors, keyed[rows], anchors[rows], _ERROR_ORDER)

    # A hand-keyed curve may have as few keys already, and is then left unchanged.
    max_keys = np.full(len(curve_indices), np.inf) if request.whole_poses else request.key_counts[*curve_indices.T]
    keys = _refine_keys(metric, curve_indices, curves, keyed, max_keys, sensitivity, request.whole_poses, progress)
    is_reduced = keyed.sum(1) < max_keys
    curve_indices, keyed, keys = curve_indices[is_reduced], keyed[is_reduced], keys[is_reduced.repeat(keyed.sum(1))]
    return Keys(
        np.column_stack([curve_indices, keyed.sum(1)]).astype(np.int32), np.column_stack([keyed.nonzero()[1], keys])
    )


class _ErrorMetric:
    """Measures the body's deviation from its original pose."""

    def __init__(self, request: Request) -> None:
        self.armature, self.metres = request.armature, request.metres
        self.tolerances, self.twist_radii = compute_bone_tolerances(
            request.tolerance, request.joints, request.planted, len(request.lengths)
        )
        scale = abs(float(self.armature.channels[0, -1, 0]))
        self.lengths = torch.tensor(request.lengths * scale * self.metres).float()
        self.reference_pose = self._evaluate_pose(self.armature.channels)

    def _evaluate_pose(self, channels: np.ndarray) -> tuple[Tensor, Tensor]:
        rotations, positions = to_clip(replace(self.armature, channels=channels), 1).world()
        return rotations, positions * self.metres

    def measure_errors(self, frames: np.ndarray, channels: np.ndarray) -> np.ndarray:
        """Return metres, (frames, bones)."""
        reference = self.reference_pose[0][frames], self.reference_pose[1][frames]
        return measure_displacements(self._evaluate_pose(channels), reference, self.lengths[:, None], self.twist_radii)

    def measure_sensitivity(self, curve_indices: np.ndarray) -> np.ndarray:
        """Return (curves, bones): each bone's RMS displacement, in metres per unit of each curve."""
        samples = np.linspace(0, len(self.tolerances) - 1, 12).astype(int)
        frames = np.tile(samples, len(curve_indices))
        perturbed = self.armature.channels[..., frames]
        step = _PERTURBATION / np.where(curve_indices[:, 1] < 3, self.metres * abs(self.armature.channels[0, -1, 0]), 1)
        perturbed[*curve_indices.repeat(len(samples), 0).T, np.arange(len(frames))] += step.repeat(len(samples))
        displacements = self.measure_errors(frames, perturbed).reshape(len(curve_indices), len(samples), -1)
        return np.sqrt(np.square(displacements).mean(1)) / step[:, None]


def _find_anchors(request: Request, curve_indices: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Return the keys that an animator expects: ends, extremes, landings and lifts. `curves` are in tolerances."""
    prominences = np.zeros(curves.shape, np.float32)
    for row, curve in zip(prominences, curves, strict=True):
        for signed in (curve, -curve):
            peaks, properties = find_peaks(signed, prominence=_MIN_PROMINENCE, wlen=121, plateau_size=(1, 118))
            row[peaks] = properties["prominences"]
    for limb, toe in zip(body.LIMBS, [None, None, *body.TOES], strict=True):
        in_contact = request.planted[:, [body.SUPPORTS.index(joint) for joint in (limb[2], toe) if joint]].any(1)
        changes = in_contact & ~(np.roll(in_contact, 1) & np.roll(in_contact, -1))
        rows = np.isin(curve_indices[:, 0], [request.joints[joint] for joint in limb]) & (
            np.ptp(curves, axis=1) > _MIN_PROMINENCE
        )
        prominences[np.ix_(rows, changes)] = np.inf
    if request.whole_poses:
        prominences[:] = prominences.max(0) * (prominences.max(0) > 3 * _MIN_PROMINENCE)
    anchors = (prominences > 0) & (prominences >= maximum_filter1d(prominences, 5))
    anchors[:, [0, -1]] = True
    return anchors


def _refine_keys(
    metric: _ErrorMetric,
    curve_indices: np.ndarray,
    curves: np.ndarray,
    keyed: np.ndarray,
    max_keys: np.ndarray,
    sensitivity: np.ndarray,
    whole_poses: bool,
    progress: Progress,
) -> np.ndarray:
    """Add to `keyed`, in place, until every bone is within its tolerance on every frame, and return the keys."""
    excess = np.full(metric.tolerances.shape, np.inf, np.float32)  # an upper bound on error / tolerance
    fitted, rows, pass_count = curves.copy(), np.arange(len(curves)), 0
    while True:
        pass_count += 1
        progress(1 - 0.6 / pass_count, "Checking the body")
        refitted = hermite.fit_splines(curves[rows], keyed[rows]).curves
        refitted = np.where((keyed[rows].sum(1) < max_keys[rows])[:, None], refitted, curves[rows])
        # Re-evaluate only the frames that the latest keys may have taken over the tolerance.
        excess += 2 * (np.abs(refitted - fitted[rows]).T @ sensitivity[rows].astype(np.float32)) / metric.tolerances
        frames, fitted[rows] = np.flatnonzero(excess.max(1) > 1), refitted
        channels, all_evaluated = metric.armature.channels[..., frames], len(frames) == len(excess)
        channels[*curve_indices.T] = fitted[:, frames]
        if len(frames):
            excess[frames] = metric.measure_errors(frames, channels) / metric.tolerances[frames]
        frames, bones = find_error_peaks(excess, metric.armature.parents)
        if not len(frames):
            if all_evaluated:
                return hermite.fit_splines(curves, keyed).keys
            excess[:], rows = np.inf, rows[:1]  # the bound is an estimate, so verify the tolerance on every frame
            continue
        contributions = np.abs(fitted[:, frames] - curves[:, frames]) * sensitivity[:, bones]
        # An error that persists, as at a cut, has contributions from many curves.
        if pass_count > _SINGLE_KEY_PASSES and not whole_poses:
            rows, peak_indices = np.nonzero(contributions >= 0.5 * contributions.max(0))
        else:
            rows, peak_indices = contributions.argmax(0), np.arange(len(frames))
        rows, frames = find_free_frames(keyed, rows * (not whole_poses), frames[peak_indices])
        if keyed[rows, frames].all():
            raise RigFlowError("the keys' rounding error exceeds this tolerance; give a larger one")
        keyed[slice(None) if whole_poses else rows, frames] = True
        rows = np.arange(len(curves)) if whole_poses else np.unique(rows)
