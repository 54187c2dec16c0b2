"""FBX's AnimationCurve objects. Each key has flags and four 32-bit words, which are run-length encoded."""

import numpy as np

from rigflow.formats.assets.curve import CUBIC, LINEAR, STEP, STEP_TO_NEXT, Curve
from rigflow.formats.fbx.tree import Element

_CONSTANT, _LINEAR, _CUBIC = 0x2, 0x4, 0x8
_AUTO, _USER, _BROKEN, _CLAMPED, _PROGRESSIVE = 0x100, 0x400, 0x800, 0x1000, 0x4000
_CONSTANT_NEXT = 0x100
_WEIGHT_FLAGS = np.array([0x1000000, 0x2000000])  # for the two ends of a segment
_DEFAULT_WEIGHTS, _WEIGHT_UNIT = 0x0D050D05, 1e-4  # a third, twice, in 16 bits each


def read_curve(element: Element, ticks_per_second: int) -> Curve | None:
    """Return the curve, or None if it has no keys. Its attributes are each key's flags and words."""
    ticks, values, flags, words, run_lengths = (
        np.asarray([*element.find(name).values, ()][0])
        for name in ("KeyTime", "KeyValueFloat", "KeyAttrFlags", "KeyAttrDataFloat", "KeyAttrRefCount")
    )
    if not len(ticks):
        return None
    if run_lengths.min(initial=0) < 0 or run_lengths.astype(float).sum() != len(ticks) or len(values) != len(ticks):
        raise ValueError("a curve's keys and attributes differ in number")
    # ASCII files hold the bit patterns of the words as integers.
    words = words.astype(np.int32) if words.dtype.kind == "i" else words.astype(np.float32).view(np.int32)
    attributes = np.column_stack([flags.astype(np.int32), words.reshape(-1, 4)]).repeat(run_lengths, 0)
    with np.errstate(all="ignore"):  # a signalling NaN is a gap
        times, values, flags = ticks / ticks_per_second, values.astype(np.float32).astype(float), attributes[:, 0]
        step_modes = np.where(flags & _CONSTANT_NEXT, STEP_TO_NEXT, STEP)
        modes = np.where(flags & _CONSTANT, step_modes, np.where(flags & _CUBIC, CUBIC, LINEAR))
        slopes, weights = np.zeros((len(times), 2)), None
        if (modes == CUBIC).any():
            automatic = _compute_automatic_slopes(times, values, flags)
            is_user = (flags & _USER).astype(bool)
            stored = np.nan_to_num(attributes[:, 1:3].copy().view(np.float32))
            slopes[:, 0] = np.where(is_user, stored[:, 0], automatic)
            slopes[:, 1] = np.where(np.roll(is_user, -1), stored[:, 1], np.roll(automatic, -1))
            slopes[modes != CUBIC] = 0
    if (is_weighted := flags[:, None] & _WEIGHT_FLAGS).any():
        weights = np.where(is_weighted, attributes[:, 3:4].copy().view(np.uint16) * _WEIGHT_UNIT, 1 / 3).clip(max=1)
    return Curve(times, values[:, None], modes, slopes[..., None], False, weights, attributes)


def write_curve(
    element: Element, curve: Curve, old: Curve | None, ticks_per_second: int, has_integer_words: bool
) -> None:
    """Replace those arrays of `element` in which `curve` differs from `old`."""
    if not old:
        element.require("Default").set_values(float(curve.values[0, 0]))
        element.require("KeyVer").set_values(4009)
    if not (old and np.array_equal(curve.times, old.times)):
        element.require("KeyTime").set_values((curve.times * ticks_per_second).round().astype(np.int64))
    element.require("KeyValueFloat").set_values(curve.values[:, 0].astype(np.float32))
    attributes = _encode_attributes(curve)
    if old and np.array_equal(attributes, _encode_attributes(old)):
        return
    starts = np.flatnonzero(np.append(True, (attributes[1:] != attributes[:-1]).any(1)))
    words = attributes[starts, 1:].ravel()
    element.require("KeyAttrFlags").set_values(attributes[starts, 0])
    element.require("KeyAttrDataFloat").set_values(words if has_integer_words else words.view(np.float32))
    element.require("KeyAttrRefCount").set_values(np.diff(starts, append=len(attributes)).astype(np.int32))


def _encode_attributes(curve: Curve) -> np.ndarray:
    """A key keeps its flags. Its slopes are stored if they are the user's, and otherwise follow from the values."""
    if curve.attributes is None:
        attributes = np.tile(np.array([0, 0, 0, _DEFAULT_WEIGHTS, 0], np.int32), (len(curve.times), 1))
        attributes[:, 0] = np.choose(
            curve.modes, [_CONSTANT, _LINEAR | _AUTO, _CUBIC | _USER | _BROKEN, _CONSTANT | _CONSTANT_NEXT]
        )
    else:
        attributes = curve.attributes.copy()
    is_user = (attributes[:, 0] & _USER).astype(bool)
    is_stored = np.column_stack([is_user, np.roll(is_user, -1)]) & (curve.modes == CUBIC)[:, None]
    attributes[:, 1:3] = np.where(is_stored, curve.slopes[..., 0].astype(np.float32).view(np.int32), attributes[:, 1:3])
    if curve.weights is not None:
        attributes[:, 0] &= ~((curve.weights == 1 / 3) @ _WEIGHT_FLAGS).astype(np.int32)
    return attributes


def _compute_automatic_slopes(times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Return Catmull-Rom slopes, which a clamped key flattens beside an equal key or limits so as not to overshoot."""
    secants = np.nan_to_num(np.diff(values) / np.diff(times), posinf=0, neginf=0)
    before, after = np.append(0, secants), np.append(secants, 0)
    slopes = np.nan_to_num(np.gradient(values) / np.gradient(times), posinf=0, neginf=0) if len(times) > 1 else before
    is_beside_equal = np.append(False, secants == 0) | np.append(secants == 0, False)
    limits = 3 * np.minimum(np.abs(before), np.abs(after)) * (before * after > 0)
    slopes = np.where(flags & _PROGRESSIVE, slopes.clip(-limits, limits), slopes)
    return np.where((flags & _CLAMPED).astype(bool) & is_beside_equal, 0, slopes)
