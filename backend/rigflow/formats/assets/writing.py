"""Save clips as glTF or FBX: into the file that they came from, or into a new one with only their skeleton."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.assets.asset import Animation, Asset, Node
from rigflow.formats.assets.characters import Character, find_characters
from rigflow.formats.assets.curve import TIME_EPSILON
from rigflow.formats.assets.editing import edit_animation, has_source_frames, rewrite_animation
from rigflow.formats.assets.reading import Source
from rigflow.motion.clip import Clip, Skeleton


def encode_clips(clips: Sequence[Clip], asset: Asset, path: Path) -> dict[Path, bytes]:
    """Return the files of `asset` with `clips`. Its other animations stay, unless one of `clips` is new motion."""
    original, edited, added = asset, dict[int | None, Animation](), list[Animation]()
    written = set[tuple[Character, Animation]]()
    for clip in clips:
        source = clip.source if isinstance(clip.source, Source) and clip.source.character.asset is original else None
        asset, character = _match_skeleton(asset, clip.skeleton, source.character.nodes[-1] if source else None)
        times = np.arange(len(clip)) / clip.fps
        if (
            source
            and source.animation
            and clip.start_time is not None
            and (source.character, source.animation) not in written
        ):
            written.add((source.character, source.animation))
            animation = edited.get(source.animation.index, source.animation)
            if has_source_frames(clip, source):
                animation = edit_animation(character, animation, times := source.times, clip)
            else:
                times += source.times[0]
                is_cropped = source.animation.index in edited  # for another character
                animation = animation if is_cropped else _crop_animation(animation, source, times, clip.start_time)
                animation = rewrite_animation(character, animation, times, clip)
            edited[animation.index] = replace(
                _reduce_if_asked(character, animation, times, clip), name=clip.name or animation.name
            )
        else:
            name = clip.name or (clip.path or path).stem if len(clips) > 1 else clip.name or path.stem
            animation = rewrite_animation(character, Animation(name), times, clip)
            added.append(_reduce_if_asked(character, animation, times, clip))
    keeps_others = all(clip.start_time is not None for clip in clips)
    animations = [edited.get(old.index, old) for old in original.animations if keeps_others or old.index in edited]
    for animation in added:
        names = {other.name for other in animations}
        candidates = (animation.name, *(f"{animation.name}.{number:03}" for number in range(1, len(names) + 1)))
        animations.append(replace(animation, name=next(name for name in candidates if name not in names)))
    return asset.encode(animations, path)


def create_asset(kind: type[Asset], clip: Clip) -> Asset:
    """Return an asset with the skeleton of `clip`, which must be Y up and in the unit of `kind`."""
    skeleton = clip.skeleton
    rest = skeleton.rest_translations.astype(float), skeleton.rest_rotations.astype(float)
    nodes = [Node(*fields, np.ones(3)) for fields in zip(skeleton.names, skeleton.parents, *rest, strict=True)]
    return kind.create(nodes, clip.fps)


def _reduce_if_asked(character: Character, animation: Animation, times: np.ndarray, clip: Clip) -> Animation:
    if not clip.key_tolerances or len(clip) < 3:
        return animation
    from rigflow.formats.assets.reduction import reduce_animation  # its SciPy modules are slow to import

    return reduce_animation(character, animation, times, clip, clip.key_tolerances)


def _crop_animation(animation: Animation, source: Source, times: np.ndarray, offset: float) -> Animation:
    """Keep the props and blend shapes in time with a clip that is `offset` seconds into its source."""
    start = source.times[0] + offset
    stop = start + times[-1] - times[0]
    if offset < TIME_EPSILON and stop > source.times[-1] - TIME_EPSILON:
        return animation
    curves = {channel: curve.crop(start, stop, times[0]) for channel, curve in animation.curves.items()}
    return replace(animation, curves=curves)


def _match_skeleton(asset: Asset, skeleton: Skeleton, member: int | None) -> tuple[Asset, Character]:
    """Return the character with the bones of `skeleton`, in an asset that has gained any that were added above others.

    `member` is one of the character's nodes, if that is known.
    """
    roots = [index for index, node in enumerate(asset.nodes) if node.parent < 0]
    whole = Character(asset, list(range(len(asset.nodes))), 0)  # of a new asset, whose skeleton may have several roots
    candidates = [character for character in find_characters(asset) if member is None or member in character.nodes]
    for character in candidates if member is not None or len(roots) < 2 else [*candidates, whole]:
        nodes = dict(zip(character.skeleton.labels, character.nodes, strict=True))
        if not nodes.keys() <= set(skeleton.labels):
            continue
        for bone, label in reversed(list(enumerate(skeleton.labels))):
            children = [
                child for child, parent in zip(skeleton.labels, skeleton.parents, strict=True) if parent == bone
            ]
            if label not in nodes and children and all(child in nodes for child in children):
                nodes[label] = len(asset.nodes)
                asset = asset.insert_joint(skeleton.names[bone], [nodes[child] for child in children])
        if len(nodes) == len(skeleton.labels):
            order = [nodes[label] for label in skeleton.labels]
            ancestors = [order.index(node) + 1 for node in character.nodes[: character.ancestor_count]]
            if (matched := Character(asset, order, max(ancestors, default=0))).parents == skeleton.parents:
                return asset, matched
    raise RigFlowError("the takes and the file have different skeletons; retarget the takes onto one character")
