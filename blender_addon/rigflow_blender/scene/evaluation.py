"""The rig as Blender evaluates it: the world matrices and channel values of its animation targets."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import bpy
import numpy as np

from rigflow_protocol.armature import CHANNELS

from ..steps import Steps, split_frames
from . import proxy
from .curves import get_transform_properties

_CHUNK_FRAMES = 32


class RigEvaluator(ExitStack):
    """Evaluates a rig apart from the rest of its scene. Use it in a `with` block, in which its keys may be edited.

    Only the `required` targets are exact, by default all; the others follow their ancestors. `controls` are the
    targets whose channels or keys will be edited. With `is_static`, the current pose replaces the animation.
    """

    def __init__(
        self,
        scene: bpy.types.Scene,
        targets: list[Any],
        required: Iterable[int] | None = None,
        controls: Iterable[int] = (),
        is_static: bool = False,
    ) -> None:
        super().__init__()
        self.scene, self.rig, self._is_static = scene, targets[0], is_static  # `prepare` replaces the first two
        self._names = ["", *(bone.name for bone in targets[1:])]
        self._required = self._names if required is None else [self._names[index] for index in required]
        self._controls = [self._names[index] for index in controls]
        self._anchors: list[int] = []  # for each target, the index among the evaluated ones of what it moves with
        self._offsets: np.ndarray | None = None  # (targets, 4, 4), from the anchors

    def prepare(self) -> Steps[None]:
        if self._anchors:
            return
        original, anchors = self.rig, {name: name for name in self._names}
        self.scene, self.rig = yield from proxy.isolate_rig(self, self.scene, original, self._is_static)
        if not self._is_static:
            self.enter_context(preserve_frame(self.scene))
        self._initial_channels = read_channels(list(map(self.get_target, self._names)))
        matrices = dict(zip(_list_names(self.rig), _read_world_matrices(self.rig).astype(float), strict=True))
        if self.rig != original and (np.abs(np.linalg.det([*matrices.values()])) > 0).all():
            anchors = yield from proxy.remove_unused_bones(self.scene, self.rig, self._required, self._controls)
            inverses = np.linalg.inv([matrices[anchors[name]] for name in self._names])
            self._offsets = (inverses @ [matrices[name] for name in self._names]).astype(np.float32)
        indices = {name: index for index, name in enumerate(_list_names(self.rig))}
        self._anchors = [indices[anchors[name]] for name in self._names]
        self._followers = [index for index, name in enumerate(self._names) if anchors[name] != name]

    def get_target(self, name: str) -> Any:
        """Return the evaluated rig for "", and else its pose bone, or None if that is not evaluated."""
        return self.rig.pose.bones.get(name) if name else self.rig

    def evaluate_pose(self) -> np.ndarray:
        """Return world matrices (1, targets, 4, 4) without a frame change. `prepare` must have been run."""
        layers = self.scene.view_layers
        (bpy.context.view_layer if self.scene == bpy.context.scene else layers[0]).update()
        return self._expand(_read_world_matrices(self.rig)[None])

    def evaluate_frames(self, times: np.ndarray, with_channels: bool = False) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """Return world matrices (frames, targets, 4, 4) and, if `with_channels`, (targets, CHANNELS, frames)."""
        yield from self.prepare()
        matrices = np.empty((len(times), len(self._names), 4, 4), np.float32)
        channels = np.empty((len(self._names), CHANNELS, len(times) * with_channels), np.float32)
        evaluated = {index: target for index, name in enumerate(self._names) if (target := self.get_target(name))}
        for frames in split_frames(len(times), _CHUNK_FRAMES):
            channels[..., frames], chunk = self._initial_channels[..., None], []
            for index, time in enumerate(times[frames].tolist(), frames.start):
                set_frame(self.scene, time)
                chunk.append(_read_world_matrices(self.rig))
                if with_channels:
                    channels[[*evaluated], :, index] = read_channels([*evaluated.values()])
                yield index / len(times), "Evaluating the rig"
            matrices[frames] = self._expand(np.array(chunk))
        return matrices, channels

    def _expand(self, evaluated: np.ndarray) -> np.ndarray:
        matrices = evaluated[:, self._anchors]
        if self._offsets is not None:
            matrices[:, self._followers] = matrices[:, self._followers] @ self._offsets[self._followers]
        return matrices


def evaluate_pose(targets: list[Any]) -> np.ndarray:
    """Return world matrices (1, bones, 4, 4) without a frame change, which would discard unkeyed edits."""
    bpy.context.view_layer.update()
    indices = {name: index for index, name in enumerate(_list_names(targets[0]))}
    return _read_world_matrices(targets[0])[None, [0, *(indices[bone.name] for bone in targets[1:])]]


def evaluate_frames(
    scene: bpy.types.Scene, targets: list[Any], times: np.ndarray, with_channels: bool = False
) -> Steps[tuple[np.ndarray, np.ndarray]]:
    with RigEvaluator(scene, targets) as evaluator:
        return (yield from evaluator.evaluate_frames(times, with_channels))


def read_channels(targets: list[Any]) -> np.ndarray:
    values = np.zeros((len(targets), CHANNELS), np.float32)
    for row, target in zip(values, targets, strict=True):
        for name, channels in get_transform_properties(target).items():
            row[channels.start : channels.stop] = getattr(target, name)
    return values


def write_channels(targets: list[Any], values: np.ndarray) -> None:
    for row, target in zip(values.tolist(), targets, strict=True):
        for name, channels in get_transform_properties(target).items():
            setattr(target, name, row[channels.start : channels.stop])


def set_frame(scene: bpy.types.Scene, time: float) -> None:
    """Evaluate the scene at `time` of its animation, which Time Stretching maps to another scene frame."""
    frame = time * scene.render.frame_map_new / scene.render.frame_map_old
    scene.frame_set(int(frame // 1), subframe=frame % 1)


@contextmanager
def preserve_frame(scene: bpy.types.Scene) -> Iterator[None]:
    frame, subframe = scene.frame_current, scene.frame_subframe
    try:
        yield
    finally:
        scene.frame_set(frame, subframe=subframe)


def _list_names(rig: bpy.types.Object) -> list[str]:
    return ["", *rig.pose.bones.keys()]


def _read_world_matrices(rig: bpy.types.Object) -> np.ndarray:
    """Return the matrices of the object and of its pose bones, in Blender's order."""
    flat = np.empty(16 * len(rig.pose.bones), np.float32)
    rig.pose.bones.foreach_get("matrix", flat)
    world = np.array(rig.matrix_world, np.float32)
    # Blender's matrices are column-major, so one product transforms the columns of all of them.
    return np.concatenate([world[None], (flat.reshape(-1, 4) @ world.T).reshape(-1, 4, 4).transpose(0, 2, 1)])
