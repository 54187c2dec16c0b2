"""Keeps the chest as captured where a solver only redistributed the twist among the spine's bones.

Those bones then jump in opposite senses, and the chest moves smoothly. Smoothing each would swing the arms aside.
"""

from dataclasses import replace
from functools import reduce

from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import series, so3
from rigflow.motion import body
from rigflow.motion.canonical import Motion

_MIN_JUMP, _MIN_CANCELLATION = 0.15, 4  # radians per frame squared; of a bone's jump to the chest's
_RADIUS_SECONDS, _POP_SECONDS, _NOISE_SECONDS = 1.0, 0.25, 0.05


def restore_chest_orientation(observed: Motion, cleaned: Motion, missing: Tensor, fps: float) -> Motion:
    """Around jumps of the spine's bones that cancel, undo the slow change in the chest's rotation on the hips."""
    if len(observed.root) < 3:
        return cleaned
    spine = observed.rotations[:, body.SPINE]
    chest = reduce(so3.multiply, spine.unbind(1))
    bone_jumps, chest_jumps = _measure_jumps(spine).amax(1), _measure_jumps(chest)
    is_twist = (bone_jumps > _MIN_JUMP + _MIN_CANCELLATION * bone_jumps.median()) & (
        bone_jumps > _MIN_CANCELLATION * chest_jumps
    )
    if not is_twist.any():
        return cleaned
    weights = series.running_max(is_twist[:, None].float(), round(_RADIUS_SECONDS * fps))
    deviations = so3.log(reduce(so3.multiply, cleaned.rotations[:, body.SPINE].unbind(1)).mT @ chest)
    deviations = series.running_median(
        deviations * weights * ~missing[:, body.SPINE].any(1, True), round(_POP_SECONDS * fps)
    )
    rotations = cleaned.rotations.clone()
    rotations[:, [joint for joint in body.SPINE if observed.present[joint]][-1]] @= so3.exp(
        series.gaussian_filter(deviations, _NOISE_SECONDS * fps)
    )
    return replace(cleaned, rotations=rotations)


def _measure_jumps(rotations: Tensor) -> Tensor:
    """Return about the angle of the second difference, for each frame."""
    jumps = so3.length(rotations.flatten(-2).diff(n=2, dim=0)) / 2**0.5
    return pad(jumps, (0, 0) * (jumps.ndim - 1) + (1, 1))
