"""Reduce an animation to few linear keys, within a clip's tolerances as engines and importers play it.

Cubic keys are three to four times as large in both formats, and Blender's glTF importer discards their slopes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.assets.asset import Animation, Attribute, Channel
from rigflow.formats.assets.characters import Character
from rigflow.formats.assets.curve import CUBIC, Curve
from rigflow.formats.assets.editing import make_dense_curve
from rigflow.formats.assets.key_estimation import estimate_keys, measure_norms
from rigflow.geometry import hermite
from rigflow.motion.clip import Clip, KeyTolerances
from rigflow.motion.key_placement import find_error_peaks, find_free_frames, measure_displacements

_SINGLE_KEY_PASSES = 20
_SCALE_ROUNDING = 1e-4
_MIN_COARSE_RADIANS = 2e-3  # with a smaller tolerance, 16-bit quaternions are too coarse
_LEVER_SAMPLES = 16


@dataclass(frozen=True, eq=False)
class _Track:
    """The curves of one bone's rotation or translation, which get the same key times."""

    bone: int
    attribute: Attribute
    samples: dict[Channel, np.ndarray]
    max_keys: float  # with as many, its present curves are no larger, and stay


def reduce_animation(
    character: Character, animation: Animation, times: np.ndarray, clip: Clip, tolerances: KeyTolerances
) -> Animation:
    """Return `animation`, which plays `clip` at `times`, with fewer keys."""
    if not (np.isfinite(clip.rotations).all() and np.isfinite(clip.translations).all()):
        raise RigFlowError("some keys are NaN or infinite; clean the take first, which fills such gaps")
    animation = replace(animation, curves={**animation.curves, **dict(_simplify_scales(character, animation))})
    if not (tracks := list(_list_tracks(character, animation, times))):
        return animation
    reducer = _Reducer(character, animation, times, clip, tolerances, tracks)
    keyed = estimate_keys(
        [getattr(reducer.clip, f"{track.attribute}s")[:, track.bone] for track in tracks],
        np.stack([(levers / reducer.distances).max(1) for levers in reducer.levers]),
    )
    # Blender's playback is nearly the format's, and is measured only once that is within the tolerance.
    pass_count, playback_count = 0, 1
    while playback_count <= len(reducer.playbacks):
        reducer.set_keys(keyed)
        frames, bones = find_error_peaks(reducer.measure_excess(playback_count), np.array(character.parents).clip(0))
        if not len(frames):
            playback_count += 1
            continue
        pass_count += 1
        contributions = reducer.track_errors[:, frames] * reducer.levers[:, bones]
        rows, peaks = np.nonzero(
            contributions >= (0.5 if pass_count > _SINGLE_KEY_PASSES else 1) * contributions.max(0)
        )
        rows, frames = find_free_frames(keyed, rows, frames[peaks])
        if keyed[rows, frames].all():
            raise RigFlowError("the keys' rounding error exceeds this tolerance; give a larger one")
        keyed[rows, frames] = True
    return replace(animation, curves=reducer.curves)


