"""Gaps: frames that hold NaN, or a sentinel such as 9999999."""

from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray

from rigflow.errors import RigFlowError
from rigflow.geometry import so3
from rigflow.motion.clip import Clip, Floats

_MIN_SENTINEL, _SENTINEL_BODY_SIZES = 999, 2
_MAX_LISTED = 8


def find_gaps(clip: Clip) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the masks (frames, bones) of missing rotations and of missing translations."""
    with np.errstate(invalid="ignore", over="ignore"):  # NumPy's other reductions are slow on a short last axis
        squared_norms, sums = np.einsum("fbi,fbi->fb", *[clip.rotations] * 2), np.einsum("fbi->fb", clip.translations)
    return ~np.isfinite(squared_norms) | (squared_norms == 0), ~np.isfinite(sums) | _find_sentinels(clip)


def _find_sentinels(clip: Clip) -> NDArray[np.bool_]:
    """Return (frames, bones): true at a translation channel's maximum magnitude, if far from its other values."""
    is_sentinel = np.zeros(clip.translations.shape[:2], bool)
    max_magnitudes = np.fmax(
        np.fmax.reduce(clip.translations, 0, initial=0), -np.fmin.reduce(clip.translations, 0, initial=0)
    )
    body_size = np.sort(np.linalg.norm(clip.skeleton.rest_translations[1:], axis=1))[-6:].sum()
    for bone, axis in np.argwhere(max_magnitudes >= _MIN_SENTINEL):
        values = np.nan_to_num(np.abs(clip.translations[:, bone, axis]), posinf=0)
        is_max = values == values.max()
        if is_max.mean() < 0.5 and values.max() - values[~is_max].max() > _SENTINEL_BODY_SIZES * body_size:
            is_sentinel[:, bone] |= is_max
    return is_sentinel


def describe_missing_bones(clip: Clip) -> list[str]:
    """Return a sentence on the bones that have a gap on every frame, if there are any."""
    is_missing = np.logical_or(*(missing.all(0) for missing in find_gaps(clip)))
    if not (labels := list(compress(clip.skeleton.labels, is_missing))):
        return []
    listed = ", ".join(labels[:_MAX_LISTED]) + (f" and {len(labels) - _MAX_LISTED} more" * (len(labels) > _MAX_LISTED))
    return [f"No frame has data for {listed}, so the rest pose is used; Fill can generate a missing rotation"]


def interpolate_gaps(clip: Clip) -> Clip:
    """Return `clip` with its gaps linearly interpolated."""
    missing_rotations, missing_translations = find_gaps(clip)
    if missing_rotations.all():
        raise RigFlowError("every frame is a gap (NaN); export the take again")
    rotations = _interpolate_missing(clip.rotations, missing_rotations, clip.skeleton.rest_rotations, quaternions=True)
    translations = _interpolate_missing(
        clip.translations, missing_translations, clip.skeleton.rest_translations, quaternions=False
    )
    return replace(clip, rotations=rotations, translations=translations)


def _interpolate_missing(values: Floats, missing: NDArray[np.bool_], rest: Floats, quaternions: bool) -> Floats:
    if not missing.any():
        return values
    values = values.copy()
    for bone in np.flatnonzero(missing.any(0)):
        known, unknown = np.flatnonzero(~missing[:, bone]), np.flatnonzero(missing[:, bone])
        if not len(known):
            values[:, bone] = rest[bone]
            continue
        keys = values[known, bone]
        if quaternions:
            keys = so3.align_signs(torch.from_numpy(keys)).numpy()
        interpolated = np.stack([np.interp(unknown, known, channel) for channel in keys.T], -1)
        values[unknown, bone] = (
            interpolated / np.linalg.norm(interpolated, axis=-1, keepdims=True) if quaternions else interpolated
        )
    return values
