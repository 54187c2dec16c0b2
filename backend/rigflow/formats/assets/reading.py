"""An asset's animations as clips, each sampled at the rate of its own keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.assets.asset import Animation, Asset
from rigflow.formats.assets.characters import Character, find_characters
from rigflow.formats.assets.curve import TIME_EPSILON, Curve
from rigflow.geometry import kinematics
from rigflow.motion.clip import Clip
from rigflow.motion.mesh import SkinnedMesh
from rigflow_protocol.armature import MAX_FRAMES

_STANDARD_RATES = (30, 24, 25, 60, 50, 48, 120, 100, 90, 240, *(rate / 1.001 for rate in (30, 24, 60)))
_MIN_KEY_RATE = 7.5  # sparser keys are poses, not samples
_ROUNDING_SECONDS = 6e-4  # some exporters round key times to milliseconds
_MAX_TRANSFORMS = 100_000_000  # in a file; a transform is one bone on one frame
_MAX_INFLUENCES = 4


@dataclass(frozen=True, eq=False)
class Source:
    """Where a clip is in its file."""

    character: Character
    animation: Animation | None  # None for the rest pose of a character with no animation
    times: np.ndarray  # of each frame, in the file's seconds
    fps: float


def read_clips(asset: Asset, name: str | None = None) -> Iterator[Clip]:
    """Yield each character's part of each animation, or of those called `name`. With none, yield the rest pose."""
    names = [animation.name for animation in asset.animations]
    if name is not None and name not in names:
        raise RigFlowError(f"it has no animation {name!r}; its animations are {', '.join(map(repr, names)) or 'none'}")
    characters, transform_count = sorted(find_characters(asset), key=lambda character: -len(character.nodes)), 0
    for animation in asset.animations:
        for character in characters if name in (None, animation.name) else ():
            joints = set(character.nodes[character.ancestor_count :])
            if curves := [curve for channel, curve in animation.curves.items() if channel.node in joints]:
                source = Source(character, animation, *_find_frame_times(curves, animation.time_range, asset.fps))
                if (transform_count := transform_count + len(source.times) * len(character.nodes)) > _MAX_TRANSFORMS:
                    raise RigFlowError(
                        f"its frame count times its bone count is more than {_MAX_TRANSFORMS:,}; split it"
                    )
                motion = character.sample(animation, source.times)
                yield Clip(character.skeleton, *motion, source.fps, source=source, name=animation.name)
    if not transform_count:
        if name is not None:
            raise RigFlowError(f"its animation {name!r} moves no skeleton; choose another")
        skeleton, source = characters[0].skeleton, Source(characters[0], None, np.zeros(1), asset.fps or 30)
        pose = skeleton.rest_rotations[None].copy(), skeleton.rest_translations[None].copy()
        yield Clip(skeleton, *pose, source.fps, source=source, start_time=None)


def _find_frame_times(
    curves: Sequence[Curve], time_range: tuple[float, float], scene_fps: float | None
) -> tuple[np.ndarray, float]:
    """Return evenly spaced times that span the keys, and their rate. A time that is close to a key is the key's."""
    curves = [curve for curve in curves if len(curve.times) > 1] or curves  # a single key may be at any time
    densest = max(curves, key=lambda curve: len(curve.times))
    keys = np.unique(np.concatenate([curve.times for curve in curves]))
    start, stop = max(keys[0], time_range[0]), min(keys[-1], time_range[1])
    start, stop = (start, stop) if start < stop else (keys[0], keys[-1])
    fps = _estimate_key_rate(densest.times, keys, scene_fps)
    if not (stop - start) * fps < MAX_FRAMES:
        raise RigFlowError(f"it has more than {MAX_FRAMES:,} frames; split it")
    frame_count = round((stop - start) * fps) + 1
    times = start + np.arange(frame_count) / fps
    nearest = densest.times[densest.find_segments(times + _get_time_tolerance(fps))]
    return np.where(np.abs(nearest - times) < _get_time_tolerance(fps), nearest, times), fps


def _get_time_tolerance(fps: float) -> float:
    return min(2 * _ROUNDING_SECONDS, 0.3 / fps)


def _estimate_key_rate(densest: np.ndarray, keys: np.ndarray, scene_fps: float | None) -> float:
    """Return the first rate with nearly all `keys` on its frames: of the `densest` curve, the scene, or a standard."""
    candidates = [*filter(None, [scene_fps]), *_STANDARD_RATES]
    if len(steps := (differences := np.diff(densest))[differences > TIME_EPSILON]):
        rate = np.maximum((steps / np.median(steps)).round(), 1).sum() / steps.sum()
        for standard in (round(rate), *candidates):
            if standard and abs(rate / standard - 1) * steps.sum() < _ROUNDING_SECONDS:
                rate = standard
                break
        candidates = [rate] * bool(rate >= _MIN_KEY_RATE) + candidates
    for fps in candidates:
        frames = (keys - keys[len(keys) // 2]) * fps
        if np.quantile(np.abs(frames - frames.round()), 0.9) / fps < _get_time_tolerance(fps):
            return float(fps)
    return float(candidates[0])


def read_mesh(character: Character) -> SkinnedMesh | None:
    """Return the surfaces that the character's joints deform, in its rest pose."""
    skeleton, nodes = character.skeleton, [character.asset.nodes[node] for node in character.nodes]
    rest = Clip(skeleton, skeleton.rest_rotations[None], skeleton.rest_translations[None], 1)
    matrices = kinematics.make_rigid_transforms(*rest.world())[0].double().numpy()
    matrices[..., :3] *= character.compute_factors(np.array([node.scale for node in nodes]))["scale"][:, None]
    bone_of_node, parts, vertex_count = {node: bone for bone, node in enumerate(character.nodes)}, [], 0
    for surface in character.asset.read_surfaces():
        bones = np.array([bone_of_node.get(node, -1) for node in surface.nodes])
        if (bones < 0).all():
            continue
        influences = surface.influences[:, bones[surface.influences[1].astype(int)] >= 0]
        joints, weights = _select_main_influences(influences, len(surface.vertices))
        skinning = (matrices[bones] @ surface.inverse_binds)[:, :3]
        points = np.column_stack([surface.vertices, np.ones(len(surface.vertices))])
        vertices = np.einsum("vk,vkij,vj->vi", weights, skinning[joints], points)
        is_skinned = weights.any(1)
        triangles = (is_skinned.cumsum() - 1)[surface.triangles[is_skinned[surface.triangles].all(1)]] + vertex_count
        parts.append((vertices[is_skinned], triangles, bones[joints[is_skinned]].clip(0), weights[is_skinned]))
        vertex_count += is_skinned.sum()
    if not vertex_count:
        return None
    vertices, triangles, bones, weights = map(np.concatenate, zip(*parts, strict=True))
    return SkinnedMesh(vertices.astype(np.float32), triangles, bones, weights.astype(np.float32))


def _select_main_influences(influences: np.ndarray, vertex_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each vertex's joints with the largest weights, and those weights, normalised."""
    influences = influences[:, np.lexsort([-influences[2], influences[0]])]
    vertices = influences[0].astype(int)
    ranks = np.arange(len(vertices)) - np.searchsorted(vertices, vertices)
    table, is_main = np.zeros((2, vertex_count, _MAX_INFLUENCES)), ranks < _MAX_INFLUENCES
    table[:, vertices[is_main], ranks[is_main]] = influences[1:, is_main]
    return table[0].astype(int), table[1] / table[1].sum(1, keepdims=True).clip(min=1e-12)