class _Reducer:
    """`playbacks` are the `curves` as the format's rules play them, and as Blender's importers do.

    Blender converts rotation keys to quaternions, and interpolates their components.
    """

    def __init__(
        self,
        character: Character,
        animation: Animation,
        times: np.ndarray,
        clip: Clip,
        tolerances: KeyTolerances,
        tracks: list[_Track],
    ) -> None:
        self.character, self.animation, self.times, self.tracks = character, animation, times, tracks
        self.clip = Clip(clip.skeleton, *character.sample(animation, times), clip.fps)
        self.pose, self._factors = self.clip.world(), character.compute_animation_factors(animation, times)
        self.curves, self.playbacks = dict(animation.curves), [self.clip.copy(), self.clip.copy()]
        self.track_errors = np.zeros((len(tracks), len(times)))  # in radians or in the clip's units
        self._keyed = np.zeros_like(self.track_errors, bool)  # none for a track that has its original curves
        bone_count = len(character.nodes)
        distances, twist_radii = tolerances
        # Bones are added or removed before the first, and frames may have been cut since the tolerances were set.
        bones = np.arange(-bone_count, 0).clip(-len(twist_radii))
        distances = distances if len(distances) == len(times) else distances.min(0, keepdims=True).repeat(len(times), 0)
        self.distances, self.twist_radii = distances[:, bones], twist_radii[bones]

        is_below = np.eye(bone_count, dtype=bool)  # [ancestor, descendant]
        for bone, parent in enumerate(character.parents):
            is_below[:, bone] |= is_below[:, parent] & (parent >= 0)
        positions = self.pose[1][:: max(len(times) // _LEVER_SAMPLES, 1)].numpy()
        # Each bone's displacement for a unit error of each track, (tracks, bones).
        self.levers = np.stack(
            [
                is_below[track.bone]
                * (
                    np.maximum(
                        np.linalg.norm(positions - positions[:, [track.bone]], axis=-1).mean(0), self.twist_radii
                    )
                    if track.attribute == "rotation"
                    else 1.0
                )
                for track in tracks
            ]
        )
        self._is_coarse = (self.levers / self.distances.min(0)).max(1) < 1 / _MIN_COARSE_RADIANS

    def set_keys(self, keyed: np.ndarray) -> None:
        """Fit and play the tracks whose keys differ from `keyed` (tracks, frames)."""
        keyed = keyed & (keyed.sum(1) < [track.max_keys for track in self.tracks])[:, None]
        for index in np.flatnonzero((keyed != self._keyed).any(1)):
            track, keys = self.tracks[index], np.flatnonzero(keyed[index])
            for channel, samples in track.samples.items():
                is_coarse = self._is_coarse[index]
                curve = self._fit_curve(samples, keys, is_coarse) if len(keys) else self.animation.curves[channel]
                self.curves[channel] = curve
            self.track_errors[index] = self._play_track(track, keys)
        self._keyed = keyed

    def measure_excess(self, playback_count: int) -> np.ndarray:
        """Return each bone's error in the first playbacks, as a multiple of its tolerance, (frames, bones)."""
        playbacks = self.playbacks[:playback_count]
        errors = [measure_displacements(clip.world(), self.pose, 0, self.twist_radii) for clip in playbacks]
        return np.max(errors, 0) / self.distances

    def _play_track(self, track: _Track, keys: np.ndarray) -> np.ndarray:
        """Update the track in `playbacks`, and return its larger error on each frame."""
        bone, attribute, character = track.bone, track.attribute, self.character
        animation = replace(self.animation, curves=self.curves)
        played = character.asset.sample(animation, character.nodes[bone], attribute, self.times)
        values = np.stack(2 * [played * self._factors[attribute][bone]])
        expected = getattr(self.clip, f"{attribute}s")[:, bone]
        if attribute == "rotation":
            if len(keys):
                key_values = values[0, keys]
                key_values[1:] *= np.copysign(1, (key_values[1:] * key_values[:-1]).sum(1)).cumprod()[:, None]
                values[1] = np.transpose([np.interp(self.times, self.times[keys], column) for column in key_values.T])
            expected = expected / measure_norms(expected)[:, None]
            values /= np.copysign(measure_norms(values), np.einsum("...i,...i", values, expected))[..., None]
        for clip, samples in zip(self.playbacks, values, strict=True):
            getattr(clip, f"{attribute}s")[:, bone] = samples
        return measure_norms(values - expected).max(0) * (2 if attribute == "rotation" else 1)

    def _fit_curve(self, samples: np.ndarray, keys: np.ndarray, is_coarse: bool) -> Curve:
        curve = make_dense_curve(self.times[keys], hermite.fit_lines(samples, keys))
        if not curve.is_quaternion:
            return curve
        return replace(
            curve, values=curve.values / np.linalg.norm(curve.values, axis=1, keepdims=True), is_coarse=is_coarse
        )


def _list_tracks(character: Character, animation: Animation, times: np.ndarray) -> Iterator[_Track]:
    asset = character.asset
    attributes: tuple[Attribute, ...] = ("rotation", "translation")
    animated = {channel[:2] for channel, curve in animation.curves.items() if len(curve.times) > 2}
    for bone, node in enumerate(character.nodes):
        for attribute in (attribute for attribute in attributes if (node, attribute) in animated):
            targets = asset.compute_targets(
                animation, node, attribute, times, asset.sample(animation, node, attribute, times)
            )
            if samples := {channel: values for channel, _, values in targets if channel in animation.curves}:
                curves = [animation.curves[channel] for channel in samples]
                sizes = [len(curve.times) * (3 if CUBIC in curve.modes else 1) for curve in curves]
                yield _Track(bone, attribute, samples, float(np.mean(sizes)))


def _simplify_scales(character: Character, animation: Animation) -> Iterator[tuple[Channel, Curve]]:
    """Yield a constant curve for each of the bones' scales that varies only by rounding."""
    for channel, curve in animation.curves.items():
        is_scale = channel.attribute == "scale" and len(curve.times) > 2 and channel.node in character.nodes
        if is_scale and np.allclose(curve.values, mean := curve.values.mean(0), _SCALE_ROUNDING, 0):
            yield channel, make_dense_curve(curve.times[[0, -1]], np.stack([mean, mean]))
