"""Reduce Keys: the tolerance of each bone. Saving places the keys, which depend on the format of the file."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rigflow.denoising.contact_detection import find_contacts
from rigflow.errors import RigFlowError
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.take import Take, prepare_take
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion import body
from rigflow.motion.clip import Clip, KeyTolerances
from rigflow.progress import ignore_progress

MIN_TOLERANCE, MAX_TOLERANCE = 2e-4, 0.2  # metres
_MARGIN = 0.97  # for the rounding of times and values
_PLANTED_FRACTION = 0.5  # of the tolerance
_TWIST_METRES, _FINGER_TWIST_METRES = 0.1, 0.02  # distance from a bone of the point that measures its roll


@fall_back_to_cpu
def reduce_keys(
    clip: Clip,
    tolerance: float = 0.01,
    *,
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
) -> Clip:
    """The same motion, which `save` writes to glTF or FBX with few keys.

    Args:
        tolerance: How far any joint may move, in metres on a body of ordinary size. Planted feet move half as far.
    """
    return reduce_take(
        prepare_take(clip, bone_map), tolerance, Context(device, ignore_progress, {MotionPrior: weights})
    )


def reduce_take(take: Take, tolerance: float, context: Context) -> Clip:
    validate_tolerance(tolerance)
    clip, binding = take.original, take.binding
    planted = np.zeros((len(clip), len(body.SUPPORTS)), bool)
    if take.is_animated:
        planted[take.calibration_frame_count :] = find_contacts(take, take.motion, context).numpy()
    metres = compute_bone_tolerances(np.full(len(clip), tolerance), binding.bones, planted, len(clip.skeleton.names))
    return replace(clip, key_tolerances=KeyTolerances(*(values / binding.calibration.metres for values in metres)))


def validate_tolerance(tolerance: float) -> None:
    if not MIN_TOLERANCE <= tolerance <= MAX_TOLERANCE:
        raise RigFlowError(
            f"tolerance={tolerance:g} is out of range; give a tolerance from {MIN_TOLERANCE} to {MAX_TOLERANCE} metres"
        )


def compute_bone_tolerances(
    tolerance: np.ndarray, joints: Sequence[int], planted: np.ndarray, bone_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances (frames, bones) and the twist radii (bones,), in metres."""
    twist_radii = np.full(bone_count, _FINGER_TWIST_METRES, np.float32)
    twist_radii[[bone for bone in joints if bone >= 0]] = _TWIST_METRES
    distances = np.tile(_MARGIN * tolerance[:, None], bone_count).astype(np.float32)
    for joint, is_planted in zip(body.SUPPORTS, planted.T, strict=True):
        if (bone := joints[joint]) >= 0:
            distances[is_planted, bone] *= _PLANTED_FRACTION
    return distances, twist_radii
